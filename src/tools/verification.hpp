// Random operands for a call, and the verdict on its result. All views are on the host.
#pragma once

#include <cstdint>
#include <string>

#include "tools/calls.hpp"

namespace tilemul::tools {

// Standard normal elements, or any i8. A seed gives the same ones on every machine.
void fill_random(const View& view, std::uint64_t seed);

// Fills the call's bias, residual and scales, and gives each group an even share of the rows.
void fill_epilogue_and_offsets(const Call& call);

struct Verdict {
  double relative_error;  // In the 2-norm, against a reference in higher precision.
  double largest_error;   // Absolute.
  std::string failure;    // The first element outside the error bound; empty if there is none.
};

// Checks a sample of a finished call's C in about ten milliseconds, and that no other element is a
// NaN. A peer's bound is wider, since it may add all of K in one chain.
Verdict judge(const Call& call, bool by_peer);

}  // namespace tilemul::tools
