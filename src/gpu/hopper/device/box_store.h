// Stores a tile of 16-bit outputs with TMA, a box of 16 rows by 64 columns at a time.
//
// Rounded, a tile takes half as many registers, and can wait there while the tensor cores start on
// the next one. Each tile of K then takes one box through the warp's staging. No warp waits for
// another, and TMA leaves out what lies beyond C.
#pragma once

#include "gpu/hopper/device/cluster_sum.h"
#include "gpu/hopper/device/store.h"

namespace tilemul::gpu::hopper {

template <class Narrow>
class BoxStore {
  static constexpr int boxes = (block_n + chunk_n - 1) / chunk_n;
  static constexpr int box_bytes = warp_m * chunk_n * sizeof(Narrow);
  static constexpr int staging_offset = shape.staging_offset();
  static_assert(box_bytes <= shape.staging_bytes() && box_bytes % atom_bytes == 0);
  static_assert(slice_warps * boxes * box_bytes <= 3 * shape.products() * shape.b.bytes(),
                "the last tile must fit in the fewest stages");

 public:
  TM_FUNCTION void take(const Job& job, const Patch& /*warp*/, const Values& values) {
#pragma unroll
    for (int i = 0; i < block_n / 4; ++i)
      pairs_[i] = narrow_pair(Narrow{}, values[2 * i], values[2 * i + 1]);
    row_ = job.row + warp() * warp_m;
    col_ = job.col;
    matrix_ = job.batch;
    next_ = 0;
  }

  // Stores the next box of what it has taken, or `all` of them.
  TM_FUNCTION void store(const Params& p, const TensorMaps& maps, bool all) {
    if (next_ == boxes) return;
    const int end = all ? boxes : next_ + 1;
#pragma unroll
    for (int box = 0; box < boxes; ++box) {
      if (box < next_ || box >= end) continue;
      await_stored_boxes();
      __syncwarp();  // TMA has read the staging.
      store_box_through(p, maps, box, staging_offset + warp() * box_bytes);
    }
    next_ = end;
  }

  // Stores the block's last tile. Its boxes need not wait for each other, since the stages are free
  // now, or in a split-K cluster the inbox that this warp has added up.
  TM_FUNCTION void finish(const Params& p, const TensorMaps& maps) {
    int room = stages_offset + warp() * boxes * box_bytes;
    if (p.inbox_offset != 0) {
      room = inbox_of(p, warp());
      __syncwarp();  // Every lane has read it.
    } else {
      sync_first<consumer_threads>();  // No warpgroup still reads a stage.
    }
#pragma unroll
    for (int box = 0; box < boxes; ++box) store_box_through(p, maps, box, room + box * box_bytes);
    await_stored_boxes();  // Shared memory must outlast them.
  }

 private:
  static TM_FUNCTION u32 warp() { return same_in_warp(thread_now() / lanes); }

  // Lines of 128 bytes, or of 32 if C is transposed, with the swizzle of that width.
  TM_FUNCTION void store_box_through(const Params& p, const TensorMaps& maps, int box,
                                     int room) const {
    const u32 lane = thread_now() % lanes;
#pragma unroll
    for (int i = 0; i < chunk_n / 16; ++i) {
      if (box * chunk_n + 16 * i >= block_n) break;
      const u32 line = C_TRANSPOSED ? 16 * i + lane % 8 + lane / 16 * 8 : lane % 16;
      const u32 byte = C_TRANSPOSED ? 32 * line + (lane / 8 % 2 ^ lane / 4 % 2) * word_bytes
                                    : 128 * line + ((2 * i + lane / 16) ^ lane % 8) * word_bytes;
      store_matrices<C_TRANSPOSED>(shared_address(room + byte), pairs_ + box * chunk_n / 4 + 4 * i);
    }
    publish_to_async_proxy();
    __syncwarp();  // The whole box is there.
    const int col = col_ + box * chunk_n;
    const bool is_narrow = (box + 1) * chunk_n > block_n;
    if (elect_one()) {
      store_box(maps.at[p.c_map + (is_narrow && boxes > 1)],
                C_TRANSPOSED ? Coordinates{row_, col, matrix_} : Coordinates{col, row_, matrix_},
                shared_address(room));
    }
  }

  u32 pairs_[block_n / 4] = {};
  int row_ = 0;
  int col_ = 0;
  int matrix_ = 0;
  int next_ = boxes;
};

}  // namespace tilemul::gpu::hopper
