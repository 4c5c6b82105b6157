// One loop nest serves every method, type and instruction set:
//
//   for each slab of C, each block of K, and each group of columns:
//     the threads pack the group of B, a block for each, and the slab of A, if the plan says so;
//     the threads multiply: each starts with the block that it packed, and then helps the others.
//
// A block of B stays in the L2 cache while strips of A pass over it. An operand that needs no
// packing is read in place, by the same kernels.
//
// A block of K holds whole chains, which the kernels add to the totals, or a share of one chain,
// whose sums then wait in memory for the next block.
#include <algorithm>
#include <array>
#include <cstring>

#include "cpu/run/block_scales.hpp"
#include "cpu/run/macrokernel.hpp"
#include "cpu/run/run.hpp"
#include "cpu/run/subnormals.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

bool has_aligned_rows(const Matrix& x) {
  return (reinterpret_cast<std::intptr_t>(x.data) | x.row_stride) % cache_line_bytes == 0;
}

// Spreads the prefetching of some rows evenly over this many bursts.
Lookahead spread(const Matrix& next, int64_t rows, int64_t length, int64_t bursts) {
  const int64_t row_lines =
      ceil_div(length * next.col_stride, cache_line_bytes) + (has_aligned_rows(next) ? 0 : 1);
  return {next.data, next.row_stride, row_lines * cache_line_bytes, rows,
          ceil_div(rows * row_lines, bursts) * cache_line_bytes};
}

// One group of columns, for one block of K.
struct Stage {
  Range rows;  // The slab's.
  Range slab_cols;
  Range cols;
  Range k;
};

class Nest {
 public:
  Nest(const Plan& plan, const Subproblem& subproblem, std::byte* scratch, Team team)
      : plan_(plan),
        kernels_(*plan.kernels),
        blocking_(plan.blocking),
        tiling_(plan.tiling),
        p_(subproblem),
        scratch_(scratch),
        team_(team),
        word_bytes_(kernels_.sum_bytes),
        chain_k_(chain_length(plan)),
        packs_a_(plan.pack_a && !(uses_amx(tiling_) && a_lies_as_if_packed())),
        packs_b_(plan.method == Method::packed || (plan.aligns_b && !has_aligned_rows(p_.b))) {}

  void run() const {
    for_blocks({0, p_.n}, blocking_.slab_n, [&](Range slab_cols) {
      for_blocks({0, p_.m}, blocking_.slab_m, [&](Range rows) {
        for_blocks_of_k([&](Range k) {
          const bool a_is_packed = slab_cols.begin > 0 && rows.size == p_.m && k.size == p_.k;
          if (packs_a_ && !a_is_packed) pack_a(rows, k);
          for_blocks(slab_cols, blocking_.group_n, [&](Range cols) {
            const Stage stage{rows, slab_cols, cols, k};
            if (packs_b_) pack_b(stage);
            is_skinny(plan_.method) ? multiply_skinny(stage) : multiply_tiles(stage);
          });
        });
      });
    });
  }

 private:
  template <class Body>
  void for_blocks_of_k(const Body& body) const {
    for_blocks({0, p_.k}, std::max(blocking_.kc, chain_k_),
               [&](Range chains) { for_blocks(chains, blocking_.kc, body); });
  }

  int64_t words(int64_t k) const { return words_for(tiling_, k); }

  // A plan cannot know this, since it reads no address.
  bool a_lies_as_if_packed() const {
    const TileKernels& tiles = *tiling_.kernels;
    return p_.a.col_stride * tiles.depth == word_bytes_ && p_.k % terms_at_once(tiles) == 0 &&
           has_aligned_rows(p_.a);
  }

  // A as the kernels read it, from this row of the stage on.
  Matrix a_of(const Stage& stage, int64_t row) const {
    if (!packs_a_) return from(p_.a, row, stage.k.begin);
    return from({scratch_, plan_.nest.a_row_stride, word_bytes_}, row - stage.rows.begin, 0);
  }

  // `col` begins a panel, but in a triangle it may begin any vector.
  std::byte* packed_b(const Stage& stage, int64_t col) const {
    const int64_t before = col - stage.cols.begin;
    const int64_t within = p_.triangle != nullptr ? before % tiling_.nr : 0;
    return scratch_ + plan_.nest.b_offset +
           ((before - within) * words(stage.k.size) + within) * word_bytes_;
  }

  Matrix sums_of(const Stage& stage, Range rows, Range cols, int thread) const {
    if (plan_.sums_in == SumsIn::c) return from(p_.c, rows.begin, cols.begin);
    const Matrix all{scratch_ + plan_.nest.sums_offset, plan_.nest.sums_row_stride, word_bytes_};
    if (plan_.sums_in == SumsIn::thread) return from(all, thread * blocking_.mc, 0);
    return from(all, rows.begin - stage.rows.begin, cols.begin - stage.slab_cols.begin);
  }

  // Where the sums of an unfinished chain wait.
  Matrix chain_of(const Stage& stage, Range rows, Range cols, const Matrix& totals) const {
    const ScratchLayout& layout = plan_.nest;
    if (layout.chain_row_stride == 0) return from(totals, 0, 0);
    return from({scratch_ + layout.chain_offset, layout.chain_row_stride, word_bytes_},
                rows.begin - stage.rows.begin, cols.begin - stage.slab_cols.begin);
  }

  // Whether a tile's complete sums can go straight to C.
  bool tiles_can_finish() const {
    return p_.output == kernels_.sum_type && p_.epilogue == nullptr && p_.block_scales == nullptr &&
           p_.c.col_stride == word_bytes_ && (applies_scalars(tiling_) || is_unscaled(p_.scalars));
  }

  void pack_a(Range slab_rows, Range k) const {
    constexpr int64_t task_rows = 64;
    const int64_t stride = plan_.nest.a_row_stride;
    parallel_for(slab_rows.blocks(task_rows), team_, [&](int64_t task, int /*thread*/) {
      const Range rows = slab_rows.block(task, task_rows);
      plan_.a_packer({from(p_.a, rows.begin, k.begin), rows.size, k.size,
                      scratch_ + task * task_rows * stride, stride, one_panel, 0, p_.group});
    });
  }

  // A task reads long runs of B: a stretch of a block's rows, or all of one panel's columns.
  void pack_b(const Stage& stage) const {
    const bool alone = team_.threads == 1;
    const bool along_k = p_.b.row_stride < p_.b.col_stride || p_.group != 0;
    const int64_t task_n = along_k && !alone ? tiling_.nr : blocking_.nc;
    const int64_t task_k = along_k || alone ? blocking_.kc : 128;
    const int64_t stretches = stage.k.blocks(task_k);
    const int64_t line_bytes = tiling_.nr * word_bytes_;
    parallel_for(stage.cols.blocks(task_n) * stretches, team_, [&](int64_t task, int /*thread*/) {
      const Range cols = stage.cols.block(task / stretches, task_n);
      const Range k = stage.k.block(task % stretches, task_k);
      Magnitudes seen{};
      const Packing packing{
          transposed(b_from(kernels_, p_, k.begin, cols.begin)),
          cols.size,
          k.size,
          packed_b(stage, cols.begin) + words(k.begin - stage.k.begin) * line_bytes,
          line_bytes,
          tiling_.nr,
          words(stage.k.size) * line_bytes,
          p_.group,
          &seen,
          plan_.conjugate_b,
          plan_.conjugate_a};
      plan_.b_packer(packing);
      if (tiling_.kernels->flushes != nullptr) of_b_.include(seen);
      if (uses_amx(tiling_)) pad_panels(packing);
    });
  }

  // Adds lines of zeros, up to the steps that AMX takes at once.
  void pad_panels(const Packing& packed) const {
    const int64_t lines = ceil_div(packed.k, tiling_.kernels->depth);
    const int64_t missing = words(packed.k) - lines;
    for (int64_t panel = 0; missing > 0 && panel * tiling_.nr < packed.rows; ++panel) {
      std::memset(packed.to + panel * packed.panel_stride + lines * packed.line_stride, 0,
                  missing * packed.line_stride);
    }
  }

  // A skinny kernel takes A's rows in even passes over each stretch of B.
  void multiply_skinny(const Stage& stage) const {
    const SkinnyKernels& skinny = skinny_kernels(kernels_, plan_.method);
    const Range cols = stage.cols;
    const Matrix sums = sums_of(stage, stage.rows, cols, 0);
    for_blocks(stage.k, blocking_.dot_k, [&](Range k) {
      for_blocks(stage.rows, even_block(p_.m, skinny.rows, skinny.row_step), [&](Range rows) {
        Matrix a = a_of(stage, rows.begin);
        const int64_t earlier = k.begin - stage.k.begin;
        a.data += packs_a_ ? skinny_a_bytes(kernels_, earlier) : earlier * a.col_stride;
        const Matrix b = b_from(kernels_, p_, k.begin, cols.begin);
        const Skinny pass{{rows.size, cols.size, k.size, a, b, from(sums, rows.begin, 0), unscaled},
                          k.begin > 0,
                          plan_.prefetch,
                          plan_.in_l2,
                          p_.group,
                          scratch_ + plan_.nest.chain_offset,
                          plan_.chain_steps < chain_steps};
        if (p_.block_scales == nullptr)
          return skinny.by_rows[std::min<int64_t>(rows.size, max_skinny_rows) - 1](pass);
        run_scaled_pass(plan_, pass, block_scales_from(p_, rows.begin, cols.begin, k.begin));
      });
    });
    if (stage.k.end() == p_.k && plan_.sums_in != SumsIn::c)
      finish(kernels_, block_of(p_, 0, cols.begin, p_.m, cols.size), sums);
  }

  void multiply_tiles(const Stage& stage) const {
    const int64_t chunks = stage.rows.blocks(blocking_.mc);
    const int64_t tasks = stage.cols.blocks(blocking_.nc) * chunks;
    const auto multiply = [&](Range rows, Range cols, int thread) {
      if (p_.triangle != nullptr) return multiply_within_triangle(stage, rows, cols, thread);
      multiply_block(stage, rows, cols, thread, true);
    };
    if (tasks == 1) return multiply(stage.rows, stage.cols, 0);
    parallel_for(tasks, team_, [&](int64_t task, int thread) {
      multiply(stage.rows.block(task % chunks, blocking_.mc),
               stage.cols.block(task / chunks, blocking_.nc), thread);
    });
  }

  // A strip has panels that are whole, and some that the diagonal cuts. Those leave their sums in
  // scratch memory, from where `finish` takes the triangle's.
  void multiply_within_triangle(const Stage& stage, Range rows, Range cols, int thread) const {
    const Triangle triangle = p_.triangle->from(p_.row, p_.col + cols.begin);
    const int64_t n = cols.size;
    if (triangle.begin(rows.end() - 1, n) == 0 && triangle.end(rows.begin, n) == n)
      return multiply_block(stage, rows, cols, thread, true);
    // A strip may begin at any vector, but AMX reads whole panels.
    const int64_t step = uses_amx(tiling_) ? tiling_.nr : kernels_.lanes;
    const auto panel_at = [&](int64_t col) { return col == n ? n : col - col % tiling_.nr; };
    for_blocks(rows, tiling_.mr, [&](Range strip) {
      const auto multiply = [&](int64_t left, int64_t right, bool is_whole) {
        if (left < right)
          multiply_block(stage, strip, {cols.begin + left, right - left}, thread, is_whole);
      };
      const int64_t last = strip.end() - 1;
      const int64_t begin = std::min(round_up(triangle.begin(last, n), tiling_.nr), n);
      const int64_t end = panel_at(triangle.end(strip.begin, n));
      const int64_t first = triangle.begin(strip.begin, n);
      const int64_t first_vector = first == n ? n : first & -step;
      const int64_t next_panel = std::min(round_up(first_vector, tiling_.nr), n);
      multiply(first_vector, next_panel, false);
      multiply(next_panel, begin, false);
      multiply(begin, end, true);
      multiply(end, triangle.end(last, n), false);
    });
  }

  void multiply_block(const Stage& stage, Range rows, Range cols, int thread, bool is_whole) const {
    const TileKernels& tiles = *tiling_.kernels;
    const bool complete = stage.k.end() == p_.k;
    const bool begins_chain = (stage.k.begin & (chain_k_ - 1)) == 0;
    const bool ends_chain = complete || (stage.k.end() & (chain_k_ - 1)) == 0;
    const bool to_c = complete && is_whole && tiles_can_finish();
    const Matrix c = from(p_.c, rows.begin, cols.begin);
    const Matrix totals = sums_of(stage, rows, cols, thread);
    const Matrix chain = chain_of(stage, rows, cols, totals);
    const Matrix& result = to_c ? c : ends_chain ? totals : chain;

    const auto run = [&](int64_t first, int64_t n, int64_t vectors) {
      // With braces, GCC would clear it by `rep stos`, which takes some 30 cycles to start.
      Strip block;
      set_inputs(block, stage, rows, {cols.begin + first, n});
      if (p_.block_scales != nullptr) {
        block.c = from(totals, 0, first);
        return run_scaled_strips(
            plan_, tiles.strip[vectors - 1], block,
            block_scales_from(p_, rows.begin, cols.begin + first, stage.k.begin),
            stage.k.begin > 0);
      }
      block.c = from(result, 0, first);
      block.scalars = to_c ? p_.scalars : unscaled;
      block.chain = begins_chain ? Matrix{} : from(chain, 0, first);
      block.totals = ends_chain && stage.k.begin >= chain_k_ ? from(totals, 0, first) : Matrix{};
      run_macrokernel(block, vectors, stage.k, complete && !to_c ? from(c, 0, first) : Matrix{});
    };
    // Columns that leave the last panel short of vectors get narrower tiles.
    const int64_t rest = static_cast<unsigned>(cols.size) % static_cast<unsigned>(tiling_.nr);
    const int64_t wide = rest > tiling_.nr - kernels_.lanes ? cols.size : cols.size - rest;
    if (wide > 0) run(0, wide, tiling_.vectors);
    if (wide < cols.size) run(wide, rest, vectors_for(kernels_, rest));

    if (!complete || (to_c && tiles.flushes == nullptr)) return;
    const Subproblem done = block_of(p_, rows.begin, cols.begin, rows.size, cols.size);
    if (tiles.flushes != nullptr) restore_subnormals(tiles, done, of_b_.load(), result);
    if (!to_c) finish(kernels_, done, result);
  }

  // `output` is the part of C that the epilogue will write next, if any.
  void run_macrokernel(Strip& block, int64_t vectors, Range k, const Matrix& output) const {
    const TileKernels& tiles = *tiling_.kernels;
    if (tiles.amx != nullptr) return run_amx(block, output);
    const bool bare = block.n <= tiling_.nr && k.begin == 0 && k.size <= chain_k_ &&
                      !plan_.prefetch && !plan_.prefetch_sums;
    if (bare && tiles.tile[0][0] != nullptr) return run_panel(tiles, vectors, block);
    run_strips(tiles.strip[vectors - 1], tiling_.mr, block);
  }

  void run_amx(const Strip& strip, const Matrix& output) const {
    AmxBlock block{strip, {}};
    block.ahead = {};
    if (plan_.prefetch) {
      const int64_t panels = ceil_div(block.n, tiling_.nr);
      const int64_t bursts = ceil_div(block.m, tiling_.mr) * panels * (block.k / amx_steps);
      // With few panels the bursts are so long that the processor's own prefetcher does better.
      if (panels > 4) block.ahead = spread(from(block.a, tiling_.mr, 0), block.m, block.k, bursts);
      if (output.col_stride > 0 && output.col_stride <= word_bytes_)
        block.output = spread(output, block.m, block.n, bursts);
    }
    tiling_.kernels->amx(block);
  }

  // All of a block but its sums: its A and B, and what its strips prefetch.
  void set_inputs(Strip& block, const Stage& stage, Range rows, Range cols) const {
    const int64_t steps = words(stage.k.size);
    block.m = rows.size;
    block.n = cols.size;
    block.k = steps;
    block.chain_steps = plan_.chain_steps;
    block.prefetch_sums = plan_.prefetch_sums;
    Matrix& a = block.a = a_of(stage, rows.begin);
    if (!packs_a_) a.col_stride *= tiling_.kernels->depth;
    const Matrix source = b_from(kernels_, p_, stage.k.begin, cols.begin);
    block.b = source;
    if (packs_b_)
      block.b = {packed_b(stage, cols.begin), tiling_.nr * word_bytes_, steps * word_bytes_};
    block.b_panel_stride = tiling_.nr * block.b.col_stride;
    block.ahead = {};
    if (!plan_.prefetch) return;
    const int64_t bursts = cols.blocks(tiling_.nr) * Range{0, steps}.blocks(steps_per_prefetch);
    if (plan_.method == Method::streamed) {
      // Each strip fetches a share of the next block of B.
      const Matrix next =
          stage.k.end() < p_.k ? from(source, steps, 0) : from(p_.b, 0, cols.begin + blocking_.nc);
      block.ahead = spread(next, ceil_div(steps, rows.blocks(tiling_.mr)), cols.size, bursts);
    } else if (a.col_stride == word_bytes_) {
      block.ahead = spread(from(a, tiling_.mr, 0), tiling_.mr, steps, bursts);
    }
  }

  const Plan& plan_;
  const Kernels& kernels_;
  const Blocking& blocking_;
  const Tiling& tiling_;
  const Subproblem& p_;
  std::byte* scratch_;
  Team team_;
  int64_t word_bytes_;
  int64_t chain_k_;
  bool packs_a_;
  bool packs_b_;
  mutable SharedMagnitudes of_b_{};  // Of all that has been packed, for tiles that flush.
};

}  // namespace

void run_nest(const Plan& plan, const Subproblem& subproblem, std::byte* scratch, Team team) {
  if (plan.method != Method::scale) return Nest(plan, subproblem, scratch, team).run();
  // Every sum is empty. It is multiplied by -0, since only adding that leaves each beta * C as it
  // is.
  alignas(cache_line_bytes) std::array<std::byte, cache_line_bytes> zeros{};
  Subproblem empty = subproblem;
  empty.scalars.alpha = empty.scalars.beta == 0 ? 0.0 : -0.0;
  finish(*plan.kernels, empty, {zeros.data(), 0, 0});
}

}  // namespace tilemul::cpu
