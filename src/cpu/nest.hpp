// The loops that run one piece of a product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernels.hpp"
#include "cpu/plan.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {

// c = epilogue(a * b), for one matrix.
struct Piece {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Matrix c;
  Epilogue epilogue;
  bool c_has_sum_type;
};

// The matrix from this row and column on.
inline Matrix from(const Matrix& x, std::int64_t row, std::int64_t col) {
  return {x.data + row * x.row_stride + col * x.col_stride, x.row_stride, x.col_stride};
}

inline FinishKernel finisher(const Kernels& kernels, const Piece& piece) {
  return piece.c_has_sum_type ? kernels.finish_as_sum : kernels.finish_as_input;
}

// Runs `strip` for m rows, a tile's height at a time. `vectors` is its last panel's width too.
[[gnu::always_inline]] inline void run_strips(const Tiling& tiling, int vectors, Strip& strip,
                                              std::int64_t m) {
  const StripKernel* by_rows = tiling.kernels->strip[vectors - 1];
  while (m > tiling.mr) {
    // Two middling strips are faster than a tall one and a low one.
    const std::int64_t rows = m >= 2 * std::int64_t{tiling.mr} ? tiling.mr : (m + 1) / 2;
    by_rows[rows - 1](strip);
    m -= rows;
    strip.a.data += rows * strip.a.row_stride;
    strip.c += rows * strip.c_row_stride;
    strip.sums += rows * strip.sums_row_stride;
    strip.ahead.data += strip.ahead.rows * strip.ahead.row_stride;
  }
  by_rows[m - 1](strip);
}

// `scratch` has `plan.nest.bytes`.
void run_piece(const Plan& plan, const Piece& piece, std::byte* scratch, Team team);

}  // namespace tilemul::cpu
