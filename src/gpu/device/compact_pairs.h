// Decodes a compact format two values of f16 or bf16 at a time, as a tensor core's register holds
// them. It is `PairDecoder`'s counterpart, and every value is exactly what `unpack` gives.
//
// Rounding from f32 is the dearest step, so a format stays in pairs wherever that is exact.
#pragma once

#include "gpu/device/compact_column.h"

namespace tilemul::gpu {

// All lanes of a warp must use it together.
template <class Block>
class CompactPairDecoder {
  using T = typename Block::Element;
  using Column = CompactColumn<Block>;
  using Word = typename Block::Word;

 public:
  TM_FUNCTION explicit CompactPairDecoder(u32 lane) : own_level_(Block::level(lane % 16, 0)) {}

  TM_FUNCTION u32 pair(const Column& column, int q) const {
    const Word word = column.word_of_pair(q);
    const int i = q % Block::pairs;
    const int group = 8 * q / Block::group;
    if constexpr (steps_fit && Block::Scale::type == (N::is_bf16 ? Number::bf16 : Number::f16)) {
      const u32 choice = 0x1010 + 0x1111 * column.scales.byte(group);
      return N::times(steps(column, word, i, group),
                      permute_bytes(column.scales.word(group), 0, choice));
    } else if constexpr (steps_fit && Block::Scale::type == Number::f16) {
      // An f16 is a bf16 and a rest of two bits, whose product with the steps is exact.
      const f32 scale = column.scales.at(group, 1);
      const u32 rounded = narrow_pair(T{}, scale, scale);
      const f32 rest = scale - bit_cast<f32>(rounded << 16);
      const u32 count = steps(column, word, i, group);
      return multiply_add_pairs(T{}, count, rounded, N::times(count, narrow_pair(T{}, rest, rest)));
    } else if constexpr (N::is_bf16 && Block::Scale::type == Number::e8m0) {
      const u32 scale = bit_cast<u32>(column.scales.at(group, 1));
      return N::times(e2m1_levels(word, i), permute_bytes(scale, 0, 0x3232));
    } else {
      return narrow_pair(T{}, in_f32(column, word, i, 0, group), in_f32(column, word, i, 1, group));
    }
  }

 private:
  using N = PairNumbers<T>;

  // Whether a weight is its scale times a whole number of steps, which T's fraction has room for.
  TM_CONSTANT bool steps_fit = Block::levels == Levels::integers && !Block::Offset::exists &&
                               !Block::SuperScale::exists && !(N::is_bf16 && Block::bits == 8);

  // Such a scale has at most 19 bits, and no small multiple of it leaves the range of f32.
  TM_CONSTANT bool has_f16_scale =
      Block::Scale::type == Number::f16 || Block::SuperScale::type == Number::f16;

  // The codes of pair i and of one other, each as a whole byte.
  TM_FUNCTION static u32 bytes_of(Word word, int i) {
    if constexpr (Block::bits == 8) return word.low;
    const u32 low = word.low >> i % 2 * 4 & 0x0f0f0f0f;
    const int down = word.high_shift + i % 2 * 4 - 4;
    const u32 high = down < 0 ? word.high << -down : word.high >> down;
    return low | (high & ((1 << Block::high_bits) - 1) * 0x10101010);
  }

  TM_FUNCTION static int byte_of(int i, int h) { return Block::Lines::code_bit(i, h) / 8; }

  // The codes of pair i, in the low bytes of the halves of `others`.
  TM_FUNCTION static u32 codes(Word word, int i, u32 others) {
    if constexpr (Block::bits == 4) return mask_and_flip(word.low >> 4 * i, 0x000f000f, others);
    return permute_bytes(bytes_of(word, i), others, 0x7070 + (byte_of(i, 1) << 8) + byte_of(i, 0));
  }

  // level - zero, exactly.
  TM_FUNCTION static u32 steps(const Column& column, Word word, int i, int group) {
    constexpr u32 minus_base = N::base ^ N::signs;
    const u32 offset = Block::Zero::exists
                           ? permute_bytes(column.zeros.word(group), minus_base,
                                           0x7070 + 0x101 * column.zeros.byte(group))
                           : minus_base + Block::bias * 0x00010001;
    return N::add(codes(word, i, N::base), offset);
  }

  // One multiplication copies a code to the places of a bf16's sign and of its lowest exponents,
  // where it stands for 2^-126 of its level.
  TM_FUNCTION static u32 e2m1_levels(Word word, int i) {
    const int shift = i % 2 * 4;
    const u32 both = word.low >> i / 2 * 8 & 0x000f000f << shift;
    return N::times(both * (0x1040 >> shift) & 0x81c081c0, 0x7e807e80);
  }

  TM_FUNCTION static f32 widen_half(u32 pair, int h) {
    return widen(bit_cast<Array<f16, 2>>(pair).at[h]);
  }

  // Value h of pair i, before it is rounded.
  TM_FUNCTION f32 in_f32(const Column& column, Word word, int i, int h, int group) const {
    const f32 own_scale = column.scales.at(group, 1);
    const f32 super_scale = column.super_scale.at(0, 1);
    const f32 scale = own_scale * super_scale;
    const f32 zero = column.zeros.at(group, Block::bias);
    if constexpr (Block::levels == Levels::e4m3) {
      return widen_half(widen_pair(e4m3{}, word.low, i), h) * scale;
    } else if constexpr (Block::levels != Levels::integers) {
      const u32 code = word.low >> Block::Lines::code_bit(i, h);
      return shuffle(own_level_, code) * scale;
    } else if constexpr (Block::Offset::exists) {
      // A code by itself is a subnormal f16, and its product with the scale is exact.
      static_assert(has_f16_scale && !Block::Zero::exists && Block::bias == 0);
      return multiply_add(widen_half(codes(word, i, 0), h), own_scale * (super_scale * 0x1p24f),
                          column.offsets.at(group, 0) * column.super_offset.at(0, 1));
    } else if constexpr (has_f16_scale && Block::bits < 8) {
      // 128 + code. The second product is exact, which spares the subtraction.
      const u32 choice = 0x7044 + (byte_of(i, h) << 8);
      return multiply_add(bit_cast<f32>(permute_bytes(bytes_of(word, i), 0x43000000, choice)),
                          scale, -(128 + zero) * scale);
    } else {
      const u32 number = permute_bytes(bytes_of(word, i), 0x4b000000, 0x7440 + byte_of(i, h));
      return (bit_cast<f32>(number) - (0x1p23f + zero)) * scale;
    }
  }

  f32 own_level_;  // That of code `lane % 16`, so a code needs no mask to find it.
};

}  // namespace tilemul::gpu
