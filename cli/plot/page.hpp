// The parts that all pictures share: titles, colours, curves and legends.
#pragma once

#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "plot/gnuplot.hpp"
#include "report/results.hpp"

namespace tilemul::cli {

// The nth of a set of colours that colour-blind readers can tell apart, and a marker to go with it.
std::string colour(std::size_t index);
int filled_marker(std::size_t index);
int hollow_marker(std::size_t index);

constexpr const char* limit_style = "lines dt 2 lw 1.5 lc rgb '#555555'";

struct Curve {
  std::string title;  // Empty to stay out of the legend.
  std::string style;  // What follows gnuplot's `with`.
  std::vector<std::pair<double, double>> points{};
};

struct Tick {
  std::string label;
  double position;
};

// As gnuplot's `set xtics` takes them.
std::string tick_list(const std::vector<Tick>& ticks);

// A page of panels under a title, a line on how the results were measured, and one legend.
class Page {
 public:
  struct Layout {
    int rows = 1;
    int columns = 1;
    double panel_width = 8;  // All in inches.
    double panel_height = 4.5;
    double left = 1.1;   // Room for the labels of the y axis.
    double below = 0.7;  // Room for those of the x axis.
  };

  // The head says what all the runs have in common.
  Page(const std::vector<const Results*>& runs, std::string title, Layout layout);

  // Fills the next panel, across and then down. `settings` are gnuplot commands, one a line.
  void add_panel(const std::string& settings, const std::vector<Curve>& curves);

  Picture finish(std::string name) const;

 private:
  static constexpr double title_inches = 0.75;
  static constexpr double legend_line_inches = 0.22;
  static constexpr double legend_entry_inches = 2.1;
  static constexpr double above_panel = 0.35;
  static constexpr double right_of_panel = 0.3;

  double width() const;

  std::string title_;
  std::string subtitle_;
  Layout layout_;
  std::vector<std::string> panels_;
  std::vector<Curve> legend_;
};

}  // namespace tilemul::cli
