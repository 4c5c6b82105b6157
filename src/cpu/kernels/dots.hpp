// Dot products of a few rows of A with every column of B, where both run along k. Each lane keeps
// a sum of its own, and the lanes are added at the end.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class S, class BElement, int rows, int cols>
class DotsOf {
 public:
  static void run(const Dots& arguments) {
    const Dots dots = arguments;  // Stores of sums cannot change a copy.
    for (int64_t j = 0; j < dots.n; j += cols) {
      // A ragged group repeats its last column.
      const std::byte* b[cols];
      TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
        b[c] = dots.b.data + (j + c < dots.n ? j + c : dots.n - 1) * dots.b.col_stride;
      }
      Tile tile;
      TILEMUL_UNROLL for (auto& row : tile) {
        TILEMUL_UNROLL for (auto& sums : row) sums = Vector{};
      }
      int64_t p = 0;
      for (; p + S::lanes <= dots.k; p += S::lanes) {
        if (dots.prefetch) prefetch(b, p * sizeof(BElement) + cols * dots.b.col_stride);
        step(tile, dots.a, b, p, S::lanes);
      }
      if (p < dots.k) step(tile, dots.a, b, p, static_cast<int>(dots.k - p));
      store(tile, dots, j);
    }
  }

 private:
  using Vector = typename S::Vector;
  static constexpr int group = S::sums_at_once;
  using Tile = Vector[rows][(cols + group - 1) / group * group];

  TILEMUL_INLINE static void prefetch(const std::byte* const (&b)[cols], int64_t offset) {
    TILEMUL_UNROLL for (const std::byte* column : b) __builtin_prefetch(column + offset, 0, 2);
  }

  TILEMUL_INLINE static void step(Tile& tile, const Matrix& a, const std::byte* const (&b)[cols],
                                  int64_t p, int count) {
    Vector of_b[cols];
    TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
      of_b[c] = S::template load<BElement>(b[c] + p * sizeof(BElement), count);
    }
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      const Vector of_a = S::load(a.data + i * a.row_stride + p * sizeof(typename S::Sum), count);
      TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
        tile[i][c] = S::multiply_add(of_a, of_b[c], tile[i][c]);
      }
    }
  }

  TILEMUL_INLINE static void store(const Tile& tile, const Dots& dots, int64_t j) {
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      TILEMUL_UNROLL for (int c = 0; c < cols; c += group) {
        std::byte* to = dots.sums.data + i * dots.sums.row_stride + (j + c) * dots.sums.col_stride;
        const int count = S::fit(cols - c, group);
        Vector sums = S::sum_lanes(&tile[i][c]);
        if (dots.accumulate) sums += S::load(to, count);
        S::store(to, sums, count);
      }
    }
  }
};

}  // namespace tilemul::cpu
