// Small operations on text that came from a user, a file or a device, and on lists of it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/support.hpp"

namespace tilemul::cli {

template <class T>
void append_if_new(std::vector<T>& values, const T& value) {
  if (std::find(values.begin(), values.end(), value) == values.end()) values.push_back(value);
}

std::vector<std::string> split(std::string_view text, char separator);
std::string replace_all(std::string_view text, std::string_view old, std::string_view fresh);
std::string trim(std::string_view text);
std::string lower_case(std::string_view text);
std::string upper_case(std::string_view text);

// Control characters become spaces, so that the text stays on its line and a terminal only shows
// it.
std::string printable(std::string_view text);

// In single quotes for a message, cut short if it is long.
std::string quote(std::string_view text);

// Decimal digits with an optional minus sign, and nothing else.
std::optional<std::int64_t> parse_integer(std::string_view text);

// Empty unless every part is a number from `least` to `most`.
std::vector<std::int64_t> parse_sizes(std::string_view text, char separator, std::int64_t most,
                                      std::int64_t least = 1);

// Three significant digits or all the whole ones, without an exponent: 0.0123, 45.6, 7890.
std::string format_figure(double value);
std::string format_bytes(double bytes);
std::string format_seconds(double seconds);

}  // namespace tilemul::cli
