// The two ways for quantised weights to reach the multiplier. Both have the interface of `Loader`.
#pragma once

#include "gpu/device/compact_block.h"
#include "gpu/device/dialect.h"
#include "gpu/device/quantized_block.h"
#include "gpu/portable/device/loader.h"
#include "gpu/portable/device/panel.h"

namespace tilemul::gpu {

// From the quantised blocks of 8 columns to those of the next 8.
template <class R>
TM_FUNCTION Index panel_bytes(Index k) {
  return Index(u64(k + R::k - 1) / R::k) * R::bytes;
}

// Decodes them into an ordinary panel, for any instruction and any tile. The codes are staged in
// registers.
template <class Target, class R, int threads>
class DecodingLoader {
  using T = typename R::Element;
  TM_CONSTANT int runs = Target::depth / R::run;
  // A run of a column has four words, and a thread takes the same one of every run.
  using Share = Spread<Target::extent, 4 * runs, threads, 4>;
  static_assert(runs * R::run == Target::depth, "a tile must not split a word");

 public:
  TM_CONSTANT int shared_bytes = Target::bytes;

  // `first_col` is a multiple of 8, and `first_k` of the tile's depth.
  TM_FUNCTION DecodingLoader(TM_GLOBAL const u8* matrix, Index k, Index first_k, Index first_col,
                             Index cols_left, int thread_index)
      : share_(thread_index),
        origin_(matrix + first_col / R::n * panel_bytes<R>(k)),
        k_(k),
        cols_valid_(int(least<Index>(cols_left, Target::extent))),
        next_k_(first_k) {}

  TM_FUNCTION int overhang() const { return 0; }
  TM_FUNCTION void settle(Target /*panel*/) const {}
  TM_FUNCTION static Target open(Target panel, int /*first_col*/, int /*lane*/) { return panel; }

  template <bool checked>
  TM_FUNCTION void copy(Target /*to*/, int k_valid, int /*part*/, int /*parts*/) {
    held_k_ = k_valid;
    TM_UNROLL
    for (int i = 0; i < Share::lines_each; ++i) {
      const u32 col = least(share_.line(i), cols_valid_ - 1);
      TM_UNROLL
      for (int j = 0; j < runs; ++j) {
        const u64 row = next_k_ + j * R::run;
        if (checked && j * R::run >= k_valid) continue;
        TM_GLOBAL const u8* weight_block =
            origin_ + col / R::n * panel_bytes<R>(k_) + row / R::k * R::bytes;
        words_[i][j] = R::read_word(weight_block, row % R::k, col % R::n, share_.first_chunk);
        scales_[i][j] = R::read_scales(weight_block, row % R::k, col % R::n);
      }
    }
    next_k_ += Target::depth;
  }

  TM_FUNCTION void deposit(Target to) const {
    if (held_k_ == Target::depth) {
      decode_all(to, Target::depth);
    } else {
      decode_all(to, held_k_);
    }
  }

  template <class Smallest>
  TM_FUNCTION void add_held_to(TM_LOCAL Smallest& smallest) const {
    TM_UNROLL
    for (int i = 0; i < Share::lines_each * runs; ++i)
      smallest.add(R::least_weight(scales_[i / runs][i % runs]));
  }

 private:
  TM_FUNCTION void decode_all(Target to, int k_valid) const {
    TM_UNROLL
    for (int i = 0; i < Share::lines_each; ++i) {
      TM_UNROLL
      for (int j = 0; j < runs; ++j) {
        if (share_.has_line(i)) decode(to, i, j, k_valid);
      }
    }
  }

  // A code beyond K may stand for an infinity, so it becomes a true zero.
  TM_FUNCTION void decode(Target to, int i, int j, int k_valid) const {
    TM_UNROLL
    for (int pair = 0; pair < R::pairs; ++pair) {
      const int k = j * R::run + 8 * pair + 2 * share_.first_chunk;
      Vector<T, 2> values = {};
      TM_UNROLL
      for (int h = 0; h < 2; ++h) {
        if (k_valid == Target::depth || k + h < k_valid)
          values.at[h] = R::value(words_[i][j], pair, h, scales_[i][j]);
        if (!Target::k_major) *to.at(share_.line(i), k + h) = values.at[h];
      }
      if (Target::k_major) store_shared(to.at(share_.line(i), k), values);
    }
  }

  Share share_;
  TM_GLOBAL const u8* origin_;
  Index k_;
  int cols_valid_;
  Index next_k_;
  int held_k_ = 0;  // How much of the tile in registers lies within K.
  typename R::Word words_[Share::lines_each][runs] = {};
  typename R::Scales scales_[Share::lines_each][runs] = {};
};

#if TM_COPIES_ASYNCHRONOUSLY
// A stage of whole quantised blocks, one for every 8 columns.
struct QuantizedPanel {
  TM_SHARED u8* data;
  int origin;
};

// A lane's codes of one stage, in `atoms` of 16 columns that are `spacing` apart. It takes the
// place of a panel: lane 4g + t decodes rows 2t and 2t + 1 of column g, of any 8 x 8.
template <class R, int atoms, int spacing>
class HeldCodes {
 public:
  TM_FUNCTION HeldCodes(QuantizedPanel panel, int first_col, u32 lane) {
    TM_UNROLL
    for (int i = 0; i < 2 * atoms; ++i) {
      const u8* weight_block = panel.data + panel.origin +
                               (u32(first_col) + i / 2 * spacing + i % 2 * R::n) / R::n * R::bytes;
      TM_UNROLL
      for (int line = 0; line < lines; ++line) {
        const u8* words = weight_block + R::word_byte(line * 4 * R::run, lane / 4, lane % 4);
        words_[i][line] = load_shared<4>(reinterpret_cast<const u32*>(words));
      }
      TM_UNROLL
      for (int group = 0; group < groups; ++group) {
        const u8* grid = weight_block + R::grid_byte(group * R::group, lane / 4);
        grids_[i][group] = *reinterpret_cast<const u32*>(grid);
      }
    }
  }

  TM_FUNCTION const HeldCodes& from(int /*first_col*/, int /*k*/) const { return *this; }

  TM_FUNCTION u32 pair(int col, int k) const {
    const int i = col / spacing * 2 + col / R::n % 2;
    const PairDecoder<R> decoder(bit_cast<Grid<typename R::Element>>(grids_[i][k / R::group]));
    return decoder.pair(words_[i][k / R::run / 4].at[k / R::run % 4], k % R::run / 8);
  }

 private:
  TM_CONSTANT int lines = R::bits / 4;
  TM_CONSTANT int groups = R::k / R::group;

  Vector<u32, 4> words_[2 * atoms][lines];
  u32 grids_[2 * atoms][groups];
};

// Copies them as they are, so that a stage is small and nothing waits for memory. Each warp decodes
// its own fragments. A tile is one quantised block deep, and K ends with a whole group.
template <class R, int extent, int turn_cols, int threads>
class QuantizedLoader {
  TM_CONSTANT int weight_block_chunks = R::bytes / 16;
  TM_CONSTANT int chunks = extent / R::n * weight_block_chunks;
  TM_CONSTANT int copies = (chunks + threads - 1) / threads;

 public:
  TM_CONSTANT int shared_bytes = (16 * chunks + 127) / 128 * 128;  // The next stage stays aligned.

  TM_FUNCTION QuantizedLoader(const u8* matrix, Index k, Index first_k, Index first_col,
                              Index cols_left, int thread_index)
      : next_(matrix + first_col / R::n * panel_bytes<R>(k) + panel_bytes<R>(first_k) +
              16 * thread_index),
        gap_bytes_(panel_bytes<R>(k) - R::bytes),
        chunks_valid_((int(least<Index>(cols_left, extent)) + R::n - 1) / R::n *
                      weight_block_chunks),
        first_chunk_(thread_index) {}

  TM_FUNCTION int overhang() const { return 0; }
  TM_FUNCTION void deposit(QuantizedPanel /*to*/) const {}
  TM_FUNCTION void settle(QuantizedPanel /*panel*/) const {}

  TM_FUNCTION static auto open(QuantizedPanel panel, int first_col, int lane) {
    return HeldCodes<R, extent / turn_cols, turn_cols>(panel, first_col, lane);
  }

  template <bool checked>
  TM_FUNCTION void copy(QuantizedPanel to, int /*k_valid*/, int part, int parts) {
    TM_UNROLL
    for (int i = 0; i < copies; ++i) {
      if (i * parts / copies != part || (i + 1 == copies && chunk(i) >= chunks)) continue;
      start_copy<16, false>(to.data + to.origin + 16 * chunk(i), source(i),
                            chunk(i) < chunks_valid_);
    }
    if (part + 1 == parts) next_ += R::bytes;
  }

 private:
  TM_FUNCTION int chunk(int i) const { return first_chunk_ + i * threads; }

  TM_FUNCTION const u8* source(int i) const {
    return next_ + 16 * i * threads + u32(chunk(i)) / weight_block_chunks * gap_bytes_;
  }

  const u8* next_;
  Index gap_bytes_;  // From the end of a quantised block to the one for the next columns.
  int chunks_valid_;
  int first_chunk_;
};
#endif

}  // namespace tilemul::gpu
