// Apple's GPU, behind the interface that all makers share. It has run only against the stand-in
// runtime in tests/emulator.
//
// A `Pointer`'s base is an `id<MTLBuffer>`, and a `Stream` is null or an `id<MTLCommandQueue>`.
#pragma once

#include <string>

#include "gpu/driver.hpp"

namespace tilemul::gpu::metal {

// 0 or 1.
int count_devices(std::string& why_not);

Driver& driver();

}  // namespace tilemul::gpu::metal
