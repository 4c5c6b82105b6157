// AMD's BLAS. Its entry points are declared here, so that building needs no ROCm. It has run only
// against the stand-in in tests/emulator.
#pragma once

#include "peers/peer.hpp"

namespace tilemul::cli {

// `rocblas_gemm_strided_batched_ex`, and the matrix-vector routine where a side is 1.
Peers open_rocblas(Device device);

}  // namespace tilemul::cli
