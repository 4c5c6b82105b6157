// NVIDIA's driver and compiler, behind the interfaces that all makers share.
#pragma once

#include <string>

#include "gpu/compiler.hpp"
#include "gpu/driver.hpp"

namespace tilemul::gpu::cuda {

int count_devices(std::string& why_not);

// `index` is below `count_devices`.
Driver& driver(int index);

const Compiler& nvrtc();

}  // namespace tilemul::gpu::cuda
