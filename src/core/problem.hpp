// A validated product in canonical form: all that a planner may look at.
#pragma once

#include <cstdint>
#include <string>

#include "core/epilogue.hpp"
#include "core/format.hpp"
#include "core/operand.hpp"
#include "core/type_rules.hpp"

namespace tilemul {

// What is known of C where B is A's transpose, or its adjoint.
enum class Symmetry : std::int8_t { none, symmetric, hermitian };

// C (m x n) = epilogue(A (m x k) * B (k x n)), `batch` times. In canonical form:
// - every element is aligned to the size of its parts, and C does not overlap itself;
// - C's columns are closer together than its rows, and a matrix-vector product has m = 1;
// - alpha = 0 has become k = 0, and with k = 0 neither A nor B may be touched;
// - a side of length 1 has the stride that a dense matrix would have, and a batch of 1 has 0;
// - a batch that shares B and continues A's and C's rows has been folded into m;
// - a quantised or grouped product is never swapped, whatever its shape and C's strides.
struct Problem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Operand a;
  Operand b;
  Operand c;
  OperandFormat a_format{};
  OperandFormat b_format{};
  DType output = DType::f32;
  bool swapped = false;      // This is the transpose of the caller's product: C' = B' A'.
  bool has_handles = false;  // Each `data` names a buffer, and is no address.
  Symmetry symmetry = Symmetry::none;
  Epilogue epilogue{};

  // If not null, `batch` i32, `col_stride` apart, at which the groups' rows end. A and C then have
  // one matrix of m rows and a batch stride of 0, and B has a matrix for each group.
  Operand offsets{};

  // If not null, a twin of the caller's b, with strides of its own: it has the shape and format of
  // B, or of A when `swapped`. There is then no beta, bias or block scale, and K is not 0.
  Operand gate{};

  bool empty() const { return m == 0 || n == 0 || batch == 0; }
  bool grouped() const { return offsets.data != nullptr; }
  bool gated() const { return gate.data != nullptr; }
  DType a_type() const { return a_format.dtype; }
  DType b_type() const { return b_format.dtype; }

  // That of the caller's b, which alone may be quantised.
  const OperandFormat& weight_format() const { return swapped ? a_format : b_format; }
  bool quantized() const { return weight_format().quantized(); }

  // The same product as C' = B' A'. Not canonical, but a kernel may prefer it.
  Problem transposed() const {
    return {.m = n,
            .n = m,
            .k = k,
            .batch = batch,
            .a = b.transposed(),
            .b = a.transposed(),
            .c = c.transposed(),
            .a_format = b_format,
            .b_format = a_format,
            .output = output,
            .swapped = !swapped,
            .has_handles = has_handles,
            .symmetry = symmetry,
            .epilogue = epilogue.transposed(),
            .offsets = offsets,
            .gate = gate.transposed()};
  }

  friend auto operator<=>(const Problem&, const Problem&) = default;
};

// A batch of 1 gets a stride of 0.
inline Operand operand_of(const ConstView& view) {
  return {const_cast<void*>(view.data), view.byte_offset, view.row_stride, view.col_stride,
          view.batch == 1 ? 0 : view.batch_stride};
}

// Throws if the call is not valid. Reads no element.
TILEMUL_API Problem make_problem(const ConstView& a, const ConstView& b, const ConstView& c,
                                 const Options& options);

// For a valid product that is not empty, and not grouped.
void canonicalise(Problem& problem);

// `make_problem` for `grouped_matmul`.
Problem make_grouped_problem(const ConstView& a, const ConstView& b, const ConstView& offsets,
                             const ConstView& c, const Options& options);

// The m x n of one matrix of C from that element on, or as much of that as it has. The product has
// no groups, gate, quantised weights or block scales.
Problem block_of(Problem problem, std::int64_t batch, std::int64_t row, std::int64_t col,
                 std::int64_t m, std::int64_t n);

// The two ways to compute a symmetric or Hermitian product. The second needs mirroring.
inline Problem without_symmetry(Problem p) {
  p.symmetry = Symmetry::none;
  return p;
}
inline Problem lower_triangle_of(const Problem& whole) {
  Problem p = without_symmetry(whole);
  p.epilogue.triangle.side = Triangle::lower;
  return p;
}

// The addresses from a view's lowest element to the end of its highest.
struct Extent {
  std::int64_t begin;
  std::int64_t end;
};

Extent extent_of(const ConstView& view);

// Whether C may share a byte with an input. Never false when it does, except that a residual which
// is C itself does not count: each of its elements is read before it is written.
TILEMUL_API bool output_overlaps_input(const Problem& problem);

// Refuses a workspace that is given but too small.
void check_workspace(const Workspace& workspace, std::size_t needed);

// "NN", "NT", "TN" or "TT": whether row-major A and B are stored transposed.
std::string layout_name(const ConstView& a, const ConstView& b);

}  // namespace tilemul
