#include "core/elements.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "tilemul/tilemul.hpp"

namespace tilemul {
namespace {

// Each value comes back, and the point halfway to the next goes to the even one of the two.
template <class Narrow>
void expect_nearest_even(std::uint16_t infinity) {
  for (std::uint16_t bits = 0; bits < infinity; ++bits) {
    const double value = static_cast<float>(Narrow{bits});
    const double below =
        static_cast<float>(Narrow{static_cast<std::uint16_t>(bits == 0 ? 0 : bits - 1)});
    const double above = bits + 1 < infinity
                             ? static_cast<float>(Narrow{static_cast<std::uint16_t>(bits + 1)})
                             : 2 * value - below;
    const double halfway = (value + above) / 2;
    ASSERT_EQ(Narrow::from(value).bits, bits);
    ASSERT_EQ(Narrow::from(-value).bits, bits | 0x8000);
    ASSERT_EQ(Narrow::from(std::nextafter(halfway, 0)).bits, bits);
    ASSERT_EQ(Narrow::from(halfway).bits, bits + bits % 2);
    ASSERT_EQ(Narrow::from(std::nextafter(halfway, above)).bits, bits + 1);
  }
  EXPECT_EQ(Narrow::from(1e300).bits, infinity);
  EXPECT_EQ(Narrow::from(1e-300).bits, 0);
  EXPECT_TRUE(std::isnan(static_cast<float>(Narrow::from(NAN))));
}

TEST(Elements, NarrowingRoundsOnceToNearestEven) {
  EXPECT_EQ(static_cast<float>(Float16{0x3c00}), 1);
  EXPECT_EQ(static_cast<float>(Float16{0x0001}), 0x1p-24);
  EXPECT_EQ(static_cast<float>(BFloat16{0xc040}), -3);
  expect_nearest_even<Float16>(0x7c00);
  expect_nearest_even<BFloat16>(0x7f80);
}

double round_trip(DType dtype, double value) {
  std::uint64_t bits = 0;
  store_element(dtype, &bits, value);
  return load_element(dtype, &bits);
}

TEST(Elements, Fp8RoundsToNearestEven) {
  for (const auto& [dtype, last] : {std::pair{DType::e4m3, 0x7e}, {DType::e5m2, 0x7b}}) {
    const auto value = [type = dtype](int code) { return load_element(type, &code); };
    for (int code = 0; code < last; ++code) {
      const double halfway = (value(code) + value(code + 1)) / 2;
      ASSERT_EQ(value(code | 0x80), -value(code));
      ASSERT_EQ(round_trip(dtype, -std::nextafter(halfway, 0)), -value(code));
      ASSERT_EQ(round_trip(dtype, halfway), value(code + code % 2));
    }
    EXPECT_EQ(value(1), dtype == DType::e4m3 ? 0x1p-9 : 0x1p-16);
    EXPECT_EQ(value(last), dtype == DType::e4m3 ? 448 : 57344);
    EXPECT_TRUE(std::isnan(round_trip(dtype, NAN)));
  }
  EXPECT_EQ(round_trip(DType::e4m3, 464), 448);
  EXPECT_TRUE(std::isnan(round_trip(DType::e4m3, 465)));
  EXPECT_EQ(round_trip(DType::e5m2, -1e9), -INFINITY);
}

TEST(Elements, IntegersRoundAndSaturate) {
  EXPECT_EQ(round_trip(DType::i8, 2.5), 2);
  EXPECT_EQ(round_trip(DType::i8, -3.5), -4);
  EXPECT_EQ(round_trip(DType::i8, 1000), 127);
  EXPECT_EQ(round_trip(DType::i32, -1e30), -0x1p31);
}

TEST(Names, GoBothWays) {
  EXPECT_EQ(parse_dtype("bfloat16"), DType::bf16);
  EXPECT_EQ(to_string(parse_dtype("e4m3")), "e4m3");
  EXPECT_EQ(parse_device("cuda"), Device::cuda(0));
  EXPECT_EQ(to_string(parse_device("hip:3")), "hip:3");
  for (const char* bad : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cpu:1", ""})
    EXPECT_THROW(parse_device(bad), Error) << bad;
}

}  // namespace
}  // namespace tilemul
