// The last step of planning: blocks that fit the caches, and the scratch memory for them.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cpu/gemm.hpp"
#include "cpu/plan/plan.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// These keep a thread's scratch memory under `most_scratch_bytes`, with room for split-K.
constexpr int64_t most_sums_bytes = 17'000'000;  // 2048^2 of f32 and a little.
constexpr int64_t most_packed_a_bytes = 9'000'000;
constexpr int64_t most_l2_bytes = 4 << 20;

constexpr int64_t page_bytes = 4096;

// From this many rows of A on, arithmetic hides most of the time that B takes to arrive.
constexpr int64_t busy_rows = 32;

// Even blocks of K that hold whole chains, or that share one, in multiples of `step`.
int64_t block_of_k(const Plan& plan, int64_t most, int64_t step) {
  const int64_t chain_k = chain_length(plan);
  if (plan.slice_k <= most) return plan.slice_k;
  const int64_t whole = std::max(chain_k, step);
  if (std::max(most, step) >= chain_k)
    return even_block(plan.slice_k, std::max(most & -whole, whole), whole);
  return even_block(std::min(plan.slice_k, chain_k), most, step);
}

// Whether the sums of a chain must wait in memory, beside the totals of earlier ones.
bool interrupts_chains(const Plan& plan, int64_t kc) {
  if (plan.method == Method::axpy) return plan.slice_k > chain_steps;
  return kc < chain_length(plan) && chain_length(plan) < plan.slice_k;
}

Blocking block_skinny(const Plan& plan, const Problem& p, const Machine& machine) {
  constexpr int64_t most_k = 16384;  // It decides the order of the sums.
  const Kernels& kernels = *plan.kernels;
  const int64_t kc = std::min(plan.slice_k, most_k);
  const int64_t in_l1 = machine.profile->l1_share_bytes >> __builtin_ctz(kernels.sum_bytes);
  const auto blocks = [&](int64_t nc, int64_t dot_k) {
    return Blocking{p.m, nc, kc, dot_k, nc, nc, p.m};
  };
  if (p.m == 1 || is_axpy(plan.method))  // The sums stay in L1.
    return blocks(even_block(plan.sub_n, p.m == 1 ? in_l1 : 2 * in_l1 / p.m, line_elements), kc);
  const bool one_pass = p.m <= skinny_kernels(kernels, plan.method).rows;
  if (plan.method == Method::short_dot) {
    // The kernel packs A anew for each block of B, which a later pass should find in L2.
    constexpr int64_t least = 64;
    constexpr int64_t most = 1024;
    const int64_t columns = one_pass ? most : machine.l2_bytes / 2 / (kc * kernels.sum_bytes);
    return blocks(even_block(plan.sub_n, std::clamp(columns, least, most), 8), kc);
  }
  // Reading A from L2 would take buffers that B's misses need. But narrow vectors gain more by
  // reading B in long runs: on Zen 3, 4 x 4096 x 4096 takes 2.8 ms rather than 3.8.
  const int64_t room = has_narrow_tiles(kernels) && !p.quantized() ? 8 * in_l1 : 3 * in_l1 / 2;
  const int64_t step = std::max<int64_t>(cache_line_bytes, k_grain(plan, p));
  const int64_t dot_k = p.m * kc <= 2 * in_l1 ? kc : even_block(kc, room / p.m, step);
  // A second pass, for more rows, should find B in L2.
  const int64_t columns = one_pass
                              ? 5 * rows_in_common
                              : round_up(machine.l2_bytes / 8 / (dot_k * kernels.input_bytes) + 1,
                                         std::lcm(12, kernels.n_grain));
  return blocks(std::min(columns, plan.sub_n), dot_k);
}

// Only K decides where it is cut, so a row's bits do not depend on the other rows.
Blocking block_quantized_a(const Plan& plan, const Problem& p, const Machine& machine) {
  constexpr int64_t most_k = 32768;     // `most_quantized_rows` then fit `most_packed_a_bytes`.
  constexpr int64_t most_dot_k = 4096;  // A pass's rows of A then take 176 KiB of L2.
  constexpr int64_t most_panels = 128;  // A row's sums then take 4 KiB.
  const int64_t kc = even_block(plan.slice_k, most_k, QuantizedBlock::k);
  const int64_t dot_k = even_block(kc, most_dot_k, QuantizedBlock::k);
  // A second pass, for more rows, should find B in L2.
  const int64_t in_l2 = machine.l2_bytes / 4 / QuantizedBlock{p.b_format}.panel_bytes(dot_k);
  const bool one_pass = plan.sub_m <= plan.kernels->dot.rows;
  const int64_t panels = one_pass ? most_panels : std::clamp<int64_t>(in_l2, 1, most_panels);
  const int64_t nc = std::min(panels * QuantizedBlock::n, plan.sub_n);
  return {plan.sub_m, nc, kc, dot_k, nc, nc, plan.sub_m};
}

// The rows in a block of a streamed B that several strips read.
int64_t streamed_depth(const Plan& plan, const Problem& p, const Machine& machine) {
  const Profile& profile = *machine.profile;
  const int64_t row_bytes = p.b.row_stride * plan.kernels->input_bytes;
  int64_t rows = crowds_tiles(*plan.kernels, row_bytes) ? profile.crowded_streamed_depth
                 : has_narrow_tiles(*plan.kernels)      ? profile.narrow_streamed_depth
                                                        : profile.streamed_depth;
  const int64_t apart = std::max<int64_t>(
      (std::abs(row_bytes) + cache_line_bytes / 2) & -cache_line_bytes, cache_line_bytes);
  // This block and the next may fill half of the L2 sets that their rows fall on.
  if (profile.l2_sets_by_low_bits)
    rows = std::min(rows, round_up(machine.l2_bytes / 4 / (apart & -apart), steps_per_prefetch));
  // Each page of a distant B is a stream, and unaided tiles leave a quarter of those to A and C.
  // Tiles that prefetch for themselves gain nothing by cutting a K of two such blocks.
  const bool unaided = p.m <= profile.unaided_rows;
  if (p.m < busy_rows && (unaided || p.k > 2 * profile.prefetcher_streams) &&
      p.k > 2 * machine.l2_bytes * plan.threads / plan.kernels->input_bytes / p.n) {
    const int64_t streams = std::min(profile.prefetcher_streams * (unaided ? 3 : 4) / 4, rows);
    rows = std::min(rows, streams * std::max<int64_t>(page_bytes / apart, 1));
  }
  return std::max<int64_t>(rows, steps_per_prefetch);
}

Blocking block_streamed(const Plan& plan, const Problem& p, const Machine& machine) {
  const int64_t input_bytes = plan.kernels->input_bytes;
  const int64_t l1_bytes = machine.profile->l1_share_bytes;
  // One strip reads B fastest in a few long rows, with its sums in the L1 cache. On Zen 5, B evicts
  // 24 KiB of sums, which costs up to a quarter, and 16 KiB makes a narrow type's rows too short.
  // More strips would spend too long loading and storing their sums, so they take deep blocks, an
  // eighth of the L2 cache.
  const bool one_strip = plan.prefetch && p.m <= plan.tiling.mr;
  const int64_t depth = one_strip ? steps_per_prefetch : streamed_depth(plan, p, machine);
  const int64_t columns = one_strip ? l1_bytes * 5 / 4 / plan.kernels->sum_bytes / p.m
                                    : machine.l2_bytes / 8 / depth / input_bytes;
  const int64_t nc =
      even_block(plan.sub_n, std::max<int64_t>(columns, plan.tiling.nr), plan.tiling.nr);
  // Short rows need more of them to make a block worth its overhead.
  const int64_t rows = std::max(depth, round_up(l1_bytes / (nc * input_bytes), steps_per_prefetch));
  return {plan.sub_m, nc, block_of_k(plan, rows, steps_per_prefetch), 0, nc, nc, plan.sub_m};
}

// The rows in a task, where each cooperating thread has `rows_each` of a block to do.
int64_t task_rows(const Plan& plan, const Problem& p, int64_t rows_each) {
  constexpr int64_t tasks_each = 16;
  const int mr = plan.tiling.mr;
  if (uses_amx(plan.tiling)) {
    // Each task sets the unit up. But long rows of sums that await their epilogue would leave L1.
    constexpr int64_t short_row = 256;
    const int64_t strips = p.output == plan.kernels->sum_type || plan.sub_n <= short_row ? 4 : 1;
    return mr *
           (plan.cooperative ? std::min(strips, ceil_div(rows_each, tasks_each * mr)) : strips);
  }
  // Fewer rows of so little work would take no longer than setting their task up.
  const bool slight = plan.sub_n <= line_elements && plan.slice_k <= line_elements / 2;
  if (!plan.cooperative) return rows_in_common * (slight ? 8 : 1);
  // A transposed C is stored in whole squares.
  const int64_t step = p.c.col_stride == 1 ? mr : std::lcm(mr, plan.kernels->lanes);
  return std::min(rows_in_common, round_up(ceil_div(rows_each, tasks_each), step));
}

Blocking block_tiles(const Plan& plan, const Problem& p, const Machine& machine) {
  const Profile& profile = *machine.profile;
  const Tiling& tiling = plan.tiling;
  // A B of 256 KiB at most is one block, and its product may be too short for the divisions below.
  constexpr int64_t small_side = 256;
  if (!plan.cooperative && plan.sub_n <= small_side / 2 && plan.slice_k <= small_side &&
      plan.sub_m <= 8 * small_side) {
    const int64_t n = plan.sub_n;
    return {plan.sub_m, n, plan.slice_k, 0, n, n, std::min(plan.sub_m, task_rows(plan, p, 0))};
  }
  const int64_t word_bytes = plan.kernels->sum_bytes;
  const int64_t depth = tiling.kernels->depth;
  const int64_t threads = plan.cooperative ? plan.threads : 1;
  const bool long_rows = p.k <= profile.long_row_k && p.m >= rows_in_common &&
                         p.c.col_stride == 1 && p.output == plan.kernels->sum_type &&
                         !needs_epilogue(p) && !uses_amx(tiling);
  // Packed A serves two pages of each row of sums, which makes its cost small.
  const int64_t most_slab_n = (long_rows ? 16 : 2) * page_bytes / word_bytes;

  // B's block fills half of L2. Returning to C costs more than reading A again, so the block is
  // deep, and a narrow B leaves room for more of K. But with few rows the time goes in reading B,
  // whose long rows are read faster.
  Blocking b;
  const int64_t block_words = machine.l2_bytes / 2 / word_bytes;
  const bool shallow =
      p.m <= 2 * busy_rows && !plan.pack_a && p.b.col_stride == 1 && p.n >= profile.kc_words;
  const int64_t usual_words = std::clamp<int64_t>(
      machine.l2_bytes / 1024, amx_steps, shallow ? profile.streamed_depth : profile.kc_words);
  const int64_t most_words = std::clamp(block_words / round_up(plan.sub_n, tiling.nr), usual_words,
                                        plan.pack_a ? usual_words : 4 * profile.kc_words);
  b.kc =
      block_of_k(plan, most_words * depth, std::max<int64_t>(amx_steps * depth, k_grain(plan, p)));
  const int64_t most_nc = std::clamp<int64_t>(block_words * depth / b.kc, tiling.nr, most_slab_n);

  // Each thread gets a block of its own, unless that is so narrow that A's traffic would dominate.
  const int64_t narrowest = plan.sub_m >= plan.sub_n ? small_side : tiling.nr;
  const int64_t blocks = std::clamp<int64_t>(plan.sub_n / std::min(narrowest, most_nc), 1, threads);
  b.group_n = even_block(
      plan.sub_n, std::min(blocks * round_up(most_nc - tiling.nr + 1, tiling.nr), 2 * most_slab_n),
      tiling.nr);
  b.nc = blocks == 1 ? b.group_n : round_up(ceil_div(b.group_n, blocks), tiling.nr);

  // Packed A serves all the groups of a slab.
  b.slab_n = plan.pack_a && b.group_n < most_slab_n
                 ? std::min(plan.sub_n, most_slab_n / b.group_n * b.group_n)
                 : b.group_n;
  int64_t most_rows = most_sums_bytes / padded_stride(b.slab_n * word_bytes);
  if (interrupts_chains(plan, b.kc)) most_rows /= 2;
  if (plan.pack_a)
    most_rows = std::min(most_rows, most_packed_a_bytes / padded_stride(b.kc / depth * word_bytes));
  b.slab_m = even_block(plan.sub_m, most_rows, std::lcm(rows_in_common, tiling.mr));
  b.mc = std::min(task_rows(plan, p, ceil_div(b.slab_m * blocks, threads)), b.slab_m);
  return b;
}

SumsIn place_sums(const Plan& plan, const Problem& p) {
  const bool sliced = plan.k_slices > 1;  // The subproblem's C is then a dense buffer of sums.
  const Scalars scalars{p.epilogue.alpha, p.epilogue.beta};
  if (is_skinny(plan.method)) {
    // The dot kernel stores its sums one by one, so any strides will do, but it does not scale
    // them.
    const bool finished =
        p.output == plan.kernels->sum_type && is_unscaled(scalars) && !needs_epilogue(p);
    const bool reaches_c =
        plan.method == Method::dot || (plan.method == Method::short_dot &&
                                       (sliced || p.c.row_stride == 1 || p.c.col_stride == 1));
    return reaches_c && (sliced || finished) ? SumsIn::c : SumsIn::thread;
  }
  if (p.epilogue.triangle) return plan.blocking.kc >= plan.slice_k ? SumsIn::thread : SumsIn::slab;
  const bool c_is_free = !p.epilogue.may_read_c();
  const bool c_takes_sums =
      sliced || (p.c.col_stride == 1 && size_of(p.output) == plan.kernels->sum_bytes &&
                 (c_is_free || (!needs_epilogue(p) && applies_scalars(plan.tiling))));
  if (plan.blocking.kc >= plan.slice_k) return c_takes_sums ? SumsIn::c : SumsIn::thread;
  // Streaming returns to the sums so often that they need a stride that suits the caches.
  const bool revisited = plan.method == Method::streamed;
  return c_takes_sums && (c_is_free || sliced) && !revisited ? SumsIn::c : SumsIn::slab;
}

ScratchLayout lay_out_scratch(const Plan& plan) {
  const Blocking& b = plan.blocking;
  const int64_t word_bytes = plan.kernels->sum_bytes;
  const int64_t words = plan.method == Method::packed ? words_for(plan.tiling, b.kc) : b.kc;
  ScratchLayout layout;
  if (plan.pack_a) {
    layout.a_row_stride = padded_stride(is_skinny(plan.method) ? skinny_a_bytes(*plan.kernels, b.kc)
                                                               : words * word_bytes);
    layout.b_offset = layout.sums_offset = b.slab_m * layout.a_row_stride;
  }
  if (plan.method == Method::packed || plan.aligns_b)
    layout.sums_offset += whole_lines(round_up(b.group_n, plan.tiling.nr) * words * word_bytes);
  layout.bytes = layout.sums_offset;
  if (plan.sums_in == SumsIn::slab) {
    layout.sums_row_stride = padded_stride(b.slab_n * word_bytes);
    layout.bytes += b.slab_m * layout.sums_row_stride;
  } else if (plan.sums_in == SumsIn::thread) {
    layout.sums_row_stride = padded_stride(b.nc * word_bytes + cache_line_bytes);
    layout.bytes += (plan.cooperative ? plan.threads : 1) * b.mc * layout.sums_row_stride;
  }
  if (interrupts_chains(plan, b.kc)) {
    layout.chain_offset = layout.bytes;
    layout.chain_row_stride =
        is_skinny(plan.method) ? layout.sums_row_stride : padded_stride(b.slab_n * word_bytes);
    layout.bytes += b.slab_m * layout.chain_row_stride;
  }
  return layout;
}

// The size of the operands, in L2 caches, beyond which the kernels prefetch them.
double prefetch_limit(const Plan& plan, const Problem& p, const Profile& profile) {
  if (is_skinny(plan.method)) return profile.l2s_in_last_cache;
  if (uses_amx(plan.tiling)) return profile.prefetch_amx_l2s;
  if (plan.method != Method::streamed)
    return p.n <= profile.unaided_cols || p.k < profile.least_prefetched_k
               ? never
               : profile.prefetch_tile_l2s;
  if (p.m <= profile.unaided_rows) return never;
  return profile.prefetch_streamed_l2s[std::min(p.m, busy_rows) / (busy_rows / 2)];
}

// Packing a B that is read from beyond L1 changes no bit, since the same kernels multiply it.
bool repays_aligning_b(const Plan& plan, const Profile& profile) {
  if (plan.method != Method::resident && plan.method != Method::streamed) return false;
  if (plan.cooperative && plan.brief) return false;  // It would wait for other cores' packing.
  const int64_t word_bytes = plan.kernels->sum_bytes;
  return plan.kernels->input_bytes == word_bytes && !has_narrow_tiles(*plan.kernels) &&
         plan.sub_m >= profile.least_aligning_rows * (plan.cooperative ? plan.threads : 1) &&
         plan.blocking.kc * plan.blocking.nc * word_bytes > 5 * profile.l1_share_bytes / 2;
}

}  // namespace

void fit_to_caches(Plan& plan, const Problem& problem, Machine machine, double matrix_bytes) {
  const Profile& profile = *machine.profile;
  const double size_in_l2s = matrix_bytes / static_cast<double>(machine.l2_bytes);
  plan.prefetch = size_in_l2s > prefetch_limit(plan, problem, profile);
  plan.in_l2 = size_in_l2s <= 1;
  machine.l2_bytes = std::min(machine.l2_bytes, most_l2_bytes);
  plan.blocking = quantizes_a(*plan.kernels)        ? block_quantized_a(plan, problem, machine)
                  : is_skinny(plan.method)          ? block_skinny(plan, problem, machine)
                  : plan.method == Method::streamed ? block_streamed(plan, problem, machine)
                                                    : block_tiles(plan, problem, machine);
  plan.aligns_b = repays_aligning_b(plan, profile);
  plan.sums_in = place_sums(plan, problem);
  plan.prefetch_sums = plan.method != Method::streamed && plan.sums_in != SumsIn::thread &&
                       size_in_l2s > profile.prefetch_c_l2s;
  plan.nest = lay_out_scratch(plan);
}

}  // namespace tilemul::cpu
