// What the planners know of a GPU architecture: what it can do, and what that costs. The defaults
// suit any GPU: no optional instruction, and an H100's thresholds and costs, which the models scale
// by a card's SMs, clock and bandwidth.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "gpu/profiles/costs.hpp"

namespace tilemul::gpu {

struct Features {
  bool cp_async = false;  // Copies to shared memory run while the warp multiplies.
  bool ldmatrix = false;  // Fragments are laid out as `mma.sync` wants, and `ldmatrix` loads them.
  bool k_major_panels = false;  // A lane loads its fragments as runs along K, and cannot transpose.
  bool is_baseline = false;     // See `as_baseline`.
  bool clusters = false;
  bool wgmma = false;  // With TMA.
  // The compiler needs fewer registers for the same kernel, as NVIDIA's does from sm_90.
  bool spare_registers = false;
  // The compiler loads the fragments of several steps of an FMA kernel at once.
  bool early_loads = false;
  bool grids_of_32_bits = false;  // A launch has fewer than 2^32 threads in all.
};

// What one SM holds at once, beside its shared memory.
struct SmLimits {
  int registers = 65536;  // Of 32 bits.
  int threads = 1536;
  int blocks = 16;
  int reserved_shared_bytes = 1024;  // That the driver adds to each block's.
  int schedulers = 4;                // A block with fewer warps leaves some idle.
};

// Peak multiply-adds in a clock of one SM. 0 where the portable kernel has no such instruction.
struct Rates {
  double fma_f32 = 128;
  double fma_f64 = 2;
  double mma_f64 = 0;
  double mma_f32 = 0;
  double mma_tf32 = 0;
  double mma_f16 = 0;  // And bf16.
  double mma_fp8 = 0;
  double mma_i8 = 0;
};

// Where one choice overtakes another. These are measured one by one, and not fitted. Turnovers are
// the bytes of A and B over those of L2.
struct Thresholds {
  // What memory delivers between two kernels. A load that catches up with its prefetch is slower
  // than one that had none.
  std::int64_t head_start_bytes = 4'400'000;

  // ---- The passes of complex products, triangles and residues
  double pass_launch_us = 2.5;
  double pass_share_of_memory = 0.7;  // Of its nominal rate.

  // ---- The Hopper kernel
  // The SMs that clusters of each size leave idle. A cluster lies within one GPC, whose size
  // differs from card to card, and counting on too many SMs would cost a whole wave.
  std::array<int, 9> idle_sms{0, 0, 0, 15, 12, 22, 30, 27, 12};
  // Below this, a copy gains more by letting the product start early than by its L1.
  double brief_copy_turnovers = 0.2;
  // Above this, a product evicts what the next one prefetched at its start.
  double late_turnovers = 1.0 / 3;
  // Above this, operands stream from memory, and gain less by multicast.
  double streaming_turnovers = 0.5;
  // Above this, an early start gains too little to risk two blocks on one SM, in any grid.
  double crowding_turnovers = 0.9;
  // The tiles of K in an SM from which a multicast cluster saves more than it costs to start.
  int multicast_k_tiles = 64;
  // The bytes that a block has yet to load when it lets the next kernel start: about 2 us of them.
  int lead_bytes = 75'000;

  // ---- The matrix-vector kernel
  // The share of the SMs that clusters of more than two blocks use: 112 of 132.
  double sm_share_of_clusters = 0.85;
  // A smaller product is over before the next could be launched, so it allows that at once.
  std::int64_t brief_bytes = 1'500'000;

  // ---- The portable kernel
  // A shorter split-K slice saves less than the second pass costs.
  std::int64_t shortest_slice = 128;
};

struct Profile {
  Features has{};
  SmLimits sm{};
  Rates rates{};
  // AMD's Infinity Cache, which its driver does not report. Apple's system cache grows with the
  // chip, so its driver gives that as the L2.
  std::int64_t l3_bytes = 0;
  Thresholds thresholds{};
  Costs costs{};
};

// For any name of an architecture, even one that is newer than this release.
const Profile& profile_for(std::string_view arch);

}  // namespace tilemul::gpu
