// Everything about one instance of the portable kernel that follows from its configuration.
#pragma once

#include <string>

#include "gpu/plan/family.hpp"
#include "gpu/portable/device/params.h"
#include "gpu/portable/instruction.hpp"

namespace tilemul::gpu::portable {

constexpr int slab_padding = 8;  // Rows of a slab start 8 banks apart, and a lane quad fills 8.

// How A, or B transposed, reaches shared memory and lies there.
struct PanelDesign {
  bool k_major = true;        // Whether its lines run along K in device memory.
  bool panel_k_major = true;  // The same in shared memory.
  Fetch fetch = Fetch::vectors;
  int padding = 0;  // Elements after each line.
  int swizzle_bytes = 0;
  int bytes = 0;
};

struct Design {
  Tile tile;
  int stages = 1;          // In shared memory.
  bool is_staged = false;  // Whether tiles pass through registers, and not by `cp.async`.
  int splits = 1;          // Slices of K, each with blocks of its own.
  std::int64_t slice_length = 0;
  int fold_k = 0;  // The K of one block of a blocked sum (device/totals.h); 0 if it has only one.
  bool has_totals_in_memory = false;
  Instruction instruction;
  int atom_m = 0;   // Rows of one instruction.
  int warps_m = 1;  // The warps that multiply, down and across the tile.
  int warps_n = 1;
  int warp_slices = 1;         // Sets of such warps, along K.
  int slabs_at_once = 1;       // That go through shared memory to C together.
  bool stores_runs = false;    // Whether sums go straight to C, if it is aligned and not read.
  int matrices_per_block = 1;  // Matrices of the batch that a block takes.
  PanelDesign a;
  PanelDesign b;
  int bytes_per_matrix = 0;  // Of shared memory.
  int accum_registers = 0;   // Per thread.
  int blocks_per_sm = 1;     // That registers and shared memory leave room for.

  bool uses_mma() const { return instruction.is_mma; }
  int block_warps() const { return matrices_per_block * tile.warps; }
  int shared_bytes() const { return matrices_per_block * bytes_per_matrix; }
};

// The blocks in which a batch-invariant sum is added up, unless its instruction truncates. No
// default tile of such a sum is deeper.
struct InvariantBlock {
  int terms;
  int shortest_k = 0;  // The least K that has blocks of this length.
};

InvariantBlock invariant_block(const Problem& problem);

// Whether the device can copy the task's operands to shared memory without registers. Deep
// pipelines need that.
bool copies_asynchronously(const Task& task, const Description& device);

// Whether a tile that is one quantised block deep takes quantised weights as `Fetch::quantized`.
bool can_fetch_quantized(const Task& task, const Description& device);

// Whether C's rows are dense, and aligned for as many elements as have 16 bytes of sums.
bool stores_vectors(const Problem& problem);

// The limit that a tile breaks, even with one stage. Empty if there is none.
std::string broken_limit(const Task& task, const Description& device, const Tile& tile);

// The tile must have a legal shape.
Design make_design(const Task& task, const Description& device, const Config& config);

}  // namespace tilemul::gpu::portable
