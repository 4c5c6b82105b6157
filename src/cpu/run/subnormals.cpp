#include "cpu/run/subnormals.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <optional>

namespace tilemul::cpu {
namespace {

using std::int64_t;

constexpr int fraction_bits = 7;
constexpr int bias = 127;
constexpr int infinite_exponent = 255;
constexpr float infinity = std::numeric_limits<float>::infinity();

constexpr Magnitudes any_values{1, infinite_exponent << fraction_bits};

// Biased, so 0 for a subnormal.
int exponent(std::uint16_t magnitude) { return magnitude >> fraction_bits; }

// The magnitude from which a sum of k products of such values has lost less than a quarter of an
// ulp to flushing. It is 0 if nothing can be flushed, and never falls as the ranges widen.
float safe_floor(Magnitudes a, Magnitudes b, int64_t k) {
  if (a.greatest == 0 || b.greatest == 0) return 0;
  // A term loses under 2^-126 in each of its product and its addition, or that times the partner of
  // a subnormal.
  int partner = bias;
  if (exponent(a.least) == 0) partner = std::max(partner, exponent(b.greatest));
  if (exponent(b.least) == 0) partner = std::max(partner, exponent(a.greatest));
  // Every sum is a multiple of the lowest bit of the least product.
  const int lowest_bit = exponent(a.least) + exponent(b.least) - 2 * (bias + fraction_bits);
  if (exponent(a.least) > 0 && exponent(b.least) > 0 && lowest_bit >= 1 - bias) return 0;
  if (partner == infinite_exponent) return infinity;
  const auto log2_k = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(k)));
  const int floor = partner + 2 + (1 - bias) + log2_k + 26;
  return std::bit_cast<float>(std::min(floor, infinite_exponent) << 23);
}

// Only infinity times a flushed subnormal makes a NaN that should be none, and then the floor is
// infinite.
bool is_safe(float sum, float floor) { return floor != infinity && !(std::abs(sum) < floor); }

// Calls `body(k, elements)` for stretches of a column of B, each as a row of bf16.
template <class Body>
void read_column(const TileKernels& tiles, const Subproblem& block, int64_t col, const Body& body) {
  if (block.group == 0) return body(Range{0, block.k}, transposed(from(block.b, 0, col)));
  const int64_t inside = col % QuantizedBlock::n;
  for_blocks({0, block.k}, QuantizedBlock::k, [&](Range k) {
    using Line = std::array<std::uint32_t, cache_line_bytes / sizeof(std::uint32_t)>;
    std::array<Line, QuantizedBlock::k / 2> lines;
    Magnitudes seen{};
    tiles.pack_b({transposed(from(block.b, k.begin / QuantizedBlock::k, col - inside)), inside + 1,
                  k.size, reinterpret_cast<std::byte*>(lines.data()), sizeof(Line), one_panel, 0,
                  block.group, &seen});
    std::array<std::uint16_t, QuantizedBlock::k> column;
    for (int64_t p = 0; p < k.size; ++p) column[p] = lines[p / 2][inside] >> 16 * (p % 2);
    body(k, Matrix{reinterpret_cast<std::byte*>(column.data()), 0, sizeof column[0]});
  });
}

Magnitudes magnitudes_of_column(const TileKernels& tiles, const Subproblem& block, int64_t col) {
  SharedMagnitudes all;
  read_column(tiles, block, col, [&](Range k, const Matrix& elements) {
    all.include(tiles.flushes->magnitudes(elements, 1, k.size));
  });
  return all.load();
}

// In f64, where every product is exact and none is subnormal.
float plain_dot(const TileKernels& tiles, const Subproblem& block, int64_t row, int64_t col) {
  const auto value = [](const Matrix& x) -> double {
    return std::bit_cast<float>(std::uint32_t{*reinterpret_cast<const std::uint16_t*>(x.data)}
                                << 16);
  };
  double sum = 0;
  read_column(tiles, block, col, [&](Range k, const Matrix& elements) {
    for (int64_t p = 0; p < k.size; ++p)
      sum += value(from(block.a, row, k.begin + p)) * value(from(elements, 0, p));
  });
  return static_cast<float>(sum);
}

// Each sum that is not safe with `floor` is judged by its own row and column.
void restore_each(const TileKernels& tiles, const Subproblem& block, const Matrix& sums,
                  float floor) {
  constexpr int64_t rows_at_once = 128;
  for (int64_t first = 0; first < block.m; first += rows_at_once) {
    std::array<std::optional<Magnitudes>, rows_at_once> of_rows;
    for (int64_t j = 0; j < block.n; ++j) {
      std::optional<Magnitudes> of_column;
      for (int64_t i = first; i < std::min(block.m, first + rows_at_once); ++i) {
        float& sum = *reinterpret_cast<float*>(from(sums, i, j).data);
        if (is_safe(sum, floor)) continue;
        std::optional<Magnitudes>& of_row = of_rows[i - first];
        if (!of_row) of_row = tiles.flushes->magnitudes(from(block.a, i, 0), 1, block.k);
        if (!of_column) of_column = magnitudes_of_column(tiles, block, j);
        if (!is_safe(sum, safe_floor(*of_row, *of_column, block.k)))
          sum = plain_dot(tiles, block, i, j);
      }
    }
  }
}

}  // namespace

void SharedMagnitudes::include(Magnitudes more) {
  if (more.greatest == 0) return;
  for (std::uint32_t old = bits_.load(std::memory_order_relaxed);;) {
    const auto seen = std::bit_cast<Magnitudes>(old);
    const auto both = std::bit_cast<std::uint32_t>(
        Magnitudes{seen.greatest == 0 ? more.least : std::min(seen.least, more.least),
                   std::max(seen.greatest, more.greatest)});
    if (both == old || bits_.compare_exchange_weak(old, both, std::memory_order_relaxed)) return;
  }
}

Magnitudes SharedMagnitudes::load() const {
  return std::bit_cast<Magnitudes>(bits_.load(std::memory_order_relaxed));
}

void restore_subnormals(const TileKernels& tiles, const Subproblem& block, Magnitudes of_b,
                        const Matrix& sums) {
  const FlushKernels& kernels = *tiles.flushes;
  const auto all_safe = [&](float floor) {
    return floor == 0 || (floor != infinity && kernels.all_reach(sums, block.m, block.n, floor));
  };
  // Ordinary values are cleared by a look at either the sums or A, so the smaller comes first.
  if (2 * block.n <= block.k && all_safe(safe_floor(any_values, of_b, block.k))) return;
  const float floor = safe_floor(kernels.magnitudes(block.a, block.m, block.k), of_b, block.k);
  if (!all_safe(floor)) restore_each(tiles, block, sums, floor);
}

}  // namespace tilemul::cpu
