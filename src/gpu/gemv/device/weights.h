// A lane's weights of one quantised block, in registers. Lane 4g + t holds word t of each line of
// column g, so a subgroup reads a block's codes as they lie. Its pair q is rows 8q + 2t and
// 8q + 2t + 1. `pair` gives them as a tensor core takes them, and `wide_pair` in f32, counted in
// `unit`s.
//
//   FORMAT, COMPACT   the `QuantizedBlock` or `CompactBlock`, and which of the two it is
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/quantized_block.h"
#if COMPACT
#include "gpu/device/compact_column.h"
#endif
#if COMPACT && USES_MMA
#include "gpu/device/compact_pairs.h"
#endif

namespace tilemul::gpu::gemv {

using Format = FORMAT;
using Input = Format::Element;
using Word = Vector<u32, 4>;

// Left alone, AMD's compiler waits for some loads before it has issued all, and decodes a whole
// round before it multiplies, for which it lacks the registers. These two keep the source's order.
TM_FUNCTION void finish_issuing() {
#if defined(__AMDGCN__)
  __builtin_amdgcn_sched_barrier(0);
#endif
}

template <class T>
TM_FUNCTION T in_order(T value) {
#if defined(__AMDGCN__)
  asm volatile("" : "+v"(value));
#endif
  return value;
}

#if COMPACT
struct Weights {
  CompactColumn<Format> column;

  TM_FUNCTION void read(TM_GLOBAL const u8* panel, u32 offset, u32 lane) {
    column.load(panel + offset, lane / 4, lane % 4);
  }

#if USES_MMA
  TM_FUNCTION u32 pair(int q, u32 lane) const {
    return CompactPairDecoder<Format>(lane).pair(column, q);
  }
#else
  TM_FUNCTION Array<f32, 2> wide_pair(int q, u32 lane) {
    TM_LOCAL u32& low = column.lines[q / Format::pairs / 4].at[q / Format::pairs % 4];
    if (q % Format::pairs == 0) low = in_order(low);
    return {{widen(value(q, 0, lane)), widen(value(q, 1, lane))}};
  }

  // Each lane holds one level of a code book.
  TM_FUNCTION Input value(int q, int h, u32 lane) const {
    const int i = q % Format::pairs;
    const Format::Word word = column.word_of_pair(q);
    if (Format::levels != Levels::nf4) return Format::value(word, i, h, column.scales_of_pair(q));
    const f32 level = shuffle(Format::level(lane % 16, 0), Format::code(word, i, h));
    return Format::scaled(level, i, column.scales_of_pair(q));
  }

  TM_FUNCTION f32 unit(int /*q*/) const { return 1; }
#endif
};
#else
struct Weights {
  TM_CONSTANT int groups = Format::k / Format::group;

  Word lines[Format::bits / 4];
  Grid<Input> grids[groups];

  TM_FUNCTION void read(TM_GLOBAL const u8* panel, u32 offset, u32 lane) {
    TM_UNROLL
    for (int i = 0; i < Format::bits / 4; ++i) {
      const u32 byte = offset + Format::word_byte(i * 4 * Format::run, lane / 4, lane % 4);
      lines[i] = load_global<4>(reinterpret_cast<TM_GLOBAL const u32*>(panel + byte));
    }
    TM_UNROLL
    for (int i = 0; i < groups; ++i) {
      const u32 byte = offset + Format::grid_byte(i * Format::group, lane / 4);
      grids[i] = load_global<1>(reinterpret_cast<TM_GLOBAL const Grid<Input>*>(panel + byte)).at[0];
    }
  }

#if USES_MMA
  TM_FUNCTION u32 pair(int q, u32 /*lane*/) {
    return PairDecoder<Format>(grid_of_pair(q)).pair(word_of_pair(q), q % Format::pairs);
  }
#else
  TM_FUNCTION Array<f32, 2> wide_pair(int q, u32 /*lane*/) {
    if (q % Format::pairs == 0) word_of_pair(q) = in_order(word_of_pair(q));
    return WideDecoder<Format>(grid_of_pair(q)).pair(word_of_pair(q), q % Format::pairs);
  }

  TM_FUNCTION f32 unit(int q) const { return WideDecoder<Format>(grid_of_pair(q)).unit(); }
#endif

 private:
  TM_FUNCTION Grid<Input> grid_of_pair(int q) const { return grids[8 * q / Format::group]; }

  TM_FUNCTION TM_LOCAL u32& word_of_pair(int q) {
    return lines[q / Format::pairs / 4].at[q / Format::pairs % 4];
  }
};
#endif

}  // namespace tilemul::gpu::gemv
