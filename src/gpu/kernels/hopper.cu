// The product on Hopper's tensor cores: persistent and warp-specialised.
//
// A block's last warpgroup produces: it fills a ring of stages with tiles of A and B. The one or two
// before it consume: each multiplies 64 rows of the tile and stores them.
//
// Constants: INPUT, OUTPUT, MMA (such as "k16.f32.f16.f16"), BLOCK_M, BLOCK_N, A_K_MAJOR,
// B_K_MAJOR, C_TRANSPOSED, READS_C, REALIGNS and PLANES; hopper/layout.h explains them.
#include "hopper/operand.h"
#include "hopper/store.h"

#define TM_TRANSPOSES(a, b) TM_TRANSPOSES_EXPANDED(a, b)
#define TM_TRANSPOSES_EXPANDED(a_k_major, b_k_major) ", 1 - " #a_k_major ", 1 - " #b_k_major

namespace tilemul::gpu::hopper {

// Runs while the stream's previous kernel still does. L2 is where that kernel's writes go, so it
// cannot be left with stale data.
TM_FUNCTION void prefetch(const Params& p, const Operands& operands, const Job& job, int thread, bool leads) {
#pragma unroll 1
  for (int k_tile = 0; k_tile < least(job.k_tiles, p.prefetched_tiles); ++k_tile) {
    const auto one = [&](const auto& operand) {
      if (operand.is_realigned()) {
        operand.template copy_words<true>(job, k_tile, Stage{}, thread);
      } else if (leads) {
        operand.prefetch(job, k_tile);
      }
    };
    one(operands.a);
    one(operands.b);
  }
}

// One thread leads, and drives the copy engine. The others are only needed for unaligned lines.
TM_FUNCTION void produce(const Params& p, const Operands& operands, bool leads) {
  const int thread = threadIdx.x % warpgroup_threads;
  Schedule schedule(p);
  Job job = schedule.job();
  prefetch(p, operands, job, thread, leads);
  wait_for_previous_kernel();
#if TRIGGER == 1
  allow_next_kernel();
#endif
  Stage stage;
  for (;; job = schedule.job()) {
#pragma unroll 1
    for (int step = 0; step < job.k_tiles * planes; ++step, stage.advance(p)) {
      stage.empty().wait(stage.parity ^ 1);
      if (leads) stage.full().arrive_and_expect(p.copied_bytes);
      const auto fill = [&](const auto& operand) {
        if (operand.is_realigned()) {
          operand.template copy_words<false>(job, step, stage, thread);
        } else if (leads) {
          operand.load(job, step / planes, step % planes, stage);
        }
      };
      fill(operands.a);
      fill(operands.b);
      if constexpr (REALIGNS) stage.full().arrive_after_copies();
    }
    schedule.advance();
    if (schedule.done()) break;
  }
  if constexpr (REALIGNS) wait_for_copies();
  // A block must outlast its partner's arrivals at its barriers.
#pragma unroll 1
  for (int i = 0; works_in_pairs(p) && i < p.stages; ++i, stage.advance(p)) {
    stage.empty().wait(stage.parity ^ 1);
  }
}

// Starts `sums (+)= A * B` over one tile of K, with A and B from the two stages.
TM_FUNCTION void multiply(Sums& sums, Stage with_a, Stage with_b, int first_row, bool accumulate) {
#pragma unroll
  for (int i = 0; i < k_tile_bytes / 32; ++i) {
    u64 a = Operand<true>::descriptor(with_a, first_row) + i * Operand<true>::descriptor_step;
    u64 b = Operand<false>::descriptor(with_b, 0) + i * Operand<false>::descriptor_step;
    u32 adds = accumulate || i > 0;
    if constexpr (sizeof(Input) == 2) {
      TM_WGMMA(BLOCK_N, MMA, TM_TRANSPOSES(A_K_MAJOR, B_K_MAJOR), sums, a, b, adds);
    } else {
      TM_WGMMA(BLOCK_N, MMA, "", sums, a, b, adds);
    }
  }
}

// Sums a job's K in order. One tile's instructions run while the next one's are issued, and while
// `meanwhile` does; it is told when the tile is the last.
template <class Meanwhile>
TM_FUNCTION void sum_in_order(const Params& p, const Operands& operands, const Job& job, int first_row,
                              Stage& stage, Sums& sums, const Meanwhile& meanwhile) {
  const auto start_tile = [&](bool accumulate) {
    stage.full().wait(stage.parity);
    if constexpr (REALIGNS) {
      if (operands.a.is_realigned()) operands.a.realign(job, stage);
      if (operands.b.is_realigned()) operands.b.realign(job, stage);
      publish_to_tensor_cores();
      sync_first<consumer_threads>();  // Every line of the stage is in place.
    }
    wgmma_fence();
    multiply(sums, stage, stage, first_row, accumulate);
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

// For f32 that was split as x = x0 + x1 + x2, with a stage for each plane. Of the nine products, the
// three left out are below 2^-25 of the whole. The tensor cores truncate, so they take the small
// products first, and only sum one tile of K; plain f32 additions sum the tiles.
TM_FUNCTION void sum_planes(const Params& p, const Job& job, int first_row, Stage& stage, Sums& sums) {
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
    multiply(tile_sums, plane[0], plane[2], first_row, false);
    multiply(tile_sums, plane[2], plane[0], first_row, true);
    multiply(tile_sums, plane[1], plane[1], first_row, true);
    multiply(tile_sums, plane[0], plane[1], first_row, true);
    multiply(tile_sums, plane[1], plane[0], first_row, true);
    multiply(tile_sums, plane[0], plane[0], first_row, true);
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
TM_FUNCTION void consume(const Params& p, const Operands& operands, int warpgroup, Output* c, u8* marks) {
  StagedStore<Output> staged;
  const auto store_staged = [&](bool all) {
    if constexpr (stages_c) {
      while (staged.has_work()) {
        staged.store_chunk(p);
        if (!all) break;
      }
    }
  };
  Schedule schedule(p);
  Job job = schedule.job();
  wait_for_previous_kernel();
  for (Stage stage;; job = schedule.job()) {
    Sums sums;
    if constexpr (planes == 1) {
      sum_in_order(p, operands, job, warpgroup * mma_m, stage, sums, store_staged);
    } else {
      sum_planes(p, job, warpgroup * mma_m, stage, sums);
    }
    if (planes == 1 && p.teamwork == Teamwork::split_k) {
      return ClusterSum::store(p, Patch::of(p, c, job, 0, block_m), sums);
    }
    schedule.advance();
    if (planes == 1 || !mark_if_unfit(p, job, sums, marks)) {
      const Patch warp = Patch::of(p, c, job, Fragment{}.first_row_of_warp(), warp_m);
      finish_sums(p, warp, sums);
      if constexpr (stages_c) {
        staged.take(warp, sums);
      } else {
        store_directly(p, warp, sums);
      }
    }
    if (schedule.done()) break;
  }
  store_staged(true);
}

}  // namespace tilemul::gpu::hopper

using namespace tilemul::gpu;
using namespace tilemul::gpu::hopper;

TM_KERNEL(tilemul_hopper, shape.threads(), shape.blocks_per_unit(), const Input* a, const Input* b, Output* c, u8* marks,
          const __grid_constant__ Params p, const __grid_constant__ TensorMap a_map,
          const __grid_constant__ TensorMap b_map) {
  // Three warpgroups start with 168 registers a thread, and 40 + 232 + 232 is the same in all.
  constexpr bool moves_registers = shape.consumers() == 2 && shape.blocks_per_unit() == 1 && !REALIGNS;
  const Operands operands{{p, a, a_map}, {p, b, b_map}};
  // A shuffle tells the compiler that the whole warp agrees.
  const int warp = __shfl_sync(0xffffffff, threadIdx.x / lanes, 0);
  const bool leading_warp = warp == consumer_threads / lanes;
  if (leading_warp && elect_one()) {
    if (!operands.a.is_realigned()) prefetch_map(a_map);
    if (!operands.b.is_realigned()) prefetch_map(b_map);
  }
#if TRIGGER == 0
  allow_next_kernel();
#endif
  init_barriers(p);

  if (warp >= consumer_threads / lanes) {
    if constexpr (moves_registers) give_up_registers<40>();
    if constexpr (REALIGNS) {
      produce(p, operands, leading_warp && elect_one());
    } else if (leading_warp && elect_one()) {
      produce(p, operands, true);
    }
  } else {
    if constexpr (moves_registers) claim_registers<232>();
    consume<shape.stages_c()>(p, operands, warp / (warpgroup_threads / lanes), c, marks);
  }
}
