#include "core/grid.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "core/elements.hpp"
#include "core/quantized_block.hpp"

namespace tilemul {
namespace {

// The least value of the type that is no less than a positive `value`.
double round_upwards(DType dtype, double value) {
  static_assert(std::endian::native == std::endian::little);
  std::uint32_t bits = 0;
  store_element(dtype, &bits, value);
  if (load_element(dtype, &bits) < value) ++bits;
  return load_element(dtype, &bits);
}

// Between each level of the code book and the next.
constexpr auto nf4_thresholds = [] {
  std::array<float, 15> all{};
  for (int i = 0; i < 15; ++i) all[i] = (nf4_levels[i] + nf4_levels[i + 1]) / 2;
  return all;
}();

// Each lane tries one grid.
constexpr int lanes = 4;
using Vector = float __attribute__((vector_size(lanes * sizeof(float))));
using Words = std::int32_t __attribute__((vector_size(sizeof(Vector))));
using HalfWords = std::int16_t __attribute__((vector_size(sizeof(Vector))));

// The level nearest to `units`, less the zero. `origin` is the code that stands for 0.
template <Levels levels>
Vector nearest_level(Vector units, Vector origin, Words last_code) {
  if constexpr (levels == Levels::nf4) {
    Vector level = Vector{} + nf4_levels[0];
#pragma GCC unroll 15
    for (int i = 0; i < 15; ++i)
      level += units > nf4_thresholds[i] ? Vector{} + (nf4_levels[i + 1] - nf4_levels[i]) : 0;
    return level;
  } else {
    // SSE2 clamps only half words in one instruction. For small integers that comes to the same.
    auto code =
        reinterpret_cast<HalfWords>(__builtin_convertvector(units + (origin + 0.5F), Words));
    const auto last = reinterpret_cast<HalfWords>(last_code);
    code = code < 0 ? HalfWords{} : code;
    code = code > last ? last : code;
    return __builtin_convertvector(reinterpret_cast<Words>(code), Vector) - origin;
  }
}

// A group of weights in units of its spanning grid's scale, so that no square overflows. An error
// in a weight x counts x^2 + mean(x^2) times: large weights matter most to a model, and with equal
// counts the fit clips them for the sake of the many small ones.
class Fit {
 public:
  Fit(std::span<const float> weights, double unit) : size_(weights.size()) {
    const double inverse = 1 / unit;
    float squares = 0;
    for (std::size_t i = 0; i < size_; ++i) {
      x_[i] = static_cast<float>(weights[i] * inverse);
      squares += x_[i] * x_[i];
    }
    const float mean = squares / static_cast<float>(size_);
    for (std::size_t i = 0; i < size_; ++i) counts_[i] = x_[i] * x_[i] + mean;
  }

  // Once the codes are chosen, the error is a constant less `gain(scale)`, which is a parabola.
  struct Parabolas {
    Vector slope{};
    Vector curvature{};  // Not 0, since the largest weight's level is not.

    Vector gain(Vector scale) const { return scale * (2 * slope - scale * curvature); }
  };

  template <Levels levels>
  Parabolas with(Vector inverse_scale, Vector origin, int last_code) const {
    Parabolas sums;
    for (std::size_t i = 0; i < size_; ++i) {
      const Vector level =
          nearest_level<levels>(x_[i] * inverse_scale, origin, Words{} + last_code);
      const Vector counted = counts_[i] * level;
      sums.slope += counted * x_[i];
      sums.curvature += counted * level;
    }
    return sums;
  }

 private:
  std::size_t size_;
  std::array<float, QuantizedBlock::k> x_;
  std::array<float, QuantizedBlock::k> counts_;
};

// By how many codes each grid spreads the weights wider than the spanning grid, which is the first.
constexpr std::array<Vector, 3> stretches{
    Vector{0, -1.6F, -1.2F, -0.8F}, Vector{-0.4F, 0.4F, 0.8F, 1.2F}, Vector{1.6F, 2, 2.4F, 2.8F}};

}  // namespace

double round_to_nearest(DType dtype, double value) {
  std::uint32_t bits = 0;
  store_element(dtype, &bits, value);
  return load_element(dtype, &bits);
}

DType scale_type(const OperandFormat& format) {
  return dtype_of(format.code_format().fields[field::scale], format.dtype);
}

Grid spanning_grid(ValueRange range, const OperandFormat& format) {
  const CodeFormat& row = format.code_format();
  const double width = double{range.greatest} - range.least;
  // Kernels take a slow path for a compact format's tiniest scales, but not for 0.
  if (width == 0 && format.is_compact()) return {};
  const auto stored = [&](double scale) {
    const double size = std::max<double>(std::abs(scale), std::numeric_limits<float>::min());
    return std::copysign(round_upwards(scale_type(format), size), scale);
  };
  if (row.has(field::zero)) {
    const double scale = stored(width / ((1 << row.bits) - 1));
    return {scale, std::round(-range.least / scale)};
  }
  // The scale's sign gives the extreme weight the side with more levels.
  const double extreme = -range.least > range.greatest ? range.least : range.greatest;
  return {stored(row.levels == Levels::nf4 ? extreme : extreme / -row.bias)};
}

Grid fitted_grid(std::span<const float> x, ValueRange range, const OperandFormat& format) {
  const CodeFormat& row = format.code_format();
  const Grid spanning = spanning_grid(range, format);
  const double unit = spanning.scale;
  const int codes = 1 << row.bits;
  // 8 bits gain too little. So do groups of 128: fitting them took 5 % off SmolLM2's divergence
  // from its floats and added 2 % to DistilGPT2's, where groups of 32 take 10 % off both.
  if (row.bits == 8 || format.group == QuantizedBlock::k) return spanning;
  // A scale near either end of its type's range cannot move freely.
  const DType type = scale_type(format);
  const double smallest = type == DType::f16 ? 0x1p-17 : 0x1p-125;
  const double largest = std::min(largest_value(format.dtype), largest_value(type)) / (2 * codes);
  if (std::abs(unit) < smallest || std::abs(unit) > largest) return spanning;

  const Fit fit(x, unit);
  const auto middle = static_cast<float>((double{range.greatest} + range.least) / 2 / unit);
  const auto count = static_cast<float>(codes);
  Grid best = spanning;
  float best_gain = 0;
  for (const Vector& stretch : stretches) {
    const bool has_spanning = &stretch == stretches.data();
    const Vector inverse_scale = 1 + stretch / count;
    Vector zero{};
    for (int lane = 0; row.has(field::zero) && lane < lanes; ++lane) {
      const auto centred = static_cast<int>(count / 2 - middle * inverse_scale[lane]);
      zero[lane] = static_cast<float>(std::clamp(centred, 0, codes - 1));
    }
    if (has_spanning) zero[0] = static_cast<float>(spanning.zero);
    const Vector origin = zero + static_cast<float>(row.bias);
    const Fit::Parabolas sums = row.levels == Levels::nf4
                                    ? fit.with<Levels::nf4>(inverse_scale, origin, codes - 1)
                                    : fit.with<Levels::integers>(inverse_scale, origin, codes - 1);
    // The margin exceeds the sums' rounding, so weights that lie on the spanning grid stay exact.
    if (has_spanning) best_gain = sums.gain(Vector{} + 1)[0] * (1 + 0x1p-15F);
    const Vector scale = sums.slope / sums.curvature;
    const Vector gain = sums.gain(scale);
    for (int lane = 0; lane < lanes; ++lane) {
      if (gain[lane] <= best_gain) continue;
      best_gain = gain[lane];
      best = {scale[lane] * unit, zero[lane]};
    }
  }
  return {round_to_nearest(type, best.scale), best.zero};
}

void round_to_grid(std::span<const float> x, Grid grid, const OperandFormat& format,
                   std::uint8_t* codes) {
  const CodeFormat& row = format.code_format();
  const double inverse = grid.scale == 0 ? 0 : 1 / grid.scale;
  if (row.levels == Levels::nf4) {
    for (const float weight : x) {
      const auto units = static_cast<float>(weight * inverse);
      *codes++ = std::ranges::count_if(nf4_thresholds, [&](float edge) { return units > edge; });
    }
    return;
  }
  const double zero = grid.zero + row.bias;
  const double reach = std::floor(largest_value(format.dtype) / std::abs(grid.scale));
  const auto lowest = static_cast<int>(std::max(0.0, zero - reach));
  const auto highest = static_cast<int>(std::min((1 << row.bits) - 1.0, zero + reach));
  for (const float weight : x)
    *codes++ = std::clamp(static_cast<int>(weight * inverse + (zero + 0.5)), lowest, highest);
}

}  // namespace tilemul
