// The formats of quantised weights, on every instruction set.
#include <vector>

#include "core/quantized_column.hpp"
#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::cpu {
namespace {

class Formats : public EachIsa {
 protected:
  // The identity picks out each weight, by the dot kernel for a few rows and by tiles for all.
  // Each of `heights` must divide K.
  void expect_values_of_unpack(const Trial& trial, std::vector<int64_t> heights = {5}) {
    const View& b = trial.b().view();
    std::vector<float> identity_bytes(b.rows * b.rows);
    const View identity = row_major(b.dtype, identity_bytes.data(), b.rows, b.rows);
    for (int64_t i = 0; i < b.rows; ++i)
      store_element(b.dtype, element_address(identity, 0, i, i), 1);
    std::vector<float> value_bytes(b.rows * b.cols);
    const View values = row_major(b.dtype, value_bytes.data(), b.rows, b.cols);
    unpack(b, values);
    heights.push_back(b.rows);
    for (const int64_t rows : heights) {
      std::vector<float> c(b.rows * b.cols);
      for (int64_t first = 0; first < b.rows; first += rows) {
        const View a = row_major(b.dtype, element_address(identity, 0, first, 0), rows, b.rows);
        multiply(machine(), a, b, row_major(&c[first * b.cols], rows, b.cols), {});
      }
      for (int64_t i = 0; i < b.rows * b.cols; ++i) {
        ASSERT_EQ(c[i], element(values, 0, i / b.cols, i % b.cols))
            << describe(trial.test()) << ", " << rows << " rows, element " << i;
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Cpu, Formats, testing::ValuesIn(supported_instruction_sets()), isa_name);

TEST_P(Formats, WeightsAreExactlyWhatUnpackGives) {
  for (const WeightFormat format : verify::named_formats()) {
    const CodeFormat& row = code_format_of(format);
    for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
      for (int group = row.least_group; group <= row.most_group; group *= 2) {
        expect_values_of_unpack(
            Trial({.m = 1, .n = 21, .k = 155, .input = type, .group = group, .format = format}));
        if (emulated()) break;
      }
    }
  }
}

TEST_P(Formats, WeightsOf4And8BitsAreExactlyWhatUnpackGives) {
  for (const DType type : {DType::f32, DType::f16, DType::bf16}) {
    for (const auto& [bits, group] : {std::pair{4, 32}, {4, 128}, {8, 64}}) {
      expect_values_of_unpack(
          Trial({.m = 1, .n = 21, .k = 200, .input = type, .bits = bits, .group = group}), {1, 4});
    }
  }
}

TEST_P(Formats, RoundWeightsNearTheEndsOfTheirType) {
  for (const auto& [type, factor] : {std::pair{DType::f16, 0x1p-17},
                                     {DType::f16, 0x1p12},
                                     {DType::bf16, 0x1p-128},
                                     {DType::bf16, 0x1p124}}) {
    for (const WeightFormat format : {WeightFormat::nf4, WeightFormat::fp8}) {
      const Trial trial({.m = 1, .n = 8, .k = 125, .input = type, .format = format});
      for (int64_t col = 0; col < 8; ++col) {
        Column column = read_column(trial.b().view(), {0, 0, col});
        column.fields[field::scale][0] *= factor;
        write_column(trial.b().view(), {0, 0, col}, column);
      }
      expect_values_of_unpack(trial);
    }
  }
}

// The bf16 instructions would take these weights for zeros.
TEST_P(Formats, SubnormalWeightsOf4And8BitsCount) {
  for (const int bits : {4, 8}) {
    const Trial trial({.m = 1, .n = 21, .k = 155, .input = DType::bf16, .bits = bits});
    for (const Corner corner : {Corner{0, 0, 3}, {0, 128, 18}}) {
      Column column = read_column(trial.b().view(), corner);
      column.fields[field::scale].fill(0x1p-132);
      write_column(trial.b().view(), corner, column);
    }
    expect_values_of_unpack(trial);
  }
}

TEST_P(Formats, TakeGatesResidualsGroupsAndBatches) {
  for (const WeightFormat format : verify::named_formats()) {
    for (Case test : {Case{.m = 1, .n = 70, .k = 2100, .input = DType::bf16, .gate = true},
                      Case{.m = 13, .n = 9, .k = 300, .batch = 2, .residual = DType::f32},
                      Case{.m = 70, .n = 100, .k = 700, .input = DType::f16, .groups = 3}}) {
      test.format = format;
      test.options.threads = 3;
      ASSERT_TRUE(is_right(machine(small_l2_bytes), test));
      if (emulated()) break;
    }
  }
}

}  // namespace
}  // namespace tilemul::cpu
