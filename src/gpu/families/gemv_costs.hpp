// The constants of the matrix-vector kernel's cost model, in microseconds unless they are ratios.
// They predict back-to-back calls whose operands are not in L2.
//
// Fitted on an H100 80GB HBM3 with NVRTC 13.0; docs/tuning.md has the commands. On other devices
// the model scales with the number of compute units and the memory's speed.
#pragma once

namespace tilemul::gpu::gemv {

struct Costs {
  double read_share_of_nominal = 0.977;
  // Over what `Pieces` predicts.
  double second_pass_factor = 1;
  double launch = 0.884;
  // When it fills the device, so that the next cannot start beside it.
  double cold_start = 0.208;
  // A thread's wait for its loads.
  double round = 0.147;
  double chain_per_element = 0.00312;
  double block = 0.012;
  double per_shuffle = 0.000951;
  double per_group = 0.0158;
  // The issue slots that a warp takes, and below, that its work does.
  double warp = 0.000842;
  double warp_per_shuffle = 0.000868;
  double aligned_load = 0.0019;
  double shifted_load = 0.00159;
  double element_load = 0.00066;
  double per_kb_per_unit = 0.00585;
  // What each contiguous run of B costs beside its own.
  double run_overhead_bytes = 9.29;
  double unaligned_run_overhead_bytes = 15.5;
  double along_n_over_along_k = 1.01;
  double per_extra_round = 0.434;
  // The share that narrow blocks lose, over many rounds, as they drift apart in memory.
  double drift = 0.00108;
  // The share lost to a last wave that is not full.
  double ragged_wave = 0.113;
};

}  // namespace tilemul::gpu::gemv
