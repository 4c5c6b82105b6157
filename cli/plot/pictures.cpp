// What is drawn of a run.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "cases/sources.hpp"
#include "plot/page.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using Rows = std::vector<const Row*>;

constexpr const char* limit_style = "lines dt 2 lw 1.5 lc rgb '#555555'";

template <class Key>
auto group_by(const Rows& rows, const Key& key) {
  std::map<decltype(key(rows.front()->product)), Rows> groups;
  for (const Row* row : rows) {
    if (row->ours.counts()) groups[key(row->product)].push_back(row);
  }
  return groups;
}

DType dtype_of_case(const Case& product) { return product.dtype; }

std::string legend_entry(const PeerInfo& peer) {
  const std::string flag = peer.warning.substr(0, peer.warning.find_first_of("; "));
  return trim(peer.name + " " + peer.version) + (flag.empty() ? "" : " (" + flag + ")");
}

// A speed against a length, for tilemul and each peer. Lengths are evenly spaced, so that
// neighbours such as 4095 and 4096 can be told apart.
struct Sweep {
  std::function<double(const Row&, const Timing&)> speed;
  double limit;
  std::string limit_title;

  void add_panel(Page& page, const Results& results, const std::map<int64_t, const Row*>& rows,
                 const std::string& settings) const {
    std::vector<Curve> curves{{"tilemul", concat("linespoints lw 2.5 ps 0.7 pt 7 ", colour(0))}};
    for (const PeerInfo& peer : results.peers) {
      const std::size_t i = curves.size();
      curves.push_back({legend_entry(peer),
                        concat("linespoints lw 1.2 ps 0.7 pt ", hollow_marker(i), " ", colour(i))});
    }
    std::vector<Tick> ticks;
    double highest = limit;
    for (const auto& [length, row] : rows) {
      const auto x = static_cast<double>(ticks.size());
      ticks.push_back({concat(length), x});
      for (std::size_t i = 0; i < curves.size(); ++i) {
        const Timing* timing = i == 0 ? &row->ours : row->timing_of(results.peers[i - 1].name);
        if (i != 0 && timing == nullptr) continue;
        curves[i].points.emplace_back(x, speed(*row, *timing));
        highest = std::max(highest, speed(*row, *timing));
      }
    }
    if (rows.empty()) return page.add_panel("", {});
    const double end = static_cast<double>(ticks.size()) - 0.5;
    if (limit > 0) curves.push_back({limit_title, limit_style, {{-0.5, limit}, {end, limit}}});
    page.add_panel(fmt::format("set xrange [-0.5:{:f}]\nset yrange [0:{:g}]\nset xtics {}\n{}", end,
                               1.06 * highest, tick_list(ticks), settings),
                   curves);
  }
};

// By the length that varies.
std::map<int64_t, const Row*> gemv_panel_rows(const Rows& rows, bool input_fixed, int64_t fixed) {
  std::map<int64_t, const Row*> by_length;
  for (const Row* row : rows) {
    const int64_t in = row->product.k;
    const int64_t out = std::max(row->product.m, row->product.n);
    if ((input_fixed ? in : out) == fixed) by_length.emplace(input_fixed ? out : in, row);
  }
  return by_length;
}

Picture gemv_page(const Results& results, const Rows& rows, DType dtype, bool vector_first) {
  const char* routine = vector_first ? "gemv_t" : "gemv";
  Page page(results,
            concat(to_string(dtype), vector_first ? " vector @ matrix (" : " matrix @ vector (",
                   routine, ")"),
            {gemv_fixed_lengths.size(), 2, 4.3, 1.75, 0.95, 0.8});
  const Sweep sweep{&Row::gb_s, results.limits.gb_s, "measured memory limit"};
  for (const int64_t fixed : gemv_fixed_lengths) {
    for (const bool input_fixed : {true, false}) {
      sweep.add_panel(
          page, results, gemv_panel_rows(rows, input_fixed, fixed),
          fmt::format("set title '{} length {}'\nset xlabel '{} length'\n"
                      "set ylabel 'GB/s'\nset xtics rotate by 45 right font ',10'",
                      input_fixed ? "input" : "output", fixed, input_fixed ? "output" : "input"));
    }
  }
  return page.finish(concat(to_string(dtype), "_", routine));
}

double compute_limit(const Results& results, DType dtype) {
  const auto limit = results.limits.gflops.find(dtype);
  return limit == results.limits.gflops.end() ? 0 : limit->second;
}

Picture square_page(const Results& results, const Rows& rows, DType dtype) {
  const auto layouts = group_by(rows, [](const Case& product) { return product.layout; });
  const int panels = static_cast<int>(layouts.size());
  Page page(results, concat(to_string(dtype), " square products"),
            {(panels + 1) / 2, std::min(panels, 2), panels == 1 ? 8 : 4.3, 2.8, 0.95, 0.65});
  const Sweep sweep{[](const Row& row, const Timing& timing) { return row.gflops(timing) / 1e3; },
                    compute_limit(results, dtype) / 1e3, "measured limit"};
  for (const auto& [layout, members] : layouts) {
    std::map<int64_t, const Row*> by_size;
    for (const Row* row : members) by_size.emplace(row->product.m, row);
    sweep.add_panel(page, results, by_size,
                    concat("set title 'layout ", layout, "'\nset xlabel 'M = N = K'\n",
                           "set ylabel 'TFLOP/s'\nset xtics font ',11'"));
  }
  return page.finish(concat(to_string(dtype), "_square"));
}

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
  Page page(results, title,
            {1, 1, 6.5, inches_per_case * (count + 1), 0.4 + 0.075 * static_cast<double>(longest)});
  page.add_panel(fmt::format("{}set yrange [0:{}]\nset ytics {} font ',11'\nset grid xtics noytics",
                             settings, count + 1, tick_list(ticks)),
                 {faster, slower, {"", "lines lc rgb '#555555'", {{1, 0}, {1, count + 1}}}});
  return page.finish("");
}

// Too many cases to name: a point for each, by its size.
Picture ratio_cloud(const Results& results, const Rows& rows, const std::string& title) {
  std::vector<Curve> curves;
  for (const auto& [dtype, members] : group_by(rows, dtype_of_case)) {
    const std::size_t i = curves.size();
    curves.push_back({std::string(to_string(dtype)),
                      concat("points ps 0.6 pt ", hollow_marker(i), " ", colour(i))});
    for (const Row* row : members) {
      curves.back().points.emplace_back(row->product.bytes() / 1e6, *row->ratio());
    }
  }
  Page page(results, title, {});
  page.add_panel(ratio_axis('y', rows) +
                     "set logscale x\nset xlabel 'size of A, B and C (MB)'\n"
                     "set arrow from graph 0, first 1 to graph 1, first 1 nohead lc rgb '#555555'",
                 curves);
  return page.finish("");
}

void add_ratios(const Results& results, const std::string& suite, std::vector<Picture>& pictures) {
  constexpr std::size_t most_named = 64;
  Rows rows = results.rows_of(suite);
  std::erase_if(rows, [](const Row* row) { return !row->ratio(); });
  if (rows.empty()) return;
  const std::string title =
      fmt::format("{} suite, geometric mean {:.2f}×", suite, summarise(rows).geometric_mean);
  pictures.push_back((rows.size() <= most_named ? ratio_list : ratio_cloud)(results, rows, title));
  pictures.back().name = suite + "_ratios";
}

Picture roofline(const Results& results, const Rows& rows) {
  const auto intensity = [](const Row* row) { return row->product.flops() / row->product.bytes(); };
  const auto [least, most] =
      std::minmax_element(rows.begin(), rows.end(),
                          [&](const Row* x, const Row* y) { return intensity(x) < intensity(y); });
  const double left = intensity(*least) / 2;
  double right = intensity(*most) * 2;
  const double gb_s = results.limits.gb_s;
  const auto dtypes = group_by(rows, dtype_of_case);
  for (const auto& entry : dtypes) {
    if (gb_s > 0) right = std::max(right, 2 * compute_limit(results, entry.first) / gb_s);
  }
  std::vector<Curve> curves;
  std::size_t i = 0;
  for (const auto& [dtype, members] : dtypes) {
    const std::string_view name = to_string(dtype);
    Curve ours{concat(name, " tilemul"),
               concat("points ps 0.7 pt ", filled_marker(i), " ", colour(i))};
    Curve peers{concat(name, " best peer"),
                concat("points ps 1.1 pt ", hollow_marker(i), " ", colour(i))};
    for (const Row* row : members) {
      ours.points.emplace_back(intensity(row), row->gflops(row->ours));
      if (const Timing* peer = row->best_peer())
        peers.points.emplace_back(intensity(row), row->gflops(*peer));
    }
    const double rate = compute_limit(results, dtype);
    Curve roof{concat(name, " limit, ", format_figure(rate), " GFLOP/s"),
               "lines lw 1.5 " + colour(i)};
    if (rate > 0 && gb_s > 0) roof.points = {{std::max(left, rate / gb_s), rate}, {right, rate}};
    curves.insert(curves.end(), {ours, peers, roof});
    ++i;
  }
  double top = 0;
  for (const auto& entry : dtypes) top = std::max(top, compute_limit(results, entry.first));
  if (gb_s > 0 && top > left * gb_s) {
    curves.push_back({concat("memory, ", format_figure(gb_s), " GB/s"),
                      limit_style,
                      {{left, left * gb_s}, {top / gb_s, top}}});
  }
  Page page(results,
            results.device == "cpu" ? "roofline (operands in a cache can pass the memory limit)"
                                    : "roofline",
            {});
  page.add_panel(fmt::format("set logscale xy\nset xrange [{:g}:{:g}]\nset grid xtics\n"
                             "set format '%.10g'\nset ylabel 'GFLOP/s'\n"
                             "set xlabel 'arithmetic intensity (FLOP per byte of A, B and C)'",
                             left, right),
                 curves);
  return page.finish("roofline");
}

}  // namespace

std::vector<Picture> make_pictures(const Results& results) {
  std::vector<Picture> pictures;
  const auto orientation = [](const Case& c) { return std::pair{c.dtype, c.m == 1}; };
  for (const auto& [kind, rows] : group_by(results.rows_of("gemv"), orientation)) {
    pictures.push_back(gemv_page(results, rows, kind.first, kind.second));
  }
  for (const auto& [dtype, rows] : group_by(results.rows_of("square"), dtype_of_case)) {
    pictures.push_back(square_page(results, rows, dtype));
  }
  for (const std::string& suite : results.suites()) add_ratios(results, suite, pictures);
  Rows measured;
  for (const Row& row : results.rows) {
    if (row.ours.counts()) measured.push_back(&row);
  }
  if (!measured.empty()) pictures.push_back(roofline(results, measured));
  return pictures;
}

}  // namespace tilemul::cli
