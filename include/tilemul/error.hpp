// The one exception that tilemul throws.
#pragma once

#include <stdexcept>
#include <string>

#include "tilemul/export.h"

namespace tilemul {

enum class ErrorCode {
  invalid_argument = 1,  ///< A shape, stride or option is wrong. Nothing was changed.
  unsupported_type,      ///< The element types cannot be multiplied here. Nothing was changed.
  device_unavailable,    ///< The device, its driver or its compiler is missing.
  out_of_memory,         ///< The host or the device ran out of memory.
  runtime_failure,       ///< A driver, a compiler or the operating system reported a failure.
};

/// `what()` names the argument, its value and the cure.
class TILEMUL_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace tilemul
