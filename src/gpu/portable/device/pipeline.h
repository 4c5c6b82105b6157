// One tile's way along K, and out to C.
//
// On Hopper, issuing `cp.async` costs a sixth of a large product's time even if it reads nothing,
// so more stages and L2 hints gain nothing. A second tile in registers is slower than one. So are
// 192 accumulators a thread, which leave no registers to multiply one step behind.
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/portable/device/flush_guard.h"
#include "gpu/portable/device/instance.h"

namespace tilemul::gpu::portable {

// Multiplies the tiles along K while the next ones are on their way: `stages - 1` to shared memory,
// and one more to registers if they are staged there.
class Pipeline {
 public:
  TM_FUNCTION Pipeline(LoaderA a, LoaderB b, FlushGuard guard, Index k, TM_SHARED u8* shared,
                       u32 thread_index)
      : a_(a),
        b_(b),
        tile_(thread_index / lanes % warps_of_a_slice, thread_index % lanes),
        multiplies_(all_multiply || thread_index < warps_of_a_slice * lanes),
        slice_(warp_slices == 1 ? 0 : thread_index / (warps_of_a_slice * lanes)),
        shared_(shared),
        k_to_copy_(k),
        guard_(guard) {}

  // Starts the first tiles on their way.
  TM_FUNCTION void fill() {
    if constexpr (is_staged) copy_tile(0);
    TM_NO_UNROLL
    for (int stage = 0; stage < stages - 1; ++stage) {
      deposit(stage);
      copy_tile(stage);
    }
  }

  TM_FUNCTION void run() {
    TileTotals totals;
    if constexpr (tiles_ahead > 0) multiply_tiles<false>(totals);
    multiply_tiles<true>(totals);
    if (lags && multiplies_) tile_.multiply(fragments_);
    if (fold_tiles != 0) tile_.add(totals);
    guard_.survey();
  }

  // The same with block scales, of which this slice of K starts with `k_block`.
  TM_FUNCTION void run(TileScale<BlockScaleA> a, TileScale<BlockScaleB> b, Index k_block) {
    WarpTile totals = tile_;
    TM_NO_UNROLL
    for (; has_tile<true>(); ++k_block) {
      const WarpTile::Scales scales = tile_.load_scales(a, b, k_block);
      TM_NO_UNROLL
      for (int k = 0; k < scale_block_size && has_tile<true>(); k += block_k) {
        if (tiles_ahead > 0 && has_tile<false>()) {
          multiply_tile<false>();
        } else {
          multiply_tile<true>();
        }
      }
      if (lags && multiplies_) tile_.multiply(fragments_);
      fragments_ = {};
      tile_.promote(scales, totals);
    }
    tile_ = totals;
  }

  TM_FUNCTION void store(StorerC storer, int thread_index) const {
#if TILE_STORES_RUNS
    if (storer.takes_runs()) {
      if (multiplies_) tile_.store_runs(storer);
      return;
    }
#endif
    TM_SHARED Accumulator* rows = reinterpret_cast<TM_SHARED Accumulator*>(shared_);
    TM_UNROLL
    for (int first = 0; first < WarpTile::slabs; first += slabs_at_once) {
      if (storer.is_done()) break;
      tile_barrier();  // The last stage, or the slabs before, have been read.
      TM_UNROLL
      for (int i = 0; i < slabs_at_once; ++i) {
        const int row = (slice_ * slabs_at_once + i) * WarpTile::slab_rows;
        if (multiplies_) tile_.write_slab(first + i, rows + row * slab_pitch, slab_pitch);
      }
      tile_barrier();  // The slabs are whole.
      guard_.mend(rows, first * WarpTile::slab_rows);
      storer.store_slabs(rows, thread_index);
    }
  }

 private:
  TM_CONSTANT int slice_k = block_k / warp_slices;
  TM_CONSTANT int steps = slice_k / Instruction::k;
  TM_CONSTANT int tiles_ahead = stages - 1 + int(is_staged);

  // Multiplying one step behind hides the latency of the fragments' loads, and the barrier's. With
  // one stage other blocks do that, and want the registers. So do quantised blocks, whose tiles are
  // deep.
  TM_CONSTANT bool lags = stages > 1 && !TILE_B_AS_CODES;

  // Asynchronous copies are spread among the steps, since a burst of them would hold up the
  // fragments' loads. With two stages, the last ones need time to arrive. Loads into registers are
  // issued together, since a wait for one may be a wait for all. 0 stands for before the first
  // step.
  TM_CONSTANT int parts = !lags || !all_multiply ? 0
                          : is_staged            ? 1
                                                 : least(8, stages > 2 ? steps : (steps + 1) / 2);

  // Steps of zeros at the end of K are wasted, and RDNA 3's instruction need not leave a sum as it
  // was. But each test is a branch, so a deep pipeline, whose last few tiles all have the tests,
  // has only one.
  TM_FUNCTION static constexpr bool may_end_at(int k) {
    if (warp_slices > 1 || k == 0) return false;
    return stages == 1 || is_staged ? k % 16 == 0 : 2 * k == block_k;
  }

  TM_FUNCTION PanelA panel_a(int stage) const { return {shared_, stage * stage_bytes}; }
  TM_FUNCTION PanelB panel_b(int stage) const {
    return {shared_, stage * stage_bytes + LoaderA::shared_bytes};
  }

  // Stores the tile that waits in registers, if tiles are staged there.
  TM_FUNCTION void deposit(int stage) {
    guard_.watch(a_, b_);
    a_.deposit(panel_a(stage));
    b_.deposit(panel_b(stage));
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
  TM_FUNCTION bool has_whole_tile() const {
    const int overhang = greatest(a_.overhang(), b_.overhang());
    return overhang != never_whole && k_to_copy_ >= block_k + overhang;
  }

  TM_FUNCTION void copy_tile(int stage) {
    if (has_whole_tile()) {
      copy_part<false>(stage, 0, 1);
    } else {
      copy_part<true>(stage, 0, 1);
    }
  }

  template <bool checked>
  TM_FUNCTION bool has_tile() const {
    return checked ? k_to_copy_ > -tiles_ahead * block_k : has_whole_tile();
  }

  // All that remain, or all that need no checks.
  template <bool checked>
  TM_FUNCTION void multiply_tiles(TM_LOCAL TileTotals& totals) {
    TM_NO_UNROLL
    for (;;) {
      TM_NO_UNROLL
      for (; has_tile<checked>() && (fold_tiles == 0 || tiles_to_fold_ != 0); --tiles_to_fold_)
        multiply_tile<checked>();
      if (fold_tiles == 0 || !has_tile<checked>()) return;
      tiles_to_fold_ = fold_tiles;
      // A block of the sum ends on the same k whether or not the pipeline lags.
      if (lags && multiplies_) tile_.multiply(fragments_);
      fragments_ = {};
      if (multiplies_) tile_.fold_into(totals);
    }
  }

  template <bool checked>
  TM_FUNCTION void multiply_tile() {
    const int k_left = int(least<Index>(k_to_copy_ + tiles_ahead * block_k, block_k));
    if constexpr (stages == 1) {
      tile_barrier();  // The only stage has been read.
      deposit(0);
      if constexpr (!is_staged) copy_tile(0);
    }
    wait_for_copies<greatest(stages - 2, 0)>();
    a_.settle(panel_a(stage_));
    b_.settle(panel_b(stage_));
    tile_barrier();  // This stage is whole, and the one before it has been read.
    const int free_stage = stage_ == 0 ? stages - 1 : stage_ - 1;
    const PanelA a = panel_a(stage_).from(0, slice_ * slice_k);
    const auto b =
        LoaderB::open(panel_b(stage_), tile_.first_col(), tile_.lane()).from(0, slice_ * slice_k);
    stage_ = stage_ + 1 == stages ? 0 : stage_ + 1;
    // Checks are branches, which would keep the compiler from interleaving the steps.
    // Loads into registers come after the barrier, at which AMD's GPUs would wait for them.
    if (tiles_ahead > 0 && (checked || parts == 0)) {
      if (stages > 1) deposit(free_stage);
      copy_part<checked>(free_stage, 0, 1);
    }
    if (!multiplies_) return;
    TM_UNROLL
    for (int step = 0; step < steps; ++step) {
      const int k = step * Instruction::k;
      if (checked && may_end_at(k) && k >= k_left) break;
      const WarpTile::Fragments loaded = tile_.load(a, b, k);
      if (!checked && step < parts) {
        if (step == 0) deposit(free_stage);
        copy_part<false>(free_stage, step, parts);
      }
      if (!lags) fragments_ = loaded;
      tile_.multiply(fragments_);
      fragments_ = loaded;
    }
  }

  LoaderA a_;
  LoaderB b_;
  WarpTile tile_;
  WarpTile::Fragments fragments_ = {};  // Loaded, but not yet multiplied.
  bool multiplies_;
  int slice_;  // Which part of each tile of K this warp takes.
  TM_SHARED u8* shared_;
  Index k_to_copy_;  // Falls below zero as the pipeline drains.
  int stage_ = 0;
  u32 tiles_to_fold_ = fold_tiles;
  FlushGuard guard_;
};

}  // namespace tilemul::gpu::portable
