// Writes and reads the records of quantised host views, one at a time. For set-up and checking.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "core/records.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// Where a column of a record starts in its weights. `row` is a multiple of `Records::k`.
struct Corner {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t col;
};

// One column of a record, in plain order.
struct Column {
  static constexpr int most_groups = Records::k / 32;

  std::array<std::uint8_t, Records::k> codes{};
  std::array<double, most_groups> scales{};  // Values of the weights' type.
  std::array<double, most_groups> zeros{};
};

// The rows of the record that lie within the weights.
int rows_within(const ConstView& weights, Corner corner);

// What is written beyond the weights' rows must stand for finite values.
void write_column(const View& weights, Corner corner, const Column& column);
Column read_column(const ConstView& weights, Corner corner);

// Stores the values that a column stands for, `stride` elements apart.
void dequantize_column(const ConstView& weights, Corner corner, void* values, std::int64_t stride);

// Spreads each group's codes evenly from its least value to its greatest, with 0 among them.
// Refuses a value that is not finite.
Column quantize_column(const ConstView& values, Corner corner, Quantization quantization);

// Keeps `(integers - zeros) * scales` exactly, or refuses.
Column adopt_column(const ConstView& integers, const ConstView& scales,
                    const std::optional<ConstView>& zeros, Corner corner,
                    Quantization quantization);

}  // namespace tilemul
