#include "core/quantize.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "core/elements.hpp"
#include "core/text.hpp"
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

double load_number(Number type, DType operand, const std::uint8_t* from) {
  if (type == Number::u8) return *from;
  if (type == Number::e8m0) return *from == 255 ? INFINITY : std::ldexp(1.0, *from - 127);
  return load_element(dtype_of(type, operand), from);
}

// A value that the type lacks becomes some other value.
void store_number(Number type, DType operand, std::uint8_t* to, double value) {
  if (type == Number::u8) {
    *to = static_cast<std::uint8_t>(std::clamp(value, 0.0, 255.0));
  } else if (type == Number::e8m0) {
    *to = value > 0 ? std::clamp(std::ilogb(value), -127, 127) + 127 : 0;
  } else {
    store_element(dtype_of(type, operand), to, value);
  }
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

std::string describe(Number type) {
  if (type == Number::u8) return "integers from 0 to 255";
  if (type == Number::i8) return "integers from -128 to 127";
  if (type == Number::e8m0) return "powers of two from 2^-127 to 2^127";
  return concat("finite values of ", to_string(dtype_of(type, DType::f32)));
}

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

std::string place_of(const char* name, const ConstView& view, int64_t batch, int64_t row,
                     int64_t col) {
  return concat("pack: ", name, "[", view.batch == 1 ? "" : concat(batch, ", "), row, ", ", col,
                "]");
}

// Zeros follow the last row.
template <class T, class Wide>
void gather(const ConstView& view, Corner corner, std::array<Wide, QuantizedBlock::k>& values) {
  const auto* first =
      static_cast<const T*>(element_address(view, corner.batch, corner.row, corner.col));
  const int rows = rows_within(view, corner);
  for (int i = 0; i < rows; ++i) {
    const T value = first[i * view.row_stride];
    if constexpr (std::is_same_v<T, BFloat16>) {
      values[i] = std::bit_cast<float>(std::uint32_t{value.bits} << 16);
    } else {
      values[i] = static_cast<Wide>(value);  // NOLINT(bugprone-signed-char-misuse): i8 is a number
    }
  }
}

bool overflows(DType dtype, double value) {
  return std::abs(value) > largest_value(dtype) && std::isinf(round_to_nearest(dtype, value));
}

// Kernels multiply the rows beyond K by 0, so those must be finite, which a code of 0 may not be.
// The last group's get the code nearest to its zero, and stand for 0 or for -scale.
void pad_last_group(Column& column, int rows, Quantization quantization) {
  const int zero = static_cast<int>(column.fields[field::zero][(rows - 1) / quantization.group]);
  const auto code = static_cast<std::uint8_t>(std::min(zero, (1 << quantization.bits) - 1));
  for (int row = rows; row % quantization.group != 0; ++row) column.codes[row] = code;
}

using Floats = std::array<float, QuantizedBlock::k>;

Floats floats_of(const ConstView& values, Corner corner) {
  Floats x{};
  (values.dtype == DType::f32   ? gather<float, float>
   : values.dtype == DType::f16 ? gather<Float16, float>
                                : gather<BFloat16, float>)(values, corner, x);
  return x;
}

std::array<int, QuantizedBlock::k> integers_of(const ConstView& view, bool unsigned_bytes,
                                               Corner corner) {
  std::array<int, QuantizedBlock::k> q{};
  (view.dtype == DType::i32 ? gather<std::int32_t, int>
   : unsigned_bytes         ? gather<std::uint8_t, int>
                            : gather<std::int8_t, int>)(view, corner, q);
  return q;
}

// By rows `first` to `end` of `x`, which is the column of `values` at `corner`.
ValueRange widen(ValueRange range, const Floats& x, int first, int end, const ConstView& values,
                 Corner corner) {
  for (int i = first; i < end; ++i) {
    if (!std::isfinite(x[i])) {
      refuse(place_of("b", values, corner.batch, corner.row + i, corner.col), " is ", x[i],
             "; only finite weights can be quantised");
    }
    range = {std::min(range.least, x[i]), std::max(range.greatest, x[i])};
  }
  return range;
}

Column adopt_integers(const ConstView& integers, bool unsigned_bytes, const ConstView& scales,
                      const std::optional<ConstView>& zeros, Corner corner,
                      Quantization quantization) {
  const std::array<int, QuantizedBlock::k> q = integers_of(integers, unsigned_bytes, corner);
  const int rows = rows_within(integers, corner);
  const int codes = 1 << quantization.bits;
  Column column;
  for (int g = 0, first = 0; first < rows; ++g, first += quantization.group) {
    const int end = std::min(rows, first + quantization.group);
    const int64_t group = scales.rows == 1 ? 0 : corner.row / quantization.group + g;
    const double scale = element(scales, corner.batch, group, corner.col);
    if (!std::isfinite(scale)) {
      refuse(place_of("scales", scales, corner.batch, group, corner.col), " is ", scale,
             "; scales must be finite");
    }
    const double given_zero = zeros ? element(*zeros, corner.batch, group, corner.col) : 0;
    if (given_zero != std::floor(given_zero) || given_zero < -codes / 2.0 || given_zero > codes) {
      refuse(place_of("zeros", scales, corner.batch, group, corner.col), " is ", given_zero,
             "; with ", quantization.bits, " bits, use integers from ", -codes / 2, " to ", codes);
    }
    const auto zero = static_cast<int>(given_zero);
    const auto [least, greatest] = std::minmax_element(&q[first], q.data() + end);
    // Signed codes move up, and their zero with them.
    const auto shift = std::max<int64_t>({0, -int64_t{*least}, -zero});
    const int* stray = *least < -codes / 2 || zero + shift > codes ? least
                       : *greatest + shift >= codes                ? greatest
                                                                   : nullptr;
    if (stray != nullptr) {
      refuse(place_of("b", integers, corner.batch, corner.row + (stray - q.data()), corner.col),
             " is ", *stray, ", with a zero of ", zero, "; with ", quantization.bits,
             " bits, a group and its zero must lie from 0 to ", codes - 1, " or from ", -codes / 2,
             " to ", codes / 2 - 1);
    }
    const int* farthest = zero - *least > *greatest - zero ? least : greatest;
    if (overflows(scales.dtype, (*farthest - zero) * scale)) {
      refuse(place_of("scales", scales, corner.batch, group, corner.col), " is ", scale, ", so (",
             *farthest, " - ", zero, ") * scale overflows ", to_string(scales.dtype),
             "; use smaller scales, or a type with more range");
    }
    for (int i = first; i < end; ++i) column.codes[i] = q[i] + shift;
    column.fields[field::scale][g] = scale;
    column.fields[field::zero][g] = static_cast<double>(zero + shift);
  }
  pad_last_group(column, rows, quantization);
  return column;
}

// The fields of a compact format.
void adopt_fields(Column& column, int rows, const FieldViews& fields, Corner corner,
                  const OperandFormat& format) {
  for (int f = 0; f < field::count; ++f) {
    if (!fields[f]) continue;
    const ConstView& view = *fields[f];
    const Number type = format.code_format().fields[f];
    const int span = f < field::super_scale ? format.group : QuantizedBlock::k;
    for (int g = 0; g * span < rows; ++g) {
      const int64_t row = view.rows == 1 ? 0 : corner.row / span + g;
      const double value = element(view, corner.batch, row, corner.col);
      std::array<std::uint8_t, 4> stored{};
      if (std::isfinite(value)) store_number(type, format.dtype, stored.data(), value);
      if (load_number(type, format.dtype, stored.data()) != value) {
        refuse(place_of(field_names[f], view, corner.batch, row, corner.col), " is ", value,
               "; those of ", format.code_format().name, " are ", describe(type));
      }
      if (f == field::zero && value > 1 << format.bits()) {
        refuse(place_of(field_names[f], view, corner.batch, row, corner.col), " is ", value,
               "; those of ", format.code_format().name, " lie from 0 to ", 1 << format.bits());
      }
      column.fields[f][g] = value;
    }
  }
}

Column adopt_compact(const ConstView& codes, bool unsigned_bytes, const FieldViews& fields,
                     Corner corner, const OperandFormat& format) {
  const CodeFormat& row = format.code_format();
  const bool is_e4m3 = row.levels == Levels::e4m3;
  const auto q = integers_of(codes, unsigned_bytes || is_e4m3, corner);
  const int rows = rows_within(codes, corner);
  const auto place = [&](int i) {
    return place_of("b", codes, corner.batch, corner.row + i, corner.col);
  };
  Column column;
  adopt_fields(column, rows, fields, corner, format);
  for (int i = 0; i < rows; ++i) {
    if ((static_cast<unsigned>(q[i]) + row.bias) >> row.bits != 0) {
      refuse(place(i), " is ", q[i], "; the codes of ", row.name, " lie from ", -row.bias, " to ",
             (1 << row.bits) - 1 - row.bias);
    }
    if (is_e4m3 && (q[i] & 0x7f) == 0x7f) refuse(place(i), " is NaN; weights must be finite");
    column.codes[i] = q[i] + row.bias;
  }
  for (int g = 0, first = 0; first < rows; ++g, first += format.group) {
    const GroupDecoder decode(row, column, g);
    constexpr double farthest_level = 448;  // From any zero, in any format.
    if (farthest_level * std::abs(decode.scale) + std::abs(decode.offset) <
        largest_value(format.dtype))
      continue;
    for (int i = first; i < std::min(rows, first + format.group); ++i) {
      const float weight = decode(level_of(row, column.codes[i]));
      if (!std::isfinite(weight) || overflows(format.dtype, weight)) {
        refuse(place(i), " stands for ", weight, ", which overflows ", to_string(format.dtype),
               "; use smaller scales, or a type with more range");
      }
    }
  }
  // The last weight is finite, so its code serves for the rest of its group.
  for (int i = rows; i % format.group != 0; ++i) column.codes[i] = column.codes[rows - 1];
  return column;
}

}  // namespace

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

ValueRange widen_by_column(ValueRange range, const ConstView& values, Corner corner) {
  return widen(range, floats_of(values, corner), 0, rows_within(values, corner), values, corner);
}

Column quantize_column(const ConstView& values, Corner corner, Quantization quantization,
                       const std::optional<ValueRange>& whole_column) {
  const Floats x = floats_of(values, corner);
  const int rows = rows_within(values, corner);
  const OperandFormat format = format_of(values.dtype, quantization);
  Column column;
  for (int g = 0, first = 0; first < rows; ++g, first += format.group) {
    const int end = std::min(rows, first + format.group);
    const auto group = std::span(x).subspan(first, format.group);
    const ValueRange range =
        whole_column ? *whole_column : widen({}, x, first, end, values, corner);
    const Grid grid = whole_column ? spanning_grid(range, format)
                                   : fitted_grid(group.first(end - first), range, format);
    if (std::isinf(grid.scale)) {
      refuse(place_of("b", values, corner.batch, corner.row + first, corner.col),
             " starts a group from ", range.least, " to ", range.greatest, ", for which the ",
             to_string(scale_type(format)), " scales of ", format.code_format().name,
             " are too small; leave `format` out");
    }
    round_to_grid(group, grid, format, &column.codes[first]);
    column.fields[field::scale][g] = grid.scale;
    column.fields[field::zero][g] = grid.zero;
  }
  return column;
}

Column adopt_column(const ConstView& codes, bool unsigned_bytes, const FieldViews& fields,
                    Corner corner, const OperandFormat& format) {
  if (format.is_compact()) return adopt_compact(codes, unsigned_bytes, fields, corner, format);
  return adopt_integers(codes, unsigned_bytes, *fields[field::scale], fields[field::zero], corner,
                        {static_cast<std::int16_t>(format.bits()), format.group});
}

}  // namespace tilemul
