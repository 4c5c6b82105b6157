// tilemul as a contestant.
#pragma once

#include "peers/peer.hpp"

namespace tilemul::cli {

// The public `matmul`, named after the kernel that it chooses for such operands.
Routine own_routine(const Operands& sample, const Options& options);

}  // namespace tilemul::cli
