#include "cpu/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// Measurements below were made on Zen 5 with AVX-512.

// Up to here, packing B would cost more than it saves.
constexpr int64_t most_streamed_rows = 64;

// Beyond this, tiles win even though they must transpose.
constexpr int64_t most_dot_rows = 16;

// Whole tiles of 6 and 8 rows, whole transposed squares, and whole groups of 3 and 4 dots.
constexpr int64_t rows_in_common = 48;

// Bounds packed A and the sums, and so the workspace: 16 MiB of sums at most.
constexpr int64_t slab_side_bytes = 8192;
constexpr int64_t most_slab_rows = 2064;

// A second thread repays its hiring from twice this many cycles on.
constexpr double cycles_per_thread = 5000;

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

// A method for one orientation, and the cycles that it should take for one matrix.
struct Choice {
  Method method;
  bool pack_a;
  Tiling tiling;
  double cycles;
};

class Chooser {
 public:
  Chooser(const Problem& problem, const Machine& machine, bool batch_invariant)
      : p_(problem),
        kernels_(machine.kernels(problem.input)),
        l2_bytes_(machine.l2_bytes),
        batch_invariant_(batch_invariant) {}

  Choice best() const {
    const Choice tiles = by_tiles();
    // Each lane of a dot product has its own sum, which is not the order of the tiles.
    if (batch_invariant_ || p_.m > most_dot_rows || p_.b.row_stride != 1) return tiles;
    const Choice dots = by_dots();
    return dots.cycles < tiles.cycles ? dots : tiles;
  }

 private:
  double vectors(int64_t elements) const {
    return static_cast<double>((elements + kernels_.lanes - 1) >>
                               std::countr_zero(1U * kernels_.lanes));
  }

  bool in_cache(int64_t rows, int64_t cols) const {
    return static_cast<double>(rows) * static_cast<double>(cols) * size_of(p_.input) * 2 <=
           static_cast<double>(l2_bytes_);
  }

  // To copy `lines` lines of `length` elements into vectors, or back.
  double copy_cycles(int64_t lines, int64_t line_stride, int64_t length, int64_t stride) const {
    constexpr double call = 30;
    const double wait = in_cache(lines, length) ? 0 : 4;
    const auto count = static_cast<double>(lines);
    if (stride == 1) return call + count * vectors(length) * (2 + wait);
    if (line_stride != 1 || lines <= 2) return call + count * static_cast<double>(length) * 2;
    return call + vectors(lines) * kernels_.lanes * vectors(length) * (5 + wait);
  }

  double pack_a_cycles() const { return copy_cycles(p_.m, p_.a.row_stride, p_.k, p_.a.col_stride); }

  double finish_cycles() const { return copy_cycles(p_.m, p_.c.row_stride, p_.n, p_.c.col_stride); }

  Method tile_method() const {
    // Words of several elements are summed in another way than single ones.
    const bool same_sums = kernels_.packed.depth == 1;
    if (p_.b.col_stride != 1 || (batch_invariant_ && !same_sums)) return Method::packed;
    if (size_of(p_.input) < kernels_.sum_bytes && p_.m > (same_sums ? 16 : 8)) {
      return Method::packed;
    }
    constexpr int64_t surely_in_l1 = 4096;
    const bool small = in_cache(p_.k, p_.n) && p_.k * p_.n <= surely_in_l1;
    if (small || in_cache(p_.k, std::max(p_.n, std::abs(p_.b.row_stride)))) {
      return p_.m <= int64_t{256} || small ? Method::resident : Method::packed;
    }
    return p_.m <= most_streamed_rows ? Method::streamed : Method::packed;
  }

  bool must_pack_a(const TileKernels& tiles) const {
    if (!tiles.a_is_words) return true;
    if (tiles.depth > 1) return p_.a.col_stride != 1 || p_.k % tiles.depth != 0;
    // Across k, each step reads a new cache line for a few elements.
    constexpr int64_t few_lines = 64;
    return std::abs(p_.a.col_stride) > 16 && p_.m > 2 && p_.k > few_lines;
  }

  Choice by_tiles() const {
    const Method method = tile_method();
    const TileKernels& tiles = method == Method::packed ? kernels_.packed : kernels_.in_place;
    const Tiling tiling = choose_tiling(kernels_, tiles, p_.n);
    const bool pack_a = must_pack_a(tiles);

    // Two multiply-adds a cycle, but a step of a tile takes at least their latency.
    const double products = static_cast<double>(p_.m) * vectors(p_.n);
    const double count =
        static_cast<double>(ceil_div(p_.m, tiling.mr)) * vectors(p_.n) / tiling.vectors;
    const double steps = static_cast<double>(p_.k) / tiles.depth;
    double cycles = steps * std::max(products / 2, count * 4.5) + products + count * 15;
    if (pack_a) cycles += pack_a_cycles();
    if (method == Method::packed) {
      cycles += copy_cycles(p_.k, p_.b.row_stride, p_.n, p_.b.col_stride);
    }
    if (p_.c.col_stride != 1 || size_of(p_.output) != kernels_.sum_bytes) cycles += finish_cycles();
    return {method, pack_a, tiling, cycles};
  }

  Choice by_dots() const {
    const bool pack_a = !kernels_.in_place.a_is_words || p_.a.col_stride != 1;
    const auto rows = static_cast<double>(p_.m);
    constexpr double sum_of_lanes = 1.5;
    const double per_column = vectors(p_.k) * std::max(1.0, rows * 0.6) + rows * sum_of_lanes + 1;
    const double cycles = static_cast<double>(round_up(p_.n, 4)) * per_column + finish_cycles();
    return {Method::dots, pack_a, {}, cycles + (pack_a ? pack_a_cycles() : 0)};
  }

  const Problem& p_;
  const Kernels& kernels_;
  int64_t l2_bytes_;
  bool batch_invariant_;
};

// Splits a long k where C alone would leave 64 cores short of work. The shape decides, not the
// threads, so the bits are the same for all.
void split_k(Plan& plan, const Problem& p) {
  constexpr int64_t wanted_pieces = 64;
  constexpr int64_t largest_c = 256 * 256;
  if (p.k < 256 || p.batch > 1 || p.m * p.n > largest_c) return;
  const int64_t pieces = plan.method == Method::dots
                             ? ceil_div(p.n, 8)
                             : ceil_div(p.m, rows_in_common) * ceil_div(p.n, 512);
  // Adding a part must cost little beside computing it, and a part must be worth a task.
  constexpr int64_t least_products = 1 << 16;
  const int64_t shortest =
      std::max(std::clamp<int64_t>(64 * p.m, 128, 1024) * (plan.method == Method::dots ? 8 : 1),
               least_products / (p.m * p.n));
  const auto parts = static_cast<int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::min(wanted_pieces / pieces, p.k / shortest))));
  if (parts < 2) return;
  plan.part_k = round_up(ceil_div(p.k, parts), 32);
  plan.k_parts = ceil_div(p.k, plan.part_k);
  plan.parts_bytes =
      round_up(plan.k_parts * p.m * round_up(p.n, plan.kernels->lanes) * plan.kernels->sum_bytes,
               cache_line_bytes);
}

// Chooses the threads, and cuts the product into pieces for them.
void share_work(Plan& plan, const Problem& p, double cycles, int most_threads) {
  plan.piece_m = p.m;
  plan.piece_n = p.n;
  const double per_thread = int64_t(cycles_per_thread);
  if (most_threads == 1 || cycles < 2 * per_thread) return;
  plan.threads =
      static_cast<int>(std::min({static_cast<double>(std::min(most_threads, max_threads)),
                                 cycles / per_thread, std::sqrt(cycles / cycles_per_hire)}));
  plan.brief = cycles < cycles_to_wake;

  const int64_t whole = p.batch * plan.k_parts;
  const double cycles_each = cycles / static_cast<double>(whole);
  plan.pieces_per_task = static_cast<int64_t>(std::ceil(cycles_per_task / cycles_each));
  if (whole % plan.threads == 0 || whole >= 8 * int64_t{plan.threads}) return;

  const bool by_columns = plan.method == Method::dots || plan.method == Method::streamed ||
                          (plan.method != Method::scale && p.m <= plan.tiling.mr);
  plan.as_team = !by_columns && plan.method != Method::scale &&
                 (whole == 1 || cycles_each > cycles_to_wake * plan.threads);
  if (plan.as_team) return;
  // Short rows stream badly, so there is one piece for each thread. Dots lose nothing by more.
  const int64_t finer = plan.method == Method::dots && !plan.brief ? 8 : 1;
  const int64_t cuts = ceil_div(plan.threads * finer, whole);
  if (by_columns) {
    const int64_t step = plan.method == Method::dots ? (p.m > 6 ? 12 : 4) : plan.tiling.nr;
    plan.piece_n = std::min(p.n, round_up(ceil_div(p.n, cuts), step));
  } else {
    plan.piece_m = ceil_div(p.m, cuts);
  }
}

Blocking block_dots(const Plan& plan, const Problem& p, int64_t l2_bytes) {
  // Fixed, since each block's lanes are added on their own.
  constexpr int64_t most_k = 16384;
  constexpr int64_t most_columns = 5 * rows_in_common;
  const int64_t kc = std::min(plan.part_k, most_k);
  // A second pass, for more rows, should find B in cache.
  const int64_t cached = round_up(l2_bytes / 8 / (kc * size_of(p.input)) + 1, 12);
  const int64_t nc =
      std::min({plan.piece_n, most_columns, p.m > plan.kernels->dot_rows ? cached : most_columns});
  return {p.m, nc, kc, nc, nc, p.m};
}

Blocking block_streamed(const Plan& plan, const Problem& p, int64_t l2_bytes) {
  const int64_t input_bytes = size_of(p.input);
  const int64_t few_rows = p.m <= 16 ? int64_t{16} : int64_t{32};
  // The sums, this block of B and the next share the cache.
  const int64_t column_bytes = p.m * plan.kernels->sum_bytes + 2 * few_rows * input_bytes;
  const int64_t nc =
      even_block(plan.piece_n, std::min(int64_t{4096}, l2_bytes * int64_t{50} / 100 / column_bytes),
                 plan.tiling.nr);
  // Short rows lie together, so more of them make no more streams.
  const int64_t row_bytes = std::max(nc, std::abs(p.b.row_stride)) * input_bytes;
  const int64_t kc =
      std::max(few_rows, int64_t{32768} / row_bytes / steps_per_prefetch * steps_per_prefetch);
  return {plan.piece_m, nc, std::min(kc, plan.part_k), nc, nc, plan.piece_m};
}

Blocking block_tiles(const Plan& plan, const Problem& p, int64_t l2_bytes) {
  const Tiling& tiling = plan.tiling;
  const int64_t word_bytes = plan.kernels->sum_bytes;
  const int64_t depth = tiling.kernels->depth;
  const int64_t team = plan.as_team ? plan.threads : 1;
  const int64_t most_slab_n = slab_side_bytes / word_bytes;

  // B's block fills half the cache. C is read and written once for each kc, and A is read once
  // for each nc, so kc = 2 nc moves least. A narrow B leaves room for more of k.
  Blocking b;
  const int64_t block_words = l2_bytes * int64_t{50} / 100 / word_bytes;
  const int64_t usual_words = int64_t{512};
  const int64_t most_words = std::clamp<int64_t>(block_words / round_up(plan.piece_n, tiling.nr),
                                                 usual_words, plan.pack_a ? usual_words * 2 : 4096);
  b.kc = plan.method == Method::resident && !plan.pack_a
             ? plan.part_k
             : even_block(plan.part_k, most_words * depth, steps_per_prefetch * depth);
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
  b.slab_m = even_block(plan.piece_m, most_slab_rows, rows_in_common);

  const bool stored_directly = p.c.col_stride == 1;
  b.mc = rows_in_common;
  if (team > 1 && stored_directly) {
    const int64_t tasks = ceil_div(16 * team, blocks);
    b.mc = std::min(b.mc, round_up(ceil_div(b.slab_m, tasks), tiling.mr));
  }
  b.mc = std::min(b.mc, b.slab_m);
  return b;
}

SumsIn place_sums(const Plan& plan, const Problem& p) {
  if (plan.method == Method::dots) return SumsIn::thread;
  const bool of_parts = plan.k_parts > 1;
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
  const int64_t words =
      plan.method == Method::packed ? ceil_div(b.kc, plan.tiling.kernels->depth) : b.kc;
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
    layout.sums_row_stride = padded_stride((b.nc + 3) * word_bytes);
    layout.bytes += (plan.as_team ? plan.threads : 1) * b.mc * layout.sums_row_stride;
  }
  return layout;
}

}  // namespace

Plan make_plan(const Problem& problem, const Machine& machine, int threads, bool batch_invariant) {
  Plan plan;
  plan.kernels = &machine.kernels(problem.input);
  plan.part_k = problem.k;
  const auto batch = static_cast<double>(problem.batch);
  const auto m = static_cast<double>(problem.m);
  const auto n = static_cast<double>(problem.n);
  const auto k = static_cast<double>(problem.k);
  // Nothing is faster than the L2 cache delivers.
  const double bytes = (m * k + k * n) * size_of(problem.input) + m * n * size_of(problem.output);
  const double memory_cycles = bytes / cache_line_bytes;
  if (problem.k == 0) {
    share_work(plan, problem, batch * memory_cycles, threads);
    return plan;
  }

  const Problem transposed = problem.transposed();
  Choice choice = Chooser(problem, machine, batch_invariant).best();
  const Choice other = Chooser(transposed, machine, batch_invariant).best();
  plan.transposed = other.cycles < choice.cycles;
  if (plan.transposed) choice = other;
  const Problem& p = plan.transposed ? transposed : problem;
  plan.method = choice.method;
  plan.pack_a = choice.pack_a;
  plan.tiling = choice.tiling;
  plan.prefetch = bytes > static_cast<double>(machine.l2_bytes);

  if (!batch_invariant) split_k(plan, p);
  share_work(plan, p, batch * std::max(choice.cycles, memory_cycles), threads);
  plan.blocking = plan.method == Method::dots       ? block_dots(plan, p, machine.l2_bytes)
                  : plan.method == Method::streamed ? block_streamed(plan, p, machine.l2_bytes)
                                                    : block_tiles(plan, p, machine.l2_bytes);
  plan.sums_in = place_sums(plan, p);
  plan.nest = lay_out_scratch(plan);
  plan.scratch_bytes = plan.parts_bytes + plan.nest.bytes * (plan.as_team ? 1 : plan.threads);
  return plan;
}

}  // namespace tilemul::cpu
