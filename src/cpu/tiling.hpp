// How register tiles cover a block of C.
#pragma once

#include <cstdint>

#include "cpu/kernels.hpp"

namespace tilemul::cpu {

// A register tile of mr rows and nr = vectors * lanes columns.
struct Tiling {
  const TileKernels* kernels = nullptr;
  int mr = 0;
  int nr = 0;
  int vectors = 0;
};

inline Tiling tiling_of(const Kernels& kernels, const TileKernels& tiles, int vectors) {
  return {&tiles, tiles.rows[vectors - 1], vectors * kernels.lanes, vectors};
}

// Whether a tile takes at most one cache line from each row of B, as with AVX2. It then reads a B
// that was not packed less well.
inline bool has_narrow_tiles(const Kernels& kernels) { return kernels.packed.vectors <= 2; }

// Whether such tiles find all the rows of B in one or two sets of the L1 cache.
inline bool crowds_tiles(const Kernels& kernels, std::int64_t b_row_bytes) {
  return has_narrow_tiles(kernels) && b_row_bytes % 2048 == 0;
}

inline std::int64_t vectors_for(const Kernels& kernels, std::int64_t elements) {
  return (elements + kernels.lanes - 1) >> kernels.log2_lanes;
}

inline std::int64_t words_for(const Tiling& tiling, std::int64_t k) {
  const int depth = tiling.kernels->depth;  // A power of two.
  return (k + depth - 1) >> __builtin_ctz(depth);
}

// The widest tile that leaves no narrow panel at the end of a few vectors.
inline Tiling choose_tiling(const Kernels& kernels, const TileKernels& tiles, std::int64_t n) {
  const std::int64_t all = vectors_for(kernels, n);
  const int widest = all < tiles.vectors ? static_cast<int>(all) : tiles.vectors;
  const bool by_threes = widest == 4 && (all == 5 || all == 9);
  return tiling_of(kernels, tiles, by_threes ? 3 : widest);
}

// The next strip's share of m > mr rows. Two middling strips are faster than a tall and a low one.
inline std::int64_t strip_rows(std::int64_t m, std::int64_t mr) {
  return m >= 2 * mr ? mr : (m + 1) >> 1;
}

}  // namespace tilemul::cpu
