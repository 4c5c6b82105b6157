// Words of 8-bit integers that are neighbours in k. Their sums are exact, modulo 2^32.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

// An instruction set derives from this, and adds `multiply_add`. Pairs are widened to 16 bits.
template <class Isa, int elements>
struct IntegerWords {
  using Input = std::int8_t;
  using S = Simd<Isa, std::uint32_t>;
  using Vector = typename S::Vector;
  static constexpr int depth = elements;

  TILEMUL_INLINE static Vector load_along_k(const std::byte* from, int count) {
    return reinterpret_cast<Vector>(
        Isa::template load_bytes<depth * S::lanes, 4 / depth>(from, count));
  }

  TILEMUL_INLINE static Vector load_across_k(const std::byte* from, int count, int64_t k_stride,
                                             int places) {
    constexpr int bits = 32 / depth;
    Vector words{};
    TILEMUL_UNROLL for (int i = 0; i < depth; ++i) {
      if (i >= places) break;
      words |= (S::template load<Input>(from + i * k_stride, count) & ((1 << bits) - 1))
               << bits * i;
    }
    return words;
  }
};

// For an instruction that takes B's bytes as unsigned. Packing adds 128 to each, and a strip takes
// 128 times the sum of a row of A off that row's sums.
template <class Isa>
struct OffsetQuads : IntegerWords<Isa, 4> {
  static constexpr std::uint32_t b_offset = 0x80808080;
};

template <class Words>
concept offsets_b = requires {
  Words::b_offset;
};

}  // namespace tilemul::cpu
