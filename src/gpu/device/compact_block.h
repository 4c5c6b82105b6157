// Decodes the compact formats of core/format.hpp, whose layout is drawn in
// core/quantized_block.hpp. Every value is exactly what `unpack` gives.
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/quantized_block.h"

namespace tilemul::gpu {

// As in core/format.hpp.
enum class Levels { integers, e2m1, nf4, e4m3 };
enum class Number { none, u8, i8, e8m0, e4m3, f16, bf16, f32 };

// A field of a block, which starts at that byte and has `count` numbers for each column.
template <Number number, int first_byte, int numbers>
struct Field {
  TM_CONSTANT Number type = number;
  TM_CONSTANT int start = first_byte;
  TM_CONSTANT int count = numbers;
  TM_CONSTANT bool exists = type != Number::none;
  TM_CONSTANT int size = !exists ? 0 : type == Number::f32 ? 4 : type >= Number::f16 ? 2 : 1;
  TM_CONSTANT int end = start + 8 * count * size;

  TM_FUNCTION static u32 read(TM_GLOBAL const u8* block, int col, int index) {
    TM_GLOBAL const u8* from = block + start + (col * count + index) * size;
    return size == 4   ? read_global<u32>(from)
           : size == 2 ? u32(read_global<u16>(from))
           : size == 1 ? u32(*from)
                       : 0;
  }

  TM_FUNCTION static f32 value(u32 bits) {
    if (type == Number::u8) return f32(bits);
    if (type == Number::i8) return f32(int(bits ^ 128) - 128);
    if (type == Number::e8m0) return bit_cast<f32>(bits == 0 ? 1u << 22 : bits << 23);
    if (type == Number::e4m3) return widen(bit_cast<e4m3>(u8(bits)));
    if (type == Number::f16) return widen(bit_cast<f16>(u16(bits)));
    return bit_cast<f32>(type == Number::bf16 ? bits << 16 : bits);
  }
};

// The parameters are a row of `code_formats`. It has the interface of `QuantizedBlock` that the
// general decoders use.
template <class T, int group_rows, int code_bits, Levels code_levels, int code_bias,
          Number scale_type, Number zero_type, Number offset_type, Number super_scale_type,
          Number super_offset_type>
struct CompactBlock {
  using Element = T;
  TM_CONSTANT int group = group_rows;
  TM_CONSTANT int bits = code_bits;
  TM_CONSTANT Levels levels = code_levels;
  TM_CONSTANT int bias = code_bias;
  using Lines = QuantizedBlock<T, bits == 8 ? Codes::int8 : Codes::int4, group>;
  TM_CONSTANT int k = Lines::k;
  TM_CONSTANT int n = Lines::n;
  TM_CONSTANT int pairs = Lines::pairs;
  TM_CONSTANT int run = Lines::run;
  TM_CONSTANT int high_bits = bits - Lines::bits;
  TM_CONSTANT int run_groups = run > group ? run / group : 1;

  using Scale = Field<scale_type, n * k * bits / 8, k / group>;
  using Zero = Field<zero_type, Scale::end, k / group>;
  using Offset = Field<offset_type, Zero::end, k / group>;
  using SuperScale = Field<super_scale_type, Offset::end, 1>;
  using SuperOffset = Field<super_offset_type, SuperScale::end, 1>;
  TM_CONSTANT int bytes = (SuperOffset::end + 15) / 16 * 16;

  // Both hold bits as they were loaded, so that nothing waits for memory until they are decoded.
  struct Word {
    u32 low;
    u32 high;
    int high_shift;
  };
  struct Scales {
    u32 scale[run_groups];
    u32 zero[run_groups];
    u32 offset[run_groups];
    u32 super_scale;
    u32 super_offset;
  };

  // Word t of the run that holds `row`.
  TM_FUNCTION static Word read_word(TM_GLOBAL const u8* block, u32 row, int col, int t) {
    const int first = (4 * t + int(row) / run) * high_bits;  // In quarters of a word.
    TM_GLOBAL const u8* high = block + Lines::code_bytes + col * k * high_bits / 8 + first / 4 * 4;
    return {Lines::read_word(block, row, col, t), high_bits != 0 ? read_global<u32>(high) : 0,
            first % 4};
  }

  TM_FUNCTION static Scales read_scales(TM_GLOBAL const u8* block, u32 row, int col) {
    Scales all;
    TM_UNROLL
    for (int g = 0; g < run_groups; ++g) {
      const int index = int(row) / run * run / group + g;
      all.scale[g] = Scale::read(block, col, index);
      all.zero[g] = Zero::read(block, col, index);
      all.offset[g] = Offset::read(block, col, index);
    }
    all.super_scale = SuperScale::read(block, col, 0);
    all.super_offset = SuperOffset::read(block, col, 0);
    return all;
  }

  // Of value h of pair i.
  TM_FUNCTION static u32 code(Word word, int i, int h) {
    const int bit = Lines::code_bit(i, h);
    return (word.low >> bit & ((1 << Lines::bits) - 1)) |
           (word.high >> word.high_shift >> bit & ((1 << high_bits) - 1)) << 4;
  }

  TM_FUNCTION static T value(Word word, int i, int h, Scales all) {
    const u32 zero = 8 * i >= group ? all.zero[run_groups - 1] : all.zero[0];
    return scaled(level(code(word, i, h), zero), i, all);
  }

  // The weight in pair i whose `level` that is.
  TM_FUNCTION static T scaled(f32 own_level, int i, Scales all) {
    const bool second = 8 * i >= group;
    f32 weight = own_level * scale(all, second);
    if (Offset::exists) {
      const f32 offset = Offset::value(second ? all.offset[run_groups - 1] : all.offset[0]);
      weight += SuperOffset::exists ? offset * SuperOffset::value(all.super_offset) : offset;
    }
#if defined(__AMDGCN__)
    asm("" : "+v"(weight));  // Clang would fuse the two roundings to f32 and to f16 into one.
#endif
    return narrow<T>(weight);
  }

  // A bf16 that no weight but 0 is smaller than. With offsets, all are multiples of an f16's step.
  TM_FUNCTION static T least_weight(Scales all) {
    if (Offset::exists) return narrow<T>(0x1p-24f);
    const f32 first = magnitude(scale(all, false));
    const f32 last = magnitude(scale(all, true));
    const f32 smaller = first == 0 ? last : last == 0 ? first : least(first, last);
    constexpr f32 least_level = 0x1p-9f;
    return narrow<T>(smaller == 0 ? 0 : greatest(smaller * least_level, 0x1p-133f));
  }

  // level - zero, exactly.
  TM_FUNCTION static f32 level(u32 code, u32 zero) {
    if (levels == Levels::e4m3) return widen(bit_cast<e4m3>(u8(code)));
    if (levels ==
        Levels::e2m1)  // Its bits, moved to their places in an f16, stand for 2^-14 of it.
      return widen(bit_cast<f16>(u16((code & 8) << 12 | (code & 7) << 9))) * 0x1p14f;
    if (levels == Levels::nf4) return nf4_level(code);
    // 2^23 + each, with no slow conversion.
    return bit_cast<f32>(0x4b000000 | code) - bit_cast<f32>(0x4b000000 | (zero + bias));
  }

 private:
  TM_FUNCTION static f32 scale(Scales all, bool second) {
    const f32 own = Scale::value(second ? all.scale[run_groups - 1] : all.scale[0]);
    return SuperScale::exists ? own * SuperScale::value(all.super_scale) : own;
  }

  // By selections, since an indexed array would be in local memory.
  TM_FUNCTION static f32 nf4_level(u32 code) {
    const f32 low = code & 4 ? one_of(code, -0.28444138f, -0.18477343f, -0.091050036f, 0.0f)
                             : one_of(code, -1.0f, -0.6961928f, -0.52507305f, -0.3949175f);
    const f32 high = code & 4 ? one_of(code, 0.44070983f, 0.562617f, 0.72295684f, 1.0f)
                              : one_of(code, 0.0795803f, 0.1609302f, 0.2461123f, 0.33791524f);
    return code & 8 ? high : low;
  }

  TM_FUNCTION static f32 one_of(u32 code, f32 a, f32 b, f32 c, f32 d) {
    return code & 2 ? (code & 1 ? d : c) : (code & 1 ? b : a);
  }
};

}  // namespace tilemul::gpu
