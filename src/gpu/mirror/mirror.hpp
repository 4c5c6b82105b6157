// The last pass of a symmetric or Hermitian product whose lower triangle has been computed.
#pragma once

#include "gpu/plan/plan.hpp"

namespace tilemul::gpu {

void add_mirror(const Problem& problem, Plan& plan);
double mirror_us(const Problem& problem, const Description& device);

}  // namespace tilemul::gpu
