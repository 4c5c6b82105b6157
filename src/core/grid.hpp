// Chooses the values that the codes of one group of weights stand for.
#pragma once

#include <cstdint>
#include <span>

#include "core/format.hpp"

namespace tilemul {

// A code stands for `(level - zero) * scale`.
struct Grid {
  double scale = 0;
  double zero = 0;
};

// The values that a group's codes must reach. 0 is among them.
struct ValueRange {
  float least = 0;
  float greatest = 0;
};

// For a type of at most 32 bits.
double round_to_nearest(DType dtype, double value);

// The greatest finite value of f32, f16 or bf16.
constexpr double largest_value(DType dtype) {
  return dtype == DType::f16 ? 65504 : dtype == DType::bf16 ? 0x1.fep127 : 0x1.fffffep127;
}

// Whether floats can be rounded to the format: it has no fields but a scale and perhaps a zero.
constexpr bool has_grid(const CodeFormat& format) {
  return (format.levels == Levels::integers || format.levels == Levels::nf4) &&
         !format.has(field::offset) && !format.has(field::super_scale);
}

// The type that holds the scales of a format with a grid.
DType scale_type(const OperandFormat& format);

// The grid whose codes just reach over the range. Its scale is infinite if no stored one does.
Grid spanning_grid(ValueRange range, const OperandFormat& format);

// The best of the spanning grid and eleven finer and coarser ones, for weights of that range.
Grid fitted_grid(std::span<const float> x, ValueRange range, const OperandFormat& format);

// For each weight, the nearest code that does not stand for infinity.
void round_to_grid(std::span<const float> x, Grid grid, const OperandFormat& format,
                   std::uint8_t* codes);

}  // namespace tilemul
