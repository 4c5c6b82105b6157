// Adds up one tile's split-K slices, which the blocks of a cluster hold in their accumulators.
//
// A warp's 16 rows belong to one block, the warp's index modulo the count of slices. The same warp
// of every other block, and of every other set of consumers, sends its accumulators to that block's
// inbox, and leaves. All have the same fragments, so nothing is rearranged, and the owner then
// stores its rows like those of any tile.
//
//   inbox   | first warp that the block owns: from one block, from the next, ... | second warp ...
#pragma once

#include "gpu/hopper/device/schedule.h"

namespace tilemul::gpu::hopper {

TM_FUNCTION u32 senders_of(const Params& p) { return p.slices.value * warp_slices - 1; }

// Where a warp receives the other blocks' accumulators, in the block that owns it.
TM_FUNCTION int inbox_of(const Params& p, u32 warp) {
  constexpr int warp_bytes = shape.warp_accumulator_bytes();
  return p.inbox_offset + divide(warp, p.slices).quotient * senders_of(p) * warp_bytes;
}

// All consumer warps call this, with the `rows` of C from the tile's first on. Returns whether the
// warp now has the totals, and must store them.
TM_FUNCTION bool add_up_in_cluster(const Params& p, int rows, Accumulators& accum) {
  constexpr int quads = accumulators / 4;  // Of accumulators, in a thread.
  constexpr int quad_bytes = lanes * word_bytes;
  constexpr int warp_bytes = shape.warp_accumulator_bytes();
  // An inbox that shares the stages is free when its block's consumers have all come here.
  if (p.inbox_offset == stages_offset) cluster_arrive();
  cluster_wait();

  const u32 thread = thread_now();
  const u32 warp_of_block = same_in_warp(thread / lanes);
  const u32 warp = warp_slices == 1 ? warp_of_block : warp_of_block % slice_warps;
  if (int(warp) * warp_m >= rows) return false;
  const u32 part =
      rank_in_cluster() * warp_slices + (warp_slices == 1 ? 0 : warp_of_block / slice_warps);
  const u32 owner = divide(warp, p.slices).remainder;
  const u32 owner_part = owner * warp_slices;
  const u32 senders = senders_of(p);
  const Barrier received = inbox_barrier(warp);
  int place = inbox_of(p, warp) + thread % lanes * word_bytes;
  if (part != owner_part) {
    const u32 to =
        in_block(shared_address(place + (part - (part > owner_part)) * warp_bytes), owner);
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const Accumulator* from = accum + 4 * i;
      send_to_block(to + i * quad_bytes, Vector<Accumulator, 4>{from[0], from[1], from[2], from[3]},
                    in_block(received.address, owner));
    }
    return false;
  }

  if (elect_one()) received.arrive_and_expect(senders * warp_bytes);
  received.wait(0);
#pragma unroll 1
  for (u32 sender = 0; sender < senders; ++sender, place += warp_bytes) {
#pragma unroll
    for (int i = 0; i < quads; ++i) {
      const auto quad = load_shared<4>(shared_at<Accumulator>(place + i * quad_bytes));
#pragma unroll
      for (int j = 0; j < 4; ++j) accum[4 * i + j] += quad.at[j];
    }
  }
  return true;
}

}  // namespace tilemul::gpu::hopper
