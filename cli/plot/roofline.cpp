// Each case's speed against its arithmetic intensity, under the measured limits.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "plot/page.hpp"
#include "plot/pictures.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

double intensity(const Row* row) { return row->product.flops() / row->product.bytes(); }
double speed(const Row* row) { return row->gflops(row->ours); }

struct LogAxis {
  double low;
  double high;
  double inches;

  double place(double value) const { return inches * std::log(value / low) / std::log(high / low); }
};

// In inches from the panel's lower left corner.
struct Box {
  double left;
  double bottom;
  double right;
  double top;

  bool meets(const Box& other) const {
    return left < other.right && other.left < right && bottom < other.top && other.bottom < top;
  }
};

// Names each point that has room beside it, clear of the other points and names. Those farthest
// below their roof come first.
std::string point_labels(Rows rows, const Limits& limits, const LogAxis& across,
                         const LogAxis& up) {
  constexpr double inches_per_letter = 0.058;
  constexpr double height = 0.12;
  constexpr double gap = 0.05;  // From the point.
  constexpr double marker = 0.025;
  std::ranges::stable_sort(rows, {},
                           [&](const Row* row) { return limits.share(*row).value_or(1); });
  std::vector<Box> taken;
  for (const Row* row : rows) {
    const double x = across.place(intensity(row));
    const double y = up.place(speed(row));
    taken.push_back({x - marker, y - marker, x + marker, y + marker});
  }
  std::string labels;
  for (const Row* row : rows) {
    const std::string text = row->product.shape();
    const double width = inches_per_letter * static_cast<double>(text.size());
    const double x = across.place(intensity(row));
    const double y = up.place(speed(row));
    for (const auto& [left, bottom] : {std::pair{x + gap, y - height - gap / 2},
                                       {x - gap - width, y + gap / 2},
                                       {x - width / 2, y - height - gap},
                                       {x - width / 2, y + gap},
                                       {x - gap - width, y - height - gap / 2},
                                       {x + gap, y + gap / 2}}) {
      const Box box{left, bottom, left + width, bottom + height};
      const bool inside =
          left > 0 && bottom > 0 && box.right < across.inches && box.top < up.inches;
      if (!inside || std::ranges::any_of(taken, [&](const Box& other) { return box.meets(other); }))
        continue;
      taken.push_back(box);
      labels +=
          fmt::format("set label {} at graph {:f},{:f} center front font ',9'\n", literal(text),
                      (left + width / 2) / across.inches, (bottom + height / 2) / up.inches);
      break;
    }
  }
  return labels;
}

}  // namespace

std::optional<Picture> roofline(const Results& results) {
  Rows rows;
  for (const Row& row : results.rows) {
    if (row.ours.counts()) rows.push_back(&row);
  }
  if (rows.empty()) return std::nullopt;
  const Limits& limits = results.limits;
  const std::map<DType, Rows> dtypes = by_dtype(rows);
  const double gb_s = limits.gb_s;
  double top = 0;
  for (const auto& entry : dtypes) top = std::max(top, limits.gflops_of(entry.first));
  const auto [least, most] = std::ranges::minmax(rows, {}, intensity);
  const double left = intensity(least) / 2;
  const double right = 2 * std::max(intensity(most), gb_s > 0 ? top / gb_s : 0);

  std::vector<Curve> curves;
  std::size_t i = 0;
  for (const auto& [dtype, members] : dtypes) {
    const std::string_view name = to_string(dtype);
    Curve ours{concat(name, " tilemul"),
               concat("points ps 0.7 pt ", filled_marker(i), " ", colour(i))};
    Curve peers{concat(name, " best peer"),
                concat("points ps 1.1 pt ", hollow_marker(i), " ", colour(i))};
    for (const Row* row : members) {
      ours.points.emplace_back(intensity(row), speed(row));
      if (const Timing* peer = row->best_peer())
        peers.points.emplace_back(intensity(row), row->gflops(*peer));
    }
    const double rate = limits.gflops_of(dtype);
    Curve roof{concat(name, " limit, ", format_figure(rate), " GFLOP/s"),
               "lines lw 1.5 " + colour(i)};
    if (rate > 0 && gb_s > 0) roof.points = {{std::max(left, rate / gb_s), rate}, {right, rate}};
    curves.insert(curves.end(), {ours, peers, roof});
    ++i;
  }
  if (gb_s > 0 && top > left * gb_s) {
    curves.push_back({concat("memory, ", format_figure(gb_s), " GB/s"),
                      limit_style,
                      {{left, left * gb_s}, {top / gb_s, top}}});
  }

  const Page::Layout layout;
  const LogAxis across{left, right, layout.panel_width};
  LogAxis up{INFINITY, 0, layout.panel_height};
  for (const Curve& curve : curves) {
    for (const auto& point : curve.points) {
      up.low = std::min(up.low, point.second / 1.5);
      up.high = std::max(up.high, point.second * 1.5);
    }
  }
  Page page({&results},
            limits.of_cpu ? "roofline (operands in a cache can pass the memory limit)" : "roofline",
            layout);
  page.add_panel(fmt::format("set logscale xy\nset xrange [{:g}:{:g}]\nset yrange [{:g}:{:g}]\n"
                             "set grid xtics\nset format '%.10g'\nset ylabel 'GFLOP/s'\n{}"
                             "set xlabel 'arithmetic intensity (FLOP per byte of A, B and C)'",
                             left, right, up.low, up.high, point_labels(rows, limits, across, up)),
                 curves);
  return page.finish("roofline");
}

}  // namespace tilemul::cli
