#include "cpu/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <numeric>

#include "core/arithmetic.hpp"
#include "cpu/matrix.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// Whole tiles of 6 and 8 rows, whole transposed squares, and whole groups of 3 and 4 dots.
constexpr int64_t rows_in_common = 48;

// These keep a thread's workspace under 32 MiB, with room for the parts of k.
constexpr int64_t most_sums_bytes = 17'000'000;  // 2048^2 of f32 and a little.
constexpr int64_t most_packed_a_bytes = 9'000'000;
constexpr int64_t most_l2_bytes = 4 << 20;

// Packed A serves this much of a row of sums, which makes its cost small.
constexpr int64_t slab_row_bytes = 8192;

// What may be counted on to stay in an L1 cache while an operand streams through it.
constexpr int64_t l1_share_bytes = 16 << 10;

// Measured on Zen 5: a second thread repays its hiring from twice this many cycles on.
constexpr int64_t cycles_per_thread = 5000;

// Hiring is serial, so t threads cost about t times this, and save cycles / t.
constexpr double cycles_per_hire = 600;

// A sleeping thread needs about this long to join in.
constexpr double cycles_to_wake = 150000;

// A task of this length hides the atomic operation that claims it.
constexpr double cycles_per_task = 2000;

// The length of the fewest equal blocks, each a multiple of `step`, of about `most` or less.
int64_t even_block(int64_t length, int64_t most, int64_t step) {
  if (length <= most) return length;
  return round_up(ceil_div(length, ceil_div(length, most)), step);
}

// An odd number of cache lines, so that rows fall on different sets of the caches.
int64_t padded_stride(int64_t bytes) {
  return (ceil_div(bytes, cache_line_bytes) | 1) * cache_line_bytes;
}

// Splits a long k where C alone would leave 64 cores short of work. The shape decides, not the
// threads, so the bits are the same for all.
void split_k(Plan& plan, const Problem& p) {
  constexpr int64_t wanted_pieces = 64;
  constexpr int64_t largest_c = 1 << 16;
  constexpr int64_t least_products = 1 << 16;  // In a part, or it is not worth a task.
  if (p.k < 256 || p.batch > 1 || p.m * p.n > largest_c || plan.cycles < cycles_per_thread) return;
  const bool dots = plan.method == Method::dots;
  const int64_t pieces =
      dots ? ceil_div(p.n, 8) : ceil_div(p.m, rows_in_common) * ceil_div(p.n, 512);
  // Adding a part must cost little beside computing it.
  const int64_t long_enough = dots ? 2048 : std::clamp<int64_t>(64 * p.m, 128, 1024);
  const int64_t shortest = std::max(long_enough, least_products / (p.m * p.n));
  const auto most = static_cast<std::uint64_t>(std::min(wanted_pieces / pieces, p.k / shortest));
  if (most < 2) return;
  plan.part_k = round_up(ceil_div(p.k, static_cast<int64_t>(std::bit_floor(most))), 32);
  plan.k_parts = ceil_div(p.k, plan.part_k);
  plan.parts_bytes = plan.k_parts * p.m * round_up(p.n * plan.kernels->sum_bytes, cache_line_bytes);
}

// Pieces that lie side by side share cache lines of C, and may be uneven. Pieces one above the
// other each read, and perhaps pack, all of B.
bool cuts_columns(const Plan& plan, const Problem& p, int64_t cuts) {
  if (plan.method == Method::rows || p.m < 8 * cuts) return true;
  if (plan.method == Method::resident) return false;
  return p.n >= 2 * p.m || (p.n >= p.m && p.n % (cuts * plan.tiling.nr) == 0);
}

// Cuts each matrix or part into at least `cuts` pieces.
void cut_pieces(Plan& plan, const Problem& p, int64_t cuts) {
  if (plan.method == Method::scale) {
    plan.piece_m = ceil_div(p.m, cuts);
  } else if (plan.method == Method::dots) {
    // Long products lose nothing by more pieces, which even out the threads.
    plan.piece_n =
        std::min(p.n, round_up(ceil_div(p.n, plan.brief ? cuts : 8 * cuts), p.n < 96 ? 4 : 12));
  } else if (cuts_columns(plan, p, cuts)) {
    const int64_t step = sweeps(plan.method) ? 32 : plan.tiling.nr;
    plan.piece_n = std::min(p.n, round_up(ceil_div(p.n, cuts), step));
  } else {
    plan.piece_m = ceil_div(p.m, cuts);
  }
}

// Chooses the threads, and how they share the work.
void share_work(Plan& plan, const Problem& p, double cycles, int most_threads) {
  const double per_thread = cycles_per_thread;
  if (most_threads == 1 || cycles < 2 * per_thread) return;
  const double useful = std::min(cycles / per_thread, std::sqrt(cycles / cycles_per_hire));
  plan.threads = static_cast<int>(
      std::min<double>(std::min(most_threads, max_threads), std::max(useful, 2.0)));
  plan.brief = cycles < cycles_to_wake;

  const int64_t whole = p.batch * plan.k_parts;
  const double cycles_each = cycles / static_cast<double>(whole);
  plan.pieces_per_task = 1 + static_cast<int64_t>(cycles_per_task / cycles_each);
  const bool enough = whole % plan.threads == 0 || whole >= 8 * int64_t{plan.threads};
  if (enough || plan.method == Method::tiny) return;

  // A team evens out its threads, and packs nothing twice. It meets once for each packed operand
  // and block of k, and a meeting takes about as long as hiring.
  const bool meets = plan.method == Method::packed || plan.pack_a;
  const bool can_share = plan.method == Method::packed ||
                         (plan.method == Method::resident && p.m > 4 * plan.tiling.mr);
  plan.as_team = (can_share && cycles_each > (meets ? 20.0 : 3.0) * per_thread * plan.threads);
  if (!plan.as_team) cut_pieces(plan, p, ceil_div(plan.threads, whole));
}

Blocking block_sweeps(const Plan& plan, const Problem& p, int64_t l2_bytes) {
  // Fixed, since it decides the order of the sums.
  constexpr int64_t most_k = 16384;
  const int64_t kc = std::min(plan.part_k, most_k);
  const int64_t sum_bytes = plan.kernels->sum_bytes;
  const int64_t in_l1 = l1_share_bytes >> __builtin_ctz(sum_bytes);
  if (p.m == 1 || plan.method == Method::rows) {
    const int64_t nc = even_block(plan.piece_n, p.m == 1 ? in_l1 : 2 * in_l1 / p.m, 32);
    return {p.m, nc, kc, kc, nc, nc, p.m};
  }
  // Reading A from the L2 cache would take buffers that B's misses need.
  const int64_t dot_k = p.m * kc <= 2 * in_l1 ? kc : even_block(kc, 3 * in_l1 / 2 / p.m, 64);
  // A second pass, for more rows, should find B in cache.
  const int64_t columns = p.m > plan.kernels->dot_rows
                              ? round_up(l2_bytes / 8 / (dot_k * size_of(p.input)) + 1, 12)
                              : 5 * rows_in_common;
  const int64_t nc = std::min(columns, plan.piece_n);
  return {p.m, nc, kc, dot_k, nc, nc, p.m};
}

Blocking block_streamed(const Plan& plan, const Problem& p, int64_t l2_bytes) {
  const int64_t input_bytes = size_of(p.input);
  // One strip reads B fastest in a few long rows, with its sums in the L1 cache. More strips would
  // spend too long loading and storing theirs, so they take deep blocks, an eighth of the L2 cache.
  const bool one_strip = p.m <= plan.tiling.mr;
  const int64_t depth = one_strip ? steps_per_prefetch : 128;
  const int64_t columns = one_strip ? l1_share_bytes * 3 / 2 / plan.kernels->sum_bytes / p.m
                                    : l2_bytes / 8 / depth / input_bytes;
  const int64_t nc =
      even_block(plan.piece_n, std::max<int64_t>(columns, plan.tiling.nr), plan.tiling.nr);
  // Short rows need more of them to make a block worth its overhead.
  const int64_t rows =
      std::max(depth, round_up(l1_share_bytes / (nc * input_bytes), steps_per_prefetch));
  return {plan.piece_m, nc, std::min(rows, plan.part_k), 0, nc, nc, plan.piece_m};
}

Blocking block_tiles(const Plan& plan, const Problem& p, int64_t l2_bytes) {
  const Tiling& tiling = plan.tiling;
  // A B of 256 KiB at most is one block, and its product may be too short for the divisions below.
  constexpr int64_t small_side = 256;
  if (!plan.as_team && plan.piece_n <= small_side / 2 && plan.part_k <= small_side &&
      plan.piece_m <= 8 * small_side) {
    const int64_t n = plan.piece_n;
    return {plan.piece_m, n, plan.part_k, 0, n, n, std::min(plan.piece_m, rows_in_common)};
  }
  const int64_t word_bytes = plan.kernels->sum_bytes;
  const int64_t depth = tiling.kernels->depth;
  const int64_t team = plan.as_team ? plan.threads : 1;
  const int64_t most_slab_n = slab_row_bytes / word_bytes;

  // B's block fills half the cache. Returning to C costs more than reading A again, so the block
  // is deep: f32 2048^3 on Zen 5 runs at 185, 203 and 210 GFLOP/s with kc of 256, 512 and 1024. A
  // narrow B leaves room for more of k.
  Blocking b;
  const int64_t block_words = l2_bytes * int64_t{50} / 100 / word_bytes;
  const int64_t usual_words = (std::clamp<int64_t>(l2_bytes / 1024, 16, 1024));
  const int64_t most_words =
      std::clamp<int64_t>(block_words / round_up(plan.piece_n, tiling.nr), usual_words,
                          plan.pack_a ? usual_words : 4 * usual_words);
  b.kc = even_block(plan.part_k, most_words * depth, 16 * depth);
  const int64_t most_nc = std::clamp<int64_t>(block_words * depth / b.kc, tiling.nr, most_slab_n);

  // Each thread gets a block of its own, unless that is so narrow that A's traffic would dominate.
  const int64_t narrowest = plan.piece_m >= plan.piece_n ? 256 : tiling.nr;
  const int64_t blocks = std::clamp<int64_t>(plan.piece_n / std::min(narrowest, most_nc), 1, team);
  b.group_n = even_block(
      plan.piece_n,
      std::min(blocks * round_up(most_nc - tiling.nr + 1, tiling.nr), 2 * most_slab_n), tiling.nr);
  b.nc = blocks == 1 ? b.group_n : round_up(ceil_div(b.group_n, blocks), tiling.nr);

  // Packed A serves all the groups of a slab.
  b.slab_n = plan.pack_a && b.group_n < most_slab_n
                 ? std::min(plan.piece_n, most_slab_n / b.group_n * b.group_n)
                 : b.group_n;
  int64_t most_rows = most_sums_bytes / padded_stride(b.slab_n * word_bytes);
  if (plan.pack_a)
    most_rows = std::min(most_rows, most_packed_a_bytes / padded_stride(b.kc / depth * word_bytes));
  b.slab_m = even_block(plan.piece_m, most_rows, rows_in_common);

  b.mc = rows_in_common;
  if (team > 1) {
    // A transposed C is finished in whole squares.
    const int64_t step = p.c.col_stride == 1 ? tiling.mr : std::lcm(tiling.mr, plan.kernels->lanes);
    b.mc = std::min(b.mc, round_up(ceil_div(b.slab_m, ceil_div(16 * team, blocks)), step));
  }
  b.mc = std::min(b.mc, b.slab_m);
  return b;
}

SumsIn place_sums(const Plan& plan, const Problem& p) {
  const bool of_parts = plan.k_parts > 1;
  if (sweeps(plan.method)) {
    // Dots store their sums one by one, so any strides will do, but they have no epilogue.
    const bool finished =
        size_of(p.output) == plan.kernels->sum_bytes && keeps_sums({p.alpha, p.beta});
    return plan.method == Method::dots && (of_parts || finished) ? SumsIn::c : SumsIn::thread;
  }
  const bool c_takes_sums =
      of_parts || (p.c.col_stride == 1 && size_of(p.output) == plan.kernels->sum_bytes);
  if (plan.blocking.kc >= plan.part_k) return c_takes_sums ? SumsIn::c : SumsIn::thread;
  // Streaming returns to the sums so often that they need a stride that suits the caches.
  const bool revisited = plan.method == Method::streamed;
  return c_takes_sums && (p.beta == 0 || of_parts) && !revisited ? SumsIn::c : SumsIn::slab;
}

ScratchLayout lay_out_scratch(const Plan& plan) {
  const Blocking& b = plan.blocking;
  const int64_t word_bytes = plan.kernels->sum_bytes;
  const int64_t words = plan.method == Method::packed ? words_for(plan.tiling, b.kc) : b.kc;
  ScratchLayout layout;
  if (plan.pack_a) {
    layout.a_row_stride = padded_stride(words * word_bytes);
    layout.b_offset = layout.sums_offset = b.slab_m * layout.a_row_stride;
  }
  if (plan.method == Method::packed) {
    layout.sums_offset +=
        round_up(round_up(b.group_n, plan.tiling.nr) * words * word_bytes, cache_line_bytes);
  }
  layout.bytes = layout.sums_offset;
  if (plan.sums_in == SumsIn::slab) {
    layout.sums_row_stride = padded_stride(b.slab_n * word_bytes);
    layout.bytes += b.slab_m * layout.sums_row_stride;
  } else if (plan.sums_in == SumsIn::thread) {
    layout.sums_row_stride = padded_stride(b.nc * word_bytes + cache_line_bytes);
    layout.bytes += (plan.as_team ? plan.threads : 1) * b.mc * layout.sums_row_stride;
  }
  return layout;
}

// Fills in all that follows from the choice.
void complete(Plan& plan, const Problem& p, const Machine& machine, int threads,
              bool batch_invariant) {
  const auto m = static_cast<double>(p.m);
  const auto n = static_cast<double>(p.n);
  const double bytes =
      (m + n) * static_cast<double>(p.k) * size_of(p.input) + m * n * size_of(p.output);
  const bool nested = plan.method != Method::scale && plan.method != Method::tiny;
  plan.piece_m = p.m;
  plan.piece_n = p.n;
  plan.part_k = p.k;
  if (nested && !batch_invariant) split_k(plan, p);
  // The L2 cache delivers about half a line in a cycle.
  const double cycles = std::max(static_cast<double>(plan.cycles), bytes * 2 / cache_line_bytes);
  share_work(plan, p, cycles * static_cast<double>(p.batch), threads);
  if (!nested) return;

  // The processor's own prefetcher keeps up with a sweep, unless that has many rows and B is in
  // memory.
  const auto cached_bytes = static_cast<double>(machine.l2_bytes);
  plan.prefetch = (sweeps(plan.method) ? p.m > 2 && bytes > l2s_in_last_cache * cached_bytes
                                       : bytes > cached_bytes);
  const int64_t l2_bytes = std::min(machine.l2_bytes, most_l2_bytes);
  plan.blocking = sweeps(plan.method)               ? block_sweeps(plan, p, l2_bytes)
                  : plan.method == Method::streamed ? block_streamed(plan, p, l2_bytes)
                                                    : block_tiles(plan, p, l2_bytes);
  plan.sums_in = place_sums(plan, p);
  plan.nest = lay_out_scratch(plan);
  plan.scratch_bytes = plan.parts_bytes + plan.nest.bytes * (plan.as_team ? 1 : plan.threads);
}

}  // namespace

Plan make_plan(const Problem& problem, const Machine& machine, int threads, bool batch_invariant) {
  Plan plan{choose(problem, machine, batch_invariant), &machine.kernels(problem.input)};
  if (plan.transposed) {
    complete(plan, problem.transposed(), machine, threads, batch_invariant);
  } else {
    complete(plan, problem, machine, threads, batch_invariant);
  }
  return plan;
}

}  // namespace tilemul::cpu
