// The constants of the Hopper and matrix-vector kernels' cost models, in microseconds unless they
// are ratios. They predict back-to-back calls whose operands are not in L2.
//
// Fitted on an H100 80GB HBM3 with NVRTC 13.0; docs/tuning.md has the commands. On other devices
// the models scale with the number of compute units and the memory's speed.
#pragma once

#include <cmath>

namespace tilemul::gpu {

struct Costs {
  // Memory.
  double read_share_of_nominal = 0.985;
  double write_over_read = 0.861;

  // The second pass of a split along K.
  double second_pass = 0.957;
  double second_pass_per_piece = 0.00408;
  double second_pass_per_mb = 0.784;
  double second_pass_per_million_outputs = 6.91;

  // Repacking.
  double repack = 1.15;
  // Its reads, over reading at full speed.
  double repack_over_stream = 1.76;
  // More, for what does not stay in L2.
  double repack_spill_over_stream = 0.426;

  // The Hopper kernel: a launch.
  double hopper_launch = 1;
  // When it cannot start beside the previous kernel.
  double hopper_cold_start = 0.288;
  // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding = 0.0908;
  double hopper_crowding_when_full = 0.221;
  // Of the same lines, which queue for them.
  double hopper_per_reader = 0.00322;
  double hopper_per_team_doubling = 0.0684;
  // Per doubling: each block waits for the slowest.
  double hopper_team_slowdown = 0.00484;
  double hopper_per_block_per_unit = 0.159;

  // One tile of K.
  // And per 64 rows.
  double mma_per_column = 0.000926;
  // The least for a narrow tile.
  double step = 0.0822;
  // Shared by the stages.
  double load_latency = 0.0802;
  double load_per_line = 5.13e-05;
  double load_per_narrow_line = 0.000387;
  // More, when it spans two cache lines.
  double load_per_line_crossing = 0.000693;
  double load_per_line_off_sector = 0.000553;
  double receive_per_kb = 0.00812;
  double l2_per_mb = 0.078;
  // Per unit of the device.
  double l2_over_load = 1.42;
  // What shows of it, per turn of the ring.
  double memory_latency = 0.0336;
  double realign = 0.181;
  double realign_per_kb_per_consumer = 0.00402;
  double realign_per_kb = 0.0308;

  // One tile of C.
  double job = 0.224;
  double store_per_column = 0.000734;
  // The share that it adds.
  double store_second_consumer = 0.0188;
  double store_per_kb = 0.0132;
  // More, when lines do not start on a cache line.
  double store_off_line_per_kb = 0.00178;
  double store_direct_per_column = 0.00114;
  double store_direct_transposed_per_column = 0.0017;
  double store_unaligned_per_column = 0.00643;
  double store_off_sector_per_column = 0.000519;
  double store_direct_unaligned_per_column = 0.0127;
  double store_transposed_per_column = 0.000749;
  double partial_sectors_per_million = 6.11;
  // More, for the last stores, which nothing hides.
  double partial_sectors_per_million_in_a_wave = 1.02;
  double cluster_sum = 0.0802;
  double cluster_sum_per_piece = 0.0763;
  double cluster_sum_per_kb = 0.0454;
  double cluster_sum_unaligned_per_kb = 0.00183;

  // The matrix-vector kernel.
  double gemv_launch = 0.844;
  // When it fills the device, so that the next cannot start beside it.
  double gemv_cold_start = 0.268;
  // A thread's wait for its loads.
  double gemv_round = 0.148;
  double gemv_chain_per_element = 0.00449;
  double gemv_block = 0.0111;
  double gemv_per_shuffle = 0.00104;
  double gemv_per_group = 0.0212;
  // The issue slots that a warp takes, and below, that its work does.
  double gemv_warp = 0.00111;
  double gemv_warp_per_shuffle = 0.000699;
  double gemv_aligned_load = 0.0018;
  double gemv_shifted_load = 0.00288;
  double gemv_element_load = 0.000664;
  double gemv_per_kb_per_unit = 0.00641;
  // What each contiguous run of B costs beside its own.
  double gemv_run_overhead_bytes = 9.56;
  double gemv_unaligned_run_overhead_bytes = 14.2;
  double gemv_along_n_over_along_k = 1.02;
  double gemv_per_extra_round = 0.389;
  // The share that narrow blocks lose, over many rounds, as they drift apart in memory.
  double gemv_drift = 0.00187;
  // The share lost to a last wave that is not full.
  double gemv_ragged_wave = 0.122;
};

// The time of activities that run at once but get in each other's way: their 2-norm.
template <class... Times>
double overlapped(Times... times) {
  return std::sqrt(((times * times) + ...));
}

// The same for the stations of a pipeline, which interfere less: their 4-norm.
template <class... Times>
double pipelined(Times... times) {
  return std::sqrt(overlapped((times * times)...));
}

}  // namespace tilemul::gpu
