// The last resort, in a process that has no other BLAS. It needs no alignment, memory or setting.
#pragma once

#include <cstring>

#include "blas/product.hpp"

namespace tilemul::blas {

template <class T>
class PlainLoop {
 public:
  explicit PlainLoop(const Product<T>& p) : p_(p) {}

  // With a triangular A, the order of the rows lets C be B.
  void run() const {
    const bool descends = (p_.form == Form::triangular_a) == (side() == Triangle::lower);
    const Triangle of_c{p_.has_triangle_of_c() ? side() : Triangle::whole};
    for (int64_t row = 0; row < p_.c.rows; ++row) {
      const int64_t i = descends ? p_.c.rows - 1 - row : row;
      for (int64_t j = of_c.begin(i, p_.c.cols); j < of_c.end(i, p_.c.cols); ++j) {
        const bool is_real = of_c && p_.structure.hermitian && i == j;
        const T old = p_.beta == T{0} ? T{0}
                      : is_real       ? std::real(load(p_.c, i, j))
                                      : load(p_.c, i, j);
        T value = p_.beta * old;
        if (p_.has_terms()) value += product(i, j);
        if (is_real) value = std::real(value);
        std::memcpy(static_cast<void*>(p_.c.at(i, j)), &value, sizeof value);
      }
    }
  }

 private:
  static T conjugate_if(bool does, T x) {
    if constexpr (is_complex_type<T>) return does ? std::conj(x) : x;
    return x;
  }

  static T load(const auto& x, int64_t i, int64_t j) {
    T value;
    std::memcpy(static_cast<void*>(&value), static_cast<const void*>(x.at(i, j)), sizeof value);
    return conjugate_if(x.conjugate, value);
  }

  Triangle::Side side() const { return p_.structure.side; }

  T a(int64_t i, int64_t k) const {
    const bool hermitian = p_.structure.hermitian;
    if (p_.form != Form::symmetric_a) return load(p_.a, i, k);
    if (i == k) return hermitian ? std::real(load(p_.a, i, i)) : load(p_.a, i, i);
    const bool is_stored = (side() == Triangle::lower) == (k < i);
    return is_stored ? load(p_.a, i, k) : conjugate_if(hermitian, load(p_.a, k, i));
  }

  // Pairwise, so that a long sum keeps its digits.
  T sum(int64_t i, int64_t j, int64_t first, int64_t end) const {
    if (const int64_t half = (end - first) / 2; half > 32)
      return sum(i, j, first, first + half) + sum(i, j, first + half, end);
    T total = 0;
    for (int64_t k = first; k < end; ++k) total += a(i, k) * load(p_.b, k, j);
    return total;
  }

  T product(int64_t i, int64_t j) const {
    const int64_t k = p_.a.cols;
    if (p_.form == Form::rank_2k) {
      return p_.alpha * sum(i, j, 0, k) +
             conjugate_if(p_.structure.hermitian, p_.alpha * sum(j, i, 0, k));
    }
    if (p_.form < Form::triangular_a) return p_.alpha * sum(i, j, 0, k);
    const T others = side() == Triangle::lower ? sum(i, j, 0, i) : sum(i, j, i + 1, k);
    const T diagonal = p_.structure.unit_diagonal ? T{1} : a(i, i);
    if (p_.form == Form::triangular_a) return p_.alpha * (diagonal * load(p_.b, i, j) + others);
    return (p_.alpha * load(p_.b, i, j) - others) / diagonal;
  }

  const Product<T>& p_;
};

}  // namespace tilemul::blas
