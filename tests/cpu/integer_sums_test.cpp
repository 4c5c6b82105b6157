// Sums of integers beyond 32 bits, on every instruction set.
#include <limits>

#include "cpu/plan/methods.hpp"
#include "cpu/support.hpp"
#include "refusals.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cpu {
namespace {

using std::int32_t;

class IntegerSums : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, IntegerSums, testing::ValuesIn(supported_instruction_sets()),
                         isa_name);

TEST_P(IntegerSums, ReachFloatsExactlyBeyond32Bits) {
  constexpr int64_t n = 3;
  const float half = 0.5;
  for (const auto& [m, k] :
       {std::pair<int64_t, int64_t>{1, 131'072}, {13, 131'072}, {2, 400'001}}) {
    const std::vector<std::int8_t> x(std::max(m, n) * k, -128);
    for (const ConstView& b : {row_major(x.data(), k, n), col_major(x.data(), k, n)}) {
      std::vector<float> c(m * n);
      multiply(machine(), row_major(x.data(), m, k), b, row_major(c.data(), m, n), {});
      EXPECT_EQ(c, std::vector(c.size(), static_cast<float>(k << 14)));
      Options scaled{.batch_invariant = true};
      scaled.scale_a = row_major(&half, 1, 1);
      multiply(machine(), row_major(x.data(), m, k), b, row_major(c.data(), m, n), scaled);
      EXPECT_EQ(c, std::vector(c.size(), static_cast<float>(k << 13)));
    }
  }
}

TEST_P(IntegerSums, AreExactInI32OrRefused) {
  constexpr int64_t k = 300'000;
  std::vector<std::int8_t> a(2 * k, -128);
  const std::vector<std::int8_t> b(k, -128);
  std::array<int32_t, 2> c{7, 7};
  const auto run = [&](int64_t terms, double beta) {
    View rows = row_major(a.data(), 2, terms);
    rows.row_stride = k;
    multiply(machine(), rows, row_major(b.data(), terms, 1), row_major(c.data(), 2, 1),
             {.beta = beta});
  };
  expect_error([&] { run(131'072, 0); }, "c is i32, which cannot hold 2147483648");
  EXPECT_EQ(c, (std::array{7, 7}));

  c = {-1, -5};
  run(131'072, 1);
  constexpr int32_t largest = std::numeric_limits<int32_t>::max();
  EXPECT_EQ(c, (std::array{largest, largest - 4}));

  c = {7, largest - (1 << 14) + 1};
  expect_error([&] { run(1, 1); }, "cannot hold 2147483648");
  EXPECT_EQ(c[0], 7);

  // These leave i32 on their way, and come back.
  for (int64_t p = k / 2; p < k; ++p) a[p] = a[k + p] = 127;
  run(k, 0);
  EXPECT_EQ(c, (std::array<int32_t, 2>{k / 2 * 128, k / 2 * 128}));
}

// The one element that overflows lies in the last panel of C, and in the last group.
TEST(I32, AnOverflowAnywhereLeavesAllOfCUnchanged) {
  constexpr int32_t side = 1100;
  const std::vector<std::int8_t> a(side, -1);
  const std::vector<std::int8_t> b(2 * side, 1);
  std::vector<int32_t> c(side * side, 5);
  c.back() = std::numeric_limits<int32_t>::min();
  const std::vector<int32_t> before = c;
  const std::array<int32_t, 2> ends{4, side};
  const ConstView left = row_major(a.data(), side, 1);
  const ConstView right = row_major(b.data(), 1, side);
  const View out = row_major(c.data(), side, side);
  expect_error([&] { matmul(left, right, out, {.beta = 1}); }, "cannot hold -2147483649");
  expect_error(
      [&] {
        grouped_matmul(left, right.batched(2), row_major(ends.data(), 1, 2), out, {.beta = 1});
      },
      "cannot hold -2147483649");
  EXPECT_TRUE(c == before);
}

TEST(Groups, BadOffsetsAreRefusedBeforeAnythingIsWritten) {
  const std::vector<float> ones(16, 1);
  for (const auto& bad : {std::pair{std::array{6, 3}, "offsets[1] is 3"},
                          {std::array{-1, 3}, "offsets[0] is -1"},
                          {std::array{2, 9}, "offsets[1] is 9"}}) {
    for (const double alpha : {1, 0}) {
      std::vector<float> c(16, 5);
      expect_error(
          [&] {
            grouped_matmul(row_major(ones.data(), 8, 2), row_major(ones.data(), 2, 2).batched(2),
                           row_major(bad.first.data(), 1, 2), row_major(c.data(), 8, 2),
                           {.alpha = alpha});
          },
          bad.second);
      EXPECT_EQ(c, std::vector<float>(16, 5));
    }
  }
}

}  // namespace
}  // namespace tilemul::cpu
