// Gives the products their moduli. But if so many tiles are marked that plain arithmetic would do
// all of them sooner, it marks the rest and cancels the products. One block does it.
#include "gpu/device/dialect.h"
#include "gpu/device/divide.h"
#include "gpu/residues/device/params.h"

using namespace tilemul::gpu;
using namespace tilemul::gpu::residues;

TM_KERNEL(tilemul_verdict, threads, 1, TM_BUFFER(0, u8, marks), TM_BUFFER(1, Modulus, moduli),
          TM_PARAMS(2, VerdictParams, p)) {
  const Place place = TM_PLACE;
  const u32 tiles = p.marks.tiles_m * p.marks.tiles_n.value;
  const auto mark = [&](u32 index) -> u8& {
    const Division tile = divide(index, p.marks.tiles_n);
    return marks[tile.quotient * p.marks.pitch + tile.remainder];
  };
  wait_for_previous_kernel();
  allow_next_kernel();
  int marked = 0;
  for (u32 i = place.thread_index; i < tiles; i += threads) marked += mark(i);
  TM_UNROLL
  for (int apart = 1; apart < lanes; apart *= 2) marked += shuffle_xor(marked, apart);
  int* of_warps = place.shared_as<int>();
  if (place.lane() == 0) of_warps[place.warp()] = marked;
  barrier();  // Every warp's count is there.
  marked = 0;
  for (int warp = 0; warp < threads / lanes; ++warp) marked += of_warps[warp];

  const bool cancels = marked > p.most_marked;
  for (u32 i = place.thread_index; cancels && i < tiles; i += threads) mark(i) = 1;
  TM_UNROLL
  for (int i = 0; i < 2 * most_moduli; ++i) {
    if (i == place.thread_index && i < p.products) moduli[i] = cancels ? Modulus{} : p.moduli[i];
  }
}
