// The register tile: broadcasts of A times vectors of B, for every type and instruction set.
#pragma once

#include "cpu/kernels/finish.hpp"
#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

// `Words` multiplies. `BElement` is what B holds: words, or narrow elements to widen on the way.
template <class Words, class BElement, int rows, int vectors>
class StripOf {
 public:
  static void run(const Strip& strip) {
    const std::byte* b = strip.b;
    int64_t ahead = 0;
    for (int64_t j = 0; j < strip.n; j += nr, b += strip.b_panel_stride) {
      const int last = S::fit(strip.n - j - (nr - S::lanes));
      if (S::free_masks || last < S::lanes) {
        run_tile(strip, b, j * sizeof(Sum), last, ahead);
      } else {
        run_tile(strip, b, j * sizeof(Sum), S::lanes, ahead);
      }
    }
  }

 private:
  using S = typename Words::S;
  using Sum = typename S::Sum;
  using Vector = typename S::Vector;
  using Tile = Vector[rows][vectors];
  static constexpr int nr = vectors * S::lanes;

  TILEMUL_INLINE static void run_tile(const Strip& strip, const std::byte* b, int64_t offset,
                                      int last, int64_t& ahead) {
    Tile tile;
    start(tile, strip, offset, last);
    if (strip.prefetch_sums) prefetch_sums(strip, offset);
    const std::byte* a = strip.a.data;
    for (int64_t left = strip.steps; left > 0; left -= steps_per_prefetch) {
      prefetch(strip.ahead, ahead);
      int steps = S::fit(left, steps_per_prefetch);
      do {
        step(tile, a, strip.a.row_stride, b, last);
        a += strip.a.col_stride;
        b += strip.b_row_stride;
      } while (--steps != 0);
    }
    store_tile<S, Sum>(tile, strip.epilogue, strip.c + offset, strip.c_row_stride, last);
  }

  TILEMUL_INLINE static void start(Tile& tile, const Strip& strip, int64_t offset, int last) {
    if (strip.sums == nullptr) {
      TILEMUL_UNROLL for (auto& row : tile) {
        TILEMUL_UNROLL for (auto& sums : row) sums = Vector{};
      }
      return;
    }
    const std::byte* from = strip.sums + offset;
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i, from += strip.sums_row_stride) {
      TILEMUL_UNROLL for (int v = 0; v < vectors; ++v) {
        tile[i][v] = S::load(from + v * sizeof(Vector), v + 1 < vectors ? S::lanes : last);
      }
    }
  }

  TILEMUL_INLINE static void step(Tile& tile, const std::byte* a, int64_t a_row_stride,
                                  const std::byte* b, int last) {
    Vector row_of_b[vectors];
    TILEMUL_UNROLL for (int v = 0; v < vectors; ++v) {
      row_of_b[v] = S::template load<BElement>(b + v * S::lanes * sizeof(BElement),
                                               v + 1 < vectors ? S::lanes : last);
    }
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      const Vector word_of_a = S::broadcast(a + i * a_row_stride);
      TILEMUL_UNROLL for (int v = 0; v < vectors; ++v) {
        tile[i][v] = Words::multiply_add(word_of_a, row_of_b[v], tile[i][v]);
      }
    }
  }

  TILEMUL_INLINE static void prefetch(const Lookahead& ahead, int64_t& done_bytes) {
    if (ahead.rows == 0) return;
    const int64_t end = done_bytes + ahead.step_bytes;
    // Each line is fetched by the step in which it begins.
    for (int64_t at = (done_bytes + cache_line_bytes - 1) & -cache_line_bytes; at < end;
         at += cache_line_bytes) {
      const std::byte* line = ahead.data + at;
      for (int r = 0; r < ahead.rows; ++r, line += ahead.row_stride) __builtin_prefetch(line, 0, 2);
    }
    done_bytes = end;
  }

  TILEMUL_INLINE static void prefetch_sums(const Strip& strip, int64_t offset) {
    const bool summed = strip.sums != nullptr;
    const int64_t row_stride = summed ? strip.sums_row_stride : strip.c_row_stride;
    const std::byte* row = (summed ? strip.sums : strip.c) + rows * row_stride + offset;
    for (int i = 0; i < rows; ++i, row += row_stride) {
      TILEMUL_UNROLL for (unsigned at = 0; at < vectors * sizeof(Vector); at += cache_line_bytes) {
        __builtin_prefetch(row + at, 0, 2);
      }
    }
  }
};

}  // namespace tilemul::cpu
