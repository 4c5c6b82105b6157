// Writes, reads and decodes the blocks of quantised host views, a column at a time. For set-up and
// checking, not for kernels.
#pragma once

#include <array>
#include <cstdint>

#include "core/quantized_block.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

// Where a column of a block starts in its weights. `row` is a multiple of `QuantizedBlock::k`.
struct Corner {
  std::int64_t batch;
  std::int64_t row;
  std::int64_t col;
};

// One column of a block, in plain order.
struct Column {
  static constexpr int most_groups = QuantizedBlock::k / 16;

  std::array<std::uint8_t, QuantizedBlock::k> codes{};
  std::array<std::array<double, most_groups>, field::count> fields{};  // By field and group.
};

// What a code stands for, before any field.
float level_of(const CodeFormat& format, int code);

// Turns the levels of one group into weights. Every kernel's decoder must agree with this.
struct GroupDecoder {
  float scale;
  float zero;
  float offset;

  GroupDecoder(const CodeFormat& format, const Column& column, int g) {
    const auto number = [&](field::Index f, float absent) {
      if (!format.has(f)) return absent;
      return static_cast<float>(column.fields[f][f < field::super_scale ? g : 0]);
    };
    scale = number(field::scale, 1) * number(field::super_scale, 1);
    zero = number(field::zero, 0);
    offset = number(field::offset, -0.0F) * number(field::super_offset, 1);
  }

  // A format with offsets has exact products, so a fused multiply-add gives the same.
  float operator()(float level) const { return (level - zero) * scale + offset; }
};

// One number of a field. A value that its type lacks is stored as some other value.
double load_number(Number type, DType operand, const std::uint8_t* from);
void store_number(Number type, DType operand, std::uint8_t* to, double value);

// The rows of the block that lie within the weights.
int rows_within(const ConstView& weights, Corner corner);

// What is written beyond the weights' rows must stand for finite values.
void write_column(const View& weights, Corner corner, const Column& column);
Column read_column(const ConstView& weights, Corner corner);

// Stores the values that a column stands for, `stride` elements apart.
void dequantize_column(const ConstView& weights, Corner corner, void* values, std::int64_t stride);

// Stores all the values that packed weights stand for, quantised or not, on one thread.
void unpack_elements(const ConstView& weights, const View& values);

}  // namespace tilemul
