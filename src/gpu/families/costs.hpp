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
  double read_share_of_nominal = 0.937;
  double write_over_read = 1;

  // The second pass of a split along K.
  double second_pass = 1.08;
  double second_pass_per_piece = 0.00266;
  double second_pass_per_mb = 0.5;
  double second_pass_per_million_outputs = 31;

  // Repacking.
  double repack = 1.78;
  // Its reads, over reading at full speed.
  double repack_over_stream = 1.26;
  // More, for what does not stay in L2.
  double repack_spill_over_stream = 0.443;

  // The Hopper kernel: a launch.
  double hopper_launch = 1.01;
  // When it cannot start beside the previous kernel.
  double hopper_cold_start = 0.51;
  // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding = 0.0358;
  double hopper_crowding_when_full = 0.296;
  // Of the same lines, which queue for them.
  double hopper_per_reader = 0.00136;
  double hopper_per_team_doubling = 0.0199;
  // A cluster that starts cold waits for all its units to be free.
  double hopper_cold_cluster = 0.0408;
  // The steps after which loads and sums have half settled into a pipeline.
  double hopper_settling_steps = 40.3;
  // Per doubling: each block waits for the slowest.
  double hopper_team_slowdown = 0.00367;
  double hopper_per_block_per_unit = 0.124;

  // One tile of K.
  // And per 64 rows.
  double mma_per_column = 0.00119;
  // The least for a narrow tile.
  double step = 0.105;
  // Shared by the stages.
  double load_latency = 0.0898;
  double load_per_line = 4.73e-05;
  double load_per_narrow_line = 0.000434;
  // More, when it spans two cache lines.
  double load_per_line_crossing = 0.000984;
  double load_per_line_off_sector = 0.000533;
  double receive_per_kb = 0.00804;
  double l2_per_mb = 0.0684;
  // Per unit of the device.
  double l2_over_load = 0.934;
  // What shows of it, per turn of the ring.
  double memory_latency = 0.174;
  double decode = 0.18;
  double decode_per_consumer = 0.07;
  double promote_per_column = 0.0015;
  double pairs_per_kb = 0.0266;
  double pairs_alone_per_kb = 0.0209;
  double realign = 0.137;
  double realign_per_kb_per_consumer = 0.00305;
  double realign_per_kb = 0.0305;

  // One tile of C.
  double job = 0.429;
  double store_per_column = 0.00013;
  // The share that it adds.
  double store_second_consumer = 0.0145;
  double store_per_kb = 0.011;
  // More, when lines do not start on a cache line.
  double store_off_line_per_kb = 0.00141;
  double store_direct_per_column = 0.000995;
  double store_direct_transposed_per_column = 0.000636;
  double store_unaligned_per_column = 0.00384;
  double store_off_sector_per_column = 0.000325;
  double store_direct_unaligned_per_column = 0.00557;
  double store_transposed_per_column = 0.00141;
  double partial_sectors_per_million = 7.49;
  // More, for the last stores, which nothing hides.
  double partial_sectors_per_million_in_a_wave = 0.548;
  double cluster_sum = 0.0404;
  double cluster_sum_per_piece = 0.0476;
  double cluster_sum_per_kb = 0.0475;
  double cluster_sum_unaligned_per_kb = 0.00164;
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
