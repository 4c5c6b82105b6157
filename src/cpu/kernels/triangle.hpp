// The small triangle of trsm and trmm: what lies between a strip's tiles and the diagonal.
#pragma once

#include "cpu/kernels/pairs.hpp"

namespace tilemul::cpu {

template <class S, bool complex, bool solves>
class TriangleKernel {
 public:
  static void run(const SmallTriangle& arguments) {
    const SmallTriangle p = arguments;
    for (int v = 0; v < p.vectors; ++v) run_vector(p, p.x.data + v * sizeof(Vector));
  }

 private:
  using Vector = typename S::Vector;
  static constexpr int part_bytes = sizeof(typename S::Sum);

  TILEMUL_INLINE static Vector part(const SmallTriangle& p, int i, int j, int which) {
    return S::broadcast(p.t.data + i * p.t.row_stride + j * p.t.col_stride + which * part_bytes);
  }

  TILEMUL_INLINE static Vector times_diagonal(const SmallTriangle& p, int i, Vector x) {
    if (p.unit_diagonal) return x;
    const Vector real = part(p, i, i, 0) * x;
    return complex ? S::multiply_add(part(p, i, i, 1), Pairs<S>::times_i(x), real) : real;
  }

  // `rows` holds what later rows need: the solutions, or the factors.
  TILEMUL_INLINE static void run_vector(const SmallTriangle& p, std::byte* at) {
    Vector rows[lower_tile_rows];
    TILEMUL_UNROLL for (int i = 0; i < lower_tile_rows; ++i, at += p.x.row_stride) {
      if (i == p.rows) return;
      rows[i] = S::load(at);
      Vector sum = solves ? rows[i] : times_diagonal(p, i, rows[i]);
      Vector by_imaginary{};
      TILEMUL_UNROLL for (int j = 0; j < i; ++j) {
        sum = S::multiply_add(solves ? -part(p, i, j, 0) : part(p, i, j, 0), rows[j], sum);
        if (complex) by_imaginary = S::multiply_add(part(p, i, j, 1), rows[j], by_imaginary);
      }
      if (complex && i > 0) sum += Pairs<S>::times_i(solves ? -by_imaginary : by_imaginary);
      if (solves) sum = rows[i] = times_diagonal(p, i, sum);
      S::store(at, sum);
      if (solves && complex) S::store(at + p.line_bytes, Pairs<S>::times_i(sum));
    }
  }
};

}  // namespace tilemul::cpu
