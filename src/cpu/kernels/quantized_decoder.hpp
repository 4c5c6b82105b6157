// Decodes B in the blocks of core/quantized_block.hpp, where each group has a scale and a zero.
#pragma once

#include "core/quantized_block.hpp"
#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

// Turns words of codes into the values that they stand for, one place of each word at a time.
template <class Isa, class Element, Codes format>
class Decoder {
 public:
  using S = Simd<Isa, float>;
  using Words = Simd<Isa, std::uint32_t>;
  using Vector = typename S::Vector;
  using Bits = typename Words::Vector;

  static constexpr int bits = OperandFormat{.codes = format}.bits();
  static constexpr int places = 32 / bits;  // In a word.
  static constexpr int half = places / 2;
  static constexpr int line_words = QuantizedBlock::line_bytes / 4;
  static constexpr int line_k = line_words * places;
  static constexpr int lines = QuantizedBlock::k / line_k;  // Of a column, in a block.
  static constexpr int line_stride = QuantizedBlock::n * QuantizedBlock::line_bytes;
  static constexpr int code_bytes = lines * line_stride;    // The scales come next,
  static constexpr int column_bytes = 2 * sizeof(Element);  // each with its zero.
  static constexpr int group_bytes = QuantizedBlock::n * column_bytes;

  // The k, within a line, of each place of each word.
  struct Order {
    std::uint8_t k[line_words][places];
  };
  static constexpr Order order = [] {
    Order all{};
    for (int k = 0; k < line_k; ++k) {
      const int bit = QuantizedBlock{{.codes = format}}.code_bit(k, 0);
      all.k[bit / 32][bit % 32 / bits] = k;
    }
    return all;
  }();

  // The scale and zero of the first column, in the group that holds this k of the block.
  TILEMUL_INLINE static int scales_at(int k, int group) {
    return code_bytes + (k >> __builtin_ctz(group)) * group_bytes;
  }

  // Every bit of an exponent. If the compiler knew that, it would set them anew for each place.
  TILEMUL_INLINE static Bits exponents() {
    std::uint32_t ones = 0x7f800000;
    asm("" : "+r"(ones));
    return Words::broadcast(ones);
  }

  // Each lane has its own scale and zero.
  TILEMUL_INLINE Decoder(Vector scale, Vector zero) : scale_(scale) {
    TILEMUL_UNROLL for (int i = 0; i < half; ++i) zeros_[i] = zero + power(i);
  }

  // q - zero, exactly. `codes` is `exponents` with half a word in its low bits. Under the exponent
  // of `power`, a code's bits count units where they lie, so one mask makes a float of power + q.
  TILEMUL_INLINE Vector centered(Bits codes, int place) const {
    const std::uint32_t mask =
        __builtin_bit_cast(std::uint32_t, power(place)) | ((1U << bits) - 1) << bits * place;
    return reinterpret_cast<Vector>(codes & mask) - zeros_[place];
  }

  template <bool any_scale = false>
  TILEMUL_INLINE Vector value(Bits codes, int place) const {
    if constexpr (any_scale && std::is_same_v<Element, BFloat16>) {
      const auto exact = reinterpret_cast<Bits>(centered(codes, place) * scale_);
      return reinterpret_cast<Vector>((exact + 0x7fff + (exact >> 16 & 1)) & 0xffff0000);
    } else {
      return scaled(centered(codes, place), scale_);
    }
  }

  // The sign bit is set in each lane whose scale, from 2^101 on, may be too large for `scaled`.
  TILEMUL_INLINE Bits huge_scales() const {
    return (reinterpret_cast<Bits>(scale_) & 0x7fffffff) + ((256U - 127 - 101) << 23);
  }

  // (q - zero) * scale, rounded to `Element`. The product is exact in f32, and has so few bits that
  // adding a shifted copy of it rounds it to nearest even; the copy then comes off exactly. For a
  // bf16 near 2^112 the copy overflows, and the result is not finite.
  TILEMUL_INLINE static Vector scaled(Vector units, Vector scale) {
    if constexpr (std::is_same_v<Element, float>) {
      return units * scale;
    } else {
      constexpr float shift = std::is_same_v<Element, Float16> ? 0x1p13F : 0x1p16F;
      return S::multiply_add(units, scale * -shift, units * (scale * (shift + 1)));
    }
  }

 private:
  TILEMUL_INLINE static float power(int place) {
    return static_cast<float>(1 << (23 - bits * place));
  }

  Vector scale_;
  Vector zeros_[half];
};

}  // namespace tilemul::cpu
