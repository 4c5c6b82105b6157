// What a model's layers need, on every instruction set: the epilogue, 8-bit types, quantised
// weights and groups.
#include <bit>
#include <cmath>
#include <numbers>

#include "core/views.hpp"
#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"
#include "verify/accuracy.hpp"

namespace tilemul::cpu {
namespace {

class Layers : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, Layers, testing::ValuesIn(supported_instruction_sets()), isa_name);

TEST_P(Layers, RandomCasesAreRight) {
  RandomCases cases(11);
  for (int i = 0; i < sample_size(500); ++i) {
    const Trial trial(cases.next_layer(emulated() ? 300'000 : 2'000'000));
    const int64_t l2_bytes = int64_t{8192} << cases.below(8);
    multiply(machine(l2_bytes), trial);
    ASSERT_EQ(trial.judge(), "") << describe(trial.test()) << ", L2 of " << l2_bytes;
  }
}

TEST_P(Layers, EveryMethodTakesTheWholeEpilogue) {
  for (const DType type : {DType::f64, DType::f32, DType::bf16, DType::e4m3, DType::i8}) {
    std::vector<Case> cases = cases_of_each_method(type);
    cases.push_back({.m = 40, .n = 50, .k = 0, .input = type});
    for (Case test : cases) {
      test.bias = DType::f32;
      if (type != DType::f64) test.scale_a = test.scale_b = Scale::vector;
      test.options = {.alpha = -0.5, .beta = 2, .activation = Activation::gelu, .threads = 3};
      ASSERT_TRUE(is_right(machine(small_l2_bytes), test));
    }
  }
}

TEST_P(Layers, TinyProductsTakeTheWholeEpilogue) {
  RandomCases random(15);
  int tiny = 0;
  for (int i = 0; i < sample_size(400); ++i) {
    Case test = random.next(100'000);
    if (size_of(test.input) == 2) continue;
    test.bias = test.residual = test.input;
    test.in_place = random.below(2) == 0;
    if (test.input == DType::f32) test.scale_a = test.scale_b = Scale::vector;
    test.options.activation = Activation::relu;
    const Trial trial(test);
    if (!make_plan(make_problem(trial.call()), machine()).tiny) continue;
    ++tiny;
    multiply(machine(), trial);
    ASSERT_EQ(trial.judge(), "") << describe(test);
  }
  EXPECT_GT(tiny, sample_size(30));
}

// Sums must not wait in a C that is the residual.
TEST_P(Layers, EveryMethodAddsAResidual) {
  RandomCases random(14);
  for (const DType type : {DType::f64, DType::f32, DType::bf16, DType::i8}) {
    std::vector<Case> cases = cases_of_each_method(type);
    cases.push_back({.m = 40, .n = 50, .k = 0, .input = type});
    for (int i = 0; i < sample_size(20); ++i) cases.push_back(random.next_layer(200'000));
    for (Case test : cases) {
      if (test.output_type() == DType::i32) test.output = DType::f32;
      for (const bool in_place : {true, false}) {
        test.in_place = in_place;
        test.residual = in_place || random.below(2) == 0 ? test.output_type() : DType::f32;
        if (!in_place) {
          test.residual_storage = test.a;
          test.options.activation = Activation::relu;
        }
        ASSERT_TRUE(is_right(machine(small_l2_bytes), test));
      }
    }
  }
}

TEST_P(Layers, BitsDoNotDependOnThreads) {
  RandomCases random(12);
  for (int i = 0; i < sample_size(40); ++i) {
    Case test = random.next_layer(emulated() ? 1'000'000 : 10'000'000);
    test.values = verify::Values::normal;
    test.options.threads = 1;
    const std::string expected = result_of(test);
    for (const int threads : {2, 64}) {
      test.options.threads = threads;
      ASSERT_TRUE(result_of(test) == expected) << describe(test) << " on " << threads << " threads";
    }
  }
}

TEST_P(Layers, BatchInvariantRowsDoNotDependOnTheOthers) {
  RandomCases random(13);
  for (int i = 0; i < sample_size(100); ++i) {
    Case test = random.next_layer(500'000);
    test.batch = 1;
    test.groups = 0;
    test.values = verify::Values::normal;
    test.options.beta = 0;
    test.options.batch_invariant = true;
    const Trial trial(test);
    multiply(machine(small_l2_bytes), trial);
    Call first_row = trial.call();
    first_row.a.rows = first_row.c.rows = 1;
    if (first_row.options.scale_a) first_row.options.scale_a->rows = 1;
    const std::string expected = bits_of(first_row.c);
    std::string alone(expected.size(), '\0');
    first_row.c = row_major(first_row.c.dtype, alone.data(), 1, test.n);
    multiply(machine(small_l2_bytes), first_row);
    ASSERT_TRUE(alone == expected) << describe(test);
  }
}

// The last k is the longest whose sums fit i32.
TEST_P(Layers, ExtremeIntegersDoNotSaturate) {
  constexpr int64_t n = 17;
  for (const auto& [m, k] : {std::pair<int64_t, int64_t>{1, 300}, {20, 300}, {13, 131'071}}) {
    for (const auto& [x, y] : {std::pair{-128, -128}, {-128, 127}, {127, -128}, {127, 127}}) {
      if (k > 300 && (emulated() || x + y != -256)) continue;
      const std::vector a(m * k, static_cast<std::int8_t>(x));
      const std::vector b(k * n, static_cast<std::int8_t>(y));
      for (const ConstView& view : {row_major(b.data(), k, n), col_major(b.data(), k, n)}) {
        std::vector<std::int32_t> c(m * n);
        multiply(machine(), row_major(a.data(), m, k), view, row_major(c.data(), m, n), {});
        EXPECT_EQ(c, std::vector(c.size(), static_cast<std::int32_t>(k * x * y)))
            << m << "x" << n << "x" << k << " of " << x << " and " << y;
      }
    }
  }
}

TEST_P(Layers, EveryFp8ValueIsWidenedExactly) {
  std::array<std::uint8_t, 256> b{};
  for (int i = 0; i < 256; ++i) b[i] = static_cast<std::uint8_t>(i);
  for (const DType type : {DType::e4m3, DType::e5m2}) {
    std::uint8_t one = 0;
    store_element(type, &one, 1);
    std::array<float, 256> c{};
    multiply(machine(), row_major(type, &one, 1, 1), row_major(type, b.data(), 1, 256),
             row_major(c.data(), 1, 256), {});
    for (int i = 0; i < 256; ++i) {
      const double expected = load_element(type, &b[i]);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(c[i]) : c[i] == expected)
          << to_string(type) << " " << i << " gave " << c[i];
    }
  }
}

double activate(Activation activation, double x) {
  if (activation == Activation::relu) return x < 0 ? 0 : x;
  if (activation == Activation::gelu) return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  const double y = activation == Activation::silu
                       ? x
                       : std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x);
  return x / (1 + std::exp(-y));
}

TEST_P(Layers, ActivationsAreWithinAFewUlp) {
  std::vector<float> x{HUGE_VALF, -HUGE_VALF, NAN, 0, 3e38F, -3e38F};
  const auto step = static_cast<std::uint32_t>(200'000'000 / sample_size(20'000));
  for (auto bits = std::bit_cast<std::uint32_t>(1e-4F); std::bit_cast<float>(bits) < 200;
       bits += step) {
    x.insert(x.end(), {std::bit_cast<float>(bits), -std::bit_cast<float>(bits)});
  }
  const float one = 1;
  const int64_t n = std::ssize(x);
  for (const Activation activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    std::vector<float> c(n);
    multiply(machine(), row_major(&one, 1, 1), row_major(x.data(), 1, n), row_major(c.data(), 1, n),
             {.activation = activation});
    for (int64_t i = 0; i < n; ++i) {
      // 4 ulp of the result, and what 2 ulp of x would do to it.
      const double expected = activate(activation, x[i]);
      const double moved = activate(activation, x[i] * (1 + 0x1p-22));
      const double bound = 0x1p-21 * std::abs(expected) + std::abs(moved - expected) + 1e-35;
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(c[i])
                                       : c[i] == expected || std::abs(c[i] - expected) <= bound)
          << to_string(activation) << "(" << x[i] << ") gave " << c[i] << ", not " << expected;
    }
  }
}

TEST_P(Layers, OperandsMayEndAtAnUnreadablePage) {
  if (faults_in_masked_lanes(*GetParam())) GTEST_SKIP() << "needs a real processor";
  const std::array<Pages, 6> pages{Pages(1 << 20), Pages(1 << 20), Pages(1 << 20),
                                   Pages(1 << 20), Pages(1 << 20), Pages(1 << 20)};
  RandomCases random(14);
  for (int i = 0; i < sample_size(200); ++i) {
    Case test = random.next_layer(100'000);
    test.batch = 1;
    test.groups = 0;
    test.options.beta = 0;
    for (verify::Storage* storage : {&test.a, &test.b, &test.c, &test.vectors})
      *storage = {.transposed = storage->transposed};
    test.gate_storage.reset();
    const Trial trial(test);
    Call call = trial.call();
    const Pages* next = pages.data();
    call.for_each_operand([&](ConstView& view) {
      const auto [begin, end] = extent_of(view);
      char* moved = next++->end() - (end - begin);
      std::memcpy(moved, static_cast<const char*>(view.data) + view.byte_offset, end - begin);
      view.data = moved;
      view.byte_offset = 0;
    });
    multiply(machine(small_l2_bytes), call);
    ASSERT_EQ(verify::measure_accuracy(call).failure, "") << describe(test);
  }
}

TEST(Groups, ManySmallOnesShareThreadsAndStayInTheWorkspace) {
  expect_to_fit_its_workspace({.m = 1500,
                               .n = 70,
                               .k = 150,
                               .input = DType::f16,
                               .groups = 300,
                               .options = {.threads = 2}});
}

}  // namespace
}  // namespace tilemul::cpu
