// The process's environment variables.
#pragma once

#include <cstdlib>
#include <string>

namespace tilemul {

// Empty if it is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);  // Safe in any thread, since we never set one.
  return value == nullptr ? "" : value;
}

}  // namespace tilemul
