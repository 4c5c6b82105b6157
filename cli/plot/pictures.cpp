#include "plot/pictures.hpp"

#include <algorithm>

#include "cases/sources.hpp"
#include "strings.hpp"

namespace tilemul::cli {

std::map<DType, Rows> by_dtype(const Rows& rows) {
  std::map<DType, Rows> groups;
  for (const Row* row : rows) {
    if (row->ours.counts()) groups[row->product.dtype].push_back(row);
  }
  return groups;
}

std::vector<Picture> make_pictures(const Results& results) {
  std::vector<Picture> pictures;
  const std::vector<std::string> named = suite_names();
  for (const std::string& suite : results.suites()) {
    // The other named suites are samples, and a line through them would mean nothing.
    if (suite == "gemv" || suite == "square" || std::ranges::count(named, suite) == 0)
      std::ranges::move(size_pictures({{"", &results}}, suite), std::back_inserter(pictures));
    if (auto ratios = ratio_picture(results, suite)) pictures.push_back(std::move(*ratios));
  }
  if (auto picture = roofline(results)) pictures.push_back(std::move(*picture));
  return pictures;
}

std::vector<Picture> make_joint_pictures(const std::vector<NamedRun>& runs) {
  std::map<std::string, std::vector<NamedRun>> by_suite;
  for (const NamedRun& run : runs) {
    for (const std::string& suite : run.results->suites()) by_suite[suite].push_back(run);
  }
  std::vector<Picture> pictures;
  for (const auto& [suite, members] : by_suite) {
    if (members.size() > 1)
      std::ranges::move(size_pictures(members, suite), std::back_inserter(pictures));
  }
  return pictures;
}

}  // namespace tilemul::cli
