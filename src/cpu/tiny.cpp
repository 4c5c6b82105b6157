#include "cpu/tiny.hpp"

#include <algorithm>
#include <array>

#include "cpu/matrix.hpp"
#include "cpu/tiling.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// Covers m rows of one panel.
[[gnu::always_inline]] inline void run_panel(const TileKernel* by_rows, int mr, Tile& tile,
                                             int64_t m) {
  while (m > mr) {
    const int64_t rows = strip_rows(m, mr);
    by_rows[rows - 1](tile);
    m -= rows;
    tile.a.data += rows * tile.a.row_stride;
    tile.c += rows * tile.c_row_stride;
  }
  by_rows[m - 1](tile);
}

[[gnu::noinline]] void run_panels(const Kernels& kernels, Tile& tile, int64_t m) {
  const TileKernels& tiles = kernels.in_place;
  const int nr = choose_tiling(kernels, tiles, tile.n).nr;
  std::byte* const a = tile.a.data;
  std::byte* c = tile.c;
  for (int64_t left = tile.n; left > 0; left -= nr) {
    tile.n = std::min<int64_t>(left, nr);
    tile.a.data = a;
    tile.c = c;
    const int64_t last_vector = (tile.n - 1) >> kernels.log2_lanes;
    run_panel(tiles.tile[last_vector], tiles.rows[last_vector], tile, m);
    tile.b += int64_t{nr} * kernels.sum_bytes;
    c += int64_t{nr} * kernels.sum_bytes;
  }
}

[[gnu::noinline]] void pack_and_run(const Kernels& kernels, Tile& tile, int64_t m,
                                    int64_t b_col_stride) {
  alignas(cache_line_bytes) std::array<std::byte, tiny_buffer_bytes> packed;
  const int64_t line_stride =
      (tile.n * kernels.sum_bytes + cache_line_bytes - 1) & -cache_line_bytes;
  kernels.in_place.pack_b({{const_cast<std::byte*>(tile.b), b_col_stride, tile.b_row_stride},
                           tile.n,
                           tile.steps,
                           packed.data(),
                           line_stride,
                           one_panel,
                           0});
  tile.b = packed.data();
  tile.b_row_stride = line_stride;
  run_panels(kernels, tile, m);
}

// The shorter side of C makes the rows, since a kernel takes any number of columns.
void run_dots(const Kernels& kernels, const Tile& whole, int64_t m, const Matrix& b,
              const Matrix& sums) {
  Sweep sweep =
      m <= whole.n ? Sweep{whole.n, whole.steps, whole.a, b, sums, false, false}
                   : Sweep{m,     whole.steps, transposed(b), transposed(whole.a), transposed(sums),
                           false, false};
  const int64_t most_rows = kernels.dot_rows * 3 / 4;  // Those that take four columns at a time.
  int64_t left = std::min(m, whole.n);
  while (left > most_rows) {
    const int64_t rows = strip_rows(left, most_rows);
    kernels.dots[rows - 1](sweep);
    left -= rows;
    sweep.a = from(sweep.a, rows, 0);
    sweep.sums = from(sweep.sums, rows, 0);
  }
  kernels.dots[left - 1](sweep);
}

void finish(const Kernels& kernels, const Tile& whole, int64_t m, const Matrix& sums) {
  const Matrix c{whole.c, whole.c_row_stride, kernels.sum_bytes};
  kernels.finish[static_cast<int>(kernels.sum_type)]({m, whole.n, sums, 1, 0, c, whole.epilogue});
}

}  // namespace

void run_tiny_dots(const Kernels& kernels, const Tile& whole, int64_t m, int64_t b_col_stride) {
  alignas(cache_line_bytes) std::array<std::byte, tiny_buffer_bytes> buffer;
  const int64_t bytes = kernels.sum_bytes;
  std::byte* unused = buffer.data();
  Matrix b{const_cast<std::byte*>(whole.b), whole.b_row_stride, b_col_stride};
  if (b.row_stride != bytes) {
    const int64_t line_stride = (whole.steps * bytes + cache_line_bytes - 1) & -cache_line_bytes;
    kernels.in_place.pack_a(
        {transposed(b), whole.n, whole.steps, unused, line_stride, one_panel, 0});
    b = {unused, bytes, line_stride};
    unused += whole.n * line_stride;
  }
  if (keeps_sums(whole.epilogue))
    return run_dots(kernels, whole, m, b, {whole.c, whole.c_row_stride, bytes});
  const Matrix sums{unused, whole.n * bytes, bytes};
  run_dots(kernels, whole, m, b, sums);
  finish(kernels, whole, m, sums);
}

void run_tiny_row(const Kernels& kernels, const Tile& whole) {
  alignas(cache_line_bytes) std::array<std::byte, tiny_buffer_bytes> buffer;
  const bool in_c = keeps_sums(whole.epilogue) && (whole.n & (kernels.lanes - 1)) == 0;
  const Matrix sums{in_c ? whole.c : buffer.data(), 0, kernels.sum_bytes};
  const Matrix b{const_cast<std::byte*>(whole.b), whole.b_row_stride, kernels.sum_bytes};
  kernels.rows[0]({whole.n, whole.steps, whole.a, b, sums, false, false});
  if (!in_c) finish(kernels, whole, 1, sums);
}

void run_tiny_tiles(const Kernels& kernels, Tile& whole, int64_t m, int64_t b_col_stride) {
  if (b_col_stride != kernels.sum_bytes) return pack_and_run(kernels, whole, m, b_col_stride);
  const TileKernels& tiles = kernels.in_place;
  const int64_t last_vector = (whole.n - 1) >> kernels.log2_lanes;
  if (last_vector >= tiles.vectors) return run_panels(kernels, whole, m);
  run_panel(tiles.tile[last_vector], tiles.rows[last_vector], whole, m);
}

}  // namespace tilemul::cpu
