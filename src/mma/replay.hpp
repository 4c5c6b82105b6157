// A GPU's whole product, bit for bit, on the CPU.
#pragma once

#include <string_view>

#include "mma/instruction.hpp"
#include "tilemul/view.hpp"

namespace tilemul::mma {

// The instruction that tilemul's kernels repeat along K. Throws if its arithmetic is not known.
const Instruction& replayed_instruction(std::string_view arch, DType input);

// C = A B with the bits of a `batch_invariant` call on `arch`. The views are on the host, and A and
// B are f16 or bf16.
void replay(std::string_view arch, const ConstView& a, const ConstView& b, const View& c);

}  // namespace tilemul::mma
