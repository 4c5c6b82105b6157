// A new format needs a row in format.hpp, and its name in view.hpp and tilemul.h. New levels or
// types of scale also need cases here, in cpu/kernels/compact_decoder.hpp and compact_fields.hpp,
// and in gpu/device/compact_*.h.
#include "core/quantized_column.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/elements.hpp"
#include "core/views.hpp"

namespace tilemul {
namespace {

using std::int64_t;

template <class Byte>
Byte* block_at(Byte* data, const ConstView& weights, Corner corner) {
  const QuantizedBlock layout{format_of(weights)};
  return data + weights.byte_offset +
         (weights.batch == 1 ? 0 : corner.batch * weights.batch_stride) +
         corner.col / QuantizedBlock::n * layout.panel_bytes(weights.rows) +
         corner.row / QuantizedBlock::k * layout.bytes();
}

// `QuantizedBlock::code_bit` of each row of column 0. The next column's is a line further on.
template <int bits>
constexpr std::array<std::uint16_t, QuantizedBlock::k> code_bits = [] {
  std::array<std::uint16_t, QuantizedBlock::k> table{};
  for (int row = 0; row < QuantizedBlock::k; ++row)
    table[row] = QuantizedBlock{format_of(DType::f32, {bits, 128})}.code_bit(row, 0);
  return table;
}();

// The same of `QuantizedBlock::high_bit`.
template <WeightFormat format>
constexpr std::array<std::uint16_t, QuantizedBlock::k> high_bits = [] {
  std::array<std::uint16_t, QuantizedBlock::k> table{};
  for (int row = 0; row < QuantizedBlock::k; ++row)
    table[row] = QuantizedBlock{{.codes = codes_of({.format = format})}}.high_bit(row, 0);
  return table;
}();

const auto& high_bits_of(const QuantizedBlock& layout) {
  return layout.high_bits() == 1 ? high_bits<WeightFormat::q5_0> : high_bits<WeightFormat::q6_k>;
}

// Calls `use(field, group, type, byte)` for each number that a column of a block has.
template <class Use>
void for_each_number(const QuantizedBlock& layout, int col, const Use& use) {
  for (int index = 0; index < field::count; ++index) {
    const auto f = static_cast<field::Index>(index);
    const Number type = layout.format.code_format().fields[f];
    if (type == Number::none) continue;
    const int first = layout.field_byte(f, 0, col);
    const int step = layout.field_byte(f, 1, col) - first;
    for (int g = 0, count = layout.count(f); g < count; ++g) use(f, g, type, first + g * step);
  }
}

}  // namespace

double load_number(Number type, DType operand, const std::uint8_t* from) {
  if (type == Number::u8) return *from;
  if (type == Number::e8m0) return *from == 255 ? INFINITY : std::ldexp(1.0, *from - 127);
  return load_element(dtype_of(type, operand), from);
}

void store_number(Number type, DType operand, std::uint8_t* to, double value) {
  if (type == Number::u8) {
    *to = static_cast<std::uint8_t>(std::clamp(value, 0.0, 255.0));
  } else if (type == Number::e8m0) {
    *to = value > 0 ? std::clamp(std::ilogb(value), -127, 127) + 127 : 0;
  } else {
    store_element(dtype_of(type, operand), to, value);
  }
}

float level_of(const CodeFormat& format, int code) {
  if (format.levels == Levels::integers) return static_cast<float>(code - format.bias);
  if (format.levels == Levels::e2m1) return e2m1_levels[code];
  if (format.levels == Levels::nf4) return nf4_levels[code];
  const auto byte = static_cast<std::uint8_t>(code);
  return static_cast<float>(load_element(DType::e4m3, &byte));
}

int rows_within(const ConstView& weights, Corner corner) {
  return static_cast<int>(std::min<int64_t>(QuantizedBlock::k, weights.rows - corner.row));
}

void write_column(const View& weights, Corner corner, const Column& column) {
  const QuantizedBlock layout{format_of(weights)};
  std::uint8_t* block = block_at(static_cast<std::uint8_t*>(weights.data), weights, corner);
  const auto col = static_cast<int>(corner.col % QuantizedBlock::n);
  std::uint8_t* line = block + std::ptrdiff_t{col} * QuantizedBlock::line_bytes;
  if (layout.low_bits() == 4) {
    // Rows 8 apart share a byte.
    for (int first = 0; first < QuantizedBlock::k; first += 16) {
      for (int row = first; row < first + 8; ++row)
        line[code_bits<4>[row] / 8] = (column.codes[row] & 15) | column.codes[row + 8] << 4;
    }
  } else {
    for (int row = 0; row < QuantizedBlock::k; ++row)
      line[code_bits<8>[row] / 8] = column.codes[row];
  }
  if (const int bytes = layout.high_bits() * QuantizedBlock::k / 8; bytes != 0) {
    const auto& places = high_bits_of(layout);
    std::uint8_t* moved = block + std::ptrdiff_t{col} * bytes;
    std::memset(moved + places[0] / 8, 0, bytes);
    for (int row = 0; row < QuantizedBlock::k; ++row)
      moved[places[row] / 8] |= column.codes[row] >> 4 << places[row] % 8;
  }
  for_each_number(layout, col, [&](field::Index f, int g, Number type, int byte) {
    store_number(type, weights.dtype, block + byte, column.fields[f][g]);
  });
}

Column read_column(const ConstView& weights, Corner corner) {
  const QuantizedBlock layout{format_of(weights)};
  const auto* block = block_at(static_cast<const std::uint8_t*>(weights.data), weights, corner);
  const auto col = static_cast<int>(corner.col % QuantizedBlock::n);
  const std::uint8_t* line = block + std::ptrdiff_t{col} * QuantizedBlock::line_bytes;
  const int bits = layout.low_bits();
  const auto& places = bits == 4 ? code_bits<4> : code_bits<8>;
  Column column;
  for (int row = 0; row < QuantizedBlock::k; ++row)
    column.codes[row] = line[places[row] / 8] >> places[row] % 8 & ((1 << bits) - 1);
  if (const int high = layout.high_bits(); high != 0) {
    const auto& at = high_bits_of(layout);
    const std::uint8_t* moved = block + std::ptrdiff_t{col} * high * QuantizedBlock::k / 8;
    for (int row = 0; row < QuantizedBlock::k; ++row)
      column.codes[row] |= (moved[at[row] / 8] >> at[row] % 8 & ((1 << high) - 1)) << 4;
  }
  for_each_number(layout, col, [&](field::Index f, int g, Number type, int byte) {
    column.fields[f][g] = load_number(type, weights.dtype, block + byte);
  });
  return column;
}

void dequantize_column(const ConstView& weights, Corner corner, void* values, int64_t stride) {
  const Column column = read_column(weights, corner);
  const int rows = rows_within(weights, corner);
  const OperandFormat format = format_of(weights);
  for (int g = 0, first = 0; first < rows; ++g, first += format.group) {
    const GroupDecoder decode(format.code_format(), column, g);
    for (int row = first; row < std::min(rows, first + format.group); ++row) {
      store_element(weights.dtype,
                    static_cast<std::byte*>(values) + row * stride * size_of(weights.dtype),
                    decode(level_of(format.code_format(), column.codes[row])));
    }
  }
}

void unpack_elements(const ConstView& weights, const View& values) {
  if (!is_quantized(weights)) return copy_elements(weights, values);
  for (std::int64_t batch = 0; batch < weights.batch; ++batch) {
    for (std::int64_t col = 0; col < weights.cols; ++col) {
      for (std::int64_t row = 0; row < weights.rows; row += QuantizedBlock::k) {
        dequantize_column(weights, {batch, row, col}, element_address(values, batch, row, col),
                          values.row_stride);
      }
    }
  }
}

}  // namespace tilemul
