// The tiles of tiny batches and plans, against the microkernel.
#include "cpu/kernels/series.hpp"

#include "cpu/support.hpp"

namespace tilemul::cpu {
namespace {

class SeriesTiles : public EachIsa {
 protected:
  void SetUp() override {
    EachIsa::SetUp();
    if (machine().kernels({DType::f32}).series == nullptr) GTEST_SKIP() << "no series tiles";
  }

  // Calls `check` with a case for each kernel, and for the first that take several tiles.
  static void for_each_shape(const std::function<void(Case)>& check) {
    for (const DType type : {DType::f32, DType::f64}) {
      for (int n = 2; n <= max_series_cols + 1; ++n) {
        for (int m = 1;
             m <= (n > max_tile_rows ? max_series_rows : max_tile_rows) + 3 && !HasFailure(); ++m) {
          // Where K may be unrolled, each length is tried.
          for (int k = n <= max_unrolled_side ? 1 : max_unrolled_side + 1;
               k <= max_unrolled_side + 1; ++k)
            check(
                {.m = m, .n = n, .k = n <= max_unrolled_side ? k : 1 + (m + n) % 9, .input = type});
        }
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Cpu, SeriesTiles, testing::ValuesIn(supported_instruction_sets()),
                         isa_name);

TEST_P(SeriesTiles, GiveTheBitsOfTheMicrokernel) {
  RandomCases random(20);
  const auto check = [&](Case test) {
    test.batch = 1 + random.below(3);
    test.a = {.transposed = test.k > max_unrolled_side && random.below(2) == 0,
              .padding = random.below(2),
              .shared = random.below(8) == 0};
    test.b = {.transposed = test.b.transposed, .padding = random.below(2)};
    test.c = {.padding = random.below(2)};
    test.options = {.alpha = random.below(3) == 0 ? 0.3 : 1,
                    .beta = random.below(3) == 0 ? 0.7 : 0};
    const Trial trial(test);
    multiply(machine(), trial);
    ASSERT_EQ(trial.judge(), "") << describe(test);

    Kernels kernels = machine().kernels({test.input});
    kernels.series = nullptr;
    InstructionSet isa = *GetParam();
    isa.by_type[static_cast<int>(test.input)] = &kernels;
    const Trial usual(test);
    multiply({&isa, machine().l2_bytes, machine().profile}, usual);
    ASSERT_TRUE(bits_of(trial.c().view()) == bits_of(usual.c().view())) << describe(test);
  };
  for_each_shape([&](Case test) {
    check(test);
    test.b.transposed = true;
    if (random.below(3) == 0) check(test);
  });
}

// The operands are all ones, and begin or end at an unreadable page.
TEST_P(SeriesTiles, TouchNothingAroundTheOperands) {
  if (faults_in_masked_lanes(*GetParam())) GTEST_SKIP() << "needs a real processor";
  const std::array<Pages, 3> pages{Pages(8192), Pages(8192), Pages(8192)};
  for_each_shape([&](const Case& test) {
    for (const bool at_end : {false, true}) {
      const auto ones = [&](const Pages& room, std::int64_t rows, std::int64_t cols) {
        char* data = at_end ? room.end() - 2 * rows * cols * size_of(test.input) : room.begin();
        if (test.input == DType::f32)
          std::fill_n(reinterpret_cast<float*>(data), 2 * rows * cols, 1);
        if (test.input == DType::f64)
          std::fill_n(reinterpret_cast<double*>(data), 2 * rows * cols, 1);
        return row_major(test.input, data, rows, cols).batched(2);
      };
      const View c = ones(pages[2], test.m, test.n);
      const View a = ones(pages[0], test.m, test.k);
      multiply(machine(), a, ones(pages[1], test.k, test.n), c, {.beta = 1});
      multiply(machine(), a, ones(pages[1], test.n, test.k).transposed(), c, {.beta = 1});
      ASSERT_EQ(element(c, 0, 0, 0), 2 * test.k + 1) << describe(test);
      ASSERT_EQ(element(c, 1, test.m - 1, test.n - 1), 2 * test.k + 1) << describe(test);
    }
  });
}

}  // namespace
}  // namespace tilemul::cpu
