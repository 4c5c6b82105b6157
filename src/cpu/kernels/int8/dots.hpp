// Dot products of unsigned codes with signed bytes from -127 to 127, four to a 32-bit lane.
//
// Each way to make them has:
//   signed_codes                      whether the instruction takes a code's top bit for a sign
//   partial_bits                      of each signed partial sum; a lane has one or two
//   multiply(codes, a)                the first partial sums
//   multiply_add(codes, a, partial)   the next ones
//   widen(partial, shift)             each lane's sum, times 2^shift
//   takes_sub_scales                  whether it also has:
//   widen(partial, factors)           each lane's sum, of its two partial sums times 16-bit factors
#pragma once

#include "cpu/kernels/integers.hpp"

namespace tilemul::cpu {

// By the instruction of `Words`, which adds four products to a lane.
template <class Words>
struct QuadDots {
  using Vector = typename Words::Vector;
  static constexpr bool signed_codes = !offsets_b<Words>;
  static constexpr bool takes_sub_scales = false;
  static constexpr int partial_bits = 32;

  TILEMUL_INLINE static Vector multiply(Vector codes, Vector a) {
    return multiply_add(codes, a, Vector{});
  }
  TILEMUL_INLINE static Vector multiply_add(Vector codes, Vector a, Vector partial) {
    return Words::multiply_add(a, codes, partial);
  }
  TILEMUL_INLINE static Vector widen(Vector partial, int shift) { return partial << shift; }
};

// By any processor's arithmetic on 16 bits.
template <class Isa>
struct PairDots {
  using Vector = typename Simd<Isa, std::uint32_t>::Vector;
  static constexpr bool signed_codes = false;
  static constexpr bool takes_sub_scales = false;
  static constexpr int partial_bits = 16;

  TILEMUL_INLINE static Vector multiply(Vector codes, Vector a) {
    return multiply_add(codes, a, Vector{});
  }
  TILEMUL_INLINE static Vector multiply_add(Vector codes, Vector a, Vector partial) {
    const auto low = reinterpret_cast<Pairs>(a << 8) >> 8;
    const auto high = reinterpret_cast<Pairs>(a) >> 8;
    return reinterpret_cast<Vector>(reinterpret_cast<Pairs>(partial) +
                                    low * reinterpret_cast<Pairs>(codes & 0x00ff00ff) +
                                    high * reinterpret_cast<Pairs>(codes >> 8 & 0x00ff00ff));
  }
  TILEMUL_INLINE static Vector widen(Vector partial, int shift) {
    const Signed sums =
        (reinterpret_cast<Signed>(partial << 16) >> 16) + (reinterpret_cast<Signed>(partial) >> 16);
    return reinterpret_cast<Vector>(sums) << shift;
  }

 private:
  using Pairs = typename VectorOf<std::int16_t, Isa::vector_bytes / 2>::Type;
  using Signed = typename VectorOf<std::int32_t, Isa::vector_bytes / 4>::Type;
};

}  // namespace tilemul::cpu
