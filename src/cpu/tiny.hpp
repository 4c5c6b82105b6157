// Products of f32 or f64 that are over too soon for a plan: no threads and no blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/problem.hpp"
#include "cpu/kernels.hpp"
#include "tilemul/export.h"

namespace tilemul::cpu {

// On the stack, for a transposed B or for sums.
inline constexpr std::int64_t tiny_buffer_bytes = 16 << 10;

enum class Tiny { no, by_tiles, by_dots, by_rows };

// Estimates in cycles, for vectors of 16. Tiles would first have to transpose B.
[[gnu::always_inline]] inline bool dots_suit(const Problem& p) {
  constexpr std::int64_t most_cycles = 3000;
  const std::int64_t k_vectors = (p.k + 15) >> 4;
  const std::int64_t n_vectors = (p.n + 15) >> 4;
  const std::int64_t dots = p.m * p.n * (k_vectors * 3 + 10) >> 2;
  const std::int64_t tiles = 40 + n_vectors * (64 * k_vectors + p.k * ((p.m + 7) >> 3) * 4);
  return p.a.col_stride == 1 && p.b.row_stride == 1 && dots < tiles && dots < most_cycles;
}

// Whether tiles take these sizes whatever A's strides, if B's and C's rows are contiguous.
[[gnu::always_inline]] inline bool is_surely_tiny(std::int64_t m, std::int64_t n, std::int64_t k) {
  const auto sides = static_cast<std::uint64_t>((m - 1) | (n - 1) | (k - 1));
  return sides < 32 || (sides < 64 && m >= 8 && n >= 8);
}

// Sweeps take a matrix that is too small for a second thread, times one vector or a few.
[[gnu::always_inline]] inline Tiny classify_thin(const Problem& p) {
  constexpr std::int64_t most_bytes = 128 << 10;
  const std::int64_t line_bytes = p.k * size_of(p.input);
  if (p.k < 32) return Tiny::no;
  if (p.m == 1 && p.n * line_bytes <= 2 * most_bytes) {
    if (p.b.col_stride == 1) return p.n >= 32 ? Tiny::by_rows : Tiny::no;
    return p.a.col_stride == 1 && p.b.row_stride == 1 ? Tiny::by_dots : Tiny::no;
  }
  // B's columns are copied into rows, and the buffer also holds the sums.
  const bool fits =
      p.n * (line_bytes + p.m * size_of(p.input) + cache_line_bytes) <= tiny_buffer_bytes;
  const bool narrow = p.n <= 3 && p.m >= 4 && p.a.col_stride == 1 && p.b.col_stride == 1;
  return narrow && fits && p.m * line_bytes <= most_bytes ? Tiny::by_dots : Tiny::no;
}

// Whether each matrix is tiny, and suits one of these methods as well as any other.
[[gnu::always_inline]] inline Tiny classify_tiny(const Problem& p, bool batch_invariant) {
  constexpr std::uint64_t longest_side = 2048;
  constexpr std::int64_t store_steps = 8;  // Storing a tile takes about as long as this many steps.
  constexpr std::int64_t most_work = (64 + store_steps) * 64 * 64;  // 2.4 us in f32 with AVX-512.
  if ((p.input != DType::f32 && p.input != DType::f64) || p.c.col_stride != 1) return Tiny::no;
  if (p.b.col_stride == 1 && is_surely_tiny(p.m, p.n, p.k)) return Tiny::by_tiles;
  if (static_cast<std::uint64_t>((p.m - 1) | (p.n - 1) | (p.k - 1)) >= longest_side)
    return Tiny::no;
  if (!batch_invariant) {
    if (p.b.col_stride != 1 && dots_suit(p)) return Tiny::by_dots;
    if (const Tiny way = classify_thin(p); way != Tiny::no) return way;
  }

  const std::int64_t m = p.m < 8 ? 8 : p.m;  // Fewer rows or columns are no faster.
  const std::int64_t n = p.n < 16 ? 16 : p.n;
  if (m * n * (p.k + store_steps) > most_work) return Tiny::no;
  if (p.n < 8 && p.k > 16 && m * p.k > 1024) return Tiny::no;
  const bool fits = p.b.col_stride == 1 ? p.m > 1 || p.k * n <= 8192
                                        : p.k * (p.n + 15) * size_of(p.input) <= tiny_buffer_bytes;
  return fits ? Tiny::by_tiles : Tiny::no;
}

// Here `whole` describes the whole product, and B's columns are `b_col_stride` bytes apart.
void run_tiny_tiles(const Kernels& kernels, Tile& whole, std::int64_t m, std::int64_t b_col_stride);
void run_tiny_dots(const Kernels& kernels, const Tile& whole, std::int64_t m,
                   std::int64_t b_col_stride);
void run_tiny_row(const Kernels& kernels, const Tile& whole);

// One matrix, whose elements have this many bytes.
[[gnu::always_inline]] inline void run_tiny(Tiny way, const Problem& p, const Kernels& kernels,
                                            std::int64_t bytes) {
  Tile whole{
      p.n,
      p.k,
      {static_cast<std::byte*>(p.a.address()), p.a.row_stride * bytes, p.a.col_stride * bytes},
      static_cast<std::byte*>(p.b.address()),
      p.b.row_stride * bytes,
      static_cast<std::byte*>(p.c.address()),
      p.c.row_stride * bytes,
      {p.alpha, p.beta}};
  if (way == Tiny::by_dots) return run_tiny_dots(kernels, whole, p.m, p.b.col_stride * bytes);
  if (way == Tiny::by_rows) return run_tiny_row(kernels, whole);

  if (p.b.col_stride == 1 && p.m <= max_tile_rows && p.n <= kernels.lanes) {
    return kernels.in_place.tile[0][p.m - 1](whole);
  }
  run_tiny_tiles(kernels, whole, p.m, p.b.col_stride * bytes);
}

}  // namespace tilemul::cpu
