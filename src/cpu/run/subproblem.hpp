// A block of one matrix of a product, and how its sums become elements of C.
#pragma once

#include <cstdint>

#include "cpu/gemm.hpp"

namespace tilemul::cpu {

struct Subproblem : Gemm {
  DType output;
  int group;                           // The rows of a quantised B that share a scale.
  const Epilogue* epilogue = nullptr;  // Set if the sums need more than alpha and beta.
  std::int64_t batch = 0;              // Where it begins in its problem's C.
  std::int64_t row = 0;
  std::int64_t col = 0;
  const Epilogue* block_scales = nullptr;  // Set if that has any. A split-K slice needs them too.
  std::int64_t first_k = 0;                // Where it begins in its problem's K.
  const Triangle* triangle = nullptr;      // Set if only that part of its problem's C is wanted.
  bool is_complex = false;                 // Its columns are the parts of complex ones.
};

[[gnu::always_inline]] inline Subproblem subproblem_of(const Problem& p, std::int64_t batch) {
  return {gemm_of(p, batch),
          p.output,
          p.b_format.group,
          needs_epilogue(p) ? &p.epilogue : nullptr,
          batch,
          0,
          0,
          p.epilogue.has_block_scales() ? &p.epilogue : nullptr,
          0,
          p.epilogue.triangle ? &p.epilogue.triangle : nullptr,
          p.b_format.complex_parts};
}

// Its m x n of C from this row and column on, or as much of that as it has.
[[gnu::always_inline]] inline Subproblem block_of(const Subproblem& x, std::int64_t row,
                                                  std::int64_t col, std::int64_t m,
                                                  std::int64_t n) {
  return {{std::min(m, x.m - row), std::min(n, x.n - col), x.k, from(x.a, row, 0),
           from(x.b, 0, col), from(x.c, row, col), x.scalars},
          x.output,
          x.group,
          x.epilogue,
          x.batch,
          x.row + row,
          x.col + col,
          x.block_scales,
          x.first_k,
          x.triangle,
          x.is_complex};
}

// B from this k and column on.
inline Matrix b_from(const Kernels& kernels, const Gemm& x, std::int64_t k, std::int64_t col) {
  return from(x.b, k >> __builtin_ctz(kernels.k_grain), col);
}

// Writes the block's C from complete sums, which may be C itself unless the epilogue may read it.
// With split-K, the slices' sums are `slice_stride` bytes apart.
void finish(const Kernels& kernels, const Subproblem& block, const Matrix& sums,
            std::int64_t slices = 1, std::int64_t slice_stride = 0);

// The same from the sums of a gated product's two products.
void finish_gated(const Kernels& kernels, const Subproblem& block, const Matrix& sums,
                  const Matrix& gate_sums);

}  // namespace tilemul::cpu
