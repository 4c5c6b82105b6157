// A case in the terms of a column-major BLAS, which computes row-major C = A B as C' = B' A'.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>

#include "cases/case.hpp"
#include "core/text.hpp"

namespace tilemul::cli {

// A matrix as it is stored. Its leading dimension is `rows`.
struct BlasMatrix {
  bool transposed;
  int rows;
  int cols;

  std::int64_t elements() const { return std::int64_t{rows} * cols; }
};

// The same product as y = op(matrix) x.
struct BlasGemv {
  BlasMatrix matrix;
  bool matrix_is_first;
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

template <class Void>
Void* address_of(const BasicView<Void>& view) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
  return static_cast<Byte*>(view.data) + view.byte_offset;
}

}  // namespace tilemul::cli
