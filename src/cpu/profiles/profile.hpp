// What the planner knows of a microarchitecture: limits and costs that were measured on it.
//
// The defaults serve any processor. They were measured on Zen 5 with AVX-512, and those for narrow
// tiles on Zen 3. A profile in profiles.cpp names only the fields in which it differs.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "cpu/profiles/costs.hpp"

namespace tilemul::cpu {

inline constexpr std::int64_t unlimited = std::int64_t{1} << 48;

struct Profile {
  const char* name;
  const char* processors;  // A shell pattern for `processor_id()`.

  // Caches. The last level's share is not asked for, since virtual machines report all of it.
  std::int64_t l1_share_bytes = 16 << 10;  // What stays in L1 while an operand streams through.
  std::int64_t l1_elements = 4096;         // A B of this size stays in L1, whatever its strides.
  int l1_ways = 12;
  int l2s_in_last_cache = 16;        // One core's share of the last level, in sizes of L2.
  bool l2_sets_by_low_bits = false;  // Rows a power of two apart then share a few L2 sets.

  // The hardware prefetcher.
  std::int64_t prefetcher_streams = unlimited;  // The pages that it follows at once.
  int unaided_rows = 0;                         // It alone feeds tiles with this many rows of A,
  int unaided_cols = 0;                         // or with this many columns of B, even from memory.

  // Software prefetching, of operands that are larger than this many L2 caches together. It slows
  // a pass that the hardware would have fed, and the more so the less arithmetic hides it.
  double prefetch_amx_l2s = 0.75;
  double prefetch_tile_l2s = 2;
  double prefetch_streamed_l2s[3] = {12, 6, 1};  // From 1, 16 and 32 rows of A on.
  double prefetch_c_l2s = 12;
  int least_prefetched_k = 64;  // Shorter rows of A are over before the next ones arrive.

  // The most rows of A for each skinny kernel. Beyond them tiles win, even if they transpose B.
  int dot_rows = 12;
  int dot_rows_from_memory = 6;  // Tiles load less, which leaves more buffers for the misses.
  int narrow_dot_rows_from_memory = 10;
  int quantized_dot_rows = 8;  // The dot kernel decodes B again for every four rows.
  int short_dot_rows = 44;
  int distant_short_dot_rows = 29;  // For a B of more than
  int distant_short_dot_l2s = 4;    // this many L2 caches.
  int crowded_axpy_rows = 3;        // The axpy kernel otherwise takes one row,
  int two_axpy_rows_per_l2 = 8;     // or two if L2 holds fewer than this many such B,
  int four_axpy_rows_l2s = 2;       // or four if B exceeds this many L2 caches.
  int least_axpy_k = 32;            // A shorter K does not repay clearing and storing its sums.

  // The most rows of A for which tiles read B in place. More rows repay packing it.
  int streamed_rows = 192;
  int resident_rows = 256;
  int resident_rows_on_whole_lines = 512;  // B's rows are a multiple of a vector apart.
  int resident_rows_on_one_set = 48;       // B's rows evict each other from L1.
  int narrow_tile_rows = 63;               // See `has_narrow_tiles` and `crowds_tiles`.
  int crowded_tile_rows = 19;
  int widening_rows = 16;              // Of f16 or bf16, which each strip widens anew,
  int widening_rows_beside_pairs = 8;  // where packed tiles have a dot-product instruction,
  int widening_rows_beside_amx = 4;    // or AMX.

  // From this many rows for each thread, a B whose vectors straddle cache lines is packed.
  std::int64_t least_aligning_rows = unlimited;

  // Tiles read A in place unless it serves more columns of B than this.
  int strided_a_cols = 256;  // Each step of K reads another cache line of A.
  int amx_a_cols = 96;       // AMX reads unaligned rows from beyond L1 at half speed.

  // Blocks of K. f32 2048^3 runs at 185, 203 and 210 GFLOP/s with 256, 512 and 1024 words.
  std::int64_t kc_words = 1024;
  int streamed_depth = 128;  // In rows of B, for wide, narrow and crowded tiles.
  int narrow_streamed_depth = 32;
  int crowded_streamed_depth = 16;

  // Up to this K the time goes in writing C, and longer rows of it are written faster.
  int long_row_k = 0;

  // Tiny products. Below these cycles, weighing another method takes longer than it could save.
  int negligible_cycles = 300;
  int negligible_cycles_with_packing = 200;
  int tiny_few_dots = 32;    // Up to this many elements of C, dot products are always quickest.
  int tiny_short_side = 32;  // The most rows for short_dot, and the least columns for axpy.
  int least_tiny_dot_k = 9;  // A shorter K does not repay adding up the lanes.
  // Of leaving a product to the nest, which transposes it, in multiply-adds of a vector.
  int transposing_cost = 2048;
  int transposing_cost_per_row = 8;

  // Threads, in cycles of work.
  std::int64_t least_shared_cycles = 16000;  // Less does not repay a second, distant core.
  double cycles_per_thread = 5000;           // Each thread needs this much to repay its hiring.
  double cycles_per_hire = 600;              // The caller hires its workers one after the other.
  double cycles_to_wake = 150000;            // A sleeping worker takes this long to join in.
  double cycles_per_task = 2000;             // This hides the atomic operation that claims a task.
  double cycles_to_cooperate = 15000;  // For each thread, to repay the barriers between stages,
  double cycles_to_share_packing = 750000;  // and for few threads, reading what another has packed.
  int least_cooperative_k = 32;  // With less, the time goes in writing C, whose lines would move.

  Costs costs{};
};

// The last one is the default, which matches every processor.
std::span<const Profile> profiles();

// The first that matches.
const Profile& profile_for(const std::string& processor_id);

}  // namespace tilemul::cpu
