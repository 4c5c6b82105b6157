// Apple's Metal Performance Shaders. It has run only against the stand-in in tests/emulator.
#pragma once

#include "peers/peer.hpp"

namespace tilemul::cli {

// `MPSMatrixMultiplication`, and `MPSMatrixVectorMultiplication` where a side is 1.
Peers open_mps(Device device);

}  // namespace tilemul::cli
