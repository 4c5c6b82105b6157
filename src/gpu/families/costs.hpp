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
  double read_share_of_nominal = 0.982;
  double write_over_read = 1.03;

  // The second pass of a split along K.
  double second_pass = 0.925;
  double second_pass_per_piece = 0.0044;
  double second_pass_per_mb = 0.547;
  double second_pass_per_million_outputs = 19.8;

  // Repacking.
  double repack = 1.23;
  // Its reads, over reading at full speed.
  double repack_over_stream = 1.83;
  // More, for what does not stay in L2.
  double repack_spill_over_stream = 0.593;

  // The Hopper kernel: a launch.
  double hopper_launch = 0.916;
  // When it cannot start beside the previous kernel.
  double hopper_cold_start = 0.176;
  // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding = 0.0713;
  double hopper_crowding_when_full = 0.16;
  // Of the same lines, which queue for them.
  double hopper_per_reader = 0.00172;
  double hopper_per_team_doubling = 0.0601;
  // Per doubling: each block waits for the slowest.
  double hopper_team_slowdown = 0.007;
  double hopper_per_block_per_unit = 0.326;

  // One tile of K.
  // And per 64 rows.
  double mma_per_column = 0.000951;
  // The least for a narrow tile.
  double step = 0.0833;
  // Shared by the stages.
  double load_latency = 0.0778;
  double load_per_line = 6.12e-05;
  double load_per_narrow_line = 0.000425;
  // More, when it spans two cache lines.
  double load_per_line_crossing = 0.000869;
  double load_per_line_off_sector = 0.000548;
  double receive_per_kb = 0.00837;
  double l2_per_mb = 0.0711;
  // Per unit of the device.
  double l2_over_load = 1.29;
  // What shows of it, per turn of the ring.
  double memory_latency = 0.0263;
  double realign = 0.207;
  double realign_per_kb_per_consumer = 0.00591;
  double realign_per_kb = 0.0306;

  // One tile of C.
  double job = 0.173;
  double store_per_column = 0.00133;
  // The share that it adds.
  double store_second_consumer = 0.0279;
  double store_per_kb = 0.0242;
  // More, when lines do not start on a cache line.
  double store_off_line_per_kb = 0.005;
  double store_direct_per_column = 0.00318;
  double store_direct_transposed_per_column = 0.0028;
  double store_unaligned_per_column = 0.00644;
  double store_off_sector_per_column = 0.00159;
  double store_direct_unaligned_per_column = 0.0138;
  double store_transposed_per_column = 5.17e-05;
  double partial_sectors_per_million = 1.24;
  // More, for the last stores, which nothing hides.
  double partial_sectors_per_million_in_a_wave = 0.927;
  double cluster_sum = 0.149;
  double cluster_sum_per_piece = 0.0608;
  double cluster_sum_per_kb = 0.0461;
  double cluster_sum_unaligned_per_kb = 0.00187;

  // The matrix-vector kernel.
  double gemv_launch = 0.848;
  // When it fills the device, so that the next cannot start beside it.
  double gemv_cold_start = 0.283;
  // A thread's wait for its loads.
  double gemv_round = 0.214;
  double gemv_chain_per_element = 0.00578;
  double gemv_block = 0.00947;
  double gemv_per_shuffle = 0.000905;
  double gemv_per_group = 0.01;
  // The issue slots that a warp takes, and below, that its work does.
  double gemv_warp = 0.00145;
  double gemv_warp_per_shuffle = 0.000545;
  double gemv_aligned_load = 0.00225;
  double gemv_shifted_load = 0.00484;
  double gemv_element_load = 0.000829;
  double gemv_per_kb_per_unit = 0.0066;
  // What each contiguous run of B costs beside its own.
  double gemv_run_overhead_bytes = 8.67;
  double gemv_unaligned_run_overhead_bytes = 9.82;
  double gemv_along_n_over_along_k = 1.04;
  double gemv_per_extra_round = 0.378;
  // The share that narrow blocks lose, over many rounds, as they drift apart in memory.
  double gemv_drift = 0.02;
  // The share lost to a last wave that is not full.
  double gemv_ragged_wave = 0.1;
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
