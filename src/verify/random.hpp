// Seeded operands that are the same on every machine.
#pragma once

#include <cstdint>

#include "tilemul/view.hpp"

namespace tilemul::verify {

enum class Values {
  normal,          // Standard normal.
  small_integers,  // -2 to 2, whose sums are exact in f32.
};

// Fills a host view. An element's value depends on the seed and its indices, not on the strides.
void fill_random(const View& view, std::uint64_t seed, Values values = Values::normal);

}  // namespace tilemul::verify
