// Turns the codes of a quantised block into bytes, in the lanes and steps of tile.hpp.
#pragma once

#include "cpu/kernels/int8/form.hpp"
#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

// The codes of two neighbouring steps, which are decoded together.
template <class Isa>
struct StepPair {
  typename Simd<Isa, std::uint32_t>::Vector codes[2];
};

// For one vector of a block. Its steps are decoded on demand, since those of a tile would not fit
// in 16 registers.
template <class Isa, int bits, Int8Form form>
class ByteDecoder {
  using Words = Simd<Isa, std::uint32_t>;
  using Bits = typename Words::Vector;

 public:
  static constexpr int cols = Words::lanes / Int8Block::groups;

  TILEMUL_INLINE ByteDecoder(const std::byte* block, int first_col)
      : lines_(block + first_col * QuantizedBlock::line_bytes),
        high_bits_(block + line_stride + first_col * (bits - 4) * QuantizedBlock::k / 8) {
    if constexpr (cols == 4) {
      TILEMUL_UNROLL for (int line = 0; line < lines; ++line) {
        TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
          transposed_[line][c] =
              Words::load(lines_ + line * line_stride + c * QuantizedBlock::line_bytes);
        }
        Words::template transpose<4>(transposed_[line]);
      }
    }
  }

  // Steps 2p and 2p + 1.
  TILEMUL_INLINE StepPair<Isa> operator[](int p) const {
    if constexpr (form.order == ByteOrder::bytes) {
      return {bytes(0, p), bytes(1, p)};
    } else if constexpr (form.order == ByteOrder::split_bytes) {
      return {bytes(p / 2, p % 2 * 2), bytes(p / 2, p % 2 * 2 + 1)};
    } else if constexpr (bits == 4) {
      const Bits low = low_nibbles(p);
      return {low & 0x0f0f0f0f, low >> 4 & 0x0f0f0f0f};
    } else {  // The odd low nibbles change places with the even high ones.
      const Bits low = low_nibbles(p);
      const Bits high = high_nibbles(p) & ((1U << (bits - 4)) - 1) * 0x11111111;
      const Bits difference = (low >> 4 ^ high) & 0x0f0f0f0f;
      return {low ^ difference << 4, high ^ difference};
    }
  }

 private:
  using Quad = typename VectorOf<std::uint32_t, 4>::Type;
  using Lanes = typename Words::Lanes;
  using ByteLanes = std::make_integer_sequence<int, Isa::vector_bytes>;
  static constexpr int lines = bits == 8 ? 2 : 1;
  static constexpr int line_stride = QuantizedBlock::n * QuantizedBlock::line_bytes;

  // Quad c is words 4t to 4t + 3 of column c's line.
  TILEMUL_INLINE Bits words(int line, int t) const {
    if constexpr (cols == 4) {
      return transposed_[line][t];
    } else {  // Loading each half is cheaper than exchanging them.
      return join(lines_ + line * line_stride + t * sizeof(Quad), QuantizedBlock::line_bytes,
                  Lanes{});
    }
  }

  // As floats, for which GCC knows that this shuffle is one instruction and not three.
  TILEMUL_INLINE Bits bytes(int half, int t) const {
    using S = Simd<Isa, float>;
    const auto x = reinterpret_cast<typename S::Vector>(words(0, t));
    const auto y = reinterpret_cast<typename S::Vector>(words(1, t));
    const auto codes = half == 0 ? S::template within_quads<0, 2, 4, 6>(x, y)
                                 : S::template within_quads<1, 3, 5, 7>(x, y);  // NOLINT
    return reinterpret_cast<Bits>(codes) ^ form.bias * 0x01010101U;
  }

  TILEMUL_INLINE Bits low_nibbles(int p) const {
    if constexpr (form.order == ByteOrder::split_nibbles) {
      return half_of(p / 2, words(0, p % 2), words(0, p % 2 + 2));
    } else if constexpr (form.order == ByteOrder::paired_nibbles) {
      return pair_halves(words(0, p), ByteLanes{});
    } else {
      return words(0, p);
    }
  }

  // The high bits of the same codes, each at the bottom of its nibble, below others.
  TILEMUL_INLINE Bits high_nibbles(int p) const {
    if constexpr (bits == 5) {
      static_assert(form.order == ByteOrder::nibbles);
      const Bits x = Words::load(high_bits_);
      const Bits word = p == 0   ? Words::template within_quads<0, 0, 0, 0>(x, x)
                        : p == 1 ? Words::template within_quads<1, 1, 1, 1>(x, x)
                        : p == 2 ? Words::template within_quads<2, 2, 2, 2>(x, x)
                                 : Words::template within_quads<3, 3, 3, 3>(x, x);  // NOLINT
      return word >> Words::lane_numbers() % 4;
    } else {  // A column has two quads.
      const Bits first = every_other_quad<0>(high_bits_, Lanes{});
      const Bits second = every_other_quad<1>(high_bits_, Lanes{});
      Bits x;
      if constexpr (form.order == ByteOrder::paired_nibbles) {
        x = pair_halves(p < 2 ? first : second, ByteLanes{});
      } else {
        static_assert(form.order == ByteOrder::split_nibbles);
        x = half_of(p / 2, first, second);
      }
      return p % 2 == 0 ? Words::template within_quads<0, 4, 1, 5>(x, x >> 2)
                        : Words::template within_quads<2, 6, 3, 7>(x, x >> 2);  // NOLINT
    }
  }

  // A word's even bytes are in the first half of its group, and its odd ones in the second. This
  // takes one half's from two words,
  TILEMUL_INLINE static Bits half_of(int half, Bits x, Bits y) {
    using Pairs = typename VectorOf<std::uint16_t, 2 * Words::lanes>::Type;
    if (half == 0)
      return (x & 0x00ff00ff) | reinterpret_cast<Bits>(reinterpret_cast<Pairs>(y) << 8);
    return (y & 0xff00ff00) | reinterpret_cast<Bits>(reinterpret_cast<Pairs>(x) >> 8);
  }

  // and this makes them neighbours in one.
  template <int... lane>
  TILEMUL_INLINE static Bits pair_halves(Bits x, std::integer_sequence<int, lane...> /*all*/) {
    const auto all = reinterpret_cast<typename VectorOf<std::uint8_t, sizeof x>::Type>(x);
    return reinterpret_cast<Bits>(
        __builtin_shufflevector(all, all, (lane / 4 * 4 + lane % 2 * 2 + lane % 4 / 2)...));
  }

  // One quad, or two that are `stride` bytes apart.
  template <int... lane>
  TILEMUL_INLINE static Bits join(const std::byte* from, int stride,
                                  std::integer_sequence<int, lane...> /*all*/) {
    Quad low;
    Quad high;
    __builtin_memcpy(&low, from, sizeof low);
    __builtin_memcpy(&high, from + (cols - 1) * stride, sizeof high);
    return __builtin_shufflevector(low, high, lane...);
  }

  template <int first, int... lane>
  TILEMUL_INLINE static Bits every_other_quad(const std::byte* from,
                                              std::integer_sequence<int, lane...> /*all*/) {
    if constexpr (cols == 4) {
      return __builtin_shufflevector(Words::load(from), Words::load(from + sizeof(Bits)),
                                     (lane / 4 * 8 + 4 * first + lane % 4)...);
    } else {
      return join(from + first * sizeof(Quad), 2 * sizeof(Quad), Lanes{});
    }
  }

  const std::byte* lines_;
  const std::byte* high_bits_;
  Bits transposed_[cols == 4 ? lines : 1][cols == 4 ? 4 : 1];  // Only for four columns.
};

}  // namespace tilemul::cpu
