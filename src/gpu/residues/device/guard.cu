// Marks each tile of C in which rounding the operands would cost some element more than plain
// arithmetic does. A block takes a tile. `sums` are the products of the magnitudes.
#include "gpu/device/dialect.h"
#include "gpu/device/divide.h"
#include "gpu/residues/device/params.h"

using namespace tilemul::gpu;
using namespace tilemul::gpu::residues;

TM_KERNEL(tilemul_guard, threads, 4, TM_BUFFER(0, const bf16, sums),
          TM_BUFFER(1, const LineScale, of_rows), TM_BUFFER(2, const LineScale, of_cols),
          TM_BUFFER(3, u8, marks), TM_PARAMS(4, GuardParams, p)) {
  constexpr int width = 4;
  constexpr int depth = 4;  // Loads in flight.
  const Place place = TM_PLACE;
  const Division tile = divide(place.block_x, p.marks.tiles_n);
  const int across_log2 = p.marks.cols_log2 - 2;
  const int down = threads >> across_log2;
  const Index col = (Index(tile.remainder) << p.marks.cols_log2) +
                    (place.thread_index & ((1 << across_log2) - 1)) * width;
  const Index top = Index(tile.quotient) << p.marks.rows_log2;
  const Index end = col < p.sums.n ? least(top + (1 << p.marks.rows_log2), p.sums.m) : 0;
  wait_for_previous_kernel();
  allow_next_kernel();

  f32 col_needs[width];
  TM_UNROLL
  for (int j = 0; j < width; ++j) col_needs[j] = of_cols[least(col + j, p.sums.n - 1)].need;
  bool fails = false;
  for (Index first = top + (place.thread_index >> across_log2); first < end;
       first += depth * down) {
    TM_UNROLL
    for (int i = 0; i < depth; ++i) {
      const Index row = least(first + i * down, end - 1);
      const Vector<bf16, width> loaded = load_global<width>(sums + row * p.sums.pitch + col);
      const f32 row_need = of_rows[row].need;
      const Index wanted = (p.sums.lower_triangle != 0 ? least(row + 1, p.sums.n) : p.sums.n) - col;
      TM_UNROLL
      for (int j = 0; j < width; ++j) {
        const f32 sum = widen(loaded.at[j]);
        fails |= j < wanted && !(sum * sum >= row_need + col_needs[j]);
      }
    }
  }
  u32* of_warps = place.shared_as<u32>();
  fails = any_lane(fails);
  if (place.lane() == 0) of_warps[place.warp()] = fails;
  barrier();  // Every warp's word is there.
  if (place.thread_index != 0) return;
  for (int warp = 1; warp < threads / lanes; ++warp) fails |= of_warps[warp] != 0;
  marks[tile.quotient * p.marks.pitch + tile.remainder] = fails;
}
