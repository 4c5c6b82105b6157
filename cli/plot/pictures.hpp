// What is drawn of a run.
#pragma once

#include <vector>

#include "plot/gnuplot.hpp"
#include "report/results.hpp"

namespace tilemul::cli {

// The pages of the `gemv` and `square` suites, each suite's ratios, and a roofline, as far as the
// run has rows for them.
std::vector<Picture> make_pictures(const Results& results);

}  // namespace tilemul::cli
