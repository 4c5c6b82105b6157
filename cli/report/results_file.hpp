// Results as files. docs/formats.md describes them.
#pragma once

#include <string>

#include "report/results.hpp"

namespace tilemul::cli {

void write_results_json(const std::string& path, const Results& results);

}  // namespace tilemul::cli
