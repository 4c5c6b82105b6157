// One stage of one operand in shared memory, and how threads share out a rectangle.
#pragma once

#include "gpu/device/dialect.h"

namespace tilemul::gpu {

// `extent` rows of A, or columns of B, by `depth` steps of K. A line is one mn if `k_major`, else
// one k. There are two ways to keep a column of several lines out of each other's banks.
//
// Padding puts elements between the lines. Swizzling instead reorders each line's units of
// `swizzle_bytes`, and so keeps lines within the banks' rows of 128 bytes. NVIDIA's asynchronous
// copy is half as fast when they straddle two. With units of 32 bytes:
//
//   line 0: | 0 1 2 3 |    line 1: | 1 0 3 2 |    line 2: | 2 3 0 1 |    line 3: | 3 2 1 0 |
//
// A loader that transposes writes lines at once that are a whole chunk of 16 bytes apart. With
// `is_transposed`, such lines get different patterns too.
template <class T, int mn_count, int k_count, bool lines_along_k, int padding, int swizzle_bytes,
          bool is_transposed>
struct Panel {
  using Element = T;
  TM_CONSTANT int extent = mn_count;
  TM_CONSTANT int depth = k_count;
  TM_CONSTANT bool k_major = lines_along_k;
  TM_CONSTANT int pitch_bytes = ((k_major ? depth : extent) + padding) * sizeof(T);
  TM_CONSTANT int bytes = (k_major ? extent : depth) * pitch_bytes;
  // A swizzle reorders within groups of this many.
  TM_CONSTANT int group_bytes = swizzle_bytes == 0 ? 1 : least(pitch_bytes & -pitch_bytes, 128);
  static_assert(pitch_bytes % 16 == 0, "lines must stay aligned");

  TM_SHARED u8* data;
  // In bytes, and at first a multiple of `group_bytes`. The stage is counted here and not in
  // `data`, so that each access is one register plus a constant.
  int origin;

  // The same panel, counted from (mn, k). With a swizzle, what is added later must share no bit
  // with these. Put what varies by lane here and constants in `at`: all places then need one
  // register.
  TM_FUNCTION Panel from(int mn, int k) const {
    return {data, opaque((origin ^ within_group(mn, k)) + to_group(mn, k))};
  }

  TM_FUNCTION TM_SHARED T* at(int mn, int k) const {
    return reinterpret_cast<TM_SHARED T*>(opaque_shared(data + (origin ^ within_group(mn, k))) +
                                          to_group(mn, k));
  }

  TM_FUNCTION static int to_group(int mn, int k) {
    return (k_major ? mn : k) * pitch_bytes + ((k_major ? k : mn) * int(sizeof(T)) & -group_bytes);
  }

  TM_FUNCTION static int within_group(int mn, int k) {
    if constexpr (swizzle_bytes == 0) {
      return 0;
    } else {
      // Short lines share a row of banks, and then a pattern too.
      const u32 line = k_major ? mn : k;
      const u32 mixed = is_transposed ? line ^ line / (16 / sizeof(T)) : line;
      const u32 pattern = mixed % (128 / swizzle_bytes) / (128 / group_bytes);
      return (k_major ? k : mn) * u32(sizeof(T)) % group_bytes ^ pattern * swizzle_bytes;
    }
  }

  // Room for 16 more bytes of a line, if the planner has left it after the panel.
  TM_FUNCTION TM_SHARED T* spare(int line) const {
    return reinterpret_cast<TM_SHARED T*>(data + origin + bytes + line * 16);
  }
};

// Deals `lines` x `chunks` out to `threads`, with up to `most_adjacent` neighbours side by side in
// a line. A thread takes the same places in each of its lines.
//
// A thread that transposes gets its lines in runs of up to `longest_run` neighbours, so that it can
// write one element of each with a single store. Where that leaves too few runs for the threads,
// the rest of them take further chunks.
template <int lines, int chunks, int threads, int most_adjacent = lanes, int longest_run = 1>
struct Spread {
  TM_CONSTANT bool has_runs = longest_run > 1;
  TM_CONSTANT int most_down = lines & -lines;
  TM_CONSTANT int most_across = chunks & -chunks;
  TM_CONSTANT int adjacent = least(most_across, most_adjacent);
  TM_CONSTANT int run = least(longest_run, greatest((most_down * most_across) / threads, 1));
  TM_CONSTANT int across =  // Threads that share a line.
      has_runs ? least(most_across, greatest(adjacent, (run * threads) / most_down)) : adjacent;
  TM_CONSTANT int down = threads / across;  // Runs that are taken at once.
  TM_CONSTANT int lines_each = (lines + down * run - 1) / (down * run) * run;
  TM_CONSTANT int chunks_each = chunks / across;

  int first_line;
  int first_chunk;

  TM_FUNCTION explicit Spread(u32 thread_index)
      : first_line(has_runs ? thread_index / adjacent % down * run : thread_index / adjacent),
        first_chunk((has_runs ? thread_index / (adjacent * down) * adjacent : 0) +
                    thread_index % adjacent) {}

  // From a thread's first line to its line `i`.
  TM_FUNCTION static constexpr int offset(int i) { return i / run * down * run + i % run; }

  TM_FUNCTION int line(int i) const { return first_line + offset(i); }
  TM_FUNCTION int chunk(int j) const { return first_chunk + j * across; }
  TM_FUNCTION bool has_line(int i) const { return lines % (down * run) == 0 || line(i) < lines; }
};

}  // namespace tilemul::gpu
