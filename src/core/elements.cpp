#include "core/elements.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/views.hpp"

namespace tilemul {
namespace {

// Rounds to a format of `width` bits with integer arithmetic, so the rounding mode does not matter.
template <int width, int fraction_bits>
std::uint16_t narrow(double value) {
  constexpr std::uint64_t all_ones = (1U << (width - 1)) - 1;
  constexpr int bias = all_ones >> (fraction_bits + 1);
  constexpr bool is_e4m3 = width == 8 && fraction_bits == 3;  // Overflows to its NaN, all ones.
  constexpr std::uint64_t infinity =
      is_e4m3 ? all_ones : all_ones >> fraction_bits << fraction_bits;
  constexpr std::uint64_t hidden_bit = std::uint64_t{1} << 52;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const auto sign = static_cast<std::uint16_t>(bits >> 63 << (width - 1));
  const std::uint64_t fraction = bits & (hidden_bit - 1);
  const int exponent = static_cast<int>(bits >> 52 & 0x7ff) - 1023;
  if (exponent == 1024) return sign | infinity | (fraction != 0 ? 1U << (fraction_bits - 1) : 0);

  const int field = std::max(exponent + bias, 1);  // Subnormals share the smallest exponent.
  const int dropped = 52 - fraction_bits + field - (exponent + bias);
  if (dropped > 53) return sign;
  const std::uint64_t significand = fraction | hidden_bit;
  const std::uint64_t half = std::uint64_t{1} << (dropped - 1);
  const std::uint64_t rounded = (significand + half - 1 + (significand >> dropped & 1)) >> dropped;
  // The hidden bit, or a carry out of the fraction, adds to the exponent field.
  return sign | std::min((std::uint64_t{field - 1U} << fraction_bits) + rounded, infinity);
}

template <class T>
T load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

template <class T>
void store(void* address, T value) {
  std::memcpy(address, &value, sizeof value);
}

// e4m3 is f16 with a shorter exponent, whose bias is less by 8.
float widen_e4m3(std::uint8_t bits) {
  if ((bits & 0x7f) == 0x7f) return std::numeric_limits<float>::quiet_NaN();
  const auto half = static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7f) << 7);
  return static_cast<float>(Float16{half}) * 0x1p8F;
}

template <class Integer>
Integer saturate(double value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  const double bounded = std::clamp<double>(value, Limits::min(), Limits::max());
  return static_cast<Integer>(bounded - std::remainder(bounded, 1));
}

void copy_rows(const ConstView& from, const View& to, std::int64_t batch) {
  for (std::int64_t row = 0; row < to.rows; ++row) {
    std::memcpy(element_address(to, batch, row, 0), element_address(from, batch, row, 0),
                to.cols * size_of(to.dtype));
  }
}

// A few columns at a time, so that the lines of a transposed source stay in the cache.
template <int bytes>
void copy_tiles(const ConstView& from, const View& to, std::int64_t batch) {
  constexpr std::int64_t width = 64;
  const std::int64_t from_step = from.col_stride;
  const std::int64_t to_step = to.col_stride;
  for (std::int64_t first = 0; first < to.cols; first += width) {
    const std::int64_t count = std::min(width, to.cols - first);
    for (std::int64_t row = 0; row < to.rows; ++row) {
      const auto* in = static_cast<const std::byte*>(element_address(from, batch, row, first));
      auto* out = static_cast<std::byte*>(element_address(to, batch, row, first));
      for (std::int64_t i = 0; i < count; ++i)
        std::memcpy(out + i * to_step * bytes, in + i * from_step * bytes, bytes);
    }
  }
}

}  // namespace

Float16 Float16::from(double value) { return {narrow<16, 10>(value)}; }
BFloat16 BFloat16::from(double value) { return {narrow<16, 7>(value)}; }

Float16::operator float() const {
  const std::uint32_t sign = (bits & 0x8000U) << 16;
  const std::uint32_t magnitude = bits & 0x7fffU;
  if (magnitude < 0x400) {
    const float subnormal = static_cast<float>(magnitude) * 0x1p-24F;
    return sign != 0 ? -subnormal : subnormal;
  }
  const std::uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  return std::bit_cast<float>(sign | ((magnitude << 13) + (rebias << 23)));
}

BFloat16::operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

double load_element(DType dtype, const void* address) {
  switch (dtype) {
    case DType::f64:
      return load<double>(address);
    case DType::f32:
      return load<float>(address);
    case DType::f16:
      return static_cast<float>(load<Float16>(address));
    case DType::bf16:
      return static_cast<float>(load<BFloat16>(address));
    case DType::e4m3:
      return widen_e4m3(load<std::uint8_t>(address));
    case DType::e5m2:
      return static_cast<float>(
          Float16{static_cast<std::uint16_t>(load<std::uint8_t>(address) << 8)});
    case DType::i8:
      return load<std::int8_t>(address);
    default:
      return load<std::int32_t>(address);
  }
}

void store_element(DType dtype, void* address, double value) {
  switch (dtype) {
    case DType::f64:
      return store(address, value);
    case DType::f32:
      return store(address, static_cast<float>(value));
    case DType::f16:
      return store(address, Float16::from(value));
    case DType::bf16:
      return store(address, BFloat16::from(value));
    case DType::e4m3:
      return store(address, static_cast<std::uint8_t>(narrow<8, 3>(value)));
    case DType::e5m2:
      return store(address, static_cast<std::uint8_t>(narrow<8, 2>(value)));
    case DType::i8:
      return store(address, saturate<std::int8_t>(value));
    default:
      return store(address, saturate<std::int32_t>(value));
  }
}

void copy_elements(const ConstView& from, const View& to) {
  if (is_quantized(from)) return copy_elements(storage_of(from), writable(storage_of(to)));
  const bool by_columns = to.rows > 1 && std::abs(to.row_stride) < std::abs(to.col_stride);
  const ConstView source = by_columns ? from.transposed() : from;
  const View target = by_columns ? to.transposed() : to;
  const int bytes = size_of(to.dtype);
  const auto copy = source.col_stride == 1 && target.col_stride == 1 ? copy_rows
                    : bytes == 1                                     ? copy_tiles<1>
                    : bytes == 2                                     ? copy_tiles<2>
                    : bytes == 4                                     ? copy_tiles<4>
                    : bytes == 8                                     ? copy_tiles<8>
                                                                     : copy_tiles<16>;
  if (!has_elements(target)) return;
  for (std::int64_t batch = 0; batch < target.batch; ++batch) copy(source, target, batch);
}

}  // namespace tilemul
