// Copies one or two batches of matrices between any layouts. With SPLITS, it writes each f32 as
// three planes of bf16.
//
// A thread takes DEPTH pieces of 16 bytes from the target's rows. Other constants: ELEMENT, THREADS.
#include "dialect.h"
#include "divide.h"
#include "line_reader.h"

namespace tilemul::gpu::copy {

using Element = ELEMENT;
TM_CONSTANT int width = 16 / sizeof(Element);

#if SPLITS
using Target = bf16;

// x = x0 + x1 + x2 exactly, with each plane the rounded rest of the one before. Outside this range,
// or for a product of two such values, the planes could overflow or lose bits to underflow, so the
// value becomes a NaN, and the outputs that it reaches are computed again in plain f32.
TM_CONSTANT f32 smallest_split = 0x1p-60f;
TM_CONSTANT f32 largest_split = 0x1p48f;

TM_FUNCTION void store(TM_LOCAL const CopyJob& job, TM_GLOBAL Target* to, Vector<f32, width> values, int /*count*/) {
  Vector<bf16, width> planes[3];
  TM_UNROLL
  for (int i = 0; i < width; ++i) {
    const f32 size = greatest(values.at[i], -values.at[i]);
    const bool fits = size == 0 || (size >= smallest_split && size <= largest_split);
    f32 rest = fits ? values.at[i] : bit_cast<f32>(u32(0x7fc00000));
    TM_UNROLL
    for (int plane = 0; plane < 3; ++plane) {
      planes[plane].at[i] = narrow<bf16>(rest);
      rest -= widen(planes[plane].at[i]);
    }
  }
  TM_UNROLL
  for (int plane = 0; plane < 3; ++plane) store_global(to + plane * job.plane_stride, planes[plane]);
}
#else
using Target = Element;

TM_FUNCTION void store(TM_LOCAL const CopyJob& job, TM_GLOBAL Target* to, Vector<Element, width> values, int count) {
  if (job.to_aligned != 0 && count == width) return store_global(to, values);
  TM_UNROLL
  for (int i = 0; i < width; ++i) {
    if (i < count) to[i * job.to.col] = values.at[i];
  }
}
#endif

template <Access access>
TM_FUNCTION void copy_block(TM_LOCAL const CopyJob& job, u32 block, u32 t, bool early, TM_GLOBAL const Element* from, TM_GLOBAL Target* to) {
  // Neighbouring threads read neighbouring addresses. When gathering, which is mostly transposing,
  // a warp takes 8 rows by 4 pieces, and so both reads and writes whole sectors.
  constexpr bool gathers = access == Access::elements;
  const int threads_x = gathers ? 4 : 1 << job.width_log2;
  const int threads_y = gathers ? THREADS / 4 : THREADS >> job.width_log2;
  const int x = gathers ? t / 8 % 4 : t & (threads_x - 1);
  const int y = gathers ? t / 32 * 8 + t % 8 : t >> job.width_log2;
  const Division across = divide(block, job.blocks_x);
  const Division down = divide(across.quotient, job.blocks_y);
  const Index first_col = (Index(across.remainder) * threads_x * (gathers ? DEPTH : 1) + x) * width;
  const Index first_row = Index(down.remainder) * threads_y * (gathers ? 1 : DEPTH) + y;
  const Index batch = down.quotient;

  const LineReader<Element, access> reader = {from, job.source, job.from.col};
  Index sources[DEPTH];
  Index targets[DEPTH];
  int counts[DEPTH];
  TM_UNROLL
  for (int d = 0; d < DEPTH; ++d) {
    const Index row = first_row + (gathers ? 0 : d * threads_y);
    const Index col = first_col + (gathers ? d * threads_x * width : 0);
    sources[d] = batch * job.from.batch + row * job.from.row + col * job.from.col;
    targets[d] = batch * job.to.batch + row * job.to.row + col * job.to.col;
    counts[d] = row < job.rows ? count_of(job.cols - col, width) : 0;
    reader.prefetch(sources[d], early && counts[d] > 0);
  }
  wait_for_previous_kernel();

  typename LineReader<Element, access>::Pending pending[DEPTH];
  TM_UNROLL
  for (int d = 0; d < DEPTH; ++d) pending[d] = reader.start(sources[d], counts[d]);
  TM_UNROLL
  for (int d = 0; d < DEPTH; ++d) {
    if (counts[d] > 0) store(job, to + targets[d], reader.finish(pending[d], counts[d]), counts[d]);
  }
}

}  // namespace tilemul::gpu::copy

using namespace tilemul::gpu;
using namespace tilemul::gpu::copy;

TM_KERNEL(tilemul_copy, THREADS, 2, TM_BUFFER(0, const Element, first_from), TM_BUFFER(1, Target, first_to),
          TM_BUFFER(2, const Element, second_from), TM_BUFFER(3, Target, second_to), TM_PARAMS(4, CopyParams, params)) {
  const Place place = TM_PLACE;
  allow_next_kernel();
  const bool first = place.block_x < params.first.blocks;
  const CopyJob job = first ? params.first : params.second;
  const u32 block = first ? place.block_x : place.block_x - params.first.blocks;
  TM_GLOBAL const Element* from = first ? first_from : second_from;
  TM_GLOBAL Target* to = first ? first_to : second_to;
  const bool early = place.block_x < params.first_wave;
  if (job.gathers != 0) {
    copy_block<Access::elements>(job, block, place.thread_index, early, from, to);
  } else {
    copy_block<Access::shifted>(job, block, place.thread_index, early, from, to);
  }
}
