// `vdpbf16ps` and `tdpbf16ps` take subnormal inputs and sums for zero. The few sums to which that
// could matter are computed again.
#pragma once

#include <atomic>
#include <cstdint>

#include "cpu/run/subproblem.hpp"

namespace tilemul::cpu {

// The magnitudes that several threads have seen.
class SharedMagnitudes {
 public:
  void include(Magnitudes more);
  Magnitudes load() const;

 private:
  std::atomic<std::uint32_t> bits_ = 0;
};

// `of_b` covers the block's columns at least. Whether a sum is computed again depends on its own
// row of A and column of B alone, so neither on threads nor on other rows.
void restore_subnormals(const TileKernels& tiles, const Subproblem& block, Magnitudes of_b,
                        const Matrix& sums);

}  // namespace tilemul::cpu
