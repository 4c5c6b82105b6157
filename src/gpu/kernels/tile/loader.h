// Walks along K through one operand, copying a tile at a time into shared memory.
#pragma once

#include "dialect.h"
#include "shift.h"
#include "tile/panel.h"
#include "tile/params.h"

namespace tilemul::gpu {

// Copies the first `valid` of `count` adjacent elements, and zeros in place of the others, which it
// does not read. They arrive by `wait_for_copies` at the latest.
template <int count, class T>
TM_FUNCTION void copy_chunk(TM_SHARED T* to, TM_GLOBAL const T* from, int valid) {
#if TM_COPIES_ASYNCHRONOUSLY
  if constexpr (count * sizeof(T) >= 4) {
    start_copy<count * sizeof(T)>(to, from, valid * int(sizeof(T)));
    return;
  }
#endif
  Vector<T, count> chunk = {};
  if (valid == count) {
    chunk = load_global<count>(from);
  } else {
    TM_UNROLL
    for (int i = 0; i + 1 < count; ++i) {
      if (i < valid) chunk.at[i] = from[i];
    }
  }
  store_shared(to, chunk);
}

// `k_major` says whether the operand's lines run along K in device memory. If the panel's do not,
// the copy transposes, one element at a time.
template <class Target, bool k_major, Fetch method, int threads>
class Loader {
  using T = typename Target::Element;
  TM_CONSTANT int size = sizeof(T);
  TM_CONSTANT bool shifted = method == Fetch::shifted;
  TM_CONSTANT int width = method == Fetch::vectors || shifted ? 16 / size : 1;
  TM_CONSTANT int lines = k_major ? Target::extent : Target::depth;
  TM_CONSTANT int length = k_major ? Target::depth : Target::extent;
  static_assert(k_major == Target::k_major || width == 1, "vectors cannot be transposed");
  static_assert(!shifted || (width == 8 && Target::pitch >= length + width), "no room to shift");

  // Transposing, eight lanes along K fill a 32-byte sector, and their writes miss each other's
  // banks. Shifting, a thread's lines are a multiple of eight apart, and so all have the same
  // shift.
  TM_CONSTANT int most_across =
      k_major != Target::k_major ? 8 : least(lanes, shifted ? threads / 8 : lanes);
  using Share = Spread<lines, length / width, threads, most_across>;

 public:
  TM_CONSTANT bool always_checks = shifted;

  // `origin` is the block's first element, and `mn_left` the rows or columns from there on.
  TM_FUNCTION Loader(TM_GLOBAL const T* origin, Index mn_stride, Index k_stride, Index mn_left,
                     int thread_index)
      : share_(thread_index),
        line_bytes_((k_major ? mn_stride : k_stride) * size),
        step_bytes_((method != Fetch::strided ? 1
                     : k_major                ? k_stride
                                              : mn_stride) *
                    size),
        mn_valid_(int(least<Index>(mn_left, Target::extent))),
        next_(reinterpret_cast<TM_GLOBAL const u8*>(origin) + share_.line(0) * line_bytes_ +
              share_.chunk(0) * width * step_bytes_) {
    if constexpr (shifted) {
      shift_ = int(reinterpret_cast<u64>(next_) % 16 / size);
      next_ -= shift_ * size;
    }
  }

  TM_FUNCTION bool is_at_edge() const { return mn_valid_ < Target::extent; }

  // Starts one of the `parts` of the next tile, which has `k_valid` > 0 steps of K. Without
  // `checked`, the whole tile must lie inside the operand.
  template <bool checked>
  TM_FUNCTION void copy(Target to, int k_valid, int part, int parts) {
    constexpr int copies = Share::lines_each * Share::chunks_each;
    TM_UNROLL
    for (int index = 0; index < copies; ++index) {
      if (index * parts / copies != part) continue;
      const int i = index / Share::chunks_each;
      copy_one<checked>(to, k_valid, i, index % Share::chunks_each * Share::across);
    }
    if (part + 1 < parts) return;
    if constexpr (shifted) {
      // A shifted line spills into one more chunk. The threads of a line take turns with those.
      TM_UNROLL
      for (int first = 0; first < Share::lines_each; first += Share::across) {
        const int i = first + share_.first_chunk;
        if (i < Share::lines_each)
          copy_one<true>(to, k_valid, i, length / width - share_.first_chunk);
      }
    }
    next_ += tile_bytes();
  }

  // Asks the cache for the tile `ahead` after the next. That is no access, so it may come before
  // `wait_for_previous_kernel`.
  TM_FUNCTION void prefetch(int ahead, int k_valid) const {
    TM_UNROLL
    for (int i = 0; i < Share::lines_each; ++i) {
      TM_UNROLL
      for (int j = 0; j < Share::chunks_each; ++j) {
        if (elements_from(share_.line(i), share_.chunk(j) * width, k_valid) <= 0) continue;
        prefetch_to_l2(source(i, j * Share::across) + ahead * tile_bytes());
      }
    }
  }

  // Finishes a tile whose copies by this warp have arrived. A line belongs to one warp.
  TM_FUNCTION void settle(Target panel) const {
    if constexpr (shifted) {
      Vector<u32, 4> chunks[Share::lines_each][Share::chunks_each];
      warp_barrier();  // The neighbours' chunks have arrived too.
      TM_UNROLL
      for (int i = 0; i < Share::lines_each; ++i) {
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          if (!share_.has_line(i)) continue;
          TM_SHARED const u32* words = words_of(panel, i, j);
          chunks[i][j] =
              shift_bytes<size>(load_shared<4>(words), load_shared<4>(words + 4), shift_ * size);
        }
      }
      warp_barrier();  // Every chunk is read before it is replaced.
      TM_UNROLL
      for (int i = 0; i < Share::lines_each; ++i) {
        TM_UNROLL
        for (int j = 0; j < Share::chunks_each; ++j) {
          if (share_.has_line(i)) store_shared(words_of(panel, i, j), chunks[i][j]);
        }
      }
    }
  }

 private:
  // The chunk that lies `chunks_on` after this thread's first, in its line `i`.
  template <bool checked>
  TM_FUNCTION void copy_one(Target to, int k_valid, int i, int chunks_on) const {
    if (!share_.has_line(i)) return;
    const int line = share_.line(i);
    const int position = (share_.first_chunk + chunks_on) * width;
    const int valid = checked ? elements_from(line, position - shift_, k_valid) : width;
    copy_chunk<width>(place(to, line, position),
                      reinterpret_cast<TM_GLOBAL const T*>(source(i, chunks_on)), valid);
  }

  TM_FUNCTION TM_GLOBAL const u8* source(int i, int chunks_on) const {
    return next_ + i * Share::down * line_bytes_ + chunks_on * width * step_bytes_;
  }

  TM_FUNCTION Index tile_bytes() const {
    return Target::depth * (k_major ? step_bytes_ : line_bytes_);
  }

  // How many elements of the chunk at `position` lie inside the operand.
  TM_FUNCTION int elements_from(int line, int position, int k_valid) const {
    const int in_line = greatest(0, least((k_major ? k_valid : mn_valid_) - position, width));
    return line < (k_major ? mn_valid_ : k_valid) ? in_line : 0;
  }

  TM_FUNCTION static TM_SHARED T* place(Target panel, int line, int position) {
    return k_major ? panel.at(line, position) : panel.at(position, line);
  }

  TM_FUNCTION TM_SHARED u32* words_of(Target panel, int i, int j) const {
    return reinterpret_cast<TM_SHARED u32*>(place(panel, share_.line(i), share_.chunk(j) * width));
  }

  Share share_;
  Index line_bytes_;  // From one line to the next.
  Index step_bytes_;  // From one element of a line to the next.
  int mn_valid_;
  TM_GLOBAL const u8* next_;  // This thread's first chunk of the next tile.
  int shift_ = 0;             // Elements from a 16-byte boundary to the start of its lines.
};

}  // namespace tilemul::gpu
