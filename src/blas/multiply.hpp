// Gives a call to tilemul. Each function here returns false if it has left C as it was.
#pragma once

#include <cstdint>

#include "api/shortcut.hpp"
#include "blas/host.hpp"
#include "blas/routines.hpp"

namespace tilemul::blas {

// The routine that was called, and from where.
struct Origin {
  Symbol& symbol;
  const void* caller;
};

template <class T>
[[gnu::always_inline]] inline bool has_usable_addresses(const Product<T>& p) {
  const auto usable = [](const T* data) {
    return data != nullptr && reinterpret_cast<std::uintptr_t>(data) % alignof(T) == 0;
  };
  return usable(p.c.data) && (!p.has_terms() || (usable(p.a.data) && usable(p.b.data)));
}

template <class T>
[[gnu::always_inline]] inline cpu::Gemm gemm_of(const Product<T>& p) {
  const auto matrix = [](const auto& x) __attribute__((always_inline)) {
    return cpu::matrix_of({const_cast<T*>(x.data), 0, x.row_stride, x.col_stride}, 0, sizeof(T));
  };
  return {p.c.rows,
          p.c.cols,
          p.a.cols,
          matrix(p.a),
          matrix(p.b),
          matrix(p.c),
          {std::real(p.alpha), std::real(p.beta)}};
}

// For any arguments. Each entry point has a copy, in which the commonest calls' strides are
// constants and their arguments stay in registers.
template <class T>
[[gnu::always_inline]] inline bool multiply_if_surely_tiny(const Gemm<T>& call,
                                                           const cpu::Kernels& kernels) {
  const auto multiply = [&](const Gemm<T>& x) __attribute__((always_inline)) {
    if (!cpu::is_surely_tiny(x.m, x.n, x.k, sizeof(T), false)) [[unlikely]]
      return false;
    if (x.m < 1 || x.n < 1 || x.k < 1) __builtin_unreachable();
    if (x.bad_argument(Rules::reference) != 0) [[unlikely]]
      return false;
    const Product<T> p = x.product();
    if (!p.has_terms() || !has_usable_addresses(p)) [[unlikely]]
      return false;
    cpu::Gemm gemm = gemm_of(p);
    return detail::multiply_surely_tiny(gemm, kernels);
  };
  const auto& [order, m, n, k, alpha, a, b, beta, c] = call;
  if (a.transpose != Transpose::no || b.transpose != Transpose::no) [[unlikely]]
    return false;
  if (order == Order::row_major) return multiply(call);
  // A column-major product is the row-major one of the same arrays, exchanged.
  return order == Order::col_major && multiply({Order::row_major, n, m, k, alpha, b, a, beta, c});
}

template <class T>
[[gnu::always_inline]] inline bool multiply_if_tiny(const Product<T>& p) {
  if (p.form != Form::plain || !p.has_terms() || !has_usable_addresses(p) ||
      (p.b.row_stride | p.c.row_stride) < 0) [[unlikely]]
    return false;
  if constexpr (is_complex_type<T>) {
    const cpu::Kernels* kernels = detail::shortcut_kernels_for<PartOf<T>>();
    const bool transposes = p.c.rows != 1 && (p.c.col_stride != 1 || p.c.cols == 1);
    const cpu::Gemm x = cpu::oriented(gemm_of(p), transposes);
    if (kernels == nullptr || p.alpha.imag() != 0 || p.beta.imag() != 0 ||
        !cpu::is_tiny_complex(x, sizeof(T)) || detail::may_overlap(x))
      return false;
    cpu::run_tiny_complex(x, *kernels,
                          {(transposes ? p.b : p.a).conjugate, (transposes ? p.a : p.b).conjugate},
                          false);
    return true;
  } else {
    return detail::multiply_if_tiny<T>(gemm_of(p), false);
  }
}

// The rest is for valid arguments.
template <class T>
struct Multiplier {
  static bool plan_and_multiply(const Product<T>& p, Origin origin);
  static void multiply_somehow(const Product<T>& p, Origin origin);
  static bool multiply_batch(const GemmBatch<T>& call, Origin origin);
};

template <class Call>
[[gnu::always_inline]] inline bool multiply(const Call& call, Origin origin) {
  using T = decltype(call.alpha);
  const Product<T> p = call.product();
  // The copy lets `p` stay in registers.
  return !p.changes_c() || multiply_if_tiny(p) ||
         Multiplier<T>::plan_and_multiply(Product<T>{p}, origin);
}

template <class T>
bool multiply(const GemmBatch<T>& call, Origin origin) {
  return Multiplier<T>::multiply_batch(call, origin);
}

// Where there is no host.
template <class Call>
void multiply_somehow(const Call& call, Origin origin) {
  Multiplier<decltype(call.alpha)>::multiply_somehow(call.product(), origin);
}

template <class T>
void multiply_somehow(const GemmBatch<T>& call, Origin origin) {
  for (int64_t group = 0, index = 0; group < call.groups(); ++group) {
    for (int64_t i = 0; i < call.size(group); ++i)
      Multiplier<T>::multiply_somehow(call.product(group, index++), origin);
  }
}

}  // namespace tilemul::blas
