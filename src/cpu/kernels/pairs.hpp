// Vectors of complex elements, each a real part and then an imaginary one.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class S>
struct Pairs {
  using Vector = typename S::Vector;
  using Signs = decltype(Vector{} < Vector{});  // Integers as wide as the parts.

  TILEMUL_INLINE static Signs of_imaginary() { return signs(1, typename S::Lanes{}); }
  TILEMUL_INLINE static Signs of_real() { return signs(0, typename S::Lanes{}); }
  TILEMUL_INLINE static Signs conjugating(bool does) { return does ? of_imaginary() : Signs{}; }

  TILEMUL_INLINE static Vector negated(Vector z, Signs signs) {
    return reinterpret_cast<Vector>(reinterpret_cast<Signs>(z) ^ signs);
  }
  TILEMUL_INLINE static Vector swapped(Vector z) {
    return S::template within_quads<1, 0, 3, 2>(z, z);
  }
  TILEMUL_INLINE static Vector times_i(Vector z) { return negated(swapped(z), of_real()); }

 private:
  template <int... lane>
  TILEMUL_INLINE static Signs signs(int part, std::integer_sequence<int, lane...> /*all*/) {
    using Sum = typename S::Sum;
    return reinterpret_cast<Signs>(Vector{(lane % 2 == part ? -Sum{0} : Sum{0})...});
  }
};

}  // namespace tilemul::cpu
