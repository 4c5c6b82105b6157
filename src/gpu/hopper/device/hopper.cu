// The product on Hopper's tensor cores: persistent and warp-specialised.
//
// A block's last warpgroup produces: it fills a ring of stages with tiles of A and B. The one to
// three before it consume: each multiplies 64 rows of the tile and stores them.
//
// Prefetching tiles to L2 beyond the ring costs more than it gains.
//
// Constants: INPUT, OUTPUT, MMA (such as "k16.f32.f16.f16") with its MMA_N and MMA_FLAGS,
// SUMS_INTEGERS, GROUPED, TRIANGLE, READS_C, C_IN_SECTORS, and WEIGHTS, the class that decodes
// quantised ones. The others are the members of `Shape`, in hopper/device/pipeline.h.
#include "gpu/device/head_start.h"
#include "gpu/hopper/device/box_store.h"
#include "gpu/hopper/device/cluster_sum.h"
#if COMPACT
#include "gpu/hopper/device/compact_weights.h"
#endif
#include "gpu/hopper/device/mainloop.h"
#include "gpu/hopper/device/operand.h"
#include "gpu/hopper/device/promotion.h"
#include "gpu/hopper/device/staged_store.h"

namespace tilemul::gpu::hopper {

// Fills stages until the block's work is done. `make_loaders` gives a job's loader. All threads of
// a warp call this. They all copy `by_threads`, but one is enough to drive TMA.
template <bool by_threads, class MakeLoaders>
TM_FUNCTION void produce(const Params& p, Schedule schedule, const MakeLoaders& make_loaders) {
  Job job = schedule.job();
  auto loaders = make_loaders(job);
  if constexpr (!by_threads) loaders.pin();
  pin(job.k_tiles);
  await_barriers(p);
  if (!by_threads && !elect_one()) return;
  wait_for_previous_kernel();
  Stage stage;
  for (;;) {
    schedule.advance();
    const int steps = job.k_tiles * limbs;
    const int handover = schedule.done() ? greatest(steps - p.lead, 0) : -1;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, stage.advance(p)) {
      stage.empty().wait(stage.parity ^ 1);
      loaders.load_next(stage, step);
      if (step == handover) allow_next_kernel();
    }
    if (schedule.done()) break;
    job = schedule.job();
    loaders = make_loaders(job);
  }
  if constexpr (by_threads) wait_for_copies();
  if (p.multicast_size == 1) return;
#pragma unroll 1
  for (int i = 0; i < p.stages; ++i, stage.advance(p)) {
    // A block must outlast its multicast cluster's arrivals at its barriers.
    stage.empty().wait(stage.parity ^ 1);
  }
}

// When lines are realigned, all threads copy A, and B too unless one of them leaves it to TMA.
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

TM_FUNCTION void run_producer(const Params& p, const Schedule& schedule, const OperandA& a,
                              const OperandB& b, const EpilogueOperands& operands, int warp) {
  if constexpr (realigns) {
    const bool loads_b = OperandB::realigned || (warp == 0 && elect_one());
    produce<true>(p, schedule, [&](const Job& job) {
      auto a_loader = make_loader(a, job);
      auto b_loader = make_loader(b, job);
      return BothLoaders<decltype(a_loader), decltype(b_loader)>{a_loader, b_loader, loads_b};
    });
  } else {
    const auto alone = [&](const auto& operand) {
      produce<realigns>(p, schedule, [&](const Job& job) { return make_loader(operand, job); });
    };
    if constexpr (is_gated) {
      if (warp == 2) return alone(OperandGate{p, nullptr, a.maps});
    } else if constexpr (has_block_scales) {
      const auto make = [&](const Job& job) { return ScaleLoader(p, operands, job); };
      if (warp == 2) return produce<true>(p, schedule, make);
    }
    if (warp >= 2) return await_barriers(p);
    if (warp % 2 == 0) return alone(a);  // `warp == 0` would make a jump table, which starts cold.
    alone(b);
  }
}

// Values that cannot be split were made NaN. A tile that meets one is marked and left unwritten,
// for the portable kernel that runs next.
TM_FUNCTION bool mark_if_unfit(const Params& p, const Job& job, const Accumulators& accum,
                               u8* marks) {
  bool has_nan = false;
#pragma unroll
  for (const Accumulator sum : accum) has_nan |= sum != sum;
  has_nan = any_of_first<consumer_threads>(has_nan);
  if (threadIdx.x == 0 && job.row < p.product.m && job.col < p.product.n) {
    const Index tiles_m = (p.product.m + block_m - 1) / block_m;
    const Index tiles_n = (p.product.n + block_n - 1) / block_n;
    marks[(job.batch * tiles_m + job.row / block_m) * tiles_n + job.col / block_n] = has_nan;
  }
  return has_nan;
}

#if STORES_BOXES
template <class Narrow>
using WideStore = BoxStore<Narrow>;
#else
template <class Narrow>
using WideStore = StagedStore<Narrow>;
#endif

template <bool stages_c, bool defers_c, bool decodes>
TM_FUNCTION void consume(const Params& p, Schedule schedule, const OperandA& a, const OperandB& b,
                         int warpgroup, Output* c, const EpilogueOperands& operands, u8* marks,
                         const i32* offsets) {
  WideStore<Output> wide;
  const auto store_deferred = [&](bool all) {
    if constexpr (defers_c) wide.store(p, a.maps, all);
  };
  const Multiplier multiplier(a, b, warpgroup);
  const PingPong ping_pong(warpgroup);
  const bool splits = limbs == 1 && !GROUPED && p.inbox_offset != 0;
  Stage stage;
  do {
    Job job = schedule.job();
    schedule.advance();
    Patch patch = Patch::of_warp(p, c, job);
    if constexpr (!STORES_BOXES && accumulators <= (shape.consumers() == 2 ? 96 : 48)) patch.pin();
    wait_for_previous_kernel();

    Accumulators accum;
    WarpTerms terms;
    const auto load_terms = [&] {
      if constexpr (is_fused) {
        pin(job.batch);  // Else each operand's address would be held through the whole of K.
        terms.load(p, operands, job);
      }
    };
    if constexpr (decodes) {
      sum_decoded<WEIGHTS>(p, job, multiplier, warp_slices == 1 ? 0 : warpgroup / (block_m / mma_m),
                           stage, accum, store_deferred, load_terms);
    } else if constexpr (shape.has_two_partial_sums() && !GROUPED) {  // Groups need registers too.
      sum_by_two_tiles(p, job, multiplier, ping_pong, stage, accum, store_deferred, load_terms);
    } else if constexpr (shape.promotes) {
      sum_by_tiles(p, job, multiplier, ping_pong, stage, accum, store_deferred, load_terms);
    } else {
      sum_in_order(p, a, b, job, multiplier, stage, accum, store_deferred, load_terms);
    }
    if (limbs > 1 && mark_if_unfit(p, job, accum, marks)) continue;
    if ((splits || warp_slices > 1) && !add_up_in_cluster(p, job.end_row - job.row, accum)) return;
    if (job.is_empty) clear(accum);

    // Checked again for each tile, since no register is free to remember it.
    const bool has_bad_offsets =
        GROUPED && offsets_are_bad(offsets, p.groups, thread_now() % lanes);
    Values values;
    apply_epilogue(p, spoiled_if(has_bad_offsets, p.product), patch, terms, accum, values);
    if constexpr (stages_c) {
      wide.take(job, patch, values);
      if constexpr (!defers_c) wide.store(p, a.maps, true);
    } else {
      store_directly(p, patch, values);
    }
  } while (!schedule.done());
  if constexpr (defers_c) wide.finish(p, a.maps);
}

}  // namespace tilemul::gpu::hopper

using namespace tilemul::gpu;
using namespace tilemul::gpu::hopper;

TM_KERNEL(tilemul_hopper, shape.threads(), shape.blocks_per_sm(), const Input* a_data,
          const Input* b_data, Output* c, u8* marks, const i32* offsets,
          TM_EPILOGUE_PARAMS(5, __grid_constant__ Params, p),
          const __grid_constant__ TensorMaps maps) {
  // The producer leaves most of its registers to the consumers. Three warpgroups start with 168 a
  // thread, and four with 128.
  constexpr int producer_registers = shape.consumers() == 2 ? 40 : 56;
  constexpr bool moves_registers = shape.consumers() > 1 && shape.blocks_per_sm() == 1 && !realigns;
  const OperandA a{p, a_data, maps};
  const OperandB b{p, b_data, maps};
  const int warp = same_in_warp(threadIdx.x / lanes);
  const int producer_warp = warp - consumer_threads / lanes;
  if (producer_warp < 0)
    take_head_start<consumer_threads>(a_data, b_data, p.head_start, blockIdx.x, threadIdx.x);
  if (producer_warp >= 2 && elect_one()) {  // Those two warps have no loads to prepare.
#pragma unroll
    for (int pair = 0; pair < max_maps; pair += 2) {
      const int map = pair + producer_warp - 2;
      if (map < p.maps) prefetch_map(maps.at[map]);
    }
  }
  init_barriers(p, warp);
  if constexpr (GROUPED || is_modular) wait_for_previous_kernel();
  if (is_modular && TM_EPILOGUE_OPERANDS(p).is_cancelled()) return;
  const Schedule schedule(p, offsets);
  if (GROUPED && schedule.done()) return;

  if (producer_warp >= 0) {
    if constexpr (moves_registers) give_up_registers<producer_registers>();
    run_producer(p, schedule, a, b, TM_EPILOGUE_OPERANDS(p), producer_warp);
  } else {
    await_barriers(p);
    if constexpr (moves_registers) claim_registers<shape.registers()>();
    consume<shape.stages_c(), shape.defers_c(), shape.decodes()>(
        p, schedule, a, b, warp / (warpgroup_threads / lanes), c, TM_EPILOGUE_OPERANDS(p), marks,
        offsets);
  }
}
