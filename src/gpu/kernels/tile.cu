// The portable tile kernel. A team of warps computes one tile of C, summing K in order. A block is
// one team, or several teams of one warp, each with a matrix of its own from the batch.
//
// The planner, families/portable_design.cpp, defines the TILE_ constants.
#include "dialect.h"
#include "fusion.h"
#include "groups.h"
#include "records.h"
#include "tile/fma.h"
#include "tile/loader.h"
#include "tile/multiplier.h"
#include "tile/panel.h"
#include "tile/params.h"
#include "tile/record_loader.h"
#include "tile/storer.h"

#if defined(__METAL_VERSION__)
#include "dialect/metal_mma.h"
#elif defined(__HIP__)
#include "dialect/hip_mma.h"
#else
#include "dialect/cuda_mma.h"
#endif

namespace tilemul::gpu::tile {

using Input = TILE_INPUT;
using InputB = TILE_INPUT_B;
using Output = TILE_OUTPUT;
using Sum = SumOf<Input>;
using Instruction = TILE_INSTRUCTION;

TM_CONSTANT int block_m = TILE_M;
TM_CONSTANT int block_n = TILE_N;
TM_CONSTANT int block_k = TILE_K;
TM_CONSTANT int stages = TILE_STAGES;
TM_CONSTANT int teams = TILE_TEAMS;
TM_CONSTANT int warps = TILE_WARPS;  // Of a team. Those beyond the multiplier's only move data.
TM_CONSTANT bool all_multiply = TILE_WARPS_M * TILE_WARPS_N == warps;
TM_CONSTANT int threads = warps * lanes;
TM_CONSTANT int sums_pitch = block_n + TILE_SUMS_PADDING;

using Sums = Multiplier<Instruction, block_m, block_n, TILE_WARPS_M, TILE_WARPS_N>;
using PanelA = Panel<Input, block_m, block_k, TILE_A_PANEL_K_MAJOR, TILE_A_PADDING, TILE_A_SWIZZLE>;
using LoaderA = Loader<PanelA, TILE_A_K_MAJOR, Fetch::TILE_A_FETCH, threads>;

#if TILE_B_AS_RECORDS
using PanelB = RecordPanel;
using LoaderB =
    RecordLoader<Record<Input, TILE_BITS, TILE_GROUP>, block_n, Sums::turn_cols, threads>;
#else
using PanelB =
    Panel<InputB, block_n, block_k, TILE_B_PANEL_K_MAJOR, TILE_B_PADDING, TILE_B_SWIZZLE>;
#if TILE_BITS != 0
using LoaderB = DecodingLoader<PanelB, Record<Input, TILE_BITS, TILE_GROUP>, threads>;
#else
using LoaderB = Loader<PanelB, TILE_B_K_MAJOR, Fetch::TILE_B_FETCH, threads>;
#endif
#endif

using StorerC = Storer<Sum, Output, Sums::slab_rows, block_n, sums_pitch, threads>;

// A team's shared memory holds the stages, | A0 B0 | A1 B1 | ..., and afterwards a slab of sums.
TM_CONSTANT int stage_bytes = LoaderA::shared_bytes + LoaderB::shared_bytes;
TM_CONSTANT int team_bytes = TILE_TEAM_BYTES;
static_assert(stages * stage_bytes <= team_bytes, "the stages must fit");
static_assert(Sums::slab_rows * sums_pitch * sizeof(Sum) <= team_bytes, "a slab must fit");
static_assert(teams == 1 || warps == 1, "teams that share a block cannot use its barrier");

TM_FUNCTION void team_barrier() {
  if constexpr (warps == 1) {
    warp_barrier();
  } else {
    barrier();
  }
}

struct Corner {
  Index row;
  Index col;
};

// Blocks go down bands of a few rows of tiles, so that those running together form a near square
// and find each other's operands in the L2 cache.
TM_FUNCTION Corner corner_of(u32 block, u32 tiles_m, u32 tiles_n) {
  constexpr u32 band_rows = 16;
  if (tiles_m == 1) return {0, Index(block) * block_n};
  const u32 first_row = block / tiles_n / band_rows * band_rows;
  const u32 rows = least(band_rows, tiles_m - first_row);
  const u32 within = block - first_row * tiles_n;
  return {Index(first_row + within % rows) * block_m, Index(within / rows) * block_n};
}

// Multiplies the tiles along K while the next `stages - 1` are on their way.
class Pipeline {
 public:
  TM_FUNCTION Pipeline(LoaderA a, LoaderB b, Index k, TM_SHARED u8* shared, u32 thread_index)
      : a_(a),
        b_(b),
        sums_(thread_index / lanes, thread_index % lanes),
        multiplies_(all_multiply || thread_index < TILE_WARPS_M * TILE_WARPS_N * lanes),
        shared_(shared),
        k_to_copy_(k) {}

  TM_FUNCTION void prefetch() const {
    TM_NO_UNROLL
    for (int tile = 0; tile < stages && tile * block_k < k_to_copy_; ++tile) {
      const int k_valid = int(least<Index>(k_to_copy_ - tile * block_k, block_k));
      a_.prefetch(tile, k_valid);
      b_.prefetch(tile, k_valid);
    }
  }

  TM_FUNCTION void run() {
    TM_NO_UNROLL
    for (int stage = 0; stage < stages - 1; ++stage) copy_tile(stage);
    if constexpr (stages > 1) {
      TM_NO_UNROLL
      while (is_far_from_the_end()) multiply_tile<false>();
    }
    TM_NO_UNROLL
    while (k_to_copy_ > -(stages - 1) * block_k) multiply_tile<true>();
    if (lags && multiplies_) sums_.multiply(fragments_);
  }

  TM_FUNCTION void store(StorerC storer, int thread_index) const {
    TM_SHARED Sum* slab = reinterpret_cast<TM_SHARED Sum*>(shared_);
    TM_UNROLL
    for (int i = 0; i < Sums::slabs; ++i) {
      if (storer.is_done()) break;
      team_barrier();  // The last stage, or the slab before, has been read.
      if (multiplies_) sums_.write_slab(i, slab, sums_pitch);
      team_barrier();  // The slab is whole.
      storer.store_slab(slab, thread_index);
    }
  }

 private:
  TM_CONSTANT int steps = block_k / Instruction::k;
  TM_CONSTANT int longest_chunk = sizeof(Input) == 1 ? 16 : 8;

  // Multiplying one step behind hides the latency of the fragments' loads, and the barrier's. With
  // one stage other blocks do that, and want the registers. So do records, whose tiles are deep.
  TM_CONSTANT bool lags = stages > 1 && !TILE_B_AS_RECORDS;

  // Copies are spread among the steps, since a burst of them would hold up the fragments' loads.
  // With two stages, the last ones need time to arrive. 0 stands for all before the first step.
  TM_CONSTANT int parts =
      !lags || !all_multiply ? 0 : least(8, stages > 2 ? steps : (steps + 1) / 2);

  TM_FUNCTION PanelA panel_a(int stage) const { return {shared_ + stage * stage_bytes}; }
  TM_FUNCTION PanelB panel_b(int stage) const {
    return {panel_a(stage).data + LoaderA::shared_bytes};
  }

  template <bool checked>
  TM_FUNCTION void copy_part(int stage, int part, int of) {
    if (!checked || k_to_copy_ > 0) {
      const int k_valid = checked ? int(least<Index>(k_to_copy_, block_k)) : block_k;
      a_.template copy<checked>(panel_a(stage), k_valid, part, of);
      b_.template copy<checked>(panel_b(stage), k_valid, part, of);
    }
    if (part + 1 < of) return;
    commit_copies();  // An empty group too, since waiting counts groups.
    k_to_copy_ -= block_k;
  }

  // Whether the next tile can be copied without checks.
  TM_FUNCTION bool is_far_from_the_end() const {
    return k_to_copy_ >= block_k + longest_chunk && a_.can_read_whole_chunks() &&
           b_.can_read_whole_chunks();
  }

  TM_FUNCTION void copy_tile(int stage) {
    if (is_far_from_the_end()) {
      copy_part<false>(stage, 0, 1);
    } else {
      copy_part<true>(stage, 0, 1);
    }
  }

  template <bool checked>
  TM_FUNCTION void multiply_tile() {
    if constexpr (stages == 1) {
      team_barrier();  // The only stage has been read.
      copy_tile(0);
    }
    wait_for_copies<greatest(stages - 2, 0)>();
    a_.settle(panel_a(stage_));
    b_.settle(panel_b(stage_));
    team_barrier();  // This stage is whole, and the one before it has been read.
    const int free_stage = stage_ == 0 ? stages - 1 : stage_ - 1;
    const PanelA a = panel_a(stage_);
    const PanelB whole_b = panel_b(stage_);
    stage_ = stage_ + 1 == stages ? 0 : stage_ + 1;
    if (stages > 1 && parts == 0) copy_part<checked>(free_stage, 0, 1);
    if (!multiplies_) return;
    const auto b = LoaderB::open(whole_b, sums_.first_col(), sums_.lane());
    TM_UNROLL
    for (int step = 0; step < steps; ++step) {
      // Steps of zeros are wasted, and RDNA 3's instruction need not leave a sum as it was.
      const int k = step * Instruction::k;
      if (stages == 1 && k > 0 && k % 16 == 0 && k - block_k >= k_to_copy_) break;
      const Sums::Fragments loaded = sums_.load(a, b, k);
      if (step < parts) copy_part<checked>(free_stage, step, parts);
      if (!lags) fragments_ = loaded;
      sums_.multiply(fragments_);
      fragments_ = loaded;
    }
  }

  LoaderA a_;
  LoaderB b_;
  Sums sums_;
  Sums::Fragments fragments_ = {};  // Loaded, but not yet multiplied.
  bool multiplies_;
  TM_SHARED u8* shared_;
  Index k_to_copy_;  // Falls below zero as the pipeline drains.
  int stage_ = 0;
};

// What a team computes.
struct Job {
  Index matrix_b;
  Corner corner;
  Index end_row;
  Index k;
};

// `guide` has the offsets with TILE_GROUPED. With TILE_MARKED it has a byte for each tile, and
// those with a zero are left alone. A job may have no rows.
TM_FUNCTION Job find_job(Index matrix, u32 block, TM_GLOBAL const u8* guide, TileParams params) {
  const Corner corner = corner_of(block, params.tiles_m, params.tiles_n);
  Job job = {matrix, corner, params.product.m, params.product.k};
  if constexpr (TILE_MARKED || TILE_GROUPED) {
    wait_for_previous_kernel();
    allow_next_kernel();
  }
  if constexpr (TILE_MARKED) {
    const Index tile_row = matrix * params.tiles_m + corner.row / block_m;
    if (guide[tile_row * params.tiles_n + corner.col / block_n] == 0) job.end_row = 0;
  }
  if constexpr (TILE_GROUPED) {
    Groups<block_m> groups(reinterpret_cast<TM_GLOBAL const i32*>(guide), params.groups);
    const RowTile tile = groups.find(u32(corner.row / block_m));
    job.matrix_b = tile.group;
    job.corner.row = tile.first_row;
    job.end_row = tile.end_row;
    if (tile.group == params.groups.count) job.k = 0;
  }
  return job;
}

TM_FUNCTION LoaderB loader_b(TM_GLOBAL const InputB* b, ProductParams p, Job job,
                             int thread_index) {
  const Index col = job.corner.col;
#if TILE_BITS != 0
  TM_GLOBAL const u8* records = reinterpret_cast<TM_GLOBAL const u8*>(b);
  return LoaderB(records + job.matrix_b * p.b.batch, p.k, col, p.n - col, thread_index);
#else
  return LoaderB(b + job.matrix_b * p.b.batch + col * p.b.col, p.b.col, p.b.row, p.n - col,
                 thread_index);
#endif
}

TM_FUNCTION void compute_tile(TM_GLOBAL const Input* a, TM_GLOBAL const InputB* b,
                              TM_GLOBAL Output* c, TM_GLOBAL const u8* guide, Fusion fusion,
                              TileParams params, Place place) {
  const ProductParams p = params.product;
  const int team = teams == 1 ? 0 : place.warp();
  const int thread_index = teams == 1 ? place.thread_index : place.lane();
  const Index matrix = (Index(place.block_z) * place.blocks_y + place.block_y) * teams + team;
  if (matrix >= p.batch) return;

  const Job job = find_job(matrix, place.block_x, guide, params);
  const Corner corner = job.corner;
  const Index rows_left = job.end_row - corner.row;
  if ((TILE_MARKED || TILE_GROUPED) && rows_left <= 0) return;
  a += matrix * p.a.batch + corner.row * p.a.row;
  c += matrix * p.c.batch + corner.row * p.c.row + corner.col * p.c.col;
  Pipeline pipeline(LoaderA(a, p.a.row, p.a.col, rows_left, thread_index),
                    loader_b(b, p, job, thread_index), job.k, place.shared + team * team_bytes,
                    thread_index);
  if (params.prefetches != 0) pipeline.prefetch();
  wait_for_previous_kernel();
  allow_next_kernel();
  pipeline.run();
  pipeline.store(
      StorerC(c, fusion.from(matrix, corner.row, corner.col), params, rows_left, p.n - corner.col),
      thread_index);
}

}  // namespace tilemul::gpu::tile

using namespace tilemul::gpu;

TM_KERNEL(tilemul_tile, tile::teams* tile::threads, TILE_BLOCKS_PER_UNIT,
          TM_BUFFER(0, const tile::Input, a), TM_BUFFER(1, const tile::InputB, b),
          TM_BUFFER(2, tile::Output, c), TM_BUFFER(3, const u8, guide),
          TM_FUSED_PARAMS(4, TileParams, params)) {
  const Place place = TM_PLACE;
  tile::compute_tile(a, b, c, guide, TM_FUSION(params), params, place);
}
