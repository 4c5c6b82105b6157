// What is drawn of a run.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plot/gnuplot.hpp"
#include "report/results.hpp"

namespace tilemul::cli {

// Speeds against size, each suite's ratios, and a roofline, as far as the run has rows for them.
std::vector<Picture> make_pictures(const Results& results);

// One of several runs in a picture.
struct NamedRun {
  std::string name;
  const Results* results;
};

// Speeds against size, with the curves of all the runs that have a suite, if several do.
std::vector<Picture> make_joint_pictures(const std::vector<NamedRun>& runs);

// What those two are made of, in sizes.cpp, ratios.cpp and roofline.cpp.

using Rows = std::vector<const Row*>;

// Without those that tilemul did not run.
std::map<DType, Rows> by_dtype(const Rows& rows);

// One page for each type. A lone run is drawn with each peer and the limit, and several with their
// best peers.
std::vector<Picture> size_pictures(const std::vector<NamedRun>& runs, const std::string& suite);

std::optional<Picture> ratio_picture(const Results& results, const std::string& suite);
std::optional<Picture> roofline(const Results& results);

}  // namespace tilemul::cli
