// The sizes and the parts of one instance of the portable kernel. The planner,
// portable/plan.cpp, defines the TILE_ constants.
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/quantized_block.h"
#include "gpu/portable/device/fma.h"
#include "gpu/portable/device/loader.h"
#include "gpu/portable/device/multiplier.h"
#include "gpu/portable/device/panel.h"
#include "gpu/portable/device/params.h"
#include "gpu/portable/device/quantized_loader.h"
#include "gpu/portable/device/storer.h"
#include "gpu/portable/device/tile_scale.h"

#if defined(__METAL_VERSION__)
#include "gpu/device/dialect/metal_mma.h"
#elif defined(__HIP__)
#include "gpu/device/dialect/hip_mma.h"
#else
#include "gpu/device/dialect/cuda_mma_generations.h"
#endif

namespace tilemul::gpu::portable {

using Input = TILE_INPUT;
using InputB = TILE_INPUT_B;
using Output = TILE_OUTPUT;
using Accumulator = AccumulatorOf<Input>;
using Instruction = TILE_INSTRUCTION;

TM_CONSTANT int block_m = TILE_M;
TM_CONSTANT int block_n = TILE_N;
TM_CONSTANT int block_k = TILE_K;
TM_CONSTANT int stages = TILE_STAGES;
TM_CONSTANT bool is_staged = TILE_STAGED;  // Tiles pass through registers: see loader.h.
TM_CONSTANT int matrices_per_block = TILE_MATRICES_PER_BLOCK;
TM_CONSTANT int warps = TILE_WARPS;  // Of a tile. Those beyond the multiplier's only move data.
// With sliced-K, so many sets of warps each multiply a part of every tile of K, and the storer adds
// their accumulators. A warp then has a larger part of C, and loads fewer fragments for its work.
TM_CONSTANT int warp_slices = TILE_WARP_SLICES;
TM_CONSTANT int warps_of_a_slice = TILE_WARPS_M * TILE_WARPS_N;
TM_CONSTANT bool all_multiply = warp_slices * warps_of_a_slice == warps;
TM_CONSTANT int slabs_at_once = TILE_SLABS_AT_ONCE;
TM_CONSTANT int threads = warps * lanes;
TM_CONSTANT int fold_tiles = TILE_FOLD_K / block_k;  // In a block of the sum; 0 if it has only one.
TM_CONSTANT int slab_pitch = block_n + TILE_SLAB_PADDING;

using WarpTile =
    Multiplier<Instruction, block_m, block_n, TILE_WARPS_M, TILE_WARPS_N, TILE_TOTALS_IN_MEMORY>;
using TileTotals = WarpTile::TileTotals;
using PanelA = Panel<Input, block_m, block_k, TILE_A_PANEL_K_MAJOR, TILE_A_PADDING, TILE_A_SWIZZLE,
                     TILE_A_K_MAJOR != TILE_A_PANEL_K_MAJOR>;
using LoaderA = Loader<PanelA, TILE_A_K_MAJOR, Fetch::TILE_A_FETCH, threads, is_staged>;

#if TILE_B_AS_CODES
using PanelB = QuantizedPanel;
using LoaderB = QuantizedLoader<TILE_WEIGHTS, block_n, WarpTile::turn_cols, threads>;
#else
using PanelB = Panel<InputB, block_n, block_k, TILE_B_PANEL_K_MAJOR, TILE_B_PADDING, TILE_B_SWIZZLE,
                     TILE_B_K_MAJOR != TILE_B_PANEL_K_MAJOR>;
#if TILE_QUANTIZED
using LoaderB = DecodingLoader<PanelB, TILE_WEIGHTS, threads>;
#else
using LoaderB = Loader<PanelB, TILE_B_K_MAJOR, Fetch::TILE_B_FETCH, threads, is_staged>;
#endif
#endif

using StorerC = Storer<Accumulator, Output, slabs_at_once * WarpTile::slab_rows, block_n,
                       slab_pitch, warp_slices, threads>;

// A tile's shared memory holds the stages, | A0 B0 | A1 B1 | ..., and afterwards slabs of sums.
TM_CONSTANT int stage_bytes = LoaderA::shared_bytes + LoaderB::shared_bytes;
TM_CONSTANT int bytes_per_matrix = TILE_BYTES_PER_MATRIX;
static_assert(stages * stage_bytes <= bytes_per_matrix, "the stages must fit");
static_assert(StorerC::shared_bytes <= bytes_per_matrix, "the slabs must fit");
static_assert(warp_slices == 1 || all_multiply, "a warp without a slice would have no place");
static_assert(matrices_per_block == 1 || warps == 1,
              "matrices that share a block cannot use its barrier");

struct Corner {
  Index row;
  Index col;
};

// One tile of C.
struct Job {
  Index matrix_b;
  Corner corner;
  Index end_row;
  Index slice;
  Index k;  // Of the slice.
};

TM_FUNCTION void tile_barrier() {
  if constexpr (warps == 1) {
    warp_barrier();
  } else {
    barrier();
  }
}

}  // namespace tilemul::gpu::portable
