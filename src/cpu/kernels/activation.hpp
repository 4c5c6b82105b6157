// Activations of whole vectors. In f32 each is within a few ulp of x, and far along the negative
// tail it is the function of a number within a few ulp of x, until it underflows.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class S>
class Activations {
 public:
  using Vector = typename S::Vector;

  template <Activation activation>
  TILEMUL_INLINE static Vector apply(Vector x) {
    if constexpr (activation == Activation::relu) {
      return x < 0 ? Vector{} : x;
    } else if constexpr (activation == Activation::gelu) {
      return x * normal_distribution(x);
    } else if constexpr (activation == Activation::gelu_tanh) {
      // (1 + tanh u) / 2 is the logistic function of 2u, in which nothing cancels.
      constexpr double slope = 1.5957691216057308;  // 2 sqrt(2 / pi)
      return x * logistic(x * polynomial(x * x, slope * 0.044715, slope));
    } else {
      return x * logistic(x);
    }
  }

 private:
  using Sum = typename S::Sum;
  static constexpr bool is_f64 = sizeof(Sum) == 8;

  // The highest power comes first.
  template <class... Coefficient>
  TILEMUL_INLINE static Vector polynomial(Vector x, double first, Coefficient... rest) {
    Vector value = S::broadcast(static_cast<Sum>(first));
    ((value = S::multiply_add(value, x, S::broadcast(static_cast<Sum>(rest)))), ...);
    return value;
  }

  TILEMUL_INLINE static Vector minus_magnitude(Vector x) { return x < 0 ? x : -x; }

  // For x <= 0. In f32, what would be subnormal is 0.
  TILEMUL_INLINE static Vector exponential(Vector x) {
    if constexpr (is_f64) {
      for (int i = 0; i < S::lanes; ++i) x[i] = __builtin_exp(x[i]);
      return x;
    } else {
      // x = n ln 2 + r. Truncation finds the nearest n in any rounding mode.
      using Integers = typename VectorOf<std::int32_t, S::lanes>::Type;
      const auto normal = x > -87.0F;
      x = normal ? x : Vector{};
      const auto n = __builtin_convertvector(polynomial(x, 1.44269504, -0.5), Integers);
      const auto real_n = __builtin_convertvector(n, Vector);
      // The first part of ln 2 is so short that its multiples are exact.
      Vector r = S::multiply_add(real_n, S::broadcast(-0.693359375F), x);
      r = S::multiply_add(real_n, S::broadcast(2.12194440e-4F), r);
      // A minimax fit for |r| <= ln 2 / 2, with a relative error of 3e-9.
      const Vector power =
          polynomial(r, 0.0013814558, 0.00836873613, 0.041668389, 0.166665211, 0.49999994, 1, 1);
      return reinterpret_cast<Vector>((reinterpret_cast<Integers>(power) + n * (1 << 23)) & normal);
    }
  }

  TILEMUL_INLINE static Vector logistic(Vector x) {
    const Vector small = exponential(minus_magnitude(x));
    return (x < 0 ? small : S::broadcast(Sum{1})) / (1 + small);
  }

  // (1 + erf(x / sqrt 2)) / 2.
  TILEMUL_INLINE static Vector normal_distribution(Vector x) {
    if constexpr (is_f64) {
      for (int i = 0; i < S::lanes; ++i) x[i] = __builtin_erfc(x[i] * -0.7071067811865476) / 2;
      return x;
    } else {
      // The tail is exp(-x^2 / 2) t p(t). p is a minimax fit, with a relative error of 5e-8.
      const Vector t = 1 / polynomial(minus_magnitude(x), -0.25, 1);
      const Vector p =
          polynomial(t, 0.0265313182, -0.156806365, 0.304550111, -0.215655312, 0.208768845,
                     0.0298434235, 0.104566246, 0.0983968005, 0.0998048931);
      const Vector tail = exponential(x * x * -0.5F) * (t * p);
      return x < 0 ? tail : 1 - tail;
    }
  }
};

}  // namespace tilemul::cpu
