// Decodes quantised weights, whose layout is drawn in core/quantized_block.hpp. Every value is
// exactly what `unpack` gives: (code - zero) * scale, rounded once to T.
#pragma once

#include "gpu/device/dialect.h"

namespace tilemul::gpu {

// The first rows of `code_formats` in core/format.hpp. compact_block.h decodes the others.
enum class Codes { none, int4, int8 };

// What the codes of one group of one column share.
template <class T>
struct alignas(2 * sizeof(T)) Grid {
  T scale;
  T zero;
};

template <class Value>
TM_FUNCTION Value read_global(TM_GLOBAL const u8* from) {
  return load_global<1>(reinterpret_cast<TM_GLOBAL const Value*>(from)).at[0];
}

// `row` is a k and `col` a column, both within one quantised block.
template <class T, Codes codes, int group_rows>
struct QuantizedBlock {
  using Element = T;
  TM_CONSTANT int bits = codes == Codes::int8 ? 8 : 4;
  TM_CONSTANT int group = group_rows;
  TM_CONSTANT int k = 128;
  TM_CONSTANT int n = 8;
  TM_CONSTANT int line_bytes = 64;
  TM_CONSTANT int code_bytes = n * k * bits / 8;
  TM_CONSTANT int bytes = code_bytes + k / group * n * sizeof(Grid<T>);

  // A run is the rows whose codes fill four words, t = 0 to 3. Pair i of word t holds the run's
  // rows 8i + 2t and 8i + 2t + 1. Word t of four consecutive runs makes 16 adjacent bytes.
  TM_CONSTANT int pairs = 16 / bits;
  TM_CONSTANT int run = 8 * pairs;

  TM_FUNCTION static int word_byte(u32 row, int col, int t) {
    return (row / (4 * run) * n + col) * line_bytes + 16 * t + row / run % 4 * 4;
  }

  TM_FUNCTION static int grid_byte(u32 row, int col) {
    return code_bytes + (row / group * n + col) * sizeof(Grid<T>);
  }

  // What decoding a word takes, from a block in device memory.
  using Word = u32;
  using Scales = Grid<T>;
  TM_FUNCTION static Word read_word(TM_GLOBAL const u8* block, u32 row, int col, int t) {
    return read_global<u32>(block + word_byte(row, col, t));
  }
  TM_FUNCTION static Scales read_scales(TM_GLOBAL const u8* block, u32 row, int col) {
    return read_global<Grid<T>>(block + grid_byte(row, col));
  }

  // A weight is a whole multiple of its scale, so none but 0 is smaller.
  TM_FUNCTION static T least_weight(Grid<T> grid) { return grid.scale; }

  // Of value h of pair i, in its word.
  TM_FUNCTION static int code_bit(int i, int h) {
    return (bits == 4 ? i + 4 * h : 2 * i + h) * bits;
  }

  // Value h of pair i. The product is exact in f32, unless T is f32 and this is its one rounding.
  TM_FUNCTION static T value(u32 word, int i, int h, Grid<T> grid) {
    const u32 code = word >> code_bit(i, h) & ((1 << bits) - 1);
    const f32 biased = bit_cast<f32>(0x4b000000 | code);  // 2^23 + code, with no slow conversion.
    return narrow<T>((biased - (0x1p23f + widen(grid.zero))) * widen(grid.scale));
  }
};

// Decodes to f32 on any GPU, with no conversion from an integer and few shifts: a code is set,
// where it lies, into the fraction of the power of two that gives its lowest bit the value 1.
template <class R>
class WideDecoder {
 public:
  using T = typename R::Element;

  TM_FUNCTION explicit WideDecoder(Grid<T> grid)
      : grid_(grid), is_huge_(Same<T, bf16>::value && magnitude(widen(grid.scale)) >= 0x1p64f) {}

  // What `pair` counts in. It is 1, unless the rounding of bf16 could overflow with this scale.
  TM_FUNCTION f32 unit() const { return is_huge_ ? 0x1p32f : 1; }

  // Pair i of the word.
  TM_FUNCTION Array<f32, 2> pair(u32 word, int i) const {
    if constexpr (Same<T, f16>::value) {
      const auto values = bit_cast<Array<f16, 2>>(pair_of_f16(word, i));
      return {{widen(values.at[0]), widen(values.at[1])}};
    } else {
      return {{value(word, R::code_bit(i, 0)), value(word, R::code_bit(i, 1))}};
    }
  }

 private:
  // `x & mask | base` is one instruction only if one of the two constants is in a register.
  TM_FUNCTION static u32 in_register(u32 bits) {
#if defined(__AMDGCN__)
    asm("" : "+v"(bits));
#endif
    return opaque(int(bits));
  }

  TM_FUNCTION u32 pair_of_f16(u32 word, int i) const {
    constexpr u32 both = 0x00010001;
    constexpr u32 one = 0x3c00 * both;
    constexpr u32 signs = 0x8000 * both;
    const int bit = R::bits == 4 ? i % 2 * 4 : 0;
    const u32 base = (0x6400 - (bit << 10)) * both;  // 2^10, for a code at bit 0.
    const u32 codes = R::bits == 4 ? word >> i / 2 * 8 & 15 * both << bit
                                   : (word >> 16 * i & 0xff) | (word >> 16 * i & 0xff00) << 8;
    const u32 grid = bit_cast<u32>(grid_);
    const u32 offset = multiply_add_pairs(f16{}, (grid >> 16) * both, one ^ signs, base ^ signs);
    const u32 steps = multiply_add_pairs(f16{}, codes | in_register(base), one, offset);
    return multiply_add_pairs(f16{}, steps, (grid & 0xffff) * both, signs);
  }

  TM_FUNCTION f32 value(u32 word, int bit) const {
    const u32 base = 0x4b000000 - (bit % 16 << 23);  // 2^23, for a code at bit 0.
    const u32 code = word >> bit / 16 * 16 & ((1 << R::bits) - 1) << bit % 16;
    const f32 steps =
        bit_cast<f32>(code | in_register(base)) - (bit_cast<f32>(base) + widen(grid_.zero));
    const f32 scale = widen(grid_.scale) * (is_huge_ ? 0x1p-32f : 1);
    if (Same<T, f32>::value) return steps * scale;
    // Veltkamp's splitting. The product has at most 16 bits, and adding 2^16 times itself in f32
    // rounds it to the 8 of a bf16, with ties to even.
    return multiply_add(steps, scale * -0x1p16f, steps * (scale * 0x1.0001p16f));
  }

  Grid<T> grid_;
  bool is_huge_;
};

#if TM_MULTIPLIES_PAIRS
// Two of f16 or bf16 in a word. A code set into the fraction of `base`, the power of two whose last
// place is 1, is already a number.
template <class T>
struct PairNumbers {
  TM_CONSTANT bool is_bf16 = Same<T, bf16>::value;
  TM_CONSTANT u32 signs = 0x80008000;
  TM_CONSTANT u32 one = is_bf16 ? 0x3f803f80 : 0x3c003c00;
  TM_CONSTANT u32 base = is_bf16 ? 0x43004300 : 0x64006400;  // 128, or 1024.

  TM_FUNCTION static u32 add(u32 x, u32 y) { return multiply_add_pairs(T{}, x, one, y); }
  TM_FUNCTION static u32 times(u32 x, u32 y) { return multiply_add_pairs(T{}, x, y, signs); }
};

// Decodes two values at a time, as a tensor core's register holds them.
template <class R>
class PairDecoder {
 public:
  using T = typename R::Element;

  PairDecoder() = default;

  TM_FUNCTION explicit PairDecoder(Grid<T> grid)
      : scale_(permute_bytes(bit_cast<u32>(grid), 0, 0x1010)),
        offset_(multiply_add_pairs(T{}, permute_bytes(bit_cast<u32>(grid), 0, 0x3232),
                                   N::one ^ N::signs, is_wide ? N::base : N::base ^ N::signs)) {}

  // Pair i of the word.
  TM_FUNCTION u32 pair(u32 word, int i) const {
    const u32 codes =
        R::bits == 4 ? word >> 4 * i : permute_bytes(word, N::base, 0x7170 + 0x202 * i);
    u32 number = R::bits == 4 ? mask_and_flip(codes, 0x000f000f, N::base) : codes;
    if constexpr (is_wide) {
      // The eighth bit is the exponent's lowest, and chooses between -256 and -128.
      number = N::add(mask_and_flip(codes, 0x007f007f, N::base),
                      mask_and_flip(codes, 0x00800080, 0xc380c380));
    }
    return N::times(N::add(number, offset_), scale_);
  }

 private:
  using N = PairNumbers<T>;

  // The fraction of a bf16 has room for only seven bits, so these become code - 128 instead.
  TM_CONSTANT bool is_wide = N::is_bf16 && R::bits == 8;

  u32 scale_;
  u32 offset_;  // What turns a number into code - zero. Every step but the last is exact.
};
#endif

}  // namespace tilemul::gpu
