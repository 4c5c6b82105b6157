// A GPU's product, bit for bit, on the CPU.
#pragma once

#include <string_view>

#include "tilemul/error.hpp"
#include "tilemul/export.h"
#include "tilemul/view.hpp"

namespace tilemul::mma {

/// C = A B with the bits of a `batch_invariant` call on `arch`, such as "sm_90". The views are on
/// the host, A and B are f16 or bf16, and C has their type or f32.
TILEMUL_API void replay(std::string_view arch, const ConstView& a, const ConstView& b,
                        const View& c);

}  // namespace tilemul::mma
