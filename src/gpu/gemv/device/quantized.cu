// A few rows times quantised weights, at the speed of memory.
//
// A block takes PANELS x 8 outputs and a split-K slice, whose steps its subgroups take in turn, as
// gemv/device/subgroup.h says. In each round a subgroup loads DEPTH steps before it decodes the
// first; prefetching the next round to L2 gains nothing. With a gate, the second half of the panels
// are the gate's, for the same outputs.
//
// Other constants: OUTPUT, THREADS, BLOCKS_PER_SM and GATED.
#include "gpu/device/dialect.h"
#include "gpu/device/epilogue.h"
#include "gpu/device/totals.h"
#include "gpu/gemv/device/share.h"
#include "gpu/gemv/device/subgroup.h"

namespace tilemul::gpu::gemv {

TM_CONSTANT int subgroups = THREADS / subgroup_size;
TM_CONSTANT int output_panels = GATED ? PANELS / 2 : PANELS;
TM_CONSTANT int outputs = output_panels * Format::n;  // Of a row, in a block.
static_assert(THREADS >= ROWS * outputs, "each output needs a thread");

// A block's walk along its slice.
struct Walk {
  TM_GLOBAL const Input* rows[ROWS];  // Where the slice starts.
  TM_GLOBAL const u8* panels[PANELS];
  Index a_stride;
  int length;
  int steps;

  // The last row and the last panel stand in for those that do not exist.
  TM_FUNCTION Walk(ProductParams p, Share share, TM_GLOBAL const Input* a, TM_GLOBAL const u8* b,
                   TM_GLOBAL const u8* gate)
      : a_stride(ALIGNED_A ? 1 : p.a.col),
        length(share.length),
        steps((share.length + Format::k - 1) / Format::k) {
    TM_UNROLL
    for (int i = 0; i < ROWS; ++i)
      rows[i] =
          a + share.batch * p.a.batch + least<Index>(i, p.m - 1) * p.a.row + share.k * a_stride;
    const u64 panel_steps = u64(p.k + Format::k - 1) / Format::k;
    TM_UNROLL
    for (int j = 0; j < PANELS; ++j) {
      const u64 panel =
          least(u64(share.block) * output_panels + j % output_panels, u64(p.n - 1) / Format::n);
      panels[j] = (j < output_panels ? b : gate) + share.batch * p.b.batch +
                  (panel * panel_steps + u64(share.k) / Format::k) * Format::bytes;
    }
  }

  // Or NVIDIA's assembler would work them out again in every round.
  TM_FUNCTION void pin_addresses() {
    TM_UNROLL
    for (int i = 0; i < ROWS; ++i) pin(rows[i]);
    TM_UNROLL
    for (int j = 0; j < PANELS; ++j) pin(panels[j]);
  }

  // Asks for the weights of the first `most` of the slice's elements.
  TM_FUNCTION void prefetch(int most, int thread_index) const {
    constexpr int line_bytes = 128;
    const int end = least(steps, (most + Format::k - 1) / Format::k) * Format::bytes;
    TM_NO_UNROLL
    for (int byte = thread_index * line_bytes; byte < end; byte += THREADS * line_bytes) {
      TM_UNROLL
      for (int j = 0; j < PANELS; ++j) prefetch_to_l2(panels[j] + byte);
    }
  }

  // All threads of a warp must call this. Each round is one block of the blocked sum.
  TM_FUNCTION Multiplier sum(int subgroup, u32 lane, StagedRows staged) const {
    Multiplier multiplier = {};
    Totals<f32, Multiplier::parts, Multiplier::count, false> totals;
    TM_NO_UNROLL
    for (int first = 0; first < steps; first += DEPTH * subgroups) {
      add_round(first + subgroup, lane, staged, multiplier);
      TM_UNROLL
      for (int i = 0; i < Multiplier::parts; ++i) totals.fold(i, multiplier.accum[i]);
    }
    TM_UNROLL
    for (int i = 0; i < Multiplier::parts; ++i) totals.add_to(i, multiplier.accum[i]);
    return multiplier;
  }

 private:
  // Beyond the slice, A is zeros and the last step's weights are read again, so no load has a
  // branch.
  TM_FUNCTION void add_round(int first, u32 lane, StagedRows staged,
                             TM_LOCAL Multiplier& multiplier) const {
    Quad quads[DEPTH][ROWS];
    Weights weights[DEPTH][PANELS];
    TM_UNROLL
    for (int d = 0; d < DEPTH; ++d) {
      const int step = first + d * subgroups;
      const int k = step * Format::k + 4 * lane;
      TM_UNROLL
      for (int i = 0; i < ROWS; ++i) quads[d][i].read(rows[i], a_stride, k, length);
      TM_UNROLL
      for (int j = 0; j < PANELS; ++j)
        weights[d][j].read(panels[j], least(step, steps - 1) * Format::bytes, lane);
    }
    finish_issuing();
    TM_UNROLL
    for (int d = 0; d < DEPTH; ++d) {
      const int k = (first + d * subgroups) * Format::k + 4 * lane;
      warp_barrier();  // The subgroup has read the previous step of A.
      TM_UNROLL
      for (int i = 0; i < ROWS; ++i) staged.store(i, lane, quads[d][i].pairs(k, length));
      warp_barrier();  // This one is in.
      multiplier.add(weights[d], staged, lane);
    }
  }
};

// Adds up the subgroups' sums of that index.
TM_FUNCTION f32 total_of(Place place, int index) {
  f32 sum = 0;
  TM_UNROLL
  for (int i = 0; i < subgroups; ++i) sum += place.shared_as<f32>(i * StagedRows::bytes)[index];
  return sum;
}

}  // namespace tilemul::gpu::gemv

using namespace tilemul::gpu;
using namespace tilemul::gpu::gemv;

TM_KERNEL(tilemul_quantized, THREADS, BLOCKS_PER_SM, TM_BUFFER(0, const Input, a),
          TM_BUFFER(1, const u8, b), TM_BUFFER(2, OUTPUT, c), TM_BUFFER(3, const u8, gate),
          TM_EPILOGUE_PARAMS(4, Params, params)) {
  const Place place = TM_PLACE;
  const Params p = params;
  if (p.is_brief != 0) allow_next_kernel();
  const Share share = share_of(p, place);
  Walk walk(p.product, share, a, b, gate);
  walk.pin_addresses();
  if (place.block_x < p.first_wave) walk.prefetch(p.prefetch_length, place.thread_index);
  wait_for_previous_kernel();
  if (p.is_brief == 0) allow_next_kernel();

  // The thread's output, if it has one.
  const Index row = u32(place.thread_index) / outputs;
  const Index col = Index(share.block) * outputs + u32(place.thread_index) % outputs;
  const bool stores = row < p.product.m && col < p.product.n;
  EpilogueTerms terms = {};
  if (stores) terms = TM_EPILOGUE_OPERANDS(params).from(share.batch, row, col).at(0, 0);

  // A subgroup's part of shared memory holds its steps of A, and then its sums.
  const int subgroup = u32(place.thread_index) / subgroup_size;
  const u32 lane = u32(place.thread_index) % subgroup_size;
  const Multiplier multiplier =
      walk.sum(subgroup, lane, {place.shared + subgroup * StagedRows::bytes});
  warp_barrier();  // The subgroup has read its last step of A.
  multiplier.store(place.shared_as<f32>(subgroup * StagedRows::bytes), lane);
  barrier();  // Every subgroup's sums are in.
  if (!stores) return;

  c += share.batch * p.product.c.batch + share.slice * p.slice_stride + row * p.product.c.row +
       col * p.product.c.col;
  const Epilogue<f32, OUTPUT> epilogue(p.product);
  if constexpr (GATED) {
    const int index = place.thread_index + int(row) * outputs;
    *c = narrow<OUTPUT>(
        epilogue.finish_gated(total_of(place, index), total_of(place, index + outputs), terms));
  } else {
    epilogue.store(c, total_of(place, place.thread_index), terms);
  }
}
