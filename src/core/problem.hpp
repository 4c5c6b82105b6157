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

// What is done to a finished sum beside alpha and beta, in the type of the sums (f32 for integers):
//
//   activation(fma(beta, c, alpha * (sum * (scale_a * scale_b))) + bias)
//
// Each operand has the shape of C, with a stride of 0 along what it does not vary with, and null
// `data` if it is absent. Scales are f32.
struct Fusion {
  Operand scale_a{};
  Operand scale_b{};
  Operand bias{};
  DType bias_type = DType::f32;
  Activation activation = Activation::none;

  bool any() const {
    return scale_a.data != nullptr || scale_b.data != nullptr || bias.data != nullptr ||
           activation != Activation::none;
  }

  Fusion transposed() const {
    return {scale_b.transposed(), scale_a.transposed(), bias.transposed(), bias_type, activation};
  }
};

// C (m x n) = alpha * A (m x k) * B (k x n) + beta * C, `batch` times. In canonical form:
// - every element is aligned to its size, and C does not overlap itself;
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
  double alpha = 1;
  double beta = 0;
  DType input = DType::f32;
  DType output = DType::f32;
  bool swapped = false;      // This is the transpose of the caller's product: C' = B' A'.
  bool has_handles = false;  // Each `data` names a buffer, and is no address.

  // With fp8, whether one operand is e4m3 and the other e5m2. `input` is the type of the caller's
  // a.
  bool mixes_fp8 = false;

  // With bits, the caller's b is records (core/records.hpp) that stand for values of type `input`.
  // Its row and column strides are 0, and its batch stride counts bytes.
  Quantization quantization{};

  // If not null, `batch` i32, `col_stride` apart, at which the groups' rows end. A and C then have
  // one matrix of m rows and a batch stride of 0, and B has a matrix for each group.
  Operand offsets{};

  Fusion fusion{};

  bool empty() const { return m == 0 || n == 0 || batch == 0; }
  bool quantized() const { return quantization.bits != 0; }
  bool grouped() const { return offsets.data != nullptr; }
  DType a_type() const { return mixes_fp8 && swapped ? other_fp8() : input; }
  DType b_type() const { return mixes_fp8 && !swapped ? other_fp8() : input; }

  // The same product as C' = B' A'. Not canonical, but a kernel may prefer it.
  Problem transposed() const {
    return {n,
            m,
            k,
            batch,
            b.transposed(),
            a.transposed(),
            c.transposed(),
            alpha,
            beta,
            input,
            output,
            !swapped,
            has_handles,
            mixes_fp8,
            quantization,
            offsets,
            fusion.transposed()};
  }

  DType other_fp8() const { return input == DType::e4m3 ? DType::e5m2 : DType::e4m3; }
};

// Throws if the call is not valid. Reads no element.
Problem make_problem(const ConstView& a, const ConstView& b, const ConstView& c,
                     const Options& options);

// The same for `grouped_matmul`.
Problem make_grouped_problem(const ConstView& a, const ConstView& b, const ConstView& offsets,
                             const ConstView& c, const Options& options);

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
