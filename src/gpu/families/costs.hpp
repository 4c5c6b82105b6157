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
  double read_share_of_nominal = 0.931;
  // More, for an operand that several teams read.
  double shared_over_read = 0.0714;
  double write_over_read = 1.03;

  // The second pass of a split along K.
  double second_pass = 0.945;
  double second_pass_per_piece = 0.00261;
  double second_pass_per_mb = 0.401;
  double second_pass_per_million_outputs = 54.5;

  // Repacking.
  double repack = 1.75;
  // Its reads, over reading at full speed.
  double repack_over_stream = 1.31;
  // More, for what does not stay in L2.
  double repack_spill_over_stream = 0.354;

  // The Hopper kernel: a launch.
  double hopper_launch = 0.987;
  // When it cannot start beside the previous kernel.
  double hopper_cold_start = 0.322;
  double hopper_cold_per_stage = 0.0266;
  double hopper_per_consumer = 0.0408;
  // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding = 0.0441;
  double hopper_crowding_when_full = 0.269;
  double hopper_crowding_in_clusters = 0.0171;
  // Of the same lines, which queue for them.
  double hopper_per_reader = 0.00132;
  double hopper_per_team_doubling = 0.00593;
  // A cluster that starts cold waits for all its units to be free.
  double hopper_cold_cluster = 0.0365;
  // The steps after which loads and sums have half settled into a pipeline.
  double hopper_settling_steps = 28.1;
  // Per doubling: each block waits for the slowest.
  double hopper_team_slowdown = 0.00302;
  // More, for teams of over two that go through several tiles.
  double hopper_large_team_slowdown = 0.0107;
  double hopper_per_block_per_unit = 0.147;

  // One tile of K.
  // And per 64 rows.
  double mma_per_column = 0.00116;
  // The least for a narrow tile.
  double step = 0.088;
  double step_per_team_doubling = 0.00711;
  // Shared by the stages.
  double load_latency = 0.104;
  double load_per_line = 5.86e-05;
  double load_per_narrow_line = 0.000413;
  // More, when it spans two cache lines.
  double load_per_line_crossing = 0.000967;
  double load_per_mn_line_crossing = 0.000994;
  double load_per_line_off_sector = 0.000528;
  double receive_per_kb = 0.00715;
  double receive_per_missing_kb = 0.00339;
  double receive_over_load = 0.0424;
  double shared_per_kb = 0.00272;
  double l2_per_mb = 0.066;
  // Per unit of the device.
  double l2_over_load = 0.965;
  // What shows of it, per turn of the ring.
  double memory_latency = 0.124;
  // Quantised weights and fp8. These three are from a few timings, and not fitted.
  double decode = 0.18;
  double decode_per_consumer = 0.07;
  double promote_per_column = 0.0015;
  // Unaligned lines.
  double pairs_per_kb = 0.0266;
  double pairs_alone_per_kb = 0.0217;
  double realign = 0.119;
  double realign_per_kb_per_consumer = 0.00344;
  double realign_per_kb = 0.0304;

  // One tile of C.
  double job = 0.42;
  double store_per_column = 0.000113;
  // The share that it adds.
  double store_second_consumer = 0.0172;
  double store_per_kb = 0.0109;
  // More, when lines do not start on a cache line.
  double store_off_line_per_kb = 0.00101;
  double store_direct_per_column = 0.00169;
  double store_direct_transposed_per_column = 0.000368;
  double store_unaligned_per_column = 0.00395;
  double store_pairs_per_column = 0.00512;
  double store_off_sector_per_column = 0.000405;
  double store_direct_unaligned_per_column = 0.00419;
  double store_transposed_per_column = 0.00148;
  double partial_sectors_per_million = 7.15;
  // More, for the last stores, which nothing hides.
  double partial_sectors_per_million_in_a_wave = 0.329;
  double cluster_sum = 0.0189;
  double cluster_sum_per_piece = 0.0489;
  double cluster_sum_per_kb = 0.0458;
  double cluster_sum_per_own_kb = 0.00742;
  double cluster_sum_unaligned_per_kb = 0.00145;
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
