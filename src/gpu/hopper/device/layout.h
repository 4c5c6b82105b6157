// The Hopper kernel's arguments and shared memory, as both the host and the device see them.
#pragma once

#include "gpu/device/params.h"

namespace tilemul::gpu::hopper {

constexpr int warpgroup_threads = 128;
constexpr int mma_m = 64;             // Rows of C that one warpgroup sums.
constexpr int warp_m = 16;            // Rows of C that one warp holds.
constexpr int k_tile_bytes = 128;     // The widest swizzle.
constexpr int atom_bytes = 1024;      // Eight lines of it.
constexpr int word_bytes = 16;        // The widest access, and what swizzling moves.
constexpr int sector_bytes = 32;      // The least that L2 writes without first reading it.
constexpr int chunk_n = 64;           // Columns of C that a warp stages at a time.
constexpr int weight_block_rows = 8;  // Of quantised weights; see core/quantized_block.hpp.
constexpr int max_stages = 32;
constexpr int max_multicast = 8;

constexpr int round_up_to(int value, int step) { return (value + step - 1) / step * step; }

// How an operand's lines reach a stage.
enum class Fetch {
  tma,      // They start on a word, so TMA brings them.
  pairs,    // They start on 4 bytes, and the producer's threads copy that much at a time.
  shifted,  // They start anywhere. The producer copies whole words, which the consumers shift.
};

// One operand's part of a stage, as lines whose 16-byte words are swizzled.
//
//   K-major: a line per row of the tile       MN-major: slabs of the tile, with a line per k
//     | k0 k1 ... k63 |  row 0                  | r0 r1 ... r63 | k0     | r64 ... r127 | k0
//     | k0 k1 ... k63 |  row 1                  | r0 r1 ... r63 | k1     | r64 ... r127 | k1
//
// Quantised weights are always A, and stay quantised blocks. Their tile of K is two of B's slabs
// long.
struct OperandShape {
  int rows;  // Of A, or columns of B.
  int element_bytes;
  bool k_major;
  Fetch fetch;
  int k_slabs = 1;
  int weight_block_bytes = 0;

  constexpr bool realigned() const { return fetch != Fetch::tma; }
  constexpr int block_k() const { return k_slabs * k_tile_bytes / element_bytes; }

  constexpr int line_bytes() const { return k_major || rows > 32 ? 128 : rows * element_bytes; }

  constexpr int line_length() const { return line_bytes() / element_bytes; }
  constexpr int slabs() const {
    if (weight_block_bytes != 0) return 1;
    return k_major ? k_slabs : round_up_to(rows, line_length()) / line_length();
  }
  constexpr int slab_lines() const { return k_major ? rows : block_k(); }
  constexpr int slab_bytes() const { return slab_lines() * line_bytes(); }
  constexpr int lines() const { return slabs() * slab_lines(); }
  constexpr int bytes() const { return bytes(rows); }

  // What only its first `used` rows take.
  constexpr int bytes(int used) const {
    if (weight_block_bytes != 0)
      return round_up_to(rows / weight_block_rows * weight_block_bytes, atom_bytes);
    return k_major ? k_slabs * round_up_to(used, 8) * line_bytes()
                   : round_up_to(used, line_length()) / line_length() * slab_bytes();
  }

  // A line that starts inside a word ends in one more word, its overhang.
  constexpr int overhang_bytes() const {
    return fetch == Fetch::shifted ? lines() * word_bytes : 0;
  }
};

// The operand that a gate accompanies. A block multiplies the same rows of both.
enum class Gate { none, a, b };

// What is fixed when the kernel is compiled. Shared memory holds
//
//   | barriers | C's staging | stage 0: A, B, overhangs of A and B | stage 1 | ... | inbox |
//
// A gate's tile follows that of its operand, and block scales follow B. Only a cluster that splits
// K has inboxes, which reuse the stages if they must. An A that has fewer rows than the tile gets
// only the room that it fills.
struct Shape {
  OperandShape a;
  OperandShape b;
  int output_bytes;
  bool c_transposed;  // C's rows, not its columns, are adjacent in memory.
  int limbs;          // 3 for f32 that is split into bf16, else 1.
  bool promotes;      // The tensor cores sum one tile of K at a time, and plain f32 sums the tiles.
  bool compact;       // The weights are in such a format, whose decoding takes more registers.
  bool has_block_scales;
  Gate gate;
  bool stores_boxes;  // TMA stores C.
  int warp_slices;    // Sets of consumers that take the tiles of K in turn: sliced-K.

  constexpr int products() const { return gate == Gate::none ? 1 : 2; }
  constexpr int max_maps() const {
    return 5 + (gate == Gate::none ? 0 : 3) + (stores_boxes ? 2 : 0);
  }
  constexpr bool realigns() const { return a.realigned() || b.realigned(); }
  constexpr bool decodes() const { return a.weight_block_bytes != 0; }
  constexpr int consumers() const { return warp_slices * a.rows / mma_m; }
  constexpr int consumer_threads() const { return consumers() * warpgroup_threads; }
  constexpr int slice_warps() const { return a.rows / warp_m; }  // Of one set of consumers.
  constexpr int threads() const { return consumer_threads() + warpgroup_threads; }

  // A consumer's registers: for its sums and decoded weights, for a finished tile, and in all. Its
  // other needs come to about 40.
  constexpr int accum_registers() const {
    return products() * b.rows / (promotes ? 1 : 2) + (compact ? 80 : decodes() ? 48 : 0);
  }
  constexpr int tile_registers() const { return b.rows > 32 ? b.rows / 4 : 0; }
  constexpr int registers() const { return consumers() == 1 ? 248 : consumers() == 2 ? 232 : 152; }
  constexpr bool has_registers_for(int count) const {
    return count + (consumers() == 3 ? 48 : 40) <= registers();
  }

  // fp8's additions take half as long as its multiplications. This is the widest tile that has the
  // registers to overlap them within a consumer.
  constexpr bool has_two_partial_sums() const {
    return promotes && limbs == 1 && b.rows == 128 && consumers() <= 2;
  }

  // Two blocks have 128 registers a thread with one consumer, and 80 with two.
  constexpr int blocks_per_sm() const {
    if (consumers() > 1)
      return consumers() == 2 && products() * b.rows <= (decodes() || promotes ? 16 : 32) ? 2 : 1;
    return accum_registers() + tile_registers() <= (realigns() ? 48 : 96) ? 2 : 1;
  }

  // Narrow tiles have too little to store, and f32 fills whole sectors straight from registers.
  constexpr bool stages_c() const { return output_bytes == 2 && b.rows > 32; }

  // Whether a finished tile waits in registers, beside the sums of the next.
  constexpr bool defers_c() const {
    return stages_c() && limbs == 1 && has_registers_for(accum_registers() + tile_registers());
  }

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

  constexpr int scale_bytes() const { return has_block_scales ? (a.rows + 1) * 4 : 0; }
  constexpr int overhang_offset() const { return a.bytes() + b.bytes(); }

  constexpr int staging_offset() const { return atom_bytes; }
  constexpr int stages_offset() const {
    return round_up_to(staging_offset() + slice_warps() * staging_bytes(), atom_bytes);
  }

  constexpr int warp_accumulator_bytes() const { return warp_m * products() * b.rows * 4; }

  // For the accumulators that a block receives from the others of a split-K cluster.
  constexpr int inbox_bytes(int slices) const {
    const int senders = slices * warp_slices - 1;
    return (slice_warps() + slices - 1) / slices * senders * warp_accumulator_bytes();
  }
};

// What TMA brings of one operand to a stage: a box for each slab.
struct Boxes {
  int count;
  int bytes;
  int map;       // Indexes the tensor maps.
  int last_map;  // That of the last box, which may be narrower.
};

// No box reaches beyond its operand's rows, since TMA takes several times as long to
// make up zeros as to load. The rest of the tile holds anything, and its sums are not stored.
struct Loads {
  Boxes whole;
  Boxes edge;
  int edge_row;     // Where the last tile starts.
  int matrix_step;  // Along the tensor map's last dimension, from one of a batch to the next.
};

// A block's first read of each 64 bytes of these takes 110 clocks, one after the other. So what
// the producer needs for its first load lies together, from `head_start` to `gate`.
struct Params {
  ProductParams product;
  HeadStart head_start;

  // A work tile is what one multicast cluster takes at a time: a tile of C for each of its blocks,
  // over one split-K slice. They are numbered down bands of rows, which keeps a wave's A and B in
  // L2.
  unsigned work_tiles;
  unsigned work_tiles_at_once;  // In the whole grid.
  unsigned work_tiles_n;
  unsigned last_band;
  Divisor slices;
  Divisor matrix_work_tiles;  // With groups, the work tiles across them.
  Divisor band_work_tiles;
  Divisor band_height;
  Divisor last_band_height;
  unsigned slice_tiles;    // Tiles of K in a slice,
  unsigned longer_slices;  // and how many slices have one more.

  // A cluster either multicasts A and B to a rectangle of tiles, or sums one tile's split-K slices.
  int cluster_m_log2;
  int cluster_n_log2;
  int multicast_size;
  int inbox_offset;  // In shared memory. 0 unless the cluster sums slices.

  int stages;
  int stage_bytes;
  int b_offset;  // In a stage.
  int maps;
  int lead;  // The next kernel may start when this many loads are left.
  Loads a;
  Loads b;
  Loads gate;
  int c_pitch;         // From one of C's contiguous lines to the next.
  int c_alignment;     // They all start on a multiple of this many bytes.
  int c_map;           // The tensor map of C's boxes. That of a narrower last box follows it.
  Index slice_stride;  // Where split-K slices are not summed in a cluster, each goes to its own C.
  GroupParams groups;
  TM_EPILOGUE_STRIDES
};

}  // namespace tilemul::gpu::hopper
