// Sums near the ends of their types, on every instruction set.
#include <cfenv>
#include <cmath>
#include <limits>

#include "core/quantized_column.hpp"
#include "cpu/plan/methods.hpp"
#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cpu {
namespace {

class ExtremeSums : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, ExtremeSums, testing::ValuesIn(supported_instruction_sets()),
                         isa_name);

// Kernels also compute in the lanes beyond a matrix's edge.
TEST_P(ExtremeSums, SpareLanesRaiseNoException) {
#if defined(__x86_64__)
  if (emulated()) GTEST_SKIP() << "unlike a processor, QEMU before 10 flags 0 * infinity + NaN";
#endif
  constexpr float infinity = std::numeric_limits<float>::infinity();
  RandomCases random(24);
  const auto side = [&](int bits) { return 1 + random.below(2 << random.below(bits)); };
  for (int i = 0; i < sample_size(2000); ++i) {
    const auto [m, n, k] = std::array{side(7), side(7), side(10)};
    std::array all{std::vector(m * k, 1.0F), std::vector(k * n, 1.0F), std::vector(m * n, 1.0F)};
    std::vector<float>& chosen = all[random.below(3)];
    chosen[random.below(static_cast<int>(chosen.size()))] = i % 2 == 0 ? infinity : 0x1.8p127F;
    const auto view = [&](std::vector<float>& x, int64_t rows, int64_t cols) {
      return random.below(2) == 0 ? row_major(x.data(), rows, cols)
                                  : col_major(x.data(), rows, cols);
    };
    const Options options{.alpha = i % 5 == 0 ? infinity : 1, .beta = i % 7 == 0 ? infinity : 1};
    std::feclearexcept(FE_ALL_EXCEPT);
    multiply(machine(small_l2_bytes), view(all[0], m, k), view(all[1], k, n), view(all[2], m, n),
             options);
    ASSERT_EQ(std::fetestexcept(FE_INVALID | FE_OVERFLOW), 0) << m << "x" << n << "x" << k;
  }
}

TEST_P(ExtremeSums, Bf16SubnormalsCountForEveryM) {
  constexpr int64_t n = 32;
  // Subnormal inputs, and then normal ones whose products are subnormal.
  for (const auto& [x, y] : {std::pair{0x1p-130, 0x1p100},
                             {0x1p100, 0x1p-130},
                             {0x1p-130, HUGE_VAL},
                             {HUGE_VAL, 0x1p-130},
                             {0x1p-130, 1.0},
                             {0x1p-70, 0x1p-65}}) {
    for (const auto& [m, k] : {std::pair{1, 32}, {2, 32}, {8, 32}, {9, 32}, {33, 32}, {70, 601}}) {
      const std::vector a(m * k, BFloat16::from(x));
      const std::vector b(k * n, BFloat16::from(y));
      for (const int way : {0, 1, 2, 3}) {
        const double beta = way % 3 == 0 ? 0 : 1;
        const auto sum = static_cast<float>(k * x * y);
        std::vector<float> c(m * n, sum);
        multiply(machine(), way == 1 ? col_major(a.data(), m, k) : row_major(a.data(), m, k),
                 way % 2 == 0 ? row_major(b.data(), k, n) : col_major(b.data(), k, n),
                 row_major(c.data(), m, n), {.beta = beta, .batch_invariant = way >= 2});
        ASSERT_EQ(c, std::vector<float>(c.size(), sum * (1 + beta)))
            << x << " by " << y << ", m = " << m << ", way " << way;
      }
    }
  }
}

// A subnormal meets a huge value in one sum of many, whose other terms are ordinary.
TEST_P(ExtremeSums, ALoneSubnormalCountsAndChangesNoOtherSum) {
  RandomCases random(23);
  for (int i = 0; i < sample_size(40); ++i) {
    const Case test{.m = 1 + random.below(150),
                    .n = 1 + random.below(150),
                    .k = 1 + random.below(700),
                    .input = DType::bf16,
                    .output = DType::f32,
                    .a = {.transposed = random.below(2) == 0, .step = 1 + random.below(2)},
                    .b = {.transposed = random.below(2) == 0, .step = 1 + random.below(2)},
                    .options = {.batch_invariant = true, .threads = 1 + random.below(3)}};
    const auto pick = [&](int64_t side) { return random.below(static_cast<int>(side)); };
    const auto [row, col, p] = std::array{pick(test.m), pick(test.n), pick(test.k)};
    const Trial trial(test);
    const auto set = [](const View& x, int64_t r, int64_t c, double value) {
      store_element(DType::bf16, element_address(x, 0, r, c), value);
    };
    for (int64_t r = 0; r < test.m; ++r) set(trial.a().view(), r, p, 0);
    for (int64_t c = 0; c < test.n; ++c) set(trial.b().view(), p, c, 0);
    multiply(machine(small_l2_bytes), trial);
    std::vector<double> before(test.m * test.n);
    const auto result = [&](int64_t e) {
      return element(trial.c().view(), 0, e / test.n, e % test.n);
    };
    for (int64_t e = 0; e < test.m * test.n; ++e) before[e] = result(e);

    set(trial.a().view(), row, p, i % 2 == 0 ? 0x1p-127 : 0x1p127);
    set(trial.b().view(), p, col, i % 2 == 0 ? 0x1p127 : 0x1p-127);
    multiply(machine(small_l2_bytes), trial);
    for (int64_t e = 0; e < test.m * test.n; ++e) {
      const bool touched = e == row * test.n + col;
      ASSERT_NEAR(result(e), before[e] + (touched ? 1 : 0), touched ? 1e-3 : 0) << describe(test);
    }
  }
}

// Each column's weights are all 5 * scale, by the dot kernel for a few rows and by tiles for many.
TEST_P(ExtremeSums, QuantisedWeightsOverflowOnlyWhereTheUnpackedOnesWould) {
  constexpr int64_t k = 128;
  constexpr int64_t n = 19;
  for (const int bits : {4, 8}) {
    for (const DType type : {DType::f32, DType::bf16}) {
      const bool f32 = type == DType::f32;
      const double x = f32 ? 0x1p126 : 0x1p-100;
      const Trial trial({.m = 1, .n = n, .k = k, .input = type, .bits = bits, .group = 32});
      std::array<double, n> expected{};
      for (int64_t j = 0; j < n; ++j) {
        Column column;
        column.codes.fill(7);
        column.fields[field::zero].fill(2);
        column.fields[field::scale].fill(f32 ? 0x1p-100 : j % 9 == 0 ? 0x1.06p120 : 0x1p60);
        write_column(trial.b().view(), {0, 0, j}, column);
        float weight = 0;
        store_element(type, &weight, 5 * column.fields[field::scale][0]);
        expected[j] = k * x * load_element(type, &weight);
      }
      for (const int64_t m : {1, 3, 8, 20}) {
        std::vector<float> bytes(m * k);
        const View a = row_major(type, bytes.data(), m, k);
        for (int64_t i = 0; i < m * k; ++i)
          store_element(type, element_address(a, 0, i / k, i % k), x);
        std::vector<float> c(m * n);
        multiply(machine(), a, trial.b().view(), row_major(c.data(), m, n), {});
        for (int64_t i = 0; i < m * n; ++i)
          ASSERT_EQ(c[i], expected[i % n]) << describe(trial.test()) << ", " << m << " rows";
      }
    }
  }
}

}  // namespace
}  // namespace tilemul::cpu
