// The Hopper kernel's arguments and shared memory, as both the host and the device see them.
#pragma once

#if defined(__CUDACC__)
#include "params.h"
#else
#include "gpu/kernels/params.h"
#endif

namespace tilemul::gpu::hopper {

constexpr int warpgroup_threads = 128;
constexpr int mma_m = 64;          // Rows of C that one warpgroup sums.
constexpr int warp_m = 16;         // Rows of C that one warp holds.
constexpr int k_tile_bytes = 128;  // The widest swizzle.
constexpr int word_bytes = 16;     // The widest access, and the unit that swizzling moves.
constexpr int sector_bytes = 32;   // The least that L2 writes without first reading it.
constexpr int chunk_n = 64;        // Columns of C that a warp stages at a time.
constexpr int max_stages = 32;
constexpr int max_cluster = 8;
constexpr int max_team = 4;

constexpr int round_up_to(int value, int step) { return (value + step - 1) / step * step; }

// One operand's part of a stage, as lines whose 16-byte words are swizzled.
//
//   K-major: a line per row of the tile       MN-major: slabs of the tile, with a line per k
//     | k0 k1 ... k63 |  row 0                  | r0 r1 ... r63 | k0     | r64 ... r127 | k0
//     | k0 k1 ... k63 |  row 1                  | r0 r1 ... r63 | k1     | r64 ... r127 | k1
struct OperandShape {
  int rows;  // Of A, or columns of B.
  int element_bytes;
  bool k_major;
  bool realigned;  // Its lines may start anywhere.

  constexpr int block_k() const { return k_tile_bytes / element_bytes; }

  // The widest swizzle that wastes less than 32 rows.
  constexpr int line_bytes() const {
    if (k_major || round_up_to(rows, 32) % 64 == 0) return 128;
    return rows == 16 ? 32 : 64;
  }

  constexpr int line_length() const { return line_bytes() / element_bytes; }
  constexpr int slabs() const {
    return k_major ? 1 : round_up_to(rows, line_length()) / line_length();
  }
  constexpr int slab_lines() const { return k_major ? rows : block_k(); }
  constexpr int slab_bytes() const { return slab_lines() * line_bytes(); }
  constexpr int lines() const { return slabs() * slab_lines(); }
  constexpr int bytes() const { return slabs() * slab_bytes(); }

  // A line that starts inside a word ends in one more word, its overhang.
  constexpr int overhang_bytes() const { return realigned ? lines() * word_bytes : 0; }
};

// What is fixed when the kernel is compiled. Shared memory holds
//
//   | barriers | C's staging | stage 0: A, B, overhangs of A and B | stage 1 | ...
//
// and the partial sums of a cluster that splits K reuse the stages.
struct Shape {
  OperandShape a;
  OperandShape b;
  int output_bytes;
  bool c_transposed;  // C's rows, not its columns, are adjacent in memory.
  int planes;         // 3 for f32 that is split into bf16, else 1.

  static constexpr int atom_bytes = 1024;  // Eight lines of the widest swizzle.

  constexpr bool realigns() const { return a.realigned || b.realigned; }
  constexpr int consumers() const { return a.rows / mma_m; }
  constexpr int consumer_threads() const { return consumers() * warpgroup_threads; }
  constexpr int consumer_warps() const { return a.rows / warp_m; }
  constexpr int threads() const { return consumer_threads() + warpgroup_threads; }

  // Two blocks have 128 registers a thread with one consumer, and 80 with two.
  constexpr int blocks_per_unit() const {
    const int widest = consumers() == 2 ? 32 : realigns() ? 64 : 128;
    return planes == 1 && b.rows <= widest ? 2 : 1;
  }

  // Narrow tiles have too little to store, and f32 fills whole sectors straight from registers.
  constexpr bool stages_c() const { return output_bytes == 2 && b.rows > 32; }

  // A warp's staging, in lines along which C is contiguous. Before each is room for the end of
  // the last chunk, and after it a word that avoids bank conflicts.
  constexpr int staging_lines() const { return c_transposed ? chunk_n : warp_m; }
  constexpr int staging_run() const { return c_transposed ? warp_m : chunk_n; }
  constexpr int staging_carry_bytes() const { return c_transposed ? 0 : sector_bytes; }
  constexpr int staging_pitch_bytes() const {
    return staging_carry_bytes() + staging_run() * 2 + word_bytes;
  }
  constexpr int staging_bytes() const {
    return stages_c() ? staging_lines() * staging_pitch_bytes() : 0;
  }

  // A block's partial sums, likewise. The padding spreads a warp's stores over all banks.
  constexpr int partial_lines() const { return c_transposed ? b.rows : a.rows; }
  constexpr int partial_run() const { return c_transposed ? a.rows : b.rows; }
  constexpr int partial_pitch() const { return partial_run() + (c_transposed ? 4 : 8); }

  constexpr int overhang_offset() const { return a.bytes() + b.bytes(); }
  constexpr int stage_bytes() const {
    return round_up_to(overhang_offset() + a.overhang_bytes() + b.overhang_bytes(), atom_bytes);
  }

  constexpr int staging_offset() const { return atom_bytes; }
  constexpr int stages_offset() const {
    return round_up_to(staging_offset() + consumer_warps() * staging_bytes(), atom_bytes);
  }

  constexpr int shared_bytes(int stages, bool reduces_in_cluster) const {
    const int pipeline = stages * stage_bytes();
    const int partials = reduces_in_cluster ? partial_lines() * partial_pitch() * 4 : 0;
    return stages_offset() + (pipeline > partials ? pipeline : partials);
  }
};

struct Params {
  ProductParams product;
  Index piece_stride;  // Where pieces of K are not summed in a cluster, each goes to its own C.

  // Work comes in units: the tiles of a team, for one piece of K. They are numbered down
  // bands of rows, which keeps a wave's A and B in L2.
  unsigned units;
  unsigned units_n;
  unsigned last_band;
  Divisor pieces;
  Divisor matrix_units;
  Divisor band_units;
  Divisor band_height;
  Divisor last_band_height;
  unsigned piece_tiles;    // Tiles of K in a piece,
  unsigned longer_pieces;  // and how many pieces have one more.

  // A cluster is either a team, whose tiles form a rectangle and share its A and B, or the blocks
  // that sum one tile's pieces of K.
  int team_m_log2;
  int team_n_log2;
  int team_size;
  int splits_in_cluster;

  int stages;
  int a_bytes;  // What the copy engine brings to each stage.
  int b_bytes;
  int a_prefetched;  // Tiles of K that go to L2 ahead of the first loads.
  int b_prefetched;
  int c_pitch;      // From one of C's contiguous lines to the next.
  int c_alignment;  // They all start on a multiple of this many bytes.
};

}  // namespace tilemul::gpu::hopper
