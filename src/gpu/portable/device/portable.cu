// The portable kernel. A block computes one tile of C, over all of K or one split-K slice. Where a
// tile takes one warp, a block may have several, each with its own matrix of the batch.
#include "gpu/device/dialect.h"
#include "gpu/device/divide.h"
#include "gpu/device/epilogue.h"
#include "gpu/device/groups.h"
#include "gpu/device/head_start.h"
#include "gpu/portable/device/instance.h"
#include "gpu/portable/device/pipeline.h"

namespace tilemul::gpu::portable {

TM_FUNCTION Corner corner_of(u32 tile, TileParams params) {
  const Division band = divide(tile, params.band_tiles);
  const u32 first_row = band.quotient * band_rows;
  Division within = {band.remainder / band_rows, band.remainder % band_rows};
  if (first_row + band_rows > params.tiles_m)
    within = divide(band.remainder, params.last_band_rows);
  return {Index(first_row + within.remainder) * block_m, Index(within.quotient) * block_n};
}

// `guide` has the offsets with TILE_GROUPED. With TILE_MARKED it has a byte for each tile, and
// those with a zero are left alone. A job may have no rows.
TM_FUNCTION Job find_job(Index matrix, u32 block, TM_GLOBAL const u8* guide, TileParams params,
                         int lane) {
  Division split = {0, block};
  if constexpr (TILE_SPLITS_K) split = divide(block, params.tiles);
  const u32 slice = split.quotient;
  const Corner corner = corner_of(split.remainder, params);
  Job job = {matrix, corner, params.product.m, slice, params.product.k};
  if constexpr (TILE_SPLITS_K) {
    job.k = greatest<Index>(least(job.k - slice * params.slice_length, params.slice_length), 0);
  }
  if constexpr (TILE_MARKED || TILE_GROUPED) {
    wait_for_previous_kernel();
    allow_next_kernel();
  }
  if constexpr (TILE_MARKED) {
    const Index tile_row = matrix * params.tiles_m + corner.row / block_m;
    if (guide[tile_row * params.tiles_n + corner.col / block_n] == 0) job.end_row = 0;
  }
  if constexpr (TILE_GROUPED) {
    TM_GLOBAL const i32* offsets = reinterpret_cast<TM_GLOBAL const i32*>(guide);
    const u32 index = u32(corner.row / block_m);
    const RowTile tile = Groups<block_m>(offsets, params.groups, index, lane).find(index);
    job.matrix_b = tile.group;
    job.corner.row = tile.first_row;
    job.end_row = tile.end_row;
    if (tile.group == params.groups.count) job.k = 0;
  }
  return job;
}

TM_FUNCTION LoaderB loader_b(TM_GLOBAL const InputB* b, ProductParams p, Job job, Index first_k,
                             int thread_index) {
  const Index col = job.corner.col;
#if TILE_QUANTIZED
  TM_GLOBAL const u8* weight_blocks = reinterpret_cast<TM_GLOBAL const u8*>(b);
  return LoaderB(weight_blocks + job.matrix_b * p.b.batch, p.k, first_k, col, p.n - col,
                 thread_index);
#else
  return LoaderB(b + job.matrix_b * p.b.batch + first_k * p.b.row + col * p.b.col, p.b.col, p.b.row,
                 p.n - col, thread_index);
#endif
}

TM_FUNCTION void compute_tile(TM_GLOBAL const Input* a, TM_GLOBAL const InputB* b,
                              TM_GLOBAL Output* c, TM_GLOBAL const u8* guide,
                              EpilogueOperands operands, TileParams params, Place place) {
  // Of the two indices, the planner sees to it that one is zero.
  take_head_start<matrices_per_block * threads>(a, b, params.head_start,
                                                place.block_x + place.block_y, place.thread_index);
  const ProductParams p = params.product;
  const int own_matrix = matrices_per_block == 1 ? 0 : place.warp();
  const int thread_index = matrices_per_block == 1 ? place.thread_index : place.lane();
  const Index bundle = Index(place.block_z) * params.blocks_y + place.block_y;
  const Index matrix = bundle * matrices_per_block + own_matrix;
  if (matrix >= p.batch) return;

  const Job job = find_job(matrix, place.block_x, guide, params, place.lane());
  const Corner corner = job.corner;
  const Index rows_left = job.end_row - corner.row;
  if ((TILE_MARKED || TILE_GROUPED) && rows_left <= 0) return;
  // TILE_TRIANGLE is 0 for all of C. For its lower triangle, it is the columns of one element.
  if (TILE_TRIANGLE != 0 && corner.col >= (corner.row + block_m) * TILE_TRIANGLE) return;
  if constexpr (is_modular) {
    wait_for_previous_kernel();
    if (operands.is_cancelled()) return;
  }
  const Index first_k = job.slice * params.slice_length;
  a += matrix * p.a.batch + corner.row * p.a.row + first_k * p.a.col;
  TM_SHARED u8* shared = place.shared + own_matrix * bytes_per_matrix;
  Pipeline pipeline(LoaderA(a, p.a.row, p.a.col, rows_left, thread_index),
                    loader_b(b, p, job, first_k, thread_index),
                    FlushGuard(a, b, p, job, first_k, shared, thread_index), job.k, shared,
                    thread_index);
  wait_for_previous_kernel();
  allow_next_kernel();
  pipeline.fill();
  c += matrix * p.c.batch + corner.row * p.c.row + corner.col * p.c.col +
       job.slice * params.slice_stride;
  // C's address is worked out while the first loads are on their way. In a large tile that makes
  // ptxas spill for sm_120, except with slices of f64, which spill without it.
  constexpr bool has_slices_of_f64 = TILE_SPLITS_K && sizeof(Accumulator) == 8;
  if constexpr (block_m * block_n <= 32 * threads || has_slices_of_f64) pin(c);
  if constexpr (has_block_scales) {
    pipeline.run({operands.block_scale_a(matrix), corner.row, job.end_row - 1},
                 {operands.block_scale_b(job.matrix_b), corner.col, p.n - 1},
                 first_k / scale_block_size);
  } else {
    pipeline.run();
  }
  if constexpr (TILE_GROUPED) {
    TM_GLOBAL const i32* offsets = reinterpret_cast<TM_GLOBAL const i32*>(guide);
    params.product = spoiled_if(offsets_are_bad(offsets, params.groups, place.lane()), p);
  }
  pipeline.store(StorerC(c, operands.from(matrix, corner.row, corner.col), params, rows_left,
                         p.n - corner.col),
                 thread_index);
}

}  // namespace tilemul::gpu::portable

using namespace tilemul::gpu;

TM_KERNEL(tilemul_portable, portable::matrices_per_block* portable::threads, TILE_BLOCKS_PER_SM,
          TM_BUFFER(0, const portable::Input, a), TM_BUFFER(1, const portable::InputB, b),
          TM_BUFFER(2, portable::Output, c), TM_BUFFER(3, const u8, guide),
          TM_EPILOGUE_PARAMS(4, TileParams, params)) {
  const Place place = TM_PLACE;
  portable::compute_tile(a, b, c, guide, TM_EPILOGUE_OPERANDS(params), params, place);
}
