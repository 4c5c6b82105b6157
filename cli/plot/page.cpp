#include "plot/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// Okabe and Ito's palette, less its yellow, which is faint on white.
constexpr std::array palette{"#D55E00", "#0072B2", "#009E73", "#CC79A7",
                             "#E69F00", "#56B4E9", "#000000"};
// gnuplot's filled circle, square, triangles, diamond and pentagon. One less is the hollow one.
constexpr std::array markers{7, 5, 9, 11, 13, 15};

constexpr const char* panel_defaults =
    "reset\nunset key\nset border 3 lc rgb '#555555'\nset tics nomirror out scale 0.5\n"
    "set grid ytics lc rgb '#dddddd' lt 1 lw 0.7\nset title offset 0,-0.7\n";

std::vector<std::string> facts_of(const Results& results) {
  std::vector<std::string> parts{trim("tilemul " + results.tilemul_version)};
  if (!results.driver.empty()) parts.push_back(results.driver);
  for (const auto& [key, value] : results.method) {
    const bool usual = key == "description" || key == "rounds" || key == "turn_ms" ||
                       value == "full" || value == "streamed";
    if (!usual) parts.push_back(fmt::format("{}: {}", key, value));
  }
  parts.push_back(results.date.substr(0, results.date.find('T')));
  if (!results.complete) parts.emplace_back("stopped early");
  std::erase(parts, "");
  return parts;
}

std::string describe_runs(const std::vector<const Results*>& runs) {
  std::vector<std::string> shared = facts_of(*runs.front());
  for (const Results* run : runs) {
    const std::vector<std::string> own = facts_of(*run);
    std::erase_if(shared, [&](const std::string& x) { return std::ranges::count(own, x) == 0; });
  }
  return join(shared, "  ·  ");
}

std::string devices_of(const std::vector<const Results*>& runs) {
  std::vector<std::string> names;
  for (const Results* run : runs) append_if_new(names, run->device_name);
  return join(names, " and ");
}

std::string plot_command(const std::vector<Curve>& curves) {
  std::vector<std::string> clauses;
  std::string data;
  for (const Curve& curve : curves) {
    if (curve.points.empty()) continue;
    clauses.push_back("'-' using 1:2 with " + curve.style);
    for (const auto& [x, y] : curve.points) data += fmt::format("{:g} {:g}\n", x, y);
    data += "e\n";
  }
  return clauses.empty() ? "" : "plot " + join(clauses, ", ") + "\n" + data;
}

}  // namespace

std::string colour(std::size_t index) {
  return fmt::format("lc rgb '{}'", palette[index % palette.size()]);
}

int filled_marker(std::size_t index) { return markers[index % markers.size()]; }
int hollow_marker(std::size_t index) { return filled_marker(index) - 1; }

std::string tick_list(const std::vector<Tick>& ticks) {
  std::vector<std::string> items;
  items.reserve(ticks.size());
  for (const Tick& tick : ticks) {
    // gnuplot takes a tick's label as a format.
    items.push_back(
        fmt::format("{} {:g}", literal(replace_all(tick.label, "%", "%%")), tick.position));
  }
  return "(" + join(items, ", ") + ")";
}

Page::Page(const std::vector<const Results*>& runs, std::string title, Layout layout)
    : title_(devices_of(runs) + ": " + std::move(title)),
      subtitle_(describe_runs(runs)),
      layout_(layout) {}

double Page::width() const {
  return layout_.columns * (layout_.left + layout_.panel_width + right_of_panel);
}

void Page::add_panel(const std::string& settings, const std::vector<Curve>& curves) {
  // The first curve is drawn last, on top of the others.
  panels_.push_back(settings + "\n" + plot_command({curves.rbegin(), curves.rend()}));
  for (const Curve& curve : curves) {
    const auto same = [&](const Curve& entry) { return entry.title == curve.title; };
    const bool shown = !curve.title.empty() && !curve.points.empty();
    if (shown && std::none_of(legend_.begin(), legend_.end(), same)) legend_.push_back(curve);
  }
}

Picture Page::finish(std::string name) const {
  const auto per_line =
      std::max<std::int64_t>(1, std::llround(std::floor(width() / legend_entry_inches)));
  const std::int64_t legend_lines = ceil_div(std::ssize(legend_), per_line);
  const double head = title_inches + legend_line_inches * static_cast<double>(legend_lines);
  const double cell_width = width() / layout_.columns;
  const double cell_height = above_panel + layout_.panel_height + layout_.below;
  const double height = head + layout_.rows * cell_height;

  std::string script = "set multiplot\n";
  for (int i = 0; i < std::ssize(panels_); ++i) {
    const int row = i / layout_.columns;
    const double left = (i % layout_.columns) * cell_width + layout_.left;
    const double top = height - head - row * cell_height - above_panel;
    script += fmt::format(
        "{}set lmargin at screen {:f}\nset rmargin at screen {:f}\nset tmargin at screen {:f}\n"
        "set bmargin at screen {:f}\n{}",
        panel_defaults, left / width(), (left + layout_.panel_width) / width(), top / height,
        (top - layout_.panel_height) / height, panels_[i]);
  }

  // The head is a plot of nothing, with labels and a key.
  script += fmt::format(
      "reset\nunset border\nunset tics\nset margins 0,0,0,0\n"
      "set label {} at screen 0.5,{:f} center font ',15'\n"
      "set label {} at screen 0.5,{:f} center textcolor rgb '#555555'\n"
      "set key at screen 0.5,{:f} center top horizontal maxcolumns {} Left reverse samplen 2.5\n"
      "plot [0:1][0:1] -1 notitle",
      literal(title_), 1 - 0.25 / height, literal(subtitle_), 1 - 0.52 / height,
      1 - (title_inches - 0.05) / height, per_line);
  for (const Curve& entry : legend_) {
    script += fmt::format(", -1 with {} title {}", entry.style, literal(entry.title));
  }
  return {std::move(name), width(), height, script + "\nunset multiplot\n"};
}

}  // namespace tilemul::cli
