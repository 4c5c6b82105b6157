#include "verify/random.hpp"

#include <cmath>
#include <cstddef>
#include <numbers>
#include <vector>

#include "core/elements.hpp"
#include "core/text.hpp"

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

template <class T>
std::vector<T> make_table(Values values) {
  std::vector<T> table(table_size);
  for (std::size_t i = 0; i < table_size; ++i) {
    const double value = values == Values::small_integers
                             ? static_cast<double>(i % 5) - 2
                             : std::sqrt(-2 * std::log(uniform(2 * i + 1))) *
                                   std::cos(2 * std::numbers::pi * uniform(2 * i + 2));
    store_element(dtype_of<T>(), &table[i], value);
  }
  return table;
}

template <class T>
void fill(const View& view, std::uint64_t seed, Values values) {
  static const std::vector<T> normal = make_table<T>(Values::normal);
  static const std::vector<T> integers = make_table<T>(Values::small_integers);
  const T* table = (values == Values::normal ? normal : integers).data();

  const bool by_columns = view.rows > 1 && std::abs(view.row_stride) < std::abs(view.col_stride);
  const View lines = by_columns ? view.transposed() : view;
  const std::int64_t line_step = by_columns ? 1 : view.cols;
  const std::int64_t step = by_columns ? view.cols : 1;
  for (std::int64_t batch = 0; batch < lines.batch; ++batch) {
    for (std::int64_t line = 0; line < lines.rows; ++line) {
      T* out = static_cast<T*>(element_address(lines, batch, line, 0));
      const std::uint64_t first = mix(seed + 1) + batch * view.rows * view.cols + line * line_step;
      for (std::int64_t i = 0; i < lines.cols; ++i) {
        out[i * lines.col_stride] = table[mix(first + i * step) % table_size];
      }
    }
  }
}

}  // namespace

void fill_random(const View& view, std::uint64_t seed, Values values) {
  if (view.rows == 0 || view.cols == 0) return;
  switch (view.dtype) {
    case DType::f64:
      return fill<double>(view, seed, values);
    case DType::f32:
      return fill<float>(view, seed, values);
    case DType::f16:
      return fill<Float16>(view, seed, values);
    case DType::bf16:
      return fill<BFloat16>(view, seed, values);
    default:
      fail(ErrorCode::unsupported_type, "cannot draw random ", to_string(view.dtype), " values");
  }
}

}  // namespace tilemul::verify
