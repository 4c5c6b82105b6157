// A validated product in canonical form: all that a planner may look at.
#pragma once

#include <cstdint>
#include <string>

#include "tilemul/options.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// Strides count elements.
struct Operand {
  void* data = nullptr;
  std::int64_t byte_offset = 0;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 0;
  std::int64_t batch_stride = 0;

  // Element (0, 0) of the first matrix, on a device that has addresses.
  void* address() const { return static_cast<char*>(data) + byte_offset; }

  Operand transposed() const { return {data, byte_offset, col_stride, row_stride, batch_stride}; }
};

// C (m x n) = alpha * A (m x k) * B (k x n) + beta * C, `batch` times. In canonical form:
// - every element is aligned to its size, and C does not overlap itself;
// - C's columns are closer together than its rows, and a matrix-vector product has m = 1;
// - alpha = 0 has become k = 0, and with k = 0 neither A nor B may be touched;
// - a side of length 1 has the stride that a dense matrix would have, and a batch of 1 has 0;
// - a batch that shares B and continues A's and C's rows has been folded into m.
struct Problem {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  Operand a;
  Operand b;
  Operand c;
  double alpha = 1;
  double beta = 0;
  DType input = DType::f32;
  DType output = DType::f32;
  bool swapped = false;      // This is the transpose of the caller's product: C' = B' A'.
  bool has_handles = false;  // Each `data` names a buffer, and is no address.

  bool empty() const { return m == 0 || n == 0 || batch == 0; }

  // The same product as C' = B' A'. Not canonical, but a kernel may prefer it.
  Problem transposed() const {
    return {n,     m,    k,     batch,  b.transposed(), a.transposed(), c.transposed(),
            alpha, beta, input, output, !swapped,       has_handles};
  }
};

// Throws if the call is not valid. Reads no element.
Problem make_problem(const ConstView& a, const ConstView& b, const ConstView& c,
                     const Options& options);

// The addresses from a view's lowest element to the end of its highest.
struct Extent {
  std::int64_t begin;
  std::int64_t end;
};

Extent extent_of(const ConstView& view);

// Whether C may share a byte with A or B. Never false when it does.
bool output_overlaps_input(const Problem& problem);

// Refuses a workspace that is given but too small.
void check_workspace(const Workspace& workspace, std::size_t needed);

// "NN", "NT", "TN" or "TT": whether row-major A and B are stored transposed.
std::string layout_name(const ConstView& a, const ConstView& b);

}  // namespace tilemul
