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
  double read_share_of_nominal = 0.832;
  double write_over_read = 1.18;

  // The second pass of a split along K.
  double second_pass = 0.847;
  double second_pass_per_mb = 0.815;
  double second_pass_per_million_outputs = 8.02;

  // Repacking.
  double repack = 0.88;
  double repack_over_stream = 2.07;  // Its reads, over reading at full speed.
  double repack_spill_over_stream = 0.292;  // More, for what does not stay in L2.

  // The Hopper kernel: a launch.
  double hopper_launch = 0.893;
  double hopper_cold_start = 0.0988;  // When it cannot start beside the previous kernel.
  double hopper_crowding = 0.404;    // When it can, the share by which its blocks pile up unevenly.
  double hopper_per_team_doubling = 0.0626;
  double hopper_per_block_per_unit = 0.738;

  // One tile of K.
  double mma_per_column = 0.00129;  // And per 64 rows.
  double step = 0.123;               // The least for a narrow tile.
  double load_latency = 0.273;        // Shared by the stages.
  double load_per_line = 0.000992;
  double load_per_line_crossing = 0.00064;  // More, when it spans two cache lines.
  double load_per_line_off_sector = 0.000421;
  double receive_per_kb = 0.0108;
  double l2_per_mb = 0.112;
  double realign = 0.174;
  double realign_per_kb_per_consumer = 0.0115;
  double realign_per_kb = 0.029;

  // One tile of C.
  double job = 0.177;
  double store_per_column = 0.000313;
  double store_per_kb = 0.0142;
  double store_direct_per_column = 0.00776;
  double store_direct_transposed_per_column = 0.00282;
  double store_unaligned_per_column = 0.00763;
  double store_transposed_per_column = 0.00374;
  double partial_sectors_per_million = 10.5;
  double cluster_sum = 0.124;
  double cluster_sum_per_piece = 0.05;
  double cluster_sum_per_kb = 0.0408;
  double cluster_sum_unaligned_per_kb = 0.00424;

  // The matrix-vector kernel.
  double gemv_launch = 1.07;
  double gemv_cold_start = 1.05;  // When it fills the device, so that the next cannot start beside it.
  double gemv_round = 0.441;       // A thread's wait for its loads.
  double gemv_chain_per_element = 0.00288;
  double gemv_block = 0.0241;
  double gemv_per_shuffle = 0.00134;
  double gemv_per_group = 0.00224;
  double gemv_warp = 0.00496;  // The issue slots that a warp takes, and below, that its work does.
  double gemv_warp_per_shuffle = 0.000163;
  double gemv_aligned_load = 0.00359;
  double gemv_shifted_load = 0.00901;
  double gemv_element_load = 0.00096;
  double gemv_per_kb_per_unit = 0.0124;
  double gemv_run_overhead_bytes = 11.1;  // What each contiguous run of B costs beside its own.
  double gemv_unaligned_run_overhead_bytes = 7.54;
  double gemv_along_n_over_along_k = 0.983;
  double gemv_per_extra_round = 0.116;
};

// The time of activities that overlap, though not perfectly: their 4-norm.
template <class... Times>
double overlapped(Times... times) {
  return std::sqrt(std::sqrt(((times * times * times * times) + ...)));
}

// The same, where a pipeline makes the overlap nearly perfect: their 8-norm.
template <class... Times>
double pipelined(Times... times) {
  return std::sqrt(overlapped((times * times)...));
}

}  // namespace tilemul::gpu
