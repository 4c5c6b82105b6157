// Whole numbers as spreadsheets of different countries display them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tilemul::cli {

// Each whole number from 0 that the text could mean: none for "1.5", one for "4096.0" or "4 096",
// two for "1.000". Where a comma cannot be the decimal mark, "1,000" has one.
std::vector<std::int64_t> whole_number_readings(const std::string& text, bool point_is_decimal);

}  // namespace tilemul::cli
