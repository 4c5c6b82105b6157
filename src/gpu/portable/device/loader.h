// Walks along K through one operand, copying a tile at a time into shared memory.
//
// There are two ways. With `cp.async`, `copy` starts the whole journey. Otherwise the tile is
// staged in registers: `copy` issues all of a thread's loads, and `deposit` stores them a tile
// later, so that the multiplies in between hide the memory's latency.
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/shift.h"
#include "gpu/portable/device/panel.h"
#include "gpu/portable/device/params.h"

namespace tilemul::gpu {

// The `overhang` of an operand whose every tile needs checks.
TM_CONSTANT int never_whole = 1 << 30;

// `k_major` says whether the operand's lines run along K in device memory. If the panel's do not,
// the copy transposes: in registers if it is `staged`, else one element at a time.
template <class Target, bool k_major, Fetch method, int threads, bool staged>
class Loader {
  using T = typename Target::Element;
  TM_CONSTANT int size = sizeof(T);
  TM_CONSTANT bool shifted = method == Fetch::shifted;
  TM_CONSTANT bool transposes = k_major != Target::k_major;
  TM_CONSTANT int width = method == Fetch::vectors || shifted ? 16 / size : 1;
  TM_CONSTANT int lines = k_major ? Target::extent : Target::depth;
  TM_CONSTANT int length = k_major ? Target::depth : Target::extent;
  static_assert(staged ? !shifted : width * size >= 4 && (!transposes || width == 1),
                "only registers transpose vectors or move single bytes, and only cp.async shifts");

  // Eight lanes take 128 bytes of a line, and find its further chunks at constant offsets. Where
  // they transpose elements, they fill a 32-byte sector, and their writes miss each other's banks.
  // Shifting, a thread's lines are a multiple of `width` apart, and so all have the same shift.
  TM_CONSTANT int most_adjacent = shifted                   ? least(lanes, threads / width)
                                  : transposes || width > 1 ? 8
                                                            : lanes;
  using Share =
      Spread<lines, length / width, threads, most_adjacent, transposes ? least(4, width) : 1>;
  using Chunk = Vector<T, width>;
  using Held = Words<size * width>;  // A chunk that waits in registers.

  // A shifted line shares sectors with its neighbours. On an H100 the L1 cache then gains up to
  // 25 % in narrow tiles, and loses 8 % in wide ones.
  TM_CONSTANT bool through_l1 = shifted && Target::extent <= 32;

 public:
  TM_CONSTANT int shared_bytes = Target::bytes + (shifted ? lines * 16 : 0);

  // `origin` is the block's first element, and `mn_left` the rows or columns from there on.
  TM_FUNCTION Loader(TM_GLOBAL const T* origin, Index mn_stride, Index k_stride, Index mn_left,
                     int thread_index)
      : share_(thread_index),
        line_bytes_(size * (k_major ? mn_stride : k_stride)),
        step_bytes_(method == Fetch::strided ? size * (k_major ? k_stride : mn_stride) : size),
        mn_valid_(int(least<Index>(mn_left, Target::extent))),
        next_(reinterpret_cast<TM_GLOBAL const u8*>(origin) + share_.line(0) * line_bytes_ +
              share_.chunk(0) * width * step_bytes_) {
    if constexpr (shifted) {
      shift_ = int(reinterpret_cast<u64>(next_) % 16 / size);
      next_ -= shift_ * size;
    }
  }

  // How far K must go on after a tile for its chunks to be read whole. One that hangs over the end
  // of a line across K reaches only sums that are never stored, but more of the operand must
  // follow.
  TM_FUNCTION int overhang() const {
    if (!shifted && (k_major || mn_valid_ % width == 0)) return 0;
    return k_major || line_bytes_ >= 16 ? width : never_whole;
  }

  // Starts one of the `parts` of the next tile, which has `k_valid` > 0 steps of K. Unless
  // `checked`, chunks are read whole or not at all, and K must go on for `overhang` after the tile.
  template <bool checked>
  TM_FUNCTION void copy(Target to, int k_valid, int part, int parts) {
    if (shifted && part == 0) {
      // A shifted line spills into one more chunk. The threads of a line take turns with those.
      TM_UNROLL
      for (int first = 0; first < Share::lines_each; first += Share::across) {
        const int i = first + share_.first_chunk;
        if (i >= Share::lines_each) continue;
        start<checked>(to.spare(share_.line(i)), source(i, length / width - share_.first_chunk),
                       valid_elements<checked>(i, length, k_valid), i);
      }
    }
    constexpr int copies = Share::lines_each * Share::chunks_each;
    TM_UNROLL
    for (int index = 0; index < copies; ++index) {
      if (index * parts / copies != part) continue;
      const int i = index / Share::chunks_each;
      const int j = index % Share::chunks_each;
      const int valid = valid_elements<checked>(i, share_.chunk(j) * width, k_valid);
      if constexpr (staged) {
        fetch<checked>(held_[i][j], source(0, j * Share::across), valid);
      } else {
        start<checked>(place(to, i, j), source(0, j * Share::across), valid, i);
      }
      // One pointer that walks takes fewer registers than one for each line.
      if (j + 1 < Share::chunks_each) continue;
      next_ = opaque(next_ + (index + 1 < copies
                                  ? (Share::offset(i + 1) - Share::offset(i)) * line_bytes_
                                  : tile_bytes() - Share::offset(i) * line_bytes_));
    }
  }

  // Stores the tile that waits in registers.
  TM_FUNCTION void deposit(Target to) const {
    if constexpr (staged) {
      TM_UNROLL
      for (int i = 0; i < Share::lines_each; i += Share::run) {
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          if (share_.has_line(i)) deposit_run(to, i, j);
        }
      }
    }
  }

  // Gives that tile's words to a `Smallest`, of flush_guard.h.
  template <class Smallest>
  TM_FUNCTION void add_held_to(TM_LOCAL Smallest& smallest) const {
    static_assert(staged, "only a staged tile passes through registers");
    TM_UNROLL
    for (int i = 0; i < Share::lines_each * Share::chunks_each; ++i)
      smallest.add(held_[i / Share::chunks_each][i % Share::chunks_each]);
  }

  // What the multiplier reads of a stage that is whole.
  TM_FUNCTION static Target open(Target panel, int /*first_mn*/, int /*lane*/) { return panel; }

  // Finishes a tile whose copies by this warp have arrived. A line belongs to one warp.
  TM_FUNCTION void settle(Target panel) const {
    if constexpr (shifted) {
      Chunk chunks[Share::lines_each][Share::chunks_each];
      warp_barrier();  // The neighbours' chunks have arrived too.
      TM_UNROLL
      for (int i = 0; i < Share::lines_each; ++i) {
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          if (!share_.has_line(i)) continue;
          const int next = share_.chunk(j) + 1;
          const bool is_last = j + 1 == Share::chunks_each && next == length / width;
          const auto low = load_words(place(panel, i, j));
          const auto high =
              load_words(is_last ? panel.spare(share_.line(i)) : place(panel, i, next, 0));
          chunks[i][j] = bit_cast<Chunk>(shift_bytes<size>(low, high, shift_ * size));
        }
      }
      warp_barrier();  // Every chunk is read before it is replaced.
      TM_UNROLL
      for (int i = 0; i < Share::lines_each; ++i) {
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          if (share_.has_line(i)) store_shared(place(panel, i, j), chunks[i][j]);
        }
      }
    }
  }

 private:
  // How many elements to read of the chunk at `position` in this thread's line `i`. Unless
  // `checked`, any count above 0 stands for all.
  template <bool checked>
  TM_FUNCTION int valid_elements(int i, int position, int k_valid) const {
    const int line = share_.line(i);
    if (staged && !share_.has_line(i)) return 0;
    if (checked) return elements_from(line, position - shift_, k_valid);
    return int((k_major ? line : position - shift_) < mn_valid_);
  }

  // Starts to copy the `valid` elements of a chunk, with zeros in place of the others. They arrive
  // by `wait_for_copies`.
  template <bool checked>
  TM_FUNCTION void start(TM_SHARED T* to, TM_GLOBAL const u8* from, int valid, int i) const {
#if TM_COPIES_ASYNCHRONOUSLY
    if (!share_.has_line(i)) return;
    if constexpr (checked && width > 1) {
      start_partial_copy<width * size, through_l1>(to, from, valid * size);
    } else if constexpr (!staged) {
      start_copy<width * size, through_l1>(to, from, valid > 0);
    }
#endif
  }

  // The same into registers. Unless `checked`, a chunk outside the operand is so in every tile, and
  // keeps the zeros that it started with.
  template <bool checked>
  TM_FUNCTION static void fetch(TM_LOCAL Held& held, TM_GLOBAL const u8* from, int valid) {
    TM_GLOBAL const T* elements = reinterpret_cast<TM_GLOBAL const T*>(opaque(from));
    if (valid >= (checked ? width : 1)) {
      held = bit_cast<Held>(load_global<width>(elements));
    } else if (checked) {
      Chunk chunk = {};
      TM_UNROLL
      for (int i = 0; i + 1 < width; ++i) {
        if (i < valid) chunk.at[i] = elements[i];
      }
      held = bit_cast<Held>(chunk);
    }
  }

  // Chunk `j` of the run of lines that starts with this thread's line `i`.
  TM_FUNCTION void deposit_run(Target to, int i, int j) const {
    if constexpr (!transposes || width == 1) {
      store_shared(place(to, i, j), bit_cast<Chunk>(held_[i][j]));
    } else {
      TM_UNROLL
      for (int element = 0; element < width; ++element) {
        Vector<T, Share::run> across;
        TM_UNROLL
        for (int r = 0; r < Share::run; ++r)
          across.at[r] = bit_cast<Chunk>(opaque(held_[i + r][j])).at[element];
        store_shared(place(to, i, share_.first_chunk, j * Share::across * width + element), across);
      }
    }
  }

  // The chunk that lies `chunks_on` after this thread's first, `i` of its lines further on.
  TM_FUNCTION TM_GLOBAL const u8* source(int i, int chunks_on) const {
    return next_ + Share::offset(i) * line_bytes_ + chunks_on * width * step_bytes_;
  }

  TM_FUNCTION Index tile_bytes() const {
    return Target::depth * (k_major ? step_bytes_ : line_bytes_);
  }

  // How many elements of the chunk at `position` lie inside the operand.
  TM_FUNCTION int elements_from(int line, int position, int k_valid) const {
    const int in_line = greatest(0, least((k_major ? k_valid : mn_valid_) - position, width));
    return line < (k_major ? mn_valid_ : k_valid) ? in_line : 0;
  }

  // The element that lies `elements_on` after the start of `chunk` in this thread's line `i`.
  TM_FUNCTION TM_SHARED T* place(Target panel, int i, int chunk, int elements_on) const {
    if (k_major) return panel.from(share_.line(0), chunk * width).at(Share::offset(i), elements_on);
    return panel.from(chunk * width, share_.line(0)).at(elements_on, Share::offset(i));
  }

  TM_FUNCTION TM_SHARED T* place(Target panel, int i, int j) const {
    return place(panel, i, share_.first_chunk, j * Share::across * width);
  }

  TM_FUNCTION static Vector<u32, 4> load_words(TM_SHARED const T* from) {
    return load_shared<4>(reinterpret_cast<TM_SHARED const u32*>(from));
  }

  Share share_;
  Index line_bytes_;  // From one line to the next.
  Index step_bytes_;  // From one element of a line to the next.
  int mn_valid_;
  TM_GLOBAL const u8* next_;  // This thread's first chunk of the next tile.
  Held held_[staged ? Share::lines_each : 1][Share::chunks_each] = {};
  int shift_ = 0;  // Elements from a 16-byte boundary to the start of its lines.
};

}  // namespace tilemul::gpu
