// What a result promises, on every instruction set.
#include <bit>
#include <cfenv>
#include <cmath>
#include <set>

#include "cpu/support.hpp"
#include "verify/accuracy.hpp"

namespace tilemul::cpu {
namespace {

class Products : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, Products, testing::ValuesIn(supported_instruction_sets()), isa_name);

TEST_P(Products, RandomCasesAreRight) {
  RandomCases cases(1);
  for (int i = 0; i < sample_size(600); ++i) {
    const Trial trial(cases.next(emulated() ? 300'000 : 2'000'000));
    const int64_t l2_bytes = int64_t{8192} << cases.below(8);
    multiply(machine(l2_bytes, any_profile(i)), trial);
    ASSERT_EQ(trial.judge(), "") << describe(trial.test()) << ", L2 of " << l2_bytes;
  }
}

TEST_P(Products, EveryMethodIsRightWithAlphaAndBeta) {
  std::set<Method> methods;
  for (const DType type : all_types) {
    std::vector<Case> cases = cases_of_each_method(type);
    cases.push_back({.m = 40, .n = 50, .k = 0, .input = type});
    for (Case test : cases) {
      test.options = {.alpha = -0.5, .beta = 2, .threads = 3};
      const Trial trial(test);
      const Problem problem =
          make_problem(trial.a().view(), trial.b().view(), trial.c().view(), test.options);
      methods.insert(make_plan(problem, machine(small_l2_bytes)).method);
      multiply(machine(small_l2_bytes), trial);
      ASSERT_EQ(trial.judge(), "") << describe(test);
    }
  }
  const bool has_short_dots = machine().kernels({DType::f32}).short_dot.rows > 0;
  EXPECT_EQ(methods.size(), has_short_dots ? 8U : 7U) << "the cases no longer reach every method";
}

// The sides and layouts decide a tiny product's kernel and orientation, so each is forced here.
TEST_P(Products, TinyDotKernelsAreExactAtEveryEdge) {
  RandomCases random(8);
  for (int i = 0; i < sample_size(1500); ++i) {
    const bool is_short = random.below(2) == 0;
    const Choice choice{.method = is_short ? Method::short_dot : Method::dot,
                        .transposed = random.below(2) == 0};
    const bool packs_a = is_short && !choice.transposed;
    const DType type = random.below(2) == 0 ? DType::f32 : DType::f64;
    const Kernels& kernels = machine().kernels({type});
    if (is_short && kernels.short_dot.rows == 0) continue;
    const int k = 1 + random.below(is_short && random.below(8) == 0 ? 2000 : 70);
    const bool b_across = !packs_a && (is_short || k <= 70) && random.below(2) == 0;
    const Trial trial({.m = 2 + random.below(36),
                       .n = 2 + random.below(is_short || !b_across ? 36 : 7),
                       .k = k,
                       .input = type,
                       .a = {.transposed = packs_a && random.below(2) == 0},
                       .b = {.transposed = !b_across, .padding = random.below(2)},
                       .c = {.padding = random.below(2)},
                       .options = {.beta = 2.0 * random.below(2)},
                       .values = verify::Values::small_integers});
    Gemm gemm = gemm_of(make_problem(trial.call()), 0);
    run_tiny(choice, gemm, kernels, i % 2 == 0 ? chain_steps : short_chain_steps);
    ASSERT_EQ(trial.judge(), "") << describe(trial.test()) << ", case " << i;
  }
}

TEST_P(Products, TheShortAxpyKernelIsExactAtEveryEdge) {
  for (const DType type : {DType::f32, DType::f64}) {
    for (int m = 1; m <= machine().kernels({type}).short_axpy.rows; ++m) {
      for (int n = 4; n <= machine().kernels({type}).lanes; ++n) {
        for (const int k : {32, 33, 34, 35, 2500 + n}) {
          const Case test{.m = m,
                          .n = n,
                          .k = k,
                          .input = type,
                          .a = {.transposed = k % 3 == 0},
                          .b = {.padding = n % 2},
                          .c = {.padding = 1},
                          .options = {.beta = 2.0 * (k % 2)},
                          .values = verify::Values::small_integers};
          ASSERT_TRUE(is_right(machine(), test));
        }
      }
    }
  }
}

TEST_P(Products, EveryTileShapeIsExact) {
  for (const DType type : all_types) {
    const int lanes = machine().kernels({type}).lanes;
    for (int m = 1; m <= max_tile_rows + 1; ++m) {
      for (int n = lanes - 1; n <= flat_tile_vectors * lanes + 1; ++n) {
        if ((n + 1) % lanes > 2) continue;  // Whole vectors, and one element more or fewer.
        // A transposed B is packed, and a C with gaps is not tiny.
        for (const int layout : {0, 1, 2, 3}) {
          const Case test{.m = m,
                          .n = n,
                          .k = 5,
                          .input = type,
                          .output = size_of(type) == 2 ? DType::f32 : type,
                          .b = {.transposed = layout % 2 == 1},
                          .c = {.step = 1 + layout / 2},
                          .options = {.batch_invariant = layout != 0},
                          .values = verify::Values::small_integers};
          ASSERT_TRUE(is_right(machine(), test));
        }
      }
    }
  }
}

// AMX changes the shape of its registers at each edge, and reads an aligned A in place.
TEST_P(Products, EveryBlockShapeIsExact) {
  if (GetParam()->without_amx == nullptr) GTEST_SKIP() << "no AMX";
  constexpr std::array sides{1, 15, 16, 17, 31, 32, 33, 48, 49, 64, 97, 161};
  RandomCases random(9);
  for (const int m : sides) {
    for (const int n : sides) {
      for (const int k : {1, 31, 32, 33, 64, 65, 1088, 1089, 2112}) {
        const bool integers = random.below(2) == 0;
        const Case test{.m = m,
                        .n = n,
                        .k = k,
                        .input = integers ? DType::i8 : DType::bf16,
                        .output = integers ? DType::i32 : DType::f32,
                        .a = {.offset = random.below(2)},
                        .b = {.transposed = random.below(2) == 0},
                        .c = {.padding = random.below(2)},
                        .options = {.beta = 1.0 * random.below(2), .batch_invariant = true},
                        .values = verify::Values::small_integers};
        ASSERT_TRUE(is_right(machine(small_l2_bytes << 5 * random.below(2)), test));
      }
    }
  }
}

TEST_P(Products, BitsDoNotDependOnThreadsOrAlignment) {
  RandomCases random(2);
  std::vector<Case> cases = cases_of_each_method(DType::f32);
  if (!emulated()) cases.push_back({.m = 300, .n = 200, .k = 2304, .input = DType::bf16});
  for (int i = 0; i < sample_size(30); ++i)
    cases.push_back(random.next(emulated() ? 1'000'000 : 20'000'000));
  for (Case test : cases) {
    test.values = verify::Values::normal;
    test.options.threads = 1;
    const Profile* profile = any_profile(random.below(1000));
    const std::string expected = result_of(test, profile);
    for (const int threads : {2, 7, 64}) {
      test.options.threads = threads;
      for (verify::Storage* storage : {&test.a, &test.b, &test.c})
        storage->offset = random.below(16);
      ASSERT_TRUE(result_of(test, profile) == expected)
          << describe(test) << " on " << threads << " threads";
    }
  }
}

TEST_P(Products, AligningBChangesNoBit) {
  if (has_narrow_tiles(machine().kernels({DType::f32}))) GTEST_SKIP() << "narrow tiles never do";
  const Machine intel = machine(1 << 20, intel_profile());
  std::set<Method> methods;
  for (const DType type : {DType::f32, DType::f64}) {
    for (Case test : {Case{.m = 130, .n = 203, .k = 150}, Case{.m = 70, .n = 1003, .k = 300}}) {
      test.input = type;
      test.b.padding = 5;  // Whole cache lines.
      test.options = {.beta = 2, .threads = 1};
      const Trial usual(test);
      const Plan plan = make_plan(
          make_problem(usual.a().view(), usual.b().view(), usual.c().view(), test.options), intel);
      ASSERT_TRUE(plan.aligns_b) << describe(test);
      methods.insert(plan.method);
      multiply(machine(), usual);
      for (const int offset : {0, 1, 4}) {
        test.b.offset = offset;
        test.options.threads = 1 + offset / 2;
        const Trial trial(test);
        multiply(intel, trial);
        ASSERT_EQ(trial.judge(), "") << describe(test);
        ASSERT_TRUE(bits_of(trial.c().view()) == bits_of(usual.c().view())) << describe(test);
      }
    }
  }
  EXPECT_EQ(methods, (std::set{Method::resident, Method::streamed}));
}

TEST_P(Products, BatchInvariantRowsDoNotDependOnTheOthers) {
  RandomCases random(3);
  std::vector<Case> cases = cases_of_each_method(DType::f32);
  for (const Case& test : cases_of_each_method(DType::bf16)) cases.push_back(test);
  for (int i = 0; i < sample_size(60); ++i) cases.push_back(random.next(500'000));
  for (Case test : cases) {
    test.values = verify::Values::normal;
    test.options = {.alpha = 0.3, .batch_invariant = true};
    const Trial trial(test);
    multiply(machine(small_l2_bytes), trial);
    for (const int64_t count : {int64_t{1}, 1 + int64_t{random.below(static_cast<int>(test.m))}}) {
      const int64_t first = random.below(static_cast<int>(test.m - count + 1));
      const auto slice = [&](View view) {
        view.byte_offset += first * view.row_stride * size_of(view.dtype);
        view.rows = count;
        view.batch = 1;
        return view;
      };
      View b = trial.b().view();
      b.batch = 1;
      const std::string expected = bits_of(slice(trial.c().view()));
      std::string alone(expected.size(), '\0');
      multiply(machine(small_l2_bytes), slice(trial.a().view()), b,
               row_major(trial.c().view().dtype, alone.data(), count, test.n), test.options);
      ASSERT_TRUE(alone == expected) << describe(test) << ", " << count << " rows from " << first;
    }
  }
}

TEST_P(Products, NanAndInfinityTouchOnlyTheirRowAndColumn) {
  for (const DType type : {DType::f32, DType::bf16}) {
    for (const Case& test : cases_of_each_method(type)) {
      for (const double special : {std::nan(""), HUGE_VAL}) {
        // The last elements lie next to any padding.
        const Trial trial(test);
        const int64_t row = test.m > 1 ? test.m - 1 : -1;
        if (row >= 0)
          store_element(type, element_address(trial.a().view(), 0, row, test.k - 1), special);
        store_element(type, element_address(trial.b().view(), 0, test.k - 1, test.n - 1), special);
        multiply(machine(small_l2_bytes), trial);
        int wrong = 0;
        for (int64_t i = 0; i < test.m * test.n; ++i) {
          const double value = element(trial.c().view(), 0, i / test.n, i % test.n);
          const bool touched = i / test.n == row || i % test.n == test.n - 1;
          if (std::fpclassify(value) != std::fpclassify(special) ? touched || !std::isfinite(value)
                                                                 : !touched)
            ++wrong;
        }
        ASSERT_EQ(wrong, 0) << describe(test) << " with " << special;
      }
    }
  }
}

TEST_P(Products, OperandsMayBeginOrEndAtAnUnreadablePage) {
  if (faults_in_masked_lanes(*GetParam())) GTEST_SKIP() << "needs a real processor";
  const std::array<Pages, 3> pages{Pages(2 << 20), Pages(2 << 20), Pages(2 << 20)};
  RandomCases random(4);
  std::vector<Case> cases;
  for (const DType type : all_types) {
    for (const Case& test : cases_of_each_method(type)) cases.push_back(test);
  }
  for (int i = 0; i < sample_size(200); ++i) cases.push_back(random.next(100'000));
  for (const Case& test : cases) {
    for (const bool at_end : {true, false}) {
      const auto place = [&](int which, int64_t rows, int64_t cols,
                             const verify::Storage& storage) {
        char* data =
            at_end ? pages[which].end() - rows * cols * size_of(test.input) : pages[which].begin();
        const View view = storage.transposed ? col_major(test.input, data, rows, cols)
                                             : row_major(test.input, data, rows, cols);
        verify::fill_random(view, which);
        return view;
      };
      const View a = place(0, test.m, test.k, test.a);
      const View b = place(1, test.k, test.n, test.b);
      const View c = place(2, test.m, test.n, test.c);
      multiply(machine(1 << 20, intel_profile()), a, b, c, {.beta = 1});
      multiply(machine(small_l2_bytes), a, b, c, {.beta = 1});
      multiply(machine(small_l2_bytes), a, b, c, {});
      ASSERT_EQ(verify::measure_accuracy({a, b, c}, 1 << 14).failure, "") << describe(test);
    }
  }
}

TEST_P(Products, OffsetsMayExceed32Bits) {
  constexpr int64_t span = int64_t{5} << 30;  // Elements.
  const Pages pages(4 * span + (1 << 20));
  for (const Case& test : cases_of_each_method(DType::f32)) {
    int64_t used = 0;  // The three interleave, each in its own part of every line.
    const auto spread = [&](int64_t rows, int64_t cols, const verify::Storage& storage) {
      if (storage.transposed) std::swap(rows, cols);
      View view = row_major(DType::f32, pages.begin() + 4 * used, rows, cols);
      // Powers of two, so that the lines of one never begin within those of another.
      view.row_stride = static_cast<int64_t>(
          std::bit_floor(static_cast<std::uint64_t>(span / std::max<int64_t>(rows - 1, 1))));
      used += cols;
      verify::fill_random(view, used);
      return storage.transposed ? view.transposed() : view;
    };
    const View a = spread(test.m, test.k, test.a);
    const View b = spread(test.k, test.n, test.b);
    const View c = spread(test.m, test.n, test.c);
    multiply(machine(small_l2_bytes), a, b, c, {.threads = 2});
    ASSERT_EQ(verify::measure_accuracy({a, b, c}, 1 << 16).failure, "") << describe(test);
  }
}

// 20000 is exact in f16. Sums that were rounded to 16 bits on the way would stop growing.
TEST_P(Products, NarrowTypesAreSummedInF32) {
  constexpr int64_t k = 20000;
  for (const DType type : {DType::f16, DType::bf16}) {
    std::vector<std::uint16_t> ones(k * 20);
    for (std::uint16_t& one : ones) store_element(type, &one, 1);
    std::uint16_t expected = 0;
    store_element(type, &expected, k);
    for (const int64_t m : {1, 3, 17}) {
      for (const bool transposed : {false, true}) {
        std::vector<std::uint16_t> c(m * 17);
        const View b =
            transposed ? col_major(type, ones.data(), k, 17) : row_major(type, ones.data(), k, 17);
        multiply(machine(small_l2_bytes), row_major(type, ones.data(), m, k), b,
                 row_major(type, c.data(), m, 17), {});
        EXPECT_EQ(c, std::vector(c.size(), expected)) << to_string(type) << ", m = " << m;
      }
    }
  }
}

// Every 16-bit value, times a factor that leaves ties, near ties, overflows and subnormals.
TEST_P(Products, NarrowOutputsAreRoundedOnceToNearestEven) {
  constexpr int64_t n = 1 << 16;
  std::vector<std::uint16_t> b(n);
  for (int64_t i = 0; i < n; ++i) b[i] = static_cast<std::uint16_t>(i);
  for (const DType type : {DType::f16, DType::bf16}) {
    std::uint16_t a = 0;
    store_element(type, &a, 1.5);
    std::vector<std::uint16_t> c(n);
    multiply(machine(), row_major(type, &a, 1, 1), row_major(type, b.data(), 1, n),
             row_major(type, c.data(), 1, n), {});
    for (int64_t i = 0; i < n; ++i) {
      std::uint16_t rounded = 0;
      store_element(type, &rounded, 1.5 * load_element(type, &b[i]));
      const double expected = load_element(type, &rounded);
      const double value = load_element(type, &c[i]);
      ASSERT_TRUE(std::isnan(expected) ? std::isnan(value) : value == expected)
          << to_string(type) << " " << i << " gave " << value;
    }
  }
}

TEST_P(Products, AllThreadsRoundAsTheCallerDoes) {
  Case test{.m = 200, .n = 200, .k = 200};
  test.options.threads = 4;
  const std::string nearest = result_of(test);
  const Trial alone(test);
  const Trial together(test);
  std::fesetround(FE_UPWARD);
  multiply(machine(), alone.a().view(), alone.b().view(), alone.c().view(), {.threads = 1});
  multiply(machine(), together);
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(mode, FE_UPWARD);
  EXPECT_TRUE(bits_of(alone.c().view()) == bits_of(together.c().view()));
  EXPECT_FALSE(bits_of(alone.c().view()) == nearest);
  EXPECT_TRUE(result_of(test) == nearest);
}

}  // namespace
}  // namespace tilemul::cpu
