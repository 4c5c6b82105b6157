// f64 and c128 on the int8 matrix instructions, by Ozaki, Uchino and Imamura's scheme II.
//
// Each row of A and column of B is scaled by a power of two, and rounded to integers. Their exact
// product is rebuilt from its residues in some small moduli, each of which is one int8 product.
//
// That rounding is all the error there is. With a and b scaled, its deviation is below
// 0.29 sqrt(|a|^2 + |b|^2), where plain arithmetic's is 0.28 u times the sum of the terms'
// magnitudes, or more. One more int8 product bounds that sum from below, and a guard marks the
// tiles in which it is not above sqrt(|a|^2 + |b|^2) / u throughout. The portable kernel then
// computes those. A lone term passes only if both its factors were integers already.
#pragma once

#include <cstdint>

#include "gpu/plan/plan.hpp"
#include "gpu/residues/device/params.h"

namespace tilemul::gpu {

class ResidueProduct {
 public:
  // Whether the method may take the task, whatever that costs.
  static bool applies(const Task& task, const Description& device);

  // The guard marks the plain kernel's tiles, which it finds by shifts.
  static bool can_mark(const Tile& tile);

  // `plain` is the real product that would do the same, in tiles of `tile` and `plain_us`.
  ResidueProduct(const Task& task, const Task& plain, const Tile& tile, double plain_us,
                 const Description& device);

  // Infinite if not even one tile's residues fit in the workspace's bound.
  double predicted_us() const;

  // Appends all steps but the plain product's, and returns the marks for that.
  Pointer add_steps(Plan& plan) const;

 private:
  struct Memory;

  // The `count` rows of `x` are A's rows, or B's columns.
  void add_planes(const Operand& x, std::int64_t count, bool is_a, const Memory& memory,
                  Plan& plan) const;
  void add_block(std::int64_t batch, std::int64_t row, std::int64_t col, const Memory& memory,
                 Plan& plan) const;

  // The products of a block's residues, or that of its magnitudes.
  Task int8_product(const Problem& block, const Memory& memory, bool of_residues) const;

  void choose_blocks();
  std::int64_t block_bytes() const;
  std::int64_t planes_bytes(std::int64_t lines) const;
  std::int64_t sums_bytes() const;
  double blocks() const;
  double planes_us(std::int64_t lines) const;
  double rebuild_us() const;

  const Task& task_;
  const Problem& p_;
  const Problem& plain_;
  const Description& device_;
  Tile tile_;
  double plain_us_;
  int parts_;
  std::int64_t pitch_;  // Of a line of residues.
  std::int64_t block_m_;
  std::int64_t block_n_;
  Candidate products_;  // Of the first block.
};

}  // namespace tilemul::gpu
