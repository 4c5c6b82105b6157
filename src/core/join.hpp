// Lists in messages and tables.
#pragma once

#include <string>
#include <string_view>

namespace tilemul {

// `parts` is any range of strings.
template <class Range>
std::string join(const Range& parts, std::string_view separator) {
  std::string text;
  std::string_view before;
  for (const auto& part : parts) {
    text.append(before).append(part);
    before = separator;
  }
  return text;
}

}  // namespace tilemul
