// Gates and block scales on every method. Random layers in layers_test.cpp have them too.
#include <array>

#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cpu {
namespace {

class GatesAndBlocks : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, GatesAndBlocks, testing::ValuesIn(supported_instruction_sets()),
                         isa_name);

TEST_P(GatesAndBlocks, EveryMethodTakesAGate) {
  for (const DType type : {DType::f64, DType::bf16, DType::i8}) {
    std::vector<Case> cases = cases_of_each_method(type);
    cases.push_back({.m = 40, .n = 50, .k = 0, .input = type});
    for (Case test : cases) {
      test.gate = test.in_place = true;
      test.residual = test.output_type();
      if (type != DType::f64) test.scale_a = test.scale_b = Scale::vector;
      test.options = {.alpha = -0.5, .activation = Activation::silu, .threads = 3};
      ASSERT_TRUE(is_right(machine(small_l2_bytes), test));
    }
  }
}

TEST_P(GatesAndBlocks, EveryMethodTakesBlockScalesInBothOrientations) {
  std::vector<Case> cases = cases_of_each_method(DType::e4m3);
  cases.push_back({.m = 13, .n = 700, .k = 300, .input = DType::e4m3});
  cases.push_back({.m = 1, .n = 4200, .k = 130, .input = DType::e4m3});
  cases.push_back({.m = 300, .n = 1, .k = 300, .input = DType::e4m3});
  for (Case test : cases) {
    test.scale_a = test.scale_b = Scale::block;
    test.values = verify::Values::small_integers;
    test.options.threads = 3;
    for (const bool by_columns : {false, true}) {
      test.c.transposed = test.vectors.transposed = by_columns;
      ASSERT_TRUE(is_right(machine(by_columns ? small_l2_bytes : 2 << 20), test));
    }
  }
}

// Scaling each operand's elements first would overflow.
TEST_P(GatesAndBlocks, BlockScalesMultiplyPartialSums) {
  constexpr int64_t k = 256;
  std::array<std::byte, k> largest{};
  for (std::byte& x : largest) store_element(DType::e4m3, &x, 448);
  const std::array of_a{0x1p120F, 0x1p-120F};
  const std::array of_b{0x1p-120F, 0x1p121F};
  float c = 0;
  multiply(machine(), row_major(DType::e4m3, largest.data(), 1, k),
           row_major(DType::e4m3, largest.data(), k, 1), row_major(&c, 1, 1),
           {.scale_a = row_major(of_a.data(), 1, 2), .scale_b = row_major(of_b.data(), 2, 1)});
  EXPECT_EQ(c, 3 * 128 * 448 * 448);
}

TEST(Gate, CoversALargeCInPanelsWithinItsWorkspace) {
  if (emulated()) GTEST_SKIP() << "slow";
  const Case cases[] = {
      {.m = 1100, .n = 1200, .k = 9, .gate = true, .c = {.transposed = true}},
      {.m = 20, .n = 70'000, .k = 32, .input = DType::f16, .bits = 4, .group = 32, .gate = true},
      {.m = 600,
       .n = 600,
       .k = 3,
       .batch = 3,
       .gate = true,
       .gate_storage = {{.transposed = true}}},
      {.m = 2300, .n = 1000, .k = 5, .groups = 2, .gate = true}};
  for (Case test : cases) {
    test.residual = DType::f32;
    test.options = {.activation = Activation::gelu, .threads = 2};
    expect_to_fit_its_workspace(test);
  }
}

}  // namespace
}  // namespace tilemul::cpu
