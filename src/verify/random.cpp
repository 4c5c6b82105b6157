#include "verify/random.hpp"

#include <cmath>
#include <cstddef>
#include <cstring>
#include <map>
#include <mutex>
#include <numbers>
#include <vector>

#include "core/elements.hpp"
#include "core/quantized_column.hpp"
#include "core/views.hpp"

namespace tilemul::verify {
namespace {

// Elements are drawn from a table, which fills gigabytes in seconds.
constexpr std::size_t table_size = 1 << 16;

// SplitMix64's finaliser.
std::uint64_t mix(std::uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

double uniform(std::uint64_t index) {
  return static_cast<double>((mix(index) >> 11) + 1) * 0x1p-53;
}

double draw(DType dtype, Values values, std::size_t i) {
  if (values == Values::small_integers) return static_cast<double>(i % 5) - 2;
  if (values == Values::positive) return dtype == DType::i8 ? -128 : uniform(i + 1);
  if (dtype == DType::i8 || dtype == DType::i32) return static_cast<double>(i % 256) - 128;
  return std::sqrt(-2 * std::log(uniform(2 * i + 1))) *
         std::cos(2 * std::numbers::pi * uniform(2 * i + 2));
}

// Made on first use. T stores an element.
template <class T>
const T* table_of(DType dtype, Values values) {
  static std::mutex mutex;
  static std::map<std::pair<DType, Values>, std::vector<T>> tables;
  const std::lock_guard lock(mutex);
  std::vector<T>& table = tables[{dtype, values}];
  for (std::size_t i = table.size(); i < table_size; ++i)
    store_element(dtype, &table.emplace_back(), draw(dtype, values, i));
  return table.data();
}

template <class T>
void fill(const View& view, std::uint64_t seed, Values values) {
  const T* table = table_of<T>(view.dtype, values);
  const bool by_columns = view.rows > 1 && std::abs(view.row_stride) < std::abs(view.col_stride);
  const View lines = by_columns ? view.transposed() : view;
  const std::int64_t line_step = by_columns ? 1 : view.cols;
  const std::int64_t step = by_columns ? view.cols : 1;
  for (std::int64_t batch = 0; batch < lines.batch; ++batch) {
    for (std::int64_t line = 0; line < lines.rows; ++line) {
      T* out = static_cast<T*>(element_address(lines, batch, line, 0));
      const std::uint64_t first = mix(seed + 1) + batch * view.rows * view.cols + line * line_step;
      for (std::int64_t i = 0; i < lines.cols; ++i) {
        std::memcpy(out + i * lines.col_stride, table + mix(first + i * step) % table_size,
                    sizeof(T));
      }
    }
  }
}

// About the size of the largest level.
double reach_of(const CodeFormat& format) {
  if (format.levels == Levels::integers) return 1 << format.bits;
  return format.levels == Levels::nf4 ? 1 : format.levels == Levels::e2m1 ? 8 : 256;
}

// Any finite codes and fields. Weights are about as large as normal values, or are integers.
void draw_compact(Column& column, const OperandFormat& operand, int rows, Values values,
                  std::uint64_t& counter) {
  const CodeFormat& format = operand.code_format();
  const bool whole = values != Values::normal;
  for (std::uint8_t& code : column.codes) {
    if (format.levels == Levels::e4m3 && (code & 0x7f) == 0x7f) --code;
    if (const float level = level_of(format, code); whole && level != std::floor(level))
      code = format.levels == Levels::nf4 ? 7 : 0;
  }
  const double reach = reach_of(format);
  const bool nested = format.has(field::super_scale);
  // `unit` is the size of a normal draw. It is exact in any type only if `whole`.
  const auto draw = [&](double unit) {
    const double size = uniform(counter++);
    return whole ? std::ceil(2 * size) : (1 + 3 * size) * unit;
  };
  auto& fields = column.fields;
  for (int g = 0; g * operand.group < rows; ++g) {
    const double sign = format.bias != 0 && mix(counter++) % 2 == 0 ? -1 : 1;
    fields[field::scale][g] = sign * draw(nested ? 31 : 1 / reach);
    fields[field::zero][g] = static_cast<double>(mix(counter++) % (format.bits == 4 ? 17 : 256));
    fields[field::offset][g] = draw(nested ? 63 : -0.5);
  }
  fields[field::super_scale][0] = whole ? 1 : draw(1 / reach / 64);
  fields[field::super_offset][0] = -draw(1.0 / 256);
}

// Any codes and zeros, with scales that make the values about as large as normal ones.
Column draw_column(const View& view, int rows, Values values, std::uint64_t& counter) {
  const unsigned codes = 1U << view.quantization.bits;
  Column column;
  for (int row = 0; row < rows; row += 8) {
    const std::uint64_t eight = mix(counter++) & 0x0101010101010101U * (codes - 1);
    std::memcpy(&column.codes[row], &eight, std::min(8, rows - row));
  }
  if (const OperandFormat format = format_of(view); format.is_compact()) {
    draw_compact(column, format, rows, values, counter);
    return column;
  }
  for (int g = 0; g * view.quantization.group < rows; ++g) {
    const double size = uniform(counter++);
    column.fields[field::scale][g] =
        values == Values::normal ? (1 + 3 * size) / codes : std::ceil(2 * size);
    column.fields[field::zero][g] = static_cast<double>(mix(counter++) % (codes + 1));
  }
  return column;
}

void fill_quantized(const View& view, std::uint64_t seed, Values values) {
  std::uint64_t counter = mix(seed + 1);
  for (std::int64_t batch = 0; batch < view.batch; ++batch) {
    for (std::int64_t col = 0; col < round_up(view.cols, QuantizedBlock::n); ++col) {
      for (std::int64_t row = 0; row < view.rows; row += QuantizedBlock::k) {
        const Corner corner{batch, row, col};
        const int rows = col < view.cols ? rows_within(view, corner) : 0;
        write_column(view, corner, draw_column(view, rows, values, counter));
      }
    }
  }
}

}  // namespace

void fill_random(const View& view, std::uint64_t seed, Values values) {
  if (!has_elements(view)) return;
  if (is_quantized(view)) return fill_quantized(view, seed, values);
  if (is_complex(view.dtype)) {
    fill_random(part_of(view, 0), seed, values);
    return fill_random(part_of(view, 1), mix(~seed), values);
  }
  const int bytes = size_of(view.dtype);
  if (bytes == 1) return fill<std::uint8_t>(view, seed, values);
  if (bytes == 2) return fill<std::uint16_t>(view, seed, values);
  if (bytes == 4) return fill<std::uint32_t>(view, seed, values);
  fill<std::uint64_t>(view, seed, values);
}

void fill_even_offsets(const View& offsets, std::int64_t rows) {
  for (std::int64_t g = 0; g < offsets.cols; ++g) {
    *static_cast<std::int32_t*>(element_address(offsets, 0, 0, g)) =
        static_cast<std::int32_t>(rows * (g + 1) / offsets.cols);
  }
}

}  // namespace tilemul::verify
