// Views of the kernels' arguments. The kernels' own header may define no function.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "core/problem.hpp"
#include "core/quantized_block.hpp"
#include "cpu/kernels/kernels.hpp"

namespace tilemul::cpu {

// Of rows, columns or terms.
struct Range {
  std::int64_t begin;
  std::int64_t size;

  std::int64_t end() const { return begin + size; }
  std::int64_t blocks(std::int64_t block) const {
    return size <= block ? 1 : ceil_div(size, block);
  }
  Range block(std::int64_t index, std::int64_t block) const {
    return {begin + index * block, std::min(block, size - index * block)};
  }
};

template <class Body>
void for_blocks(Range range, std::int64_t block, const Body& body) {
  for (std::int64_t begin = range.begin; begin < range.end(); begin += block) {
    body(Range{begin, std::min(block, range.end() - begin)});
  }
}

// The matrix from this row and column on.
[[gnu::always_inline]] inline Matrix from(const Matrix& x, std::int64_t row, std::int64_t col) {
  return {x.data + row * x.row_stride + col * x.col_stride, x.row_stride, x.col_stride};
}

[[gnu::always_inline]] inline Matrix transposed(const Matrix& x) {
  return {x.data, x.col_stride, x.row_stride};
}

// The product as it is, or as C' = B' A'. It is copied field by field: a copy of the whole would
// use vector loads, which stall on fields that have just been stored.
[[gnu::always_inline]] inline Gemm oriented(const Gemm& x, bool transposes) {
  const Scalars scalars{x.scalars.alpha, x.scalars.beta};
  if (transposes)
    return {x.n, x.m, x.k, transposed(x.b), transposed(x.a), transposed(x.c), scalars};
  return {x.m, x.n, x.k, from(x.a, 0, 0), from(x.b, 0, 0), from(x.c, 0, 0), scalars};
}

// One matrix of an operand whose elements have this many bytes.
[[gnu::always_inline]] inline Matrix matrix_of(const Operand& x, std::int64_t batch,
                                               std::int64_t bytes) {
  return {static_cast<std::byte*>(x.address()) + batch * x.batch_stride * bytes,
          x.row_stride * bytes, x.col_stride * bytes};
}

// One whole product of a batch.
[[gnu::always_inline]] inline Gemm gemm_of(const Problem& p, std::int64_t batch) {
  Matrix b = matrix_of(p.b, batch, p.b_format.stride_bytes());
  if (p.quantized()) {
    const QuantizedBlock block{p.b_format};
    b.row_stride = block.bytes();
    // A segment of K already has the column stride of the weights that it was cut from.
    if (b.col_stride == 0) b.col_stride = block.panel_bytes(p.k) / QuantizedBlock::n;
  }
  return {p.m,
          p.n,
          p.k,
          matrix_of(p.a, batch, size_of(p.a_type())),
          b,
          matrix_of(p.c, batch, size_of(p.output)),
          {p.epilogue.alpha, p.epilogue.beta}};
}

inline constexpr Scalars unscaled{1, 0};

inline bool is_unscaled(const Scalars& scalars) { return scalars.alpha == 1 && scalars.beta == 0; }

// Calls `body` with a float or a double, for that type or the parts of a complex one.
template <class Body>
auto with_part_type(DType dtype, const Body& body) {
  return part_type(dtype) == DType::f64 ? body(0.0) : body(0.0F);
}

inline void clear_imaginary_part(DType dtype, std::byte* element) {
  with_part_type(dtype, [&](auto zero) { std::memcpy(element + sizeof zero, &zero, sizeof zero); });
}

// Whether the sums go through the epilogue kernel, which also turns integers into floats, or
// through the complex finisher.
inline bool needs_epilogue(const Problem& p) {
  if (p.b_format.complex_parts) return p.epilogue.has_imaginary_scalars() || p.c.col_stride != 1;
  return p.epilogue.is_fused() || p.gated() || (p.a_type() == DType::i8 && p.output != DType::i32);
}

}  // namespace tilemul::cpu
