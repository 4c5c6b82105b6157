// What every routine of the overlay comes down to: C = alpha A B + beta C, where A or C may have a
// structure.
#pragma once

#include <complex>
#include <cstdint>

#include "cpu/structured/structured.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::blas {

using std::int64_t;

template <class T>
inline constexpr bool is_complex_type = is_complex(dtype_of<T>());

template <class T>
using PartOf = decltype(std::real(T{}));

// With the shape that it has after its transposition.
template <class T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t cols;
  int64_t row_stride;
  int64_t col_stride;
  bool conjugate = false;

  T* at(int64_t row, int64_t col) const { return data + row * row_stride + col * col_stride; }

  Matrix transposed() const { return {data, cols, rows, col_stride, row_stride, conjugate}; }

  auto view() const {
    auto view = row_major(data, rows, cols);
    view.row_stride = row_stride;
    view.col_stride = col_stride;
    view.conjugate = conjugate;
    return view;
  }
};

enum class Form {
  plain,
  rank_k,   // C is symmetric or Hermitian.
  rank_2k,  // It also gets the product's transpose or adjoint.
  symmetric_a,
  triangular_a,
  inverse_of_triangular_a,
};

template <class T>
struct Product {
  Matrix<const T> a;
  Matrix<const T> b;  // C itself, if A is triangular.
  Matrix<T> c;
  T alpha;
  T beta;
  Form form = Form::plain;
  cpu::Structure structure{};

  bool has_terms() const { return alpha != T{0} && a.cols != 0; }
  bool changes_c() const { return beta != T{1} || has_terms(); }
  bool has_triangle_of_c() const { return form == Form::rank_k || form == Form::rank_2k; }
};

// As BLAS states it. In canonical form, A's structure might have become B's.
template <class T>
Problem problem_of(const Product<T>& p) {
  const auto operand = [](const auto& x) {
    return Operand{const_cast<T*>(x.data), 0, x.row_stride, x.col_stride};
  };
  const T alpha = p.has_terms() ? p.alpha : 0;
  return {.m = p.c.rows,
          .n = p.c.cols,
          .k = p.has_terms() ? p.a.cols : 0,
          .a = operand(p.a),
          .b = operand(p.b),
          .c = operand(p.c),
          .a_format = format_of(p.a.view()),
          .b_format = format_of(p.b.view()),
          .output = dtype_of<T>(),
          .epilogue = {.alpha = std::real(alpha),
                       .beta = std::real(p.beta),
                       .alpha_imag = std::imag(alpha),
                       .beta_imag = std::imag(p.beta)}};
}

// For any form but the plain one.
inline void multiply_structured(const cpu::Planner& planner, const Problem& p, Form form,
                                cpu::Structure structure) {
  if (form <= Form::rank_2k)
    return cpu::update_triangle(planner, p, structure, form == Form::rank_2k);
  if (form == Form::triangular_a) return cpu::multiply_triangular(planner, p, structure);
  if (form != Form::symmetric_a) return cpu::solve_triangular(planner, p, structure);
  (p.n == 1 ? cpu::multiply_symmetric_by_vector : cpu::multiply_symmetric)(planner, p, structure);
}

}  // namespace tilemul::blas
