// The matrix-vector kernels in every dialect.
#include <gtest/gtest.h>

#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"

namespace tilemul::emulator {
namespace {

class GemvKernels : public testing::TestWithParam<const char*> {};

TEST_P(GemvKernels, TakeLengthsBesideAPowerOfTwo) {
  for (const bool transposed : {false, true}) {
    std::vector<verify::Case> cases;
    for (const DType input : {DType::f16, DType::f32}) {
      for (const auto [n, k] : {std::array{4095, 33}, {4097, 33}, {33, 4095}, {33, 4097}}) {
        cases.push_back({.m = 1,
                         .n = n,
                         .k = k,
                         .input = input,
                         .b = {.transposed = transposed},
                         .options = {.kernel = Kernel::gemv}});
      }
    }
    for (const verify::Case& test : sample(cases, 1)) {
      EXPECT_EQ(emulate(test, GetParam()), "") << describe(test);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, GemvKernels,
                         testing::Values("sm_90", "metal", "gfx1100", "gfx1201", "gfx942"),
                         arch_name);

}  // namespace
}  // namespace tilemul::emulator
