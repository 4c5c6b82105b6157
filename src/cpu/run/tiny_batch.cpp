// This loop does not prefetch. For batches in memory, that gained a sixth on f64 6 x 6 and lost a
// quarter on 16 x 16, on Zen 1: the processor follows three ascending streams by itself.
#include "cpu/run/tiny_batch.hpp"

#include <array>

#include "cpu/gemm.hpp"
#include "cpu/plan/methods.hpp"
#include "cpu/run/run.hpp"
#include "cpu/run/tiny_transpose.hpp"

namespace tilemul::cpu {

using std::int64_t;

TinyBatch::TinyBatch(const Plan& plan, const Problem& problem)
    : batch_(problem.batch),
      batch_strides_{problem.a.batch_stride * plan.kernels->sum_bytes,
                     problem.b.batch_stride * plan.kernels->sum_bytes,
                     problem.c.batch_stride * plan.kernels->sum_bytes},
      gemm_(gemm_of(problem, 0)),
      choice_(plan),
      kernels_(plan.kernels),
      chain_steps_(plan.chain_steps) {
  if ((plan.method == Method::resident || plan.method == Method::packed) &&
      gemm_.k <= chain_steps_ && gemm_.n <= max_series_cols && kernels_->series != nullptr)
    choose_tiles(*kernels_->series);
}

// As few tiles as may be, as even as may be.
void TinyBatch::choose_tiles(const SeriesKernels& kernels) {
  const Gemm& x = gemm_;
  const SeriesKernels::Width& width = kernels.by_cols[x.n - 1];
  if (width.rows == 0) return;
  copies_b_ = choice_.method == Method::packed;
  const int64_t b_row_stride = copies_b_ ? x.n * kernels_->sum_bytes : x.b.row_stride;
  const bool unrolls =
      x.n <= max_unrolled_side && x.k <= max_unrolled_side && x.a.col_stride == kernels_->sum_bytes;
  // A tall tile of long rows starts on many lines of A at once. From memory, f32 16 x 16 then takes
  // 1.8 times as long on Zen 5.
  constexpr int64_t most_cached_bytes = 4 << 20;  // Of each operand.
  constexpr int64_t longest_short_row = 48;
  const int64_t row_bytes = x.n * kernels_->sum_bytes;
  const bool stays_low =
      row_bytes > longest_short_row && batch_ * x.m * row_bytes > most_cached_bytes;
  const int64_t tallest = stays_low ? std::min(width.rows, max_tile_rows) : width.rows;
  const int64_t tiles = ceil_div(x.m, unrolls ? max_unrolled_side : tallest);
  const auto band = [&](int64_t rows, int64_t count) {
    const Offsets down{rows * x.a.row_stride, 0, rows * x.c.row_stride};
    return Band{{x.n, x.k, x.a.row_stride, x.a.col_stride, b_row_stride, x.c.row_stride, x.scalars,
                 is_unscaled(x.scalars), tiles == 1 ? batch_strides_ : down},
                (unrolls ? kernels.unrolled[x.n - 1][x.k - 1] : width.by_rows)[rows - 1],
                count};
  };
  const int64_t rows = ceil_div(x.m, tiles);
  const int64_t low_tiles = tiles * rows - x.m;
  tall_ = band(rows, tiles - low_tiles);
  if (low_tiles != 0) {
    low_ = band(rows - 1, low_tiles);
  } else if (!copies_b_ && (batch_ == 1 || tiles == 1)) {
    only_series_ = batch_ * tiles;
  }
}

[[gnu::noinline]] int TinyBatch::multiply_without_series(const std::byte* a, const std::byte* b,
                                                         std::byte* c) const noexcept {
  Gemm one = oriented(gemm_, false);
  one.a.data = const_cast<std::byte*>(a);
  one.b.data = const_cast<std::byte*>(b);
  one.c.data = c;
  run_tiny(choice_, one, *kernels_, chain_steps_);
  return 0;
}

[[gnu::always_inline]] inline int TinyBatch::multiply_bands(const std::byte* a, const std::byte* b,
                                                            std::byte* c) const noexcept {
  if (low_.tiles == 0) return tall_.kernel(tall_, a, b, c, tall_.tiles);
  tall_.kernel(tall_, a, b, c, tall_.tiles);
  return low_.kernel(low_, a + tall_.tiles * tall_.step.a, b, c + tall_.tiles * tall_.step.c,
                     low_.tiles);
}

[[gnu::noinline]] int TinyBatch::multiply_copy_of_b(const std::byte* a, const std::byte* b,
                                                    std::byte* c) const noexcept {
  alignas(cache_line_bytes) std::array<std::byte, tiny_buffer_bytes> rows;
  const Matrix from{const_cast<std::byte*>(b), gemm_.b.row_stride, gemm_.b.col_stride};
  if (kernels_->sum_type == DType::f32) {
    TinyTranspose<float>::run(from, gemm_.k, gemm_.n, rows.data());
  } else {
    TinyTranspose<double>::run(from, gemm_.k, gemm_.n, rows.data());
  }
  return multiply_bands(a, rows.data(), c);
}

int TinyBatch::multiply_one(const std::byte* a, const std::byte* b, std::byte* c) const noexcept {
  if (tall_.tiles == 0) return multiply_without_series(a, b, c);
  return copies_b_ ? multiply_copy_of_b(a, b, c) : multiply_bands(a, b, c);
}

[[gnu::flatten]] int TinyBatch::run(const std::byte* a, const std::byte* b, std::byte* c,
                                    int64_t first, int64_t count) const noexcept {
  const auto skip = [&](int64_t matrices) {
    a += matrices * batch_strides_.a;
    b += matrices * batch_strides_.b;
    c += matrices * batch_strides_.c;
  };
  skip(first);
  if (tall_.tiles + low_.tiles == 1 && !copies_b_) return tall_.kernel(tall_, a, b, c, count);
  for (; count != 0; --count, skip(1)) multiply_one(a, b, c);
  return 0;
}

}  // namespace tilemul::cpu
