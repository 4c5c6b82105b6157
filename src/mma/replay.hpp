// The private side of `replay`.
#pragma once

#include <string_view>

#include "mma/instruction.hpp"
#include "tilemul/mma.hpp"

namespace tilemul::mma {

// The instruction that tilemul's kernels repeat along K. Throws if its arithmetic is not known.
const Instruction& replayed_instruction(std::string_view arch, DType input);

}  // namespace tilemul::mma
