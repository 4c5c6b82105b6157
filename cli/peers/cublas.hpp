// NVIDIA's two libraries. Their entry points are declared here, so that building needs no toolkit.
#pragma once

#include "peers/peer.hpp"

namespace tilemul::cli {

// `cublasGemmEx` or its batched form, and the matrix-vector routine where a side is 1.
Peers open_cublas(Device device);

// The first eight algorithms that its heuristic proposes.
Peers open_cublaslt(Device device);

}  // namespace tilemul::cli
