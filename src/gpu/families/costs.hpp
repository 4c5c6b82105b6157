// The constants of the Hopper kernel's cost model, in microseconds unless they are ratios. They
// predict back-to-back calls whose operands are not in L2.
//
// Fitted on an H100 80GB HBM3 with NVRTC 13.0; docs/tuning.md has the commands. On other devices
// the model scales with the number of compute units and the memory's speed.
#pragma once

#include <cmath>

namespace tilemul::gpu {

struct Costs {
  // Memory.
  double read_share_of_nominal = 0.977;
  double write_over_read = 0.881;

  // The second pass of a split along K.
  double second_pass = 0.978;
  double second_pass_per_piece = 0.00419;
  double second_pass_per_mb = 0.7;
  double second_pass_per_million_outputs = 9.14;

  // Repacking.
  double repack = 1.15;
  // Its reads, over reading at full speed.
  double repack_over_stream = 1.83;
  // More, for what does not stay in L2.
  double repack_spill_over_stream = 0.385;

  // The Hopper kernel: a launch.
  double hopper_launch = 1;
  // When it cannot start beside the previous kernel.
  double hopper_cold_start = 0.226;
  // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding = 0.0483;
  double hopper_crowding_when_full = 0.198;
  // Of the same lines, which queue for them.
  double hopper_per_reader = 0.00313;
  double hopper_per_team_doubling = 0.0704;
  // A cluster that starts cold waits for all its units to be free.
  double hopper_cold_cluster = 0.0787;
  // The steps after which loads and sums have half settled into a pipeline.
  double hopper_settling_steps = 71.2;
  // Per doubling: each block waits for the slowest.
  double hopper_team_slowdown = 0.00329;
  double hopper_per_block_per_unit = 0.144;

  // One tile of K.
  // And per 64 rows.
  double mma_per_column = 0.000954;
  // The least for a narrow tile.
  double step = 0.0916;
  // Shared by the stages.
  double load_latency = 0.0858;
  double load_per_line = 4.12e-05;
  double load_per_narrow_line = 0.000419;
  // More, when it spans two cache lines.
  double load_per_line_crossing = 0.000826;
  double load_per_line_off_sector = 0.000486;
  double receive_per_kb = 0.00824;
  double l2_per_mb = 0.0711;
  // Per unit of the device.
  double l2_over_load = 1.47;
  // What shows of it, per turn of the ring.
  double memory_latency = 0.167;
  double realign = 0.205;
  double realign_per_kb_per_consumer = 0.003;
  double realign_per_kb = 0.0315;

  // One tile of C.
  double job = 0.235;
  double store_per_column = 0.000221;
  // The share that it adds.
  double store_second_consumer = 0.0124;
  double store_per_kb = 0.0148;
  // More, when lines do not start on a cache line.
  double store_off_line_per_kb = 0.00199;
  double store_direct_per_column = 0.000787;
  double store_direct_transposed_per_column = 0.00143;
  double store_unaligned_per_column = 0.00616;
  double store_off_sector_per_column = 0.000446;
  double store_direct_unaligned_per_column = 0.0131;
  double store_transposed_per_column = 0.00138;
  double partial_sectors_per_million = 5.53;
  // More, for the last stores, which nothing hides.
  double partial_sectors_per_million_in_a_wave = 0.934;
  double cluster_sum = 0.0863;
  double cluster_sum_per_piece = 0.0804;
  double cluster_sum_per_kb = 0.0449;
  double cluster_sum_unaligned_per_kb = 0.00171;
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
