// gemm and gemv as the reference BLAS defines them, on top of `tilemul::matmul`. Each returns 0, or
// the position of its first bad argument in the Fortran routine's list.
#pragma once

#include <cstdint>

#include "api/shortcut.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::blas {

using std::int64_t;

enum class Order { row_major, col_major };
enum class Transpose { no, yes, invalid };

// A matrix argument, with the shape that it has after its transposition.
template <class T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t cols;
  int64_t leading;  // Elements from one stored row or column to the next.
  bool by_rows;     // Whether a row's elements are neighbours.

  bool leading_is_valid() const { return leading >= 1 && leading >= (by_rows ? cols : rows); }

  auto view() const {
    auto view = row_major(data, rows, cols);
    view.row_stride = by_rows ? leading : 1;
    view.col_stride = by_rows ? 1 : leading;
    return view;
  }
};

inline bool by_rows(Order order, Transpose transpose) {
  return (order == Order::row_major) == (transpose == Transpose::no);
}

// With a negative step, BLAS's pointer is to the vector's last element.
template <class T>
auto column(T* data, int64_t length, int64_t step) {
  auto view = row_major(step < 0 ? data - (length - 1) * step : data, length, 1);
  view.row_stride = step;
  return view;
}

template <class T>
[[gnu::noinline]] int check_and_multiply(Order order, Transpose transpose_a, Transpose transpose_b,
                                         int64_t m, int64_t n, int64_t k, T alpha, const T* a_data,
                                         int64_t lda, const T* b_data, int64_t ldb, T beta,
                                         T* c_data, int64_t ldc) {
  const Matrix<const T> a{a_data, m, k, lda, by_rows(order, transpose_a)};
  const Matrix<const T> b{b_data, k, n, ldb, by_rows(order, transpose_b)};
  const Matrix<T> c{c_data, m, n, ldc, order == Order::row_major};
  if (transpose_a == Transpose::invalid) return 1;
  if (transpose_b == Transpose::invalid) return 2;
  if (m < 0) return 3;
  if (n < 0) return 4;
  if (k < 0) return 5;
  if (!a.leading_is_valid()) return 8;
  if (!b.leading_is_valid()) return 10;
  if (!c.leading_is_valid()) return 13;
  if (beta == 1 && (alpha == 0 || k == 0)) return 0;
  if (detail::take_shortcut_as<T>(a.view(), b.view(), c.view(), {.alpha = alpha, .beta = beta}))
    return 0;
  matmul(a.view(), b.view(), c.view(), {.alpha = alpha, .beta = beta});
  return 0;
}

template <class T>
[[gnu::always_inline]] inline int gemm(Order order, Transpose transpose_a, Transpose transpose_b,
                                       int64_t m, int64_t n, int64_t k, T alpha, const T* a,
                                       int64_t lda, const T* b, int64_t ldb, T beta, T* c,
                                       int64_t ldc) {
  if (transpose_a == Transpose::no && transpose_b == Transpose::no) [[likely]] {
    // A column-major product is the row-major one of the same arrays, exchanged.
    const bool done = order == Order::row_major
                          ? detail::take_shortcut(m, n, k, alpha, a, lda, b, ldb, beta, c, ldc)
                          // NOLINTNEXTLINE(readability-suspicious-call-argument)
                          : detail::take_shortcut(n, m, k, alpha, b, ldb, a, lda, beta, c, ldc);
    if (done) [[likely]]
      return 0;
  }
  return check_and_multiply(order, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta,
                            c, ldc);
}

// Before its transposition, A is m x n.
template <class T>
[[gnu::always_inline]] inline int gemv(Order order, Transpose transpose, int64_t m, int64_t n,
                                       T alpha, const T* a_data, int64_t lda, const T* x,
                                       int64_t incx, T beta, T* y, int64_t incy) {
  const bool plain = transpose == Transpose::no;
  const Matrix<const T> a{a_data, plain ? m : n, plain ? n : m, lda, by_rows(order, transpose)};
  if (transpose == Transpose::invalid) return 1;
  if (m < 0) return 2;
  if (n < 0) return 3;
  if (!a.leading_is_valid()) return 6;
  if (incx == 0) return 8;
  if (incy == 0) return 11;
  // Unlike gemm, gemv does not scale its output when the sums are empty.
  if (m == 0 || n == 0 || (beta == 1 && alpha == 0)) return 0;
  matmul(a.view(), column(x, a.cols, incx), column(y, a.rows, incy),
         {.alpha = alpha, .beta = beta});
  return 0;
}

}  // namespace tilemul::blas
