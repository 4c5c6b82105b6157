// A user's own shapes: a trace, or a table typed by hand.
#pragma once

#include <string>
#include <vector>

#include "cases/case.hpp"

namespace tilemul::cli {

// Repeated rows are merged, and rows that do no work are dropped. `usual` is the type of a row that
// names none.
std::vector<Case> read_shapes_file(const std::string& path, DType usual);

}  // namespace tilemul::cli
