// Long sums, on every instruction set.
#include <cmath>
#include <limits>

#include "core/quantized_column.hpp"
#include "cpu/plan/methods.hpp"
#include "cpu/run/scratch.hpp"
#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cpu {
namespace {

class LongSums : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, LongSums, testing::ValuesIn(supported_instruction_sets()), isa_name);

bool in_full() { return emulator::runs_everything() && !emulated(); }

// A matrix whose elements are all one element.
template <class T>
ConstView repeated(const T& value, int64_t rows, int64_t cols) {
  ConstView view = row_major(&value, rows, cols);
  view.row_stride = view.col_stride = 0;
  return view;
}

// One chain of 50,000 tenths is off by 8500 u in f32, and OpenBLAS's sum by 67 u.
template <class T>
void expect_tenths_to_add_up(const Machine& machine) {
  constexpr T tenth = 0.1;
  constexpr T u = std::numeric_limits<T>::epsilon() / 2;
  for (const int64_t k : {2000, 50'000}) {
    const std::vector<T> a(40 * k, tenth);
    const std::vector<T> b(k * 70, 1);
    for (const auto& [m, n] :
         {std::pair{1, 1}, {1, 4}, {1, 70}, {3, 7}, {2, 70}, {9, 20}, {40, 9}}) {
      for (const int way : {0, 1, 2, 3}) {
        std::vector<T> c(m * n);
        multiply(machine, row_major(a.data(), m, k),
                 way % 2 == 0 ? row_major(b.data(), k, n) : col_major(b.data(), k, n),
                 row_major(c.data(), m, n), {.batch_invariant = way >= 2});
        for (const T sum : c) {
          ASSERT_NEAR(sum, k * tenth, 100 * u * k * tenth)
              << m << "x" << n << "x" << k << ", way " << way;
        }
      }
    }
  }
}

TEST_P(LongSums, TenthsAddUpAsWellAsInOpenBlas) {
  expect_tenths_to_add_up<float>(machine());
  expect_tenths_to_add_up<double>(machine(small_l2_bytes));
}

// A chain of L equal terms is off by about L / 8 u, but by anything from 0 to twice that for one
// constant. So this is the root mean square over many constants, one for each row of A, in u.
template <class T>
double error_on_constants(const Machine& machine, int64_t m, int64_t n, int64_t k, bool b_has_rows,
                          bool batch_invariant) {
  const int64_t constants = round_up(48, m);
  const std::vector<T> b(k * n, 1);
  std::vector<T> a(m * k);
  std::vector<T> c(m * n);
  std::minstd_rand random(2);
  double squares = 0;
  for (int64_t done = 0; done < constants; done += m) {
    for (int64_t i = 0; i < m; ++i)
      std::fill_n(&a[i * k], k, 1 + static_cast<T>(random()) / T{0x1p31});
    multiply(machine, row_major(a.data(), m, k),
             b_has_rows ? row_major(b.data(), k, n) : col_major(b.data(), k, n),
             row_major(c.data(), m, n), {.batch_invariant = batch_invariant});
    const auto terms = static_cast<T>(k);
    for (int64_t i = 0; i < m; ++i)
      squares += std::pow(std::fma(-terms, a[i * k], c[i * n]) / (terms * a[i * k]), 2);
  }
  return std::sqrt(squares / static_cast<double>(constants)) /
         (std::numeric_limits<T>::epsilon() / 2);
}

// In these products OpenBLAS shares K among a vector's lanes, and so loses K / lanes / 8 u, but no
// less than the 0.43 u of one rounding.
template <class T>
void expect_constants_to_add_up(const Machine& machine) {
  constexpr int64_t half_vector = 32 / sizeof(T);
  const int lanes = machine.kernels({dtype_of<T>()}).lanes;
  for (const auto& [m, n, b_has_rows] :
       std::initializer_list<std::tuple<int, int, bool>>{{1, 4, true},
                                                         {1, 16, true},
                                                         {1, 70, true},
                                                         {1, 700, true},
                                                         {1, 1, false},
                                                         {1, 70, false},
                                                         {2, 2, true},
                                                         {4, 4, true},
                                                         {3, half_vector, true},
                                                         {8, half_vector, true},
                                                         {100, half_vector, true},
                                                         {2, 70, false},
                                                         {8, 150, false},
                                                         {16, 16, false},
                                                         {40, 9, false},
                                                         {48, 24, false}}) {
    for (const int k : {16, 24, 32, 60, 64, 96, 128, 250, 500, 1000}) {
      if (m > 1 && k < 4 * half_vector) continue;
      // Its axpy kernel shares K among only eight accumulators.
      const int ways = m == 1 && b_has_rows ? std::min(lanes, 8) : lanes;
      for (const bool batch_invariant : {false, true}) {
        EXPECT_LE(error_on_constants<T>(machine, m, n, k, b_has_rows, batch_invariant),
                  4 * std::max(0.43, k / 8.0 / ways))
            << m << "x" << n << "x" << k << (b_has_rows ? " NN, " : " NT, ") << sizeof(T)
            << " bytes, batch_invariant " << batch_invariant;
      }
    }
  }
}

TEST_P(LongSums, ConstantsLoseAtMostFourTimesWhatOpenBlasLoses) {
  expect_constants_to_add_up<float>(machine());
  expect_constants_to_add_up<double>(machine());
}

// The better of NumPy and PyTorch is off by 8 u here.
TEST_P(LongSums, ALongRowOfConstantsTakesShortChains) {
  for (const int64_t k : {1000, 4096}) {
    for (const int64_t n : {1, 4, 16, 70, 130}) {
      for (const bool b_has_rows : {false, true}) {
        EXPECT_LE(error_on_constants<float>(machine(), 1, n, k, b_has_rows, false), 16)
            << n << "x" << k;
        EXPECT_LE(error_on_constants<double>(machine(), 1, n, k, b_has_rows, false), 16)
            << n << "x" << k;
      }
    }
  }
}

// The shortcut runs such a product as one chain, and must give the bits that its plan would.
TEST(Chains, ASurelyTinyProductHasOne) {
  constexpr std::array<int64_t, 16> sides{1,  2,  4,  5,  8,  9,  15,  16,
                                          17, 31, 32, 33, 64, 65, 128, 129};
  for (int i = 0; i < 16 * 16 * 16 * 4; ++i) {
    const auto [m, n, k] = std::array{sides[i % 16], sides[i / 16 % 16], sides[i / 256 % 16]};
    const int64_t bytes = i / 4096 % 2 == 0 ? 4 : 8;
    const bool batch_invariant = i >= 2 * 4096;
    if (!is_surely_tiny(m, n, k, bytes, batch_invariant)) continue;
    const Matrix along_both{nullptr, bytes, bytes};
    ASSERT_GE(chain_steps_for({m, n, k, along_both, along_both, {}, {}}, bytes, batch_invariant), k)
        << m << "x" << n << "x" << k << ", case " << i;
  }
}

// NumPy's error is 8e-7 for 16 x 16 x 2^20, and one chain's 1.5e-4.
TEST_P(LongSums, UniformTermsLoseLittle) {
  const int64_t side = in_full() ? 16 : 2;
  const int64_t k = emulated() ? 1 << 17 : 1 << 20;
  std::vector<float> x(side * k);
  std::minstd_rand random(1);
  for (float& value : x) value = static_cast<float>(random() >> 7) * 0x1p-24F;
  for (const bool batch_invariant : {false, true}) {
    std::vector<float> c(side * side);
    multiply(machine(), row_major(x.data(), side, k), row_major(x.data(), k, side),
             row_major(c.data(), side, side), {.batch_invariant = batch_invariant});
    for (int64_t i = 0; i < side * side; ++i) {
      double exact = 0;
      for (int64_t p = 0; p < k; ++p) exact += double{x[i / side * k + p]} * x[p * side + i % side];
      ASSERT_NEAR(c[i], exact, 4e-7 * exact) << batch_invariant;
    }
  }
}

TEST_P(LongSums, OnesAreCountedExactly) {
  if (GetParam() != supported_instruction_sets().front() || emulated())
    GTEST_SKIP() << "segments do not depend on the instruction set";
  const int64_t k = in_full() ? 1 << 28 : 1 << 25;
  const float one = 1;
  for (const bool batch_invariant : {false, true}) {
    float c = 0;
    multiply(machine(), repeated(one, 1, k), repeated(one, k, 1), row_major(&c, 1, 1),
             {.batch_invariant = batch_invariant, .threads = 2});
    EXPECT_EQ(c, static_cast<float>(k));
  }
}

TEST_P(LongSums, SegmentsTakeEveryKindOfProductOnAnyThreads) {
  RandomCases random(21);
  for (int i = 0; i < sample_size(12); ++i) {
    Case test = i % 4 == 0 ? random.next(100'000) : random.next_layer(100'000);
    test.m = 1 + test.m % 10;
    test.n = 1 + test.n % 11;
    test.k = test.input == DType::i8 || i % 3 == 0 ? 131'073 + test.k : 32'769 + test.k;
    test.batch = std::min<int64_t>(test.batch, 2);
    test.groups = std::min(test.groups, 2);
    test.options.batch_invariant = i % 3 != 0;
    test.options.threads = 3;
    const Trial trial(test);
    multiply(machine(small_l2_bytes), trial);
    ASSERT_EQ(trial.judge(), "") << describe(test);
    test.options.threads = 1;
    ASSERT_TRUE(result_of(test) == bits_of(trial.c().view())) << describe(test);
  }
}

TEST_P(LongSums, SegmentsCoverALargeCInPanels) {
  if (!in_full() || GetParam() != supported_instruction_sets().front()) GTEST_SKIP() << "slow";
  const Trial trial({.m = 1030,
                     .n = 1100,
                     .k = 33'000,
                     .input = DType::bf16,
                     .bits = 4,
                     .bias = DType::f32,
                     .scale_a = Scale::vector,
                     .options = {.beta = 2, .threads = 2}});
  multiply(machine(), trial);
  EXPECT_EQ(trial.judge(), "");
}

// Each method cuts k into other blocks.
TEST_P(LongSums, BatchInvariantBitsDependOnKAlone) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const int64_t k : {15, 16, 41, 65, 130, 257, 700, 1500, 33'001}) {
      const int64_t m = k < 2000 ? 70 : 7;
      const int64_t n = k < 2000 ? 90 : 18;
      const Trial trial({.m = m,
                         .n = n,
                         .k = k,
                         .input = type,
                         .output = DType::f32,
                         .options = {.batch_invariant = true}});
      multiply(machine(), trial);
      for (const int64_t l2_bytes : {small_l2_bytes, int64_t{384} << 10, int64_t{2} << 20}) {
        for (const auto& [rows, cols] : {std::pair<int64_t, int64_t>{1, n}, {m, n}, {5, 3}}) {
          Call part = trial.call();
          part.a.rows = part.c.rows = rows;
          part.b.cols = part.c.cols = cols;
          const std::string expected = bits_of(part.c);
          std::string alone(expected.size(), '\0');
          part.c = row_major(DType::f32, alone.data(), rows, cols);
          multiply(machine(l2_bytes, any_profile(static_cast<int>(rows))), part);
          ASSERT_TRUE(alone == expected) << describe(trial.test()) << ", " << rows << "x" << cols;
        }
      }
    }
  }
}

// The totals of a smaller C would lie on the stack.
TEST(Segments, StayInsideTheirWorkspace) {
  for (const DType type : {DType::f64, DType::f16, DType::i8}) {
    expect_to_fit_its_workspace({.m = 45,
                                 .n = 50,
                                 .k = type == DType::i8 ? 140'000 : 40'000,
                                 .input = type,
                                 .options = {.beta = 1, .batch_invariant = true, .threads = 2}});
  }
}

TEST(Segments, NeedNoMoreMemoryThanAGroupIsGiven) {
  alignas(8) static char nothing;
  RandomCases random(22);
  const auto side = [&] { return 1 + int64_t{random.below(2 << random.below(22))}; };
  for (int i = 0; i < sample_size(3000); ++i) {
    const DType type = all_types[random.below(4)];
    const auto view = [&](int64_t rows, int64_t cols) {
      return random.below(2) == 0 ? col_major(type, &nothing, rows, cols)
                                  : row_major(type, &nothing, rows, cols);
    };
    const auto [m, n, k] = std::array{side(), side(), 32'768 + side()};
    const Planner planner{
        {Host::machine().isa, int64_t{1} << (17 + random.below(8)), any_profile(i)}, 1, i % 2 == 0};
    ASSERT_LE(workspace_for(planner, make_problem(view(m, k), view(k, n), view(m, n), {})),
              Scratch::workspace_for(most_scratch_bytes))
        << m << "x" << n << "x" << k << " of " << to_string(type);
  }
}

}  // namespace
}  // namespace tilemul::cpu
