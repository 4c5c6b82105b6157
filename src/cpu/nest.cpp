// One loop nest serves every type and instruction set:
//
//   for each slab of C, each block of k, and each group of columns:
//     the team packs the group of B, a block for each thread, and the slab of A if it must;
//     the team multiplies: each thread starts with the block that it packed, and then helps.
//
// A block of B stays in the L2 cache while strips of A pass over it. An operand that needs no
// packing is read where it lies, by the same kernels.
#include "cpu/nest.hpp"

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

constexpr Epilogue keep_sums{1, 0};

Matrix transposed(const Matrix& x) { return {x.data, x.col_stride, x.row_stride}; }

struct Range {
  int64_t begin;
  int64_t size;

  int64_t end() const { return begin + size; }
  int64_t blocks(int64_t block) const { return size <= block ? 1 : ceil_div(size, block); }
  Range block(int64_t index, int64_t block) const {
    return {begin + index * block, std::min(block, size - index * block)};
  }
};

template <class Body>
void for_blocks(Range range, int64_t block, const Body& body) {
  for (int64_t begin = range.begin; begin < range.end(); begin += block) {
    body(Range{begin, std::min(block, range.end() - begin)});
  }
}

void pack_a(PackKernel kernel, const Matrix& a, int64_t rows, int64_t k, const Matrix& to) {
  constexpr int64_t one_panel = -1;
  kernel({a, rows, k, to.data, to.row_stride, one_panel, 0});
}

// One group of columns, for one block of k.
struct Stage {
  Range rows;  // The slab's.
  Range slab_cols;
  Range cols;
  Range k;
};

class TileNest {
 public:
  TileNest(const Plan& plan, const Piece& piece, std::byte* scratch, Team team)
      : plan_(plan),
        blocking_(plan.blocking),
        tiling_(plan.tiling),
        piece_(piece),
        scratch_(scratch),
        team_(team),
        word_bytes_(plan.kernels->sum_bytes) {}

  void run() const {
    for_blocks({0, piece_.n}, blocking_.slab_n, [&](Range slab_cols) {
      for_blocks({0, piece_.m}, blocking_.slab_m, [&](Range rows) {
        for_blocks({0, piece_.k}, blocking_.kc, [&](Range k) {
          for_blocks(slab_cols, blocking_.group_n, [&](Range cols) {
            const Stage stage{rows, slab_cols, cols, k};
            if (plan_.pack_a && cols.begin == slab_cols.begin) pack_slab(stage);
            if (plan_.method == Method::packed) pack_group(stage);
            multiply(stage);
          });
        });
      });
    });
  }

 private:
  int64_t words(int64_t k) const {
    const int depth = tiling_.kernels->depth;
    return depth == 1 ? k : ceil_div(k, depth);
  }

  Matrix packed_a(const Stage& stage, int64_t row) const {
    return from({scratch_, plan_.nest.a_row_stride, word_bytes_}, row - stage.rows.begin, 0);
  }

  // `col` begins a panel.
  std::byte* packed_b(const Stage& stage, int64_t col) const {
    return scratch_ + plan_.nest.b_offset +
           (col - stage.cols.begin) * words(stage.k.size) * word_bytes_;
  }

  void pack_slab(const Stage& stage) const {
    constexpr int64_t task_rows = 64;
    parallel_for(stage.rows.blocks(task_rows), team_, [&](int64_t task, int /*thread*/) {
      const Range rows = stage.rows.block(task, task_rows);
      pack_a(tiling_.kernels->pack_a, from(piece_.a, rows.begin, stage.k.begin), rows.size,
             stage.k.size, packed_a(stage, rows.begin));
    });
  }

  // A task reads long runs of B: a stretch of a block's rows, or all of one panel's columns.
  void pack_group(const Stage& stage) const {
    const bool alone = team_.threads == 1;
    const bool along_k = piece_.b.row_stride < piece_.b.col_stride;
    const int64_t task_n = along_k && !alone ? tiling_.nr : blocking_.nc;
    const int64_t task_k = along_k || alone ? blocking_.kc : 128;
    const int64_t stretches = stage.k.blocks(task_k);
    const int64_t line_bytes = tiling_.nr * word_bytes_;
    parallel_for(stage.cols.blocks(task_n) * stretches, team_, [&](int64_t task, int /*thread*/) {
      const Range cols = stage.cols.block(task / stretches, task_n);
      const Range k = stage.k.block(task % stretches, task_k);
      tiling_.kernels->pack_b(
          {transposed(from(piece_.b, k.begin, cols.begin)), cols.size, k.size,
           packed_b(stage, cols.begin) + words(k.begin - stage.k.begin) * line_bytes, line_bytes,
           tiling_.nr, words(stage.k.size) * line_bytes});
    });
  }

  void multiply(const Stage& stage) const {
    const int64_t chunks = stage.rows.blocks(blocking_.mc);
    const int64_t tasks = stage.cols.blocks(blocking_.nc) * chunks;
    if (tasks == 1) return multiply(stage, stage.rows, stage.cols, 0);
    parallel_for(tasks, team_, [&](int64_t task, int thread) {
      multiply(stage, stage.rows.block(task % chunks, blocking_.mc),
               stage.cols.block(task / chunks, blocking_.nc), thread);
    });
  }

  Matrix sums_of(const Stage& stage, Range rows, Range cols, int thread) const {
    if (plan_.sums_in == SumsIn::c) return from(piece_.c, rows.begin, cols.begin);
    const Matrix all{scratch_ + plan_.nest.sums_offset, plan_.nest.sums_row_stride, word_bytes_};
    if (plan_.sums_in == SumsIn::thread) return from(all, thread * blocking_.mc, 0);
    return from(all, rows.begin - stage.rows.begin, cols.begin - stage.slab_cols.begin);
  }

  void multiply(const Stage& stage, Range rows, Range cols, int thread) const {
    const bool complete = stage.k.end() == piece_.k;
    const bool to_c = complete && piece_.c_has_sum_type && piece_.c.col_stride == word_bytes_;
    const Matrix c = from(piece_.c, rows.begin, cols.begin);
    const Matrix sums = sums_of(stage, rows, cols, thread);

    // Columns that leave the last panel short of vectors get narrower tiles.
    const int lanes = plan_.kernels->lanes;
    const int64_t short_panel =
        static_cast<unsigned>(cols.size) % static_cast<unsigned>(tiling_.nr);
    const int64_t wide = short_panel > tiling_.nr - lanes ? cols.size : cols.size - short_panel;
    const auto run = [&](int64_t first, int64_t n, int vectors) {
      Strip strip = strip_of(stage, rows, {cols.begin + first, n});
      if (stage.k.begin > 0) {
        strip.sums = from(sums, 0, first).data;
        strip.sums_row_stride = sums.row_stride;
      }
      strip.c = from(to_c ? c : sums, 0, first).data;
      strip.c_row_stride = (to_c ? c : sums).row_stride;
      strip.epilogue = to_c ? piece_.epilogue : keep_sums;
      run_strips(tiling_, vectors, strip, rows.size);
    };
    if (wide > 0) run(0, wide, tiling_.vectors);
    if (wide < cols.size) run(wide, short_panel, static_cast<int>(ceil_div(short_panel, lanes)));

    if (complete && !to_c) {
      finisher(*plan_.kernels, piece_)({rows.size, cols.size, sums, 1, 0, c, piece_.epilogue});
    }
  }

  // The inputs of a strip.
  Strip strip_of(const Stage& stage, Range rows, Range cols) const {
    const int64_t steps = words(stage.k.size);
    Matrix a = from(piece_.a, rows.begin, stage.k.begin);
    a.col_stride *= tiling_.kernels->depth;
    if (plan_.pack_a) a = packed_a(stage, rows.begin);
    Matrix b = from(piece_.b, stage.k.begin, cols.begin);
    if (plan_.method == Method::packed) {
      b = {packed_b(stage, cols.begin), tiling_.nr * word_bytes_, steps * word_bytes_};
    }
    const bool streamed = plan_.method == Method::streamed;
    Lookahead ahead{};
    if (plan_.prefetch)
      ahead = streamed ? next_block_of_b(b, stage, rows) : next_strip_of_a(a, cols);
    const bool sums_are_cold = plan_.prefetch && !streamed && plan_.sums_in != SumsIn::thread;
    return {cols.size,    steps, a,       b.data, b.row_stride, tiling_.nr * b.col_stride,
            nullptr,      0,     nullptr, 0,      keep_sums,    ahead,
            sums_are_cold};
  }

  // Spread over all the panels.
  Lookahead next_strip_of_a(const Matrix& a, Range cols) const {
    if (a.col_stride != word_bytes_) return {};
    const int64_t step_bytes = ceil_div(steps_per_prefetch * word_bytes_, cols.blocks(tiling_.nr));
    return {from(a, tiling_.mr, 0).data, a.row_stride, tiling_.mr, static_cast<int>(step_bytes)};
  }

  // Each strip takes a share of the rows.
  Lookahead next_block_of_b(const Matrix& b, const Stage& stage, Range rows) const {
    const int64_t share = ceil_div(stage.k.size, rows.blocks(tiling_.mr));
    const int64_t step_bytes =
        ceil_div(tiling_.nr * b.col_stride, stage.k.blocks(steps_per_prefetch));
    return {from(b, stage.k.size, 0).data, b.row_stride, static_cast<int>(share),
            static_cast<int>(step_bytes)};
  }

  const Plan& plan_;
  const Blocking& blocking_;
  const Tiling& tiling_;
  const Piece& piece_;
  std::byte* scratch_;
  Team team_;
  int64_t word_bytes_;
};

void run_dots(const Plan& plan, const Piece& piece, std::byte* scratch) {
  const Kernels& kernels = *plan.kernels;
  const Matrix packed{scratch, plan.nest.a_row_stride, kernels.sum_bytes};
  const Matrix sums{scratch + plan.nest.sums_offset, plan.nest.sums_row_stride, kernels.sum_bytes};
  const int64_t pass_rows = ceil_div(piece.m, Range{0, piece.m}.blocks(kernels.dot_rows));
  for_blocks({0, piece.n}, plan.blocking.nc, [&](Range cols) {
    for_blocks({0, piece.k}, plan.blocking.kc, [&](Range k) {
      const Matrix a = from(piece.a, 0, k.begin);
      const bool packed_already = cols.begin > 0 && k.size == piece.k;
      if (plan.pack_a && !packed_already)
        pack_a(kernels.in_place.pack_a, a, piece.m, k.size, packed);
      for_blocks({0, piece.m}, pass_rows, [&](Range rows) {
        kernels.dots[rows.size - 1]({cols.size, k.size,
                                     from(plan.pack_a ? packed : a, rows.begin, 0),
                                     from(piece.b, k.begin, cols.begin), from(sums, rows.begin, 0),
                                     k.begin > 0, plan.prefetch});
      });
    });
    finisher(kernels,
             piece)({piece.m, cols.size, sums, 1, 0, from(piece.c, 0, cols.begin), piece.epilogue});
  });
}

// Every element of C gets the same empty sum.
void scale(const Plan& plan, const Piece& piece) {
  alignas(cache_line_bytes) std::array<std::byte, cache_line_bytes> zeros{};
  // The sum is multiplied by -0, since only adding that leaves every beta * C as it is.
  const Epilogue epilogue{piece.epilogue.beta == 0 ? 0.0 : -0.0, piece.epilogue.beta};
  finisher(*plan.kernels, piece)({piece.m, piece.n, {zeros.data(), 0, 0}, 1, 0, piece.c, epilogue});
}

}  // namespace

void run_piece(const Plan& plan, const Piece& piece, std::byte* scratch, Team team) {
  if (plan.method == Method::scale) return scale(plan, piece);
  if (plan.method == Method::dots) return run_dots(plan, piece, scratch);
  TileNest(plan, piece, scratch, team).run();
}

}  // namespace tilemul::cpu
