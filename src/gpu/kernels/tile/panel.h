// One stage of one operand in shared memory, and how threads share out a rectangle.
#pragma once

#include "dialect.h"

namespace tilemul::gpu {

// `extent` rows of A, or columns of B, by `depth` steps of K. Padding makes consecutive lines start
// in different banks.
//
//   k_major:  | mn = 0: k0 k1 k2 ... | pad | mn = 1: k0 k1 k2 ... | pad | ...
//   else:     | k = 0: mn0 mn1 ...   | pad | k = 1: mn0 mn1 ...   | pad | ...
template <class T, int mn_count, int k_count, bool lines_along_k, int padding>
struct Panel {
  using Element = T;
  TM_CONSTANT int extent = mn_count;
  TM_CONSTANT int depth = k_count;
  TM_CONSTANT bool k_major = lines_along_k;
  TM_CONSTANT int pitch = (k_major ? depth : extent) + padding;
  TM_CONSTANT int bytes = (k_major ? extent : depth) * pitch * sizeof(T);
  static_assert(pitch * sizeof(T) % 16 == 0, "lines must stay aligned");

  TM_SHARED T* data;

  TM_FUNCTION TM_SHARED T* at(int mn, int k) const {
    if (padding == 0)
      return data + (k_major ? mn * pitch + (k ^ (mn & 7) * 8) : k * pitch + (mn ^ (k & 7) * 8));
    return data + (k_major ? mn * pitch + k : k * pitch + mn);
  }
};

// Deals `lines` x `chunks` out to `threads`, neighbours along a line first. A thread takes the same
// places in each of its lines.
template <int lines, int chunks, int threads, int most_across = lanes>
struct Spread {
  TM_CONSTANT int across = least(chunks & -chunks, most_across);  // Threads that share a line.
  TM_CONSTANT int down = threads / across;                        // Lines that are taken at once.
  TM_CONSTANT int lines_each = (lines + down - 1) / down;
  TM_CONSTANT int chunks_each = chunks / across;

  int first_line;
  int first_chunk;

  TM_FUNCTION explicit Spread(u32 thread_index)
      : first_line(thread_index / across), first_chunk(thread_index % across) {}

  TM_FUNCTION int line(int i) const { return first_line + i * down; }
  TM_FUNCTION int chunk(int j) const { return first_chunk + j * across; }
  TM_FUNCTION bool has_line(int i) const { return lines % down == 0 || line(i) < lines; }
};

}  // namespace tilemul::gpu
