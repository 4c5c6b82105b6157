// Builds messages, and throws them.
#pragma once

#include <locale>
#include <sstream>
#include <string>

#include "tilemul/error.hpp"

namespace tilemul {

// The parts, one after the other, as `<<` writes them in the C locale.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  (out << ... << parts);
  return out.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, concat(parts...));
}

// Refuses a call. The message names the argument, its value and the cure.
template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  fail(ErrorCode::invalid_argument, parts...);
}

}  // namespace tilemul
