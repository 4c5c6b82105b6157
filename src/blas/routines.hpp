// The arguments of each routine, in either of BLAS's calling conventions: what is wrong with them,
// and the product that they ask for. `bad_argument` is 0, or the first one's position in the
// Fortran routine's list.
#pragma once

#include "blas/arguments.hpp"
#include "blas/product.hpp"

namespace tilemul::blas {

template <class T>
struct Gemm {
  Order order;
  int64_t m;
  int64_t n;
  int64_t k;
  T alpha;
  Stored<const T> a;
  Stored<const T> b;
  T beta;
  Stored<T> c;

  [[gnu::always_inline]] static Gemm parse(Integers integer, Order order, auto transa, auto transb,
                                           auto m, auto n, auto k, auto alpha, const T* a, auto lda,
                                           const T* b, auto ldb, auto beta, T* c, auto ldc) {
    return {order,
            integer(m),
            integer(n),
            integer(k),
            scalar(alpha),
            {a, integer(lda), transpose_of(transa)},
            {b, integer(ldb), transpose_of(transb)},
            scalar(beta),
            {c, integer(ldc)}};
  }

  int bad_argument(Rules rules) const {
    if (!is_valid(a.transpose, rules)) return 1;
    if (!is_valid(b.transpose, rules)) return 2;
    if (m < 0) return 3;
    if (n < 0) return 4;
    if (k < 0) return 5;
    if (!a.holds(m, k, order, rules)) return 8;
    if (!b.holds(k, n, order, rules)) return 10;
    return c.holds(m, n, order, rules) ? 0 : 13;
  }

  Product<T> product() const {
    return {a.matrix(m, k, order), b.matrix(k, n, order), c.matrix(m, n, order), alpha, beta};
  }
};

// Before its transposition, A is m x n.
template <class T>
struct Gemv {
  Order order;
  int64_t m;
  int64_t n;
  T alpha;
  Stored<const T> a;
  Vector<const T> x;
  T beta;
  Vector<T> y;

  [[gnu::always_inline]] static Gemv parse(Integers integer, Order order, auto trans, auto m,
                                           auto n, auto alpha, const T* a, auto lda, const T* x,
                                           auto incx, auto beta, T* y, auto incy) {
    return {order,
            integer(m),
            integer(n),
            scalar(alpha),
            {a, integer(lda), transpose_of(trans)},
            {x, integer(incx)},
            scalar(beta),
            {y, integer(incy)}};
  }

  int64_t rows() const { return transposes(a.transpose) ? n : m; }
  int64_t cols() const { return transposes(a.transpose) ? m : n; }

  int bad_argument(Rules rules) const {
    if (!is_valid(a.transpose, rules)) return 1;
    if (m < 0) return 2;
    if (n < 0) return 3;
    if (!a.holds(rows(), cols(), order, rules)) return 6;
    if (x.step == 0) return 8;
    return y.step == 0 ? 11 : 0;
  }

  // Unlike gemm, gemv does not scale its output when the sums are empty.
  Product<T> product() const {
    const bool empty = m == 0 || n == 0;
    return {a.matrix(rows(), cols(), order), x.column(cols()), y.column(rows()),
            empty ? T{0} : alpha, empty ? T{1} : beta};
  }
};

// symv and hemv.
template <class T, bool hermitian>
struct SymmetricGemv : Gemv<T> {
  Uplo uplo;

  static SymmetricGemv parse(Integers integer, Order order, auto uplo, auto n, auto... rest) {
    return {Gemv<T>::parse(integer, order, static_cast<int>(Transpose::no), n, n, rest...),
            uplo_of(uplo)};
  }

  // It has one size fewer.
  int bad_argument(Rules rules) const {
    const int in_gemv = Gemv<T>::bad_argument(rules);
    return !is_valid(uplo) ? 1 : in_gemv > 2 ? in_gemv - 1 : in_gemv;
  }

  Product<T> product() const {
    Product<T> p = Gemv<T>::product();
    p.form = Form::symmetric_a;
    p.structure = {triangle_of(uplo), hermitian};
    return p;
  }
};

template <class T>
struct Gemmt : Gemm<T> {
  Uplo uplo;

  static Gemmt parse(Integers integer, Order order, auto uplo, auto transa, auto transb, auto n,
                     auto... rest) {
    return {Gemm<T>::parse(integer, order, transa, transb, n, n, rest...), uplo_of(uplo)};
  }

  // It has one flag more, and one size fewer.
  int bad_argument(Rules rules) const {
    const int in_gemm = Gemm<T>::bad_argument(rules);
    return !is_valid(uplo) ? 1 : in_gemm != 0 && in_gemm <= 3 ? in_gemm + 1 : in_gemm;
  }

  Product<T> product() const {
    Product<T> p = Gemm<T>::product();
    p.form = Form::rank_k;
    p.structure = {triangle_of(uplo)};
    return p;
  }
};

// syrk and herk, and with a B, syr2k and her2k.
template <class T, bool hermitian, bool has_b>
struct RankUpdate : Gemmt<T> {
  static RankUpdate parse(Integers integer, Order order, auto uplo, auto trans, auto n, auto k,
                          auto alpha, const T* a, auto lda, const T* b, auto ldb, auto beta, T* c,
                          auto ldc) {
    RankUpdate call{Gemmt<T>::parse(integer, order, uplo, trans, trans, n, k, alpha, a, lda, b, ldb,
                                    beta, c, ldc)};
    call.b.transpose = call.a.transpose == Transpose::no ? turned : Transpose::no;
    return call;
  }

  static RankUpdate parse(Integers integer, Order order, auto uplo, auto trans, auto n, auto k,
                          auto alpha, const T* a, auto lda, auto beta, T* c, auto ldc) {
    return parse(integer, order, uplo, trans, n, k, alpha, a, lda, a, lda, beta, c, ldc);
  }

  // It has one flag fewer than gemmt, and perhaps no B.
  int bad_argument(Rules rules) const {
    const int in_gemmt = Gemmt<T>::bad_argument(rules);
    const Transpose trans = this->a.transpose;
    if (in_gemmt == 1) return 1;
    if (trans != Transpose::no && (is_complex_type<T> ? trans != turned : !transposes(trans)))
      return 2;
    return in_gemmt == 0 ? 0 : in_gemmt - (in_gemmt > 8 && !has_b ? 3 : 1);
  }

  Product<T> product() const {
    Product<T> p = Gemmt<T>::product();
    p.form = has_b ? Form::rank_2k : Form::rank_k;
    p.structure.hermitian = hermitian;
    return p;
  }

 private:
  static constexpr Transpose turned = hermitian ? Transpose::conjugated : Transpose::yes;
};

// A structured A on either side of an m x n matrix. From the right, it is the transposed product.
template <class T>
struct SidedProduct {
  Order order;
  Side side;
  Uplo uplo;
  int64_t m;
  int64_t n;
  T alpha;
  Stored<const T> a;
  Stored<const T> b;
  T beta;
  Stored<T> c;

  int64_t side_of_a() const { return side == Side::left ? m : n; }
  bool holds_a(Rules rules) const { return a.holds(side_of_a(), side_of_a(), order, rules); }

  Product<T> product(Form form, bool hermitian, bool unit_diagonal) const {
    const auto from_left = [&](const auto& x) { return side == Side::left ? x : x.transposed(); };
    return {from_left(a.matrix(side_of_a(), side_of_a(), order)),
            from_left(b.matrix(m, n, order)),
            from_left(c.matrix(m, n, order)),
            alpha,
            beta,
            form,
            {triangle_of(uplo, transposes(a.transpose) != (side == Side::right)), hermitian,
             unit_diagonal}};
  }
};

// symm and hemm.
template <class T, bool hermitian>
struct SymmetricGemm : SidedProduct<T> {
  static SymmetricGemm parse(Integers integer, Order order, auto side, auto uplo, auto m, auto n,
                             auto alpha, const T* a, auto lda, const T* b, auto ldb, auto beta,
                             T* c, auto ldc) {
    return {{order,
             side_of(side),
             uplo_of(uplo),
             integer(m),
             integer(n),
             scalar(alpha),
             {a, integer(lda)},
             {b, integer(ldb)},
             scalar(beta),
             {c, integer(ldc)}}};
  }

  int bad_argument(Rules rules) const {
    const SidedProduct<T>& x = *this;
    if (!is_valid(x.side)) return 1;
    if (!is_valid(x.uplo)) return 2;
    if (x.m < 0) return 3;
    if (x.n < 0) return 4;
    if (!x.holds_a(rules)) return 7;
    if (!x.b.holds(x.m, x.n, x.order, rules)) return 9;
    return x.c.holds(x.m, x.n, x.order, rules) ? 0 : 12;
  }

  Product<T> product() const {
    return SidedProduct<T>::product(Form::symmetric_a, hermitian, false);
  }
};

// trmm and trsm.
template <class T, Form form>
struct Triangular : SidedProduct<T> {
  Diagonal diagonal;

  static Triangular parse(Integers integer, Order order, auto side, auto uplo, auto trans,
                          auto diagonal, auto m, auto n, auto alpha, const T* a, auto lda, T* b,
                          auto ldb) {
    return {{order,
             side_of(side),
             uplo_of(uplo),
             integer(m),
             integer(n),
             scalar(alpha),
             {a, integer(lda), transpose_of(trans)},
             {b, integer(ldb)},
             T{0},
             {b, integer(ldb)}},
            flag(diagonal, Diagonal::stored, "nu")};
  }

  int bad_argument(Rules rules) const {
    const SidedProduct<T>& x = *this;
    if (!is_valid(x.side)) return 1;
    if (!is_valid(x.uplo)) return 2;
    if (!is_valid(x.a.transpose, rules)) return 3;
    if (diagonal != Diagonal::stored && diagonal != Diagonal::unit) return 4;
    if (x.m < 0) return 5;
    if (x.n < 0) return 6;
    if (!x.holds_a(rules)) return 9;
    return x.b.holds(x.m, x.n, x.order, rules) ? 0 : 11;
  }

  Product<T> product() const {
    return SidedProduct<T>::product(form, false, diagonal == Diagonal::unit);
  }
};

// cblas_?gemm_batch. Each group has a shape, and the next so many matrices of the three lists.
template <class T>
struct GemmBatch {
  Order order;
  Integers integer;
  const int* transa;
  const int* transb;
  Address m;
  Address n;
  Address k;
  const T* alpha;
  const T* const* a;
  Address lda;
  const T* const* b;
  Address ldb;
  const T* beta;
  T* const* c;
  Address ldc;
  Word group_count;
  Address group_sizes;

  static GemmBatch parse(Integers integer, Order order, auto... arguments) {
    return {order, integer, arguments...};
  }

  int64_t groups() const { return integer(group_count); }
  int64_t size(int64_t group) const { return integer(group_sizes, group); }

  // Without its matrices.
  Gemm<T> gemm(int64_t group) const {
    return {order,
            integer(m, group),
            integer(n, group),
            integer(k, group),
            alpha[group],
            {nullptr, integer(lda, group), Transpose{transa[group]}},
            {nullptr, integer(ldb, group), Transpose{transb[group]}},
            beta[group],
            {nullptr, integer(ldc, group)}};
  }

  Product<T> product(int64_t group, int64_t index) const {
    Product<T> p = gemm(group).product();
    p.a.data = a[index];
    p.b.data = b[index];
    p.c.data = c[index];
    return p;
  }

  int bad_argument(Rules rules) const {
    for (int64_t group = 0; group < groups(); ++group) {
      if (const int position = gemm(group).bad_argument(rules)) return position;
      if (size(group) < 0) return 15;
    }
    return groups() < 0 ? 14 : 0;
  }
};

}  // namespace tilemul::blas
