// The product on Hopper's tensor cores: persistent and warp-specialised.
//
// A block's last warpgroup produces: it fills a ring of stages with tiles of A and B. The one or
// two before it consume: each multiplies 64 rows of the tile and stores them.
//
// Constants: INPUT, OUTPUT, MMA (such as "k16.f32.f16.f16"), BLOCK_M, BLOCK_N, A_K_MAJOR,
// B_K_MAJOR, C_TRANSPOSED, READS_C, A_REALIGNED, B_REALIGNED and PLANES; hopper/layout.h explains
// them.
#include "hopper/operand.h"
#include "hopper/store.h"

#define TM_TRANSPOSES(a, b) TM_TRANSPOSES_EXPANDED(a, b)
#define TM_TRANSPOSES_EXPANDED(a_k_major, b_k_major) ", 1 - " #a_k_major ", 1 - " #b_k_major

namespace tilemul::gpu::hopper {

// Fills stages until the block's work is done. `make_loaders` gives a job's loader.
template <class MakeLoaders>
TM_FUNCTION void produce(const Params& p, const MakeLoaders& make_loaders) {
  Schedule schedule(p);
  Stage stage;
  for (bool first = true;; first = false) {
    const Job job = schedule.job();
    auto loaders = make_loaders(job);
    if (first) wait_for_previous_kernel();
#pragma unroll 1
    for (int step = 0; step < job.k_tiles * planes; ++step, stage.advance(p)) {
      stage.empty().wait(stage.parity ^ 1);
      loaders.load_next(stage, step);
    }
    schedule.advance();
    if (schedule.done()) break;
  }
  if constexpr (realigns) wait_for_copies();
    // A block must outlast its team's arrivals at its barriers.
#pragma unroll 1
  for (int i = 0; p.team_size > 1 && i < p.stages; ++i, stage.advance(p)) {
    stage.empty().wait(stage.parity ^ 1);
  }
}

// When lines are realigned, all threads copy A, and B too unless one of them leaves it to the
// engine.
template <class LoaderA, class LoaderB>
struct BothLoaders {
  LoaderA a;
  LoaderB b;
  bool loads_b;

  TM_FUNCTION void load_next(Stage stage, int step) {
    a.load_next(stage, step);
    if (loads_b) b.load_next(stage, step);
  }
};

TM_FUNCTION void run_producer(const Params& p, const OperandA& a, const OperandB& b, int warp) {
#if A_REALIGNED
  const bool loads_b = B_REALIGNED || (warp == 0 && elect_one());
  produce(p, [&](const Job& job) {
    auto a_loader = make_loader(a, job);
    auto b_loader = make_loader(b, job);
    return BothLoaders<decltype(a_loader), decltype(b_loader)>{a_loader, b_loader, loads_b};
  });
#else
  const auto alone = [&](const auto& operand) {
    produce(p, [&](const Job& job) { return make_loader(operand, job); });
  };
  if (warp == 0 && elect_one()) alone(a);
  if (warp == 1 && elect_one()) alone(b);
#endif
}

// A consumer's view of the stages.
class Multiplier {
 public:
  TM_FUNCTION explicit Multiplier(int warpgroup)
      : a_(OperandA::descriptor(warpgroup * mma_m)), b_(OperandB::descriptor(0)) {}

  // Starts `sums (+)= A * B` over one tile of K, with A and B from the two stages.
  TM_FUNCTION void start(Sums& sums, Stage with_a, Stage with_b, bool accumulate) const {
#pragma unroll
    for (int i = 0; i < k_tile_bytes / 32; ++i) {
      u64 a = moved_descriptor(a_, with_a.index * stage_bytes + i * OperandA::instruction_bytes);
      u64 b = moved_descriptor(b_, with_b.index * stage_bytes + i * OperandB::instruction_bytes);
      u32 adds = accumulate || i > 0;
      if constexpr (sizeof(Input) == 2) {
        TM_WGMMA(BLOCK_N, MMA, TM_TRANSPOSES(A_K_MAJOR, B_K_MAJOR), sums, a, b, adds);
      } else {
        TM_WGMMA(BLOCK_N, MMA, "", sums, a, b, adds);
      }
    }
  }

 private:
  u64 a_;
  u64 b_;
};

// Sums a job's K in order. One tile's instructions run while the next one's are issued, and while
// `meanwhile` does; it is told when the tile is the last.
template <class Meanwhile>
TM_FUNCTION void sum_in_order(const Params& p, const OperandA& a, const OperandB& b, const Job& job,
                              const Multiplier& multiplier, Stage& stage, Sums& sums,
                              const Meanwhile& meanwhile) {
  const Realigner a_lines(a, job);
  const Realigner b_lines(b, job);
  const auto start_tile = [&](bool accumulate) {
    stage.full().wait(stage.parity);
    if constexpr (realigns) {
      a_lines.run(stage);
      b_lines.run(stage);
      publish_to_tensor_cores();
      sync_first<consumer_threads>();  // Every line of the stage is in place.
    }
    wgmma_fence();
    multiplier.start(sums, stage, stage, accumulate);
    wgmma_commit();
  };
  start_tile(false);
  Stage previous;
  for (int k_tile = 1;; ++k_tile) {
    previous = stage;
    stage.advance(p);
    meanwhile(k_tile == job.k_tiles);
    if (k_tile == job.k_tiles) break;
    start_tile(true);
    wgmma_wait<1>();
    previous.release(p);
  }
  wgmma_wait<0>();
  pin(sums);
  previous.release(p);
}

// For f32 that was split as x = x0 + x1 + x2, with a stage for each plane. Of the nine products,
// the three left out are below 2^-25 of the whole. The tensor cores truncate, so they take the
// small products first, and only sum one tile of K; plain f32 additions sum the tiles.
TM_FUNCTION void sum_planes(const Params& p, const Job& job, const Multiplier& multiplier,
                            Stage& stage, Sums& sums) {
  Sums tile_sums;
#pragma unroll
  for (f32& sum : sums) sum = 0;
  for (int k_tile = 0; k_tile < job.k_tiles; ++k_tile) {
    Stage plane[3];
#pragma unroll
    for (Stage& next : plane) {
      next = stage;
      stage.full().wait(stage.parity);
      stage.advance(p);
    }
    wgmma_fence();
    multiplier.start(tile_sums, plane[0], plane[2], false);
    multiplier.start(tile_sums, plane[2], plane[0], true);
    multiplier.start(tile_sums, plane[1], plane[1], true);
    multiplier.start(tile_sums, plane[0], plane[1], true);
    multiplier.start(tile_sums, plane[1], plane[0], true);
    multiplier.start(tile_sums, plane[0], plane[0], true);
    wgmma_commit();
    wgmma_wait<0>();
    pin(tile_sums);
#pragma unroll
    for (const Stage& used : plane) used.release(p);
#pragma unroll
    for (int i = 0; i < block_n / 2; ++i) sums[i] += tile_sums[i];
  }
}

// Values that cannot be split were made NaN. A tile that meets one is marked and left unwritten,
// for the plain kernel that runs next.
TM_FUNCTION bool mark_if_unfit(const Params& p, const Job& job, const Sums& sums, u8* marks) {
  bool has_nan = false;
#pragma unroll
  for (const f32 sum : sums) has_nan |= sum != sum;
  has_nan = any_of_first<consumer_threads>(has_nan);
  if (threadIdx.x == 0 && job.row < p.product.m && job.col < p.product.n) {
    const Index tiles_m = (p.product.m + block_m - 1) / block_m;
    const Index tiles_n = (p.product.n + block_n - 1) / block_n;
    marks[(job.batch * tiles_m + job.row / block_m) * tiles_n + job.col / block_n] = has_nan;
  }
  return has_nan;
}

template <bool stages_c>
TM_FUNCTION void consume(const Params& p, const OperandA& a, const OperandB& b, int warpgroup,
                         Output* c, u8* marks) {
  StagedStore<Output> staged;
  const auto store_staged = [&](bool all) {
    if constexpr (stages_c) {
      while (staged.has_work()) {
        staged.store_chunk(p);
        if (!all) break;
      }
    }
  };
  const Multiplier multiplier(warpgroup);
  const bool splits = planes == 1 && p.splits_in_cluster;
  Schedule schedule(p);
  Stage stage;
  bool first = true;
  do {
    const Job job = schedule.job();
    schedule.advance();
    Patch patch = splits ? Patch::of(p, c, job, 0, block_m)
                         : Patch::of(p, c, job, Fragment{}.first_row_of_warp(), warp_m);
    if constexpr (block_n <= 192) patch.settle();
    if (first) {
      prefetch(a, job);
      prefetch(b, job);
      wait_for_previous_kernel();
      allow_next_kernel();  // Any earlier, and kernels would queue up and crowd some units.
    }
    first = false;

    Sums sums;
    if constexpr (planes == 1) {
      sum_in_order(p, a, b, job, multiplier, stage, sums, store_staged);
    } else {
      sum_planes(p, job, multiplier, stage, sums);
      if (mark_if_unfit(p, job, sums, marks)) continue;
    }
    if (splits) return ClusterSum::store(p, patch, job.piece, sums);
    finish_sums(p, patch, sums);
    if constexpr (stages_c) {
      staged.take(patch, sums);
    } else {
      store_directly(p, patch, sums);
    }
  } while (!schedule.done());
  store_staged(true);
}

}  // namespace tilemul::gpu::hopper

using namespace tilemul::gpu;
using namespace tilemul::gpu::hopper;

TM_KERNEL(tilemul_hopper, shape.threads(), shape.blocks_per_unit(), const Input* a_data,
          const Input* b_data, Output* c, u8* marks, const __grid_constant__ Params p,
          const __grid_constant__ TensorMap a_map, const __grid_constant__ TensorMap b_map) {
  // Three warpgroups start with 168 registers a thread, and 40 + 232 + 232 is the same in all.
  constexpr bool moves_registers =
      shape.consumers() == 2 && shape.blocks_per_unit() == 1 && !realigns;
  const OperandA a{p, a_data, a_map};
  const OperandB b{p, b_data, b_map};
  // A shuffle tells the compiler that the whole warp agrees.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / lanes, 0);
  const int producer_warp = warp - consumer_threads / lanes;
  if (!A_REALIGNED && producer_warp == 0 && elect_one()) prefetch_map(a_map);
  if (!B_REALIGNED && producer_warp == 1 && elect_one()) prefetch_map(b_map);
  init_barriers(p, warp);

  if (producer_warp >= 0) {
    if constexpr (moves_registers) give_up_registers<40>();
    run_producer(p, a, b, producer_warp);
  } else {
    if constexpr (moves_registers) claim_registers<232>();
    consume<shape.stages_c()>(p, a, b, warp / (warpgroup_threads / lanes), c, marks);
  }
}
