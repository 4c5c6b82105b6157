// The judge of all other tests must itself be able to fail.
#include "verify/trial.hpp"

#include <gtest/gtest.h>

#include <limits>

#include "api/check.hpp"
#include "core/elements.hpp"

namespace tilemul::verify {
namespace {

std::string verdict(const Case& test, const Multiply& multiply) {
  return run_trial(Trial(test), Device::cpu(), multiply);
}

TEST(Trial, ZerosAndADroppedLastTermFail) {
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    for (const int k : {2, 300, 65536}) {
      const Case test{.m = 16, .n = 16, .k = k, .input = dtype};
      EXPECT_EQ(verdict(test, matmul), "");
      EXPECT_NE(verdict(test, [](const ConstView& a, const ConstView& b, const View& c,
                                 const Options& /*options*/) { matmul(a, b, c, {.alpha = 0}); }),
                "");
      EXPECT_NE(verdict(test,
                        [](ConstView a, ConstView b, const View& c, const Options& /*options*/) {
                          a.cols = b.rows = a.cols - 1;
                          matmul(a, b, c);
                        }),
                "")
          << describe(test);
    }
  }
}

TEST(Trial, AStrayWriteAndAnUnwrittenElementFail) {
  const Case test{.m = 700, .n = 700, .k = 200, .c = {.padding = 1}};  // Too large to check whole.
  const auto spoil = [](std::int64_t row, std::int64_t col, double value) {
    return [=](const ConstView& a, const ConstView& b, const View& c, const Options& options) {
      matmul(a, b, c, options);
      store_element(c.dtype, element_address(c, 0, row, col), value);
    };
  };
  EXPECT_EQ(verdict(test, spoil(3, 700, 0)), "a byte outside c's elements was written");
  for (const int col : {350, 351, 352})
    EXPECT_NE(verdict(test, spoil(351, col, std::numeric_limits<double>::quiet_NaN())), "");
}

}  // namespace
}  // namespace tilemul::verify
