// The constants of the Hopper kernel's cost model, in microseconds unless they are ratios. They
// predict back-to-back calls whose operands are not in L2.
//
// Fitted on an H100 80GB HBM3 with NVRTC 13.0; docs/tuning.md has the commands. On other devices
// the model scales with the number of compute units and the memory's speed.
#pragma once

namespace tilemul::gpu {

struct Costs {
  // Memory.
  double read_share_of_nominal = 0.911;
  // More, for an operand that several teams read.
  double shared_over_read = 0.0863;
  // The share of its speed that memory loses, by the share of units that ask for nothing.
  double memory_loss_when_idle = 0.0527;
  double write_over_read = 1.07;

  // The second pass of a split along K.
  double second_pass = 1.05;
  double second_pass_per_piece = 0.00286;
  double second_pass_per_mb = 0.371;
  double second_pass_per_million_outputs = 55.6;

  // Repacking.
  double repack = 1.56;
  // Its reads, over reading at full speed.
  double repack_over_stream = 1.4;
  // More, for what does not stay in L2.
  double repack_spill_over_stream = 0.187;

  // The Hopper kernel: a launch.
  double hopper_launch = 0.892;
  // When it cannot start beside the previous kernel.
  double hopper_cold_start = 0.199;
  double hopper_cold_per_stage = 0.0343;
  double hopper_per_consumer = 0.0707;
  // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding = 0.024;
  double hopper_crowding_when_full = 0.245;
  double hopper_crowding_in_clusters = 0.0448;
  // Of the same lines, which queue for them.
  double hopper_per_reader = 0.00145;
  double hopper_per_team_doubling = 0.0052;
  // A cluster that starts cold waits for all its units to be free.
  double hopper_cold_cluster = 0.0837;
  // The steps after which loads and sums have half settled into a pipeline.
  double hopper_settling_steps = 25.2;
  // Per doubling: each block waits for the slowest.
  double hopper_team_slowdown = 0.00265;
  // More, for teams of over two that go through several tiles.
  double hopper_large_team_slowdown = 0.00471;
  double hopper_per_block_per_unit = 0.12;

  // One tile of K.
  // And per 64 rows.
  double mma_per_column = 0.00116;
  // The least for a narrow tile.
  double step = 0.0993;
  double step_per_team_doubling = 0.00396;
  // Shared by the stages.
  double load_latency = 0.123;
  double load_per_line = 6.43e-05;
  double load_per_narrow_line = 0.000494;
  // More, when it spans two cache lines.
  double load_per_line_crossing = 0.00112;
  double load_per_mn_line_crossing = 0.00109;
  double load_per_line_off_sector = 0.000478;
  double receive_per_kb = 0.00749;
  double receive_per_missing_kb = 0.0046;
  double receive_over_load = 0.0399;
  double shared_per_kb = 0.00261;
  double l2_per_mb = 0.0615;
  // Per unit of the device.
  double l2_over_load = 0.953;
  // What shows of it, per turn of the ring.
  double memory_latency = 0.0405;
  double memory_latency_per_team_doubling = 0.0152;
  // Quantised weights and fp8. These three are from a few timings, and not fitted.
  double decode = 0.18;
  double decode_per_consumer = 0.07;
  double promote_per_column = 0.0015;
  // Unaligned lines.
  double pairs_per_kb = 0.0249;
  double pairs_alone_per_kb = 0.0201;
  double realign = 0.0378;
  double realign_per_kb_per_consumer = 0.00355;
  double realign_per_kb = 0.0326;

  // One tile of C.
  double job = 0.421;
  double store_per_column = 0.00015;
  // The share that it adds.
  double store_second_consumer = 0.0298;
  double store_per_kb = 0.0115;
  // More, when lines do not start on a cache line.
  double store_off_line_per_kb = 0.000682;
  double store_direct_per_column = 0.00217;
  double store_direct_transposed_per_column = 0.000227;
  double store_unaligned_per_column = 0.0038;
  double store_pairs_per_column = 0.00489;
  double store_off_sector_per_column = 0.000593;
  double store_direct_unaligned_per_column = 0.0116;
  double store_transposed_per_column = 0.00131;
  double partial_sectors_per_million = 7.25;
  // More, for the last stores, which nothing hides.
  double partial_sectors_per_million_in_a_wave = 0.192;
  double cluster_sum = 0.0141;
  double cluster_sum_per_piece = 0.0506;
  double cluster_sum_per_kb = 0.0491;
  double cluster_sum_per_own_kb = 0.00931;
  double cluster_sum_unaligned_per_kb = 0.00165;
};

}  // namespace tilemul::gpu
