// Blocked sums and split-K slices, in every dialect.
#include <gtest/gtest.h>

#include <cmath>

#include "core/elements.hpp"
#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"

namespace tilemul::emulator {
namespace {

using verify::Case;
using verify::Trial;

class LongSums : public testing::TestWithParam<const char*> {};

// In one chain, each 1 after 2^24 would be lost. Here only those of the first block are.
TEST_P(LongSums, KeepSmallTermsAfterALargeOne) {
  const std::vector<Case> cases{
      {.m = 3, .n = 2, .k = 700, .options = {.batch_invariant = true}},
      {.m = 3, .n = 2, .k = 1100, .options = {.tile = Tile{64, 32, 48, 1}}},
      {.m = 1, .n = 8, .k = 1 << 17},
      {.m = 1, .n = 2, .k = 1 << 18, .b = {.transposed = true}}};
  for (const Case& test : sample(cases, 1)) {
    const Trial trial(test);
    for (const View& x : {trial.a().view(), trial.b().view().transposed()}) {
      for (std::int64_t i = 0; i < x.rows * x.cols; ++i) {
        store_element(x.dtype, element_address(x, 0, i / x.cols, i % x.cols),
                      i % x.cols == 0                            ? 0x1p12
                      : i % x.cols >= test.k - 32 || test.m == 1 ? 1
                                                                 : 0);
      }
    }
    const auto is_whole = [](const gpu::Config& config) { return config.splits == 1; };
    // With one row, the ones that are lost exceed the judge's bound. No other fault is allowed.
    const std::string fault = emulate(trial, GetParam(), {}, is_whole);
    EXPECT_TRUE(fault.empty() || (test.m == 1 && fault.starts_with("c[0][0][0] is ")))
        << describe(test) << ": " << fault;
    const double expected = 0x1p24 + static_cast<double>(test.m == 1 ? test.k - 1 : 32);
    EXPECT_NEAR(element(trial.c().view(), 0, 0, 1), expected, test.m == 1 ? 260 : 0)
        << describe(test);
  }
}

TEST_P(LongSums, AreRightInSplitKSlices) {
  using enum DType;
  const std::vector<Case> cases{
      {.m = 19, .n = 21, .k = 777, .batch = 2, .bias = f32, .options = {.beta = 2}},
      {.m = 9,
       .n = 130,
       .k = 1027,
       .input = f16,
       .a = {.transposed = true},
       .b = {.transposed = true}},
      {.m = 5, .n = 7, .k = 600, .input = i8, .output = i32, .options = {.beta = 1}},
      {.m = 9, .n = 21, .k = 777, .input = f16, .gate = true, .options = {.alpha = 0.125}},
      {.m = 9,
       .n = 20,
       .k = 900,
       .input = e4m3,
       .bias = f32,
       .scale_a = Scale::block,
       .scale_b = Scale::block}};
  for (Case test : sample(cases, 1)) {
    test.options.kernel = Kernel::portable;
    const auto is_split = [](const gpu::Config& config) { return config.splits > 1; };
    EXPECT_EQ(emulate(Trial(test), GetParam(), {}, is_split), "") << describe(test);
  }
}

INSTANTIATE_TEST_SUITE_P(On, LongSums, testing::Values("sm_80", "metal", "gfx942", "gfx1201"),
                         arch_name);

}  // namespace
}  // namespace tilemul::emulator
