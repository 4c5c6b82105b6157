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
  double read_share_of_nominal = 0.999;
  double write_over_read = 0.78;

  // The second pass of a split along K.
  double second_pass = 0.923;
  double second_pass_per_piece = 0.00432;
  double second_pass_per_mb = 0.507;
  double second_pass_per_million_outputs = 19.9;

  // Repacking.
  double repack = 1.23;
  double repack_over_stream = 1.65;  // Its reads, over reading at full speed.
  double repack_spill_over_stream = 0.889;  // More, for what does not stay in L2.

  // The Hopper kernel: a launch.
  double hopper_launch = 0.905;
  double hopper_cold_start = 0.308;  // When it cannot start beside the previous kernel.
  double hopper_crowding = 0.116;    // When it can, the share by which its blocks pile up unevenly.
  double hopper_crowding_when_full = 0.222;
  double hopper_per_reader = 0.00274;  // Of the same lines, which queue for them.
  double hopper_per_team_doubling = 0.058;
  double hopper_per_block_per_unit = 0.224;

  // One tile of K.
  double mma_per_column = 0.000904;  // And per 64 rows.
  double step = 0.0794;               // The least for a narrow tile.
  double load_latency = 0.079;        // Shared by the stages.
  double load_per_line = 6.75e-05;
  double load_per_narrow_line = 0.000305;
  double load_per_line_crossing = 0.000644;  // More, when it spans two cache lines.
  double load_per_line_off_sector = 0.000613;
  double receive_per_kb = 0.00786;
  double l2_per_mb = 0.0613;
  double l2_over_load = 1.15;  // Per unit of the device.
  double memory_latency = 0.027;  // What shows of it, per turn of the ring.
  double realign = 0.135;
  double realign_per_kb_per_consumer = 0.00962;
  double realign_per_kb = 0.0291;

  // One tile of C.
  double job = 0.188;
  double store_per_column = 0.00167;
  double store_second_consumer = 0.0527;  // The share that it adds.
  double store_per_kb = 0.0164;
  double store_direct_per_column = 0.00489;
  double store_direct_transposed_per_column = 0.00273;
  double store_unaligned_per_column = 0.00817;
  double store_transposed_per_column = 0.000484;
  double partial_sectors_per_million = 6.45;
  double cluster_sum = 0.141;
  double cluster_sum_per_piece = 0.0558;
  double cluster_sum_per_kb = 0.0444;
  double cluster_sum_unaligned_per_kb = 0.00197;

  // The matrix-vector kernel.
  double gemv_launch = 0.848;
  double gemv_cold_start = 0.283;  // When it fills the device, so that the next cannot start beside it.
  double gemv_round = 0.214;       // A thread's wait for its loads.
  double gemv_chain_per_element = 0.00578;
  double gemv_block = 0.00947;
  double gemv_per_shuffle = 0.000905;
  double gemv_per_group = 0.01;
  double gemv_warp = 0.00145;  // The issue slots that a warp takes, and below, that its work does.
  double gemv_warp_per_shuffle = 0.000545;
  double gemv_aligned_load = 0.00225;
  double gemv_shifted_load = 0.00484;
  double gemv_element_load = 0.000829;
  double gemv_per_kb_per_unit = 0.0066;
  double gemv_run_overhead_bytes = 8.67;  // What each contiguous run of B costs beside its own.
  double gemv_unaligned_run_overhead_bytes = 9.82;
  double gemv_along_n_over_along_k = 1.04;
  double gemv_per_extra_round = 0.378;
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
