// A series is many register tiles of one shape, each as wide as C: down the rows of a tiny matrix,
// or across a batch of them. Like kernels.hpp, this defines no function, and strides count bytes.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernels/kernels.hpp"

namespace tilemul::cpu {

// Wider rows are mostly whole vectors, and their products long enough to hide a call.
inline constexpr int max_series_cols = 16;

// One tile takes all of a square matrix that wide, if the registers allow: on Zen 5, a batch of
// 9 x 9 takes 0.7 of the time that it does with two.
inline constexpr int max_series_rows = max_series_cols;

// Where no side of a tile is longer, a loop over K has nearly as many instructions as its steps.
inline constexpr int max_unrolled_side = 4;

struct Offsets {
  std::int64_t a;
  std::int64_t b;
  std::int64_t c;
};

// It holds no address, so it is filled in once. K is one chain of f32 or f64, and the rows of B and
// C are contiguous.
struct Series {
  std::int64_t n;
  std::int64_t k;
  std::int64_t a_row_stride;
  std::int64_t a_col_stride;
  std::int64_t b_row_stride;
  std::int64_t c_row_stride;
  Scalars scalars;
  bool unscaled;  // Alpha is 1 and beta is 0.
  Offsets step;   // From one tile to the next.
};

// Returns 0, the C interface's status of success. So that can jump to a kernel and need not call
// it, which would add a tenth to the time of a 4 x 4 product.
using SeriesKernel = int (*)(const Series&, const std::byte* a, const std::byte* b, std::byte* c,
                             std::int64_t tiles) noexcept;

struct SeriesKernels {
  struct Width {
    int rows;                               // In the tallest tile, or 0 if there is none.
    SeriesKernel by_rows[max_series_rows];  // By rows - 1.
  };
  Width by_cols[max_series_cols];  // By n - 1.
  // By n - 1, k - 1 and rows - 1, for an A with contiguous rows.
  SeriesKernel unrolled[max_unrolled_side][max_unrolled_side][max_unrolled_side];
};

}  // namespace tilemul::cpu
