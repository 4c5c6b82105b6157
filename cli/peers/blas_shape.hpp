// A case in the terms of a column-major BLAS, which computes row-major C = A B as C' = B' A'.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>

#include "cases/case.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {

inline const void* address_of(const ConstView& view) {
  return static_cast<const char*>(view.data) + view.byte_offset;
}

inline void* result_of(const Call& x) { return const_cast<void*>(address_of(x.c)); }

// alpha and beta for a routine that takes them by address, as i32 or with parts of f64 or f32.
alignas(16) inline constexpr std::array<double, 2> zero_in_any_type{};
inline const void* one_in(DType dtype) {
  alignas(16) static constexpr std::array<double, 2> in_f64{1, 0};
  alignas(8) static constexpr std::array<float, 2> in_f32{1, 0};
  static constexpr std::int32_t in_i32 = 1;
  if (part_type(dtype) == DType::f64) return &in_f64;
  if (part_type(dtype) == DType::f32) return &in_f32;
  return &in_i32;
}

// A matrix as it is stored. Its leading dimension is `rows`.
struct BlasMatrix {
  bool transposed;
  int rows;
  int cols;

  std::int64_t elements() const { return std::int64_t{rows} * cols; }
  int cblas_operation() const { return transposed ? 112 : 111; }  // rocBLAS has the same numbers.
};

// The same product as y = op(matrix) x.
struct BlasGemv {
  BlasMatrix matrix;
  bool matrix_is_first;

  int x_length() const { return matrix.transposed ? matrix.rows : matrix.cols; }
  int y_length() const { return matrix.transposed ? matrix.cols : matrix.rows; }
  const void* matrix_in(const Call& x) const { return address_of(matrix_is_first ? x.b : x.a); }
  const void* vector_in(const Call& x) const { return address_of(matrix_is_first ? x.a : x.b); }
};

struct BlasShape {
  int m;
  int n;
  int k;
  int batch;
  BlasMatrix first;   // B
  BlasMatrix second;  // A
  BlasMatrix result;

  explicit BlasShape(const Case& product)
      : m(narrow(product.n)),
        n(narrow(product.m)),
        k(narrow(product.k)),
        batch(narrow(product.batch)),
        first(stored(product.layout[1] == 'T', m, k)),
        second(stored(product.layout[0] == 'T', k, n)),
        result(stored(false, m, n)) {}

  std::optional<BlasGemv> as_gemv() const {
    if (n == 1) return BlasGemv{first, true};
    if (m == 1) return BlasGemv{{!second.transposed, second.rows, second.cols}, false};
    return std::nullopt;
  }

 private:
  static int narrow(std::int64_t side) {
    if (side > std::numeric_limits<int>::max()) refuse("a side does not fit in 32 bits");
    return static_cast<int>(side);
  }

  static BlasMatrix stored(bool transposed, int rows, int cols) {
    return transposed ? BlasMatrix{true, cols, rows} : BlasMatrix{false, rows, cols};
  }
};

}  // namespace tilemul::cli
