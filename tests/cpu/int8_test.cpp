// Quantised weights with int8 activations, on every instruction set.
#include <cfenv>
#include <cmath>
#include <vector>

#include "core/quantized_column.hpp"
#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cpu {
namespace {

class Int8Activations : public EachIsa {
 protected:
  // Those rows of the product, in f32.
  static std::vector<float> rows_of(ConstView a, const ConstView& b, int64_t first, int64_t count,
                                    const Options& options = {}) {
    a.byte_offset += first * a.row_stride * size_of(a.dtype);
    a.rows = count;
    std::vector<float> c(count * b.cols);
    multiply(machine(small_l2_bytes), a, b, row_major(c.data(), count, b.cols), options);
    return c;
  }
};
INSTANTIATE_TEST_SUITE_P(Cpu, Int8Activations, testing::ValuesIn(supported_instruction_sets()),
                         isa_name);

// Integers whose groups each hold a 127 lose nothing. The first row and two columns are the
// extremes, which would overflow a partial sum that took too many steps.
TEST_P(Int8Activations, AreExactWhereAIsInt8Already) {
  std::mt19937 random(1);
  for (Case test : integer_formats({.m = 7, .n = 13, .k = 171})) {
    test.values = verify::Values::small_integers;
    for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
      test.input = type;
      const Trial trial(test);
      const View& a = trial.a().view();
      for (int64_t i = 0; i < a.rows; ++i) {
        for (int64_t k = 0; k < a.cols; ++k) {
          const bool is_largest = i == 0 || k % activation_group == i;
          store_element(type, element_address(a, 0, i, k),
                        is_largest ? 127 : static_cast<int>(random() % 255) - 127);
        }
      }
      View b = trial.b().view();
      for (const int col : {0, 1}) {
        Column column = read_column(b, {0, 0, col});
        column.codes.fill(col == 0 ? (1 << test.bits) - 1 : 0);
        write_column(b, {0, 0, col}, column);
      }

      b.quantization.activations = ActivationFormat::unchanged;
      for (const int64_t rows : {int64_t{1}, a.rows})
        ASSERT_EQ(rows_of(a, trial.b().view(), 0, rows), rows_of(a, b, 0, rows)) << describe(test);
    }
  }
}

TEST_P(Int8Activations, RoundToTheNearestOf127StepsUpToTheGroupsLargest) {
  constexpr int k = 2 * activation_group;
  std::vector<std::int8_t> identity(k * k);
  for (int i = 0; i < k; ++i) identity[i * k + i] = 1;
  const std::vector<float> ones(k, 1);
  const Packed b = pack(
      row_major(identity.data(), k, k),
      {.bits = 4, .scales = row_major(ones.data(), 1, k), .activations = ActivationFormat::int8});
  for (const float size : {0.0F, 1e-33F, 1.0F, 3e38F}) {
    for (const int mode : {FE_TONEAREST, FE_UPWARD}) {
      const std::array largest{size, size / 1000};
      std::vector<float> a(k);
      for (int i = 0; i < k; ++i)
        a[i] = largest[i / activation_group] * std::cos(static_cast<float>(i % activation_group));
      std::fesetround(mode);
      const std::vector<float> c = rows_of(row_major(a.data(), 1, k), b, 0, 1);
      std::fesetround(FE_TONEAREST);
      for (int i = 0; i < k; ++i) {
        const double step = std::max(double{largest[i / activation_group]}, 0x1p-119) / 127;
        ASSERT_NEAR(c[i], std::round(a[i] / step) * step, step / 1000) << size << ", " << i;
      }
    }
  }
}

TEST_P(Int8Activations, ARowsBitsDependOnNeitherOtherRowsNorThreads) {
  for (Case test : {Case{.m = 203, .n = 41, .k = 300, .input = DType::bf16, .bits = 4},
                    Case{.m = 37, .n = 43, .k = 4500, .format = WeightFormat::q6_k},
                    Case{.m = 5, .n = 35, .k = 33001, .format = WeightFormat::q5_k}}) {
    test.activations = ActivationFormat::int8;
    const Trial trial(test);
    multiply(machine(), trial);
    ASSERT_EQ(trial.judge(), "") << describe(test);
    const View& a = trial.a().view();
    const View& b = trial.b().view();
    const std::vector<float> all = rows_of(a, b, 0, test.m);
    EXPECT_EQ(rows_of(a, b, 0, test.m, {.threads = 3}), all);
    EXPECT_EQ(rows_of(a, b, test.m - 2, 1, {.batch_invariant = true}),
              std::vector(all.end() - 2 * test.n, all.end() - test.n));
  }
}

TEST_P(Int8Activations, ANanOrAnInfinityMakesNansOfItsRowAlone) {
  for (const WeightFormat format : {WeightFormat::q4_k, WeightFormat::q8_0}) {
    for (const double value : {std::nan(""), HUGE_VAL, -HUGE_VAL}) {
      const Trial trial(
          {.m = 6, .n = 9, .k = 150, .format = format, .activations = ActivationFormat::int8});
      const View& a = trial.a().view();
      const std::vector<float> before = rows_of(a, trial.b().view(), 0, a.rows);
      store_element(a.dtype, element_address(a, 0, 2, 149), value);
      const std::vector<float> after = rows_of(a, trial.b().view(), 0, a.rows);
      for (std::size_t i = 0; i < after.size(); ++i)
        ASSERT_TRUE(i / 9 == 2 ? std::isnan(after[i]) : after[i] == before[i]) << value << i;
    }
  }
}

TEST_P(Int8Activations, TakeAnyLayoutAndEpilogue) {
  RandomCases cases(8);
  const std::vector<Case> formats = integer_formats({});
  for (int done = 0; done < sample_size(60);) {
    Case test = cases.next_layer(1 << 20);
    if (test.bits == 0) continue;
    const Case& format = formats[done++ % formats.size()];
    test.bits = format.bits;
    test.group = format.group;
    test.format = format.format;
    test.activations = format.activations;
    ASSERT_TRUE(is_right(machine(small_l2_bytes), test));
  }
}

TEST_P(Int8Activations, AreIgnoredByCodeBooks) {
  const Case test{.m = 3, .n = 9, .k = 150, .format = WeightFormat::nf4};
  Case asking = test;
  asking.activations = ActivationFormat::int8;
  EXPECT_EQ(result_of(asking), result_of(test));
}

}  // namespace
}  // namespace tilemul::cpu
