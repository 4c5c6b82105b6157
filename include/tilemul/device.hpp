// Where operands live and products run.
#pragma once

#include <string>
#include <string_view>

#include "tilemul/export.h"

namespace tilemul {

enum class Backend { cpu, cuda, hip, metal };

struct Device {
  Backend backend = Backend::cpu;
  int index = 0;

  static constexpr Device cpu() { return {}; }
  static constexpr Device cuda(int index = 0) { return {Backend::cuda, index}; }
  friend constexpr bool operator==(Device, Device) = default;
};

/// "cpu", "cuda:0", "hip:1" or "metal".
TILEMUL_API std::string to_string(Device device);

/// The inverse of `to_string`; "cuda" is "cuda:0". Does not check that the device exists.
TILEMUL_API Device parse_device(std::string_view name);

/// A GPU's queue of work, such as a `cudaStream_t`. Null is the default stream.
using Stream = void*;

}  // namespace tilemul
