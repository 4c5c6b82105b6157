// Dot products of a few rows of A with every column of B, where both run along k. Each lane keeps
// a sum of its own, and the lanes are added at the end.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class S, class BElement, int rows, int cols>
class DotsOf {
 public:
  static void run(const Sweep& dots) {
    // Each of a tile's columns comes from its own stretch of B, and so reads one long run of
    // memory.
    const int64_t stretch = (dots.n + cols - 1) / cols;
    for (int64_t j = 0; j < stretch; ++j) {
      const std::byte* b[cols];
      TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
        const int64_t col = j + c * stretch;  // Past the end, any column will do.
        b[c] = dots.b.data + (col < dots.n ? col : j) * dots.b.col_stride;
      }
      Sums tile;
      S::clear(tile);
      int64_t p = 0;
      if constexpr (rows == 1) p = add_pairs_of_steps(tile, dots, b);
      for (; p + S::lanes <= dots.k; p += S::lanes) {
        if (rows > 2 && dots.prefetch) prefetch(dots, b, p);
        step(tile, dots.a, b, p, S::lanes);
      }
      if (p < dots.k) step(tile, dots.a, b, p, static_cast<int>(dots.k - p));
      store(tile, dots, j, stretch);
    }
  }

 private:
  using Vector = typename S::Vector;
  static constexpr int group = S::sums_at_once;
  using Sums = Vector[rows][(cols + group - 1) / group * group];

  // One row's four sums would each wait for its last multiply-add, so every other step has sums of
  // its own. Returns the k that is reached.
  TILEMUL_INLINE static int64_t add_pairs_of_steps(Sums& tile, const Sweep& dots,
                                                   const std::byte* const (&b)[cols]) {
    if (dots.k < 8 * S::lanes) return 0;
    Sums odd;
    S::clear(odd);
    int64_t p = 0;
    for (; p + 2 * S::lanes <= dots.k; p += 2 * S::lanes) {
      step(tile, dots.a, b, p, S::lanes);
      step(odd, dots.a, b, p + S::lanes, S::lanes);
    }
    TILEMUL_UNROLL for (int c = 0; c < cols; ++c) tile[0][c] += odd[0][c];
    return p;
  }

  TILEMUL_INLINE static void prefetch(const Sweep& dots, const std::byte* const (&b)[cols],
                                      int64_t p) {
    const int64_t offset = S::template further<BElement>(p, dots.k, dots.b.col_stride);
    TILEMUL_UNROLL for (const std::byte* column : b) __builtin_prefetch(column + offset, 0, 2);
  }

  TILEMUL_INLINE static void step(Sums& tile, const Matrix& a, const std::byte* const (&b)[cols],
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

  TILEMUL_INLINE static void store(const Sums& tile, const Sweep& dots, int64_t j,
                                   int64_t stretch) {
    TILEMUL_UNROLL for (int first = 0; first < cols; first += group) {
      Vector sums[rows];
      TILEMUL_UNROLL for (int i = 0; i < rows; ++i) sums[i] = S::sum_lanes(&tile[i][first]);
      TILEMUL_UNROLL for (int c = first; c < first + group; ++c) {
        if (c == cols || j + c * stretch >= dots.n) return;
        std::byte* to = dots.sums.data + (j + c * stretch) * dots.sums.col_stride;
        TILEMUL_UNROLL for (int i = 0; i < rows; ++i, to += dots.sums.row_stride) {
          auto& sum = *reinterpret_cast<typename S::Sum*>(to);
          sum = dots.accumulate ? sum + sums[i][c - first] : sums[i][c - first];
        }
      }
    }
  }
};

}  // namespace tilemul::cpu
