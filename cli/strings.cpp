#include "strings.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

namespace tilemul::cli {
namespace {

template <class Change>
std::string map_bytes(std::string_view text, const Change& change) {
  std::string result(text);
  for (char& c : result) c = static_cast<char>(change(static_cast<unsigned char>(c)));
  return result;
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(separator, start), text.size());
    parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::string replace_all(std::string_view text, std::string_view old, std::string_view fresh) {
  std::string result;
  for (std::size_t at = text.find(old); at != std::string_view::npos; at = text.find(old)) {
    result.append(text.substr(0, at)) += fresh;
    text.remove_prefix(at + old.size());
  }
  return result.append(text);
}

std::string trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return "";
  return std::string(text.substr(first, text.find_last_not_of(blanks) + 1 - first));
}

std::string lower_case(std::string_view text) {
  return map_bytes(text, [](int c) { return std::tolower(c); });
}

std::string upper_case(std::string_view text) {
  return map_bytes(text, [](int c) { return std::toupper(c); });
}

std::string printable(std::string_view text) {
  return map_bytes(text, [](int c) { return std::iscntrl(c) != 0 ? ' ' : c; });
}

std::string quote(std::string_view text) {
  constexpr std::size_t longest = 60;
  return "'" + printable(text.substr(0, longest)) + (text.size() > longest ? "...'" : "'");
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  std::int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  return value;
}

std::vector<std::int64_t> parse_sizes(std::string_view text, char separator, std::int64_t most,
                                      std::int64_t least) {
  std::vector<std::int64_t> sizes;
  for (const std::string& part : split(text, separator)) {
    const std::optional<std::int64_t> size = parse_integer(trim(part));
    if (!size || *size < least || *size > most) return {};
    sizes.push_back(*size);
  }
  return sizes;
}

std::string format_figure(double value) {
  const bool has_magnitude = value != 0 && std::isfinite(value);
  const int exponent =
      has_magnitude ? static_cast<int>(std::floor(std::log10(std::abs(value)))) : 2;
  return fmt::format("{:.{}f}", value, std::max(0, 2 - exponent));
}

std::string format_bytes(double bytes) {
  for (const char* unit : {"bytes", "KiB", "MiB", "GiB"}) {
    if (bytes < 1024) return fmt::format("{:.4g} {}", bytes, unit);
    bytes /= 1024;
  }
  return fmt::format("{:.4g} TiB", bytes);
}

std::string format_seconds(double seconds) {
  if (std::abs(seconds) >= 1) return format_figure(seconds) + " s";
  if (std::abs(seconds) >= 1e-3) return format_figure(seconds * 1e3) + " ms";
  return format_figure(seconds * 1e6) + " µs";
}

}  // namespace tilemul::cli
