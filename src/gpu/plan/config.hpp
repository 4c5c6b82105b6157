// The choices that a planner makes, and that tuning searches.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tilemul/options.hpp"

namespace tilemul::gpu {

// The real product that a complex one becomes: one of core/real_form.hpp's, or its transpose.
enum class ComplexForm { none, expanded_b, expanded_a, parts_of_a, parts_of_b };

struct Config {
  Kernel family = Kernel::portable;
  Tile tile{};
  int stages = 1;        // Steps along K that are in flight at once.
  int cluster = 1;       // Blocks that share the split-K slices or, with one slice, an operand.
  int splits = 1;        // Split-K slices, which are summed in order.
  bool swapped = false;  // Computes C' = B' A'.
  int realigned = 0;     // Operands, A first, whose unaligned lines are read where they are.
  int warp_slices = 1;   // Sets of warps that each take a part of every tile of K: sliced-K.

  // With these, the above is of the real product that is left.
  bool triangular = false;  // The lower triangle of C is computed, and mirrored.
  ComplexForm complex = ComplexForm::none;
  int moduli = 0;  // Residues in so many do all tiles that pass their guard.

  friend bool operator==(const Config&, const Config&) = default;
};

// One word that tells all configurations apart, such as "hopper_128x256x64_w8_s4_c2".
std::string to_string(const Config& config);

// The inverse. Empty unless `to_string` gives exactly this name.
std::optional<Config> parse_config(std::string_view name);

}  // namespace tilemul::gpu
