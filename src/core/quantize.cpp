#include "core/quantize.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/elements.hpp"
#include "core/text.hpp"

namespace tilemul {
namespace {

using std::int64_t;

std::string describe(Number type) {
  if (type == Number::u8) return "integers from 0 to 255";
  if (type == Number::i8) return "integers from -128 to 127";
  if (type == Number::e8m0) return "powers of two from 2^-127 to 2^127";
  return concat("finite values of ", to_string(dtype_of(type, DType::f32)));
}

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
