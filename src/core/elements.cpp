#include "core/elements.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

#include "core/text.hpp"

namespace tilemul {
namespace {

// Rounds to a 16-bit format with integer arithmetic, so the rounding mode does not matter.
template <int fraction_bits>
std::uint16_t narrow(double value) {
  constexpr int bias = (1 << (14 - fraction_bits)) - 1;
  constexpr std::uint64_t infinity = (0x7fffU >> fraction_bits) << fraction_bits;
  constexpr std::uint64_t hidden_bit = std::uint64_t{1} << 52;
  const auto bits = std::bit_cast<std::uint64_t>(value);
  const auto sign = static_cast<std::uint16_t>(bits >> 48 & 0x8000);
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

[[noreturn]] void not_a_float(DType dtype) {
  fail(ErrorCode::unsupported_type, "cannot convert ", to_string(dtype),
       " elements; use f64, f32, f16 or bf16");
}

}  // namespace

Float16 Float16::from(double value) { return {narrow<10>(value)}; }
BFloat16 BFloat16::from(double value) { return {narrow<7>(value)}; }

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
    default:
      not_a_float(dtype);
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
    default:
      not_a_float(dtype);
  }
}

void copy_elements(const ConstView& from, const View& to) {
  const bool by_columns = to.rows > 1 && std::abs(to.row_stride) < std::abs(to.col_stride);
  const ConstView source = by_columns ? from.transposed() : from;
  const View target = by_columns ? to.transposed() : to;
  const std::int64_t run = source.col_stride == 1 && target.col_stride == 1 ? target.cols : 1;
  const auto run_bytes = static_cast<std::size_t>(run * size_of(to.dtype));
  for (std::int64_t batch = 0; batch < target.batch; ++batch) {
    for (std::int64_t row = 0; row < target.rows; ++row) {
      for (std::int64_t col = 0; col < target.cols; col += run) {
        std::memcpy(element_address(target, batch, row, col),
                    element_address(source, batch, row, col), run_bytes);
      }
    }
  }
}

}  // namespace tilemul
