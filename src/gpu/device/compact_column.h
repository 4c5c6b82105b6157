// A lane's part of one column of a block in a compact format, held in registers: word t of each
// run, and all of the column's fields. Every value is exactly what `unpack` gives.
#pragma once

#include "gpu/device/compact_block.h"
#include "gpu/device/dialect.h"

namespace tilemul::gpu {

// One column's numbers of a field, as they lie.
template <class Field>
class FieldWords {
  TM_CONSTANT int bytes = Field::count * Field::size;

 public:
  TM_FUNCTION void load(TM_GLOBAL const u8* block, int col) {
    TM_GLOBAL const u8* from = block + Field::start + col * bytes;
    if constexpr (bytes >= 4) {
      constexpr int width = least(bytes / 4, 2);  // A field starts on 8 bytes.
      TM_UNROLL
      for (int i = 0; i < bytes / 4; i += width) {
        const auto part = load_global<width>(reinterpret_cast<TM_GLOBAL const u32*>(from) + i);
        TM_UNROLL
        for (int j = 0; j < width; ++j) words_[i + j] = part.at[j];
      }
    } else if constexpr (Field::exists) {
      words_[0] = read_global<Words<bytes>>(from);
    }
  }

  // The word that holds a number, and its first byte there.
  TM_FUNCTION u32 word(int index) const { return words_[index * Field::size / 4]; }
  TM_FUNCTION static int byte(int index) { return index * Field::size % 4; }

  TM_FUNCTION u32 bits(int index) const {
    constexpr u32 mask = ~u32{0} >> (32 - 8 * greatest(Field::size, 1));
    return Field::exists ? word(index) >> 8 * byte(index) & mask : 0;
  }

  TM_FUNCTION f32 at(int index, f32 otherwise) const {
#if TM_MULTIPLIES_PAIRS
    if constexpr (Field::type == Number::e4m3) {
      const u32 pair = widen_pair(e4m3{}, word(index), byte(index) / 2);
      return widen(bit_cast<Array<f16, 2>>(pair).at[index % 2]);
    }
#endif
    return Field::exists ? Field::value(bits(index)) : otherwise;
  }

 private:
  u32 words_[greatest(bytes / 4, 1)];
};

// Pair q is rows 8q + 2t and 8q + 2t + 1.
template <class Block>
struct CompactColumn {
  using Lines = typename Block::Lines;
  TM_CONSTANT int high_bits = Block::high_bits;

  Vector<u32, 4> lines[Lines::bits / 4];
  Vector<u32, greatest(high_bits, 1)> high;
  FieldWords<typename Block::Scale> scales;
  FieldWords<typename Block::Zero> zeros;
  FieldWords<typename Block::Offset> offsets;
  FieldWords<typename Block::SuperScale> super_scale;
  FieldWords<typename Block::SuperOffset> super_offset;

  // In CUDA, `block` may also be in shared memory.
  TM_FUNCTION void load(TM_GLOBAL const u8* block, int col, int t) {
    TM_UNROLL
    for (int i = 0; i < Lines::bits / 4; ++i) {
      TM_GLOBAL const u8* from = block + Lines::word_byte(i * 4 * Block::run, col, t);
      lines[i] = load_global<4>(reinterpret_cast<TM_GLOBAL const u32*>(from));
    }
    if constexpr (high_bits != 0) {
      TM_GLOBAL const u8* from = block + Lines::code_bytes + (4 * col + t) * 4 * high_bits;
      high = load_global<high_bits>(reinterpret_cast<TM_GLOBAL const u32*>(from));
    }
    scales.load(block, col);
    zeros.load(block, col);
    offsets.load(block, col);
    super_scale.load(block, col);
    super_offset.load(block, col);
  }

  TM_FUNCTION typename Block::Word word_of_pair(int q) const {
    const int run = q / Block::pairs;
    const int first = run * high_bits;  // In quarters of a word.
    return {lines[run / 4].at[run % 4], high_bits != 0 ? high.at[first / 4] : 0, first % 4};
  }

  TM_FUNCTION typename Block::Scales scales_of_pair(int q) const {
    typename Block::Scales all;
    TM_UNROLL
    for (int g = 0; g < Block::run_groups; ++g) {
      const int index = q / Block::pairs * Block::run / Block::group + g;
      all.scale[g] = scales.bits(index);
      all.zero[g] = zeros.bits(index);
      all.offset[g] = offsets.bits(index);
    }
    all.super_scale = super_scale.bits(0);
    all.super_offset = super_offset.bits(0);
    return all;
  }
};

}  // namespace tilemul::gpu
