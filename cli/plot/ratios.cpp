// The best peer's time over tilemul's, for each case of a suite.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "plot/page.hpp"
#include "plot/pictures.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// Settings for a logarithmic axis of ratios that takes in 1 and all of the rows.
std::string ratio_axis(char axis, const Rows& rows) {
  double low = 1;
  double high = 1;
  for (const Row* row : rows) {
    low = std::min(low, *row->ratio());
    high = std::max(high, *row->ratio());
  }
  const double span = std::max(high / low, 1.2);
  const std::vector<double> steps = span < 3 ? std::vector{1.0, 1.1, 1.2, 1.3, 1.4, 1.6, 1.8, 2.0,
                                                           2.5, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0}
                                    : span < 20 ? std::vector{1.0, 1.5, 2.0, 3.0, 5.0, 7.0}
                                                : std::vector{1.0, 3.0};
  std::vector<Tick> ticks;
  for (const double decade : {0.001, 0.01, 0.1, 1.0, 10.0, 100.0}) {
    for (const double step : steps) ticks.push_back({concat(decade * step, "×"), decade * step});
  }
  const double margin = std::pow(span, 0.1);  // Room for a figure beside the last point.
  return fmt::format(
      "set logscale {0}\nset {0}range [{1:g}:{2:g}]\nset {0}tics {3}\n"
      "set {0}label 'best peer’s time ÷ tilemul’s (above 1, tilemul is faster)'\n",
      axis, low / margin, high * margin, tick_list(ticks));
}

// A labelled line for each case.
Picture ratio_list(const Results& results, const Rows& rows, const std::string& title) {
  constexpr double inches_per_case = 0.19;
  const auto count = static_cast<double>(rows.size());
  std::string settings = ratio_axis('x', rows);
  std::vector<Tick> ticks;
  std::size_t longest = 0;
  Curve faster{"tilemul is faster", "points ps 0.8 pt 7 " + colour(0)};
  Curve slower{"a peer is faster", "points ps 0.8 pt 5 " + colour(1)};
  for (const Row* row : rows) {
    const double y = count - static_cast<double>(ticks.size());
    const double ratio = *row->ratio();
    constexpr std::size_t longest_label = 24;
    ticks.push_back(
        {trim(row->product.label.substr(0, longest_label) + "  " + row->product.name()), y});
    longest = std::max(longest, ticks.back().label.size());
    (ratio >= 1 ? faster : slower).points.emplace_back(ratio, y);
    settings += fmt::format(
        "set arrow from 1,{0} to {1:g},{0} nohead lw 2 {2}\n"
        "set label '{1:.2f}' at {1:g},{0} {3} font ',10'\n",
        y, ratio, colour(ratio >= 1 ? 0 : 1), ratio >= 1 ? "left offset 1,0" : "right offset -1,0");
  }
  Page page({&results}, title,
            {1, 1, 6.5, inches_per_case * (count + 1), 0.4 + 0.075 * static_cast<double>(longest)});
  page.add_panel(fmt::format("{}set yrange [0:{}]\nset ytics {} font ',11'\nset grid xtics noytics",
                             settings, count + 1, tick_list(ticks)),
                 {faster, slower, {"", "lines lc rgb '#555555'", {{1, 0}, {1, count + 1}}}});
  return page.finish("");
}

// Too many cases to name: a point for each, by its size.
Picture ratio_cloud(const Results& results, const Rows& rows, const std::string& title) {
  std::vector<Curve> curves;
  for (const auto& [dtype, members] : by_dtype(rows)) {
    const std::size_t i = curves.size();
    curves.push_back({std::string(to_string(dtype)),
                      concat("points ps 0.6 pt ", hollow_marker(i), " ", colour(i))});
    for (const Row* row : members) {
      curves.back().points.emplace_back(row->product.bytes() / 1e6, *row->ratio());
    }
  }
  Page page({&results}, title, {});
  page.add_panel(ratio_axis('y', rows) +
                     "set logscale x\nset xlabel 'size of A, B and C (MB)'\n"
                     "set arrow from graph 0, first 1 to graph 1, first 1 nohead lc rgb '#555555'",
                 curves);
  return page.finish("");
}

}  // namespace

std::optional<Picture> ratio_picture(const Results& results, const std::string& suite) {
  constexpr std::size_t most_named = 64;
  Rows rows = results.rows_of(suite);
  std::erase_if(rows, [](const Row* row) { return !row->ratio(); });
  if (rows.empty()) return std::nullopt;
  const std::string title =
      fmt::format("{} suite, geometric mean {:.2f}×", suite, summarise(rows).geometric_mean);
  Picture picture = (rows.size() <= most_named ? ratio_list : ratio_cloud)(results, rows, title);
  picture.name = suite + "_ratios";
  return picture;
}

}  // namespace tilemul::cli
