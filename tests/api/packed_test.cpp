#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "core/elements.hpp"
#include "core/quantized_column.hpp"
#include "refusals.hpp"
#include "tilemul/tilemul.hpp"
#include "verify/trial.hpp"

namespace tilemul {
namespace {

using std::int64_t;
using verify::GuardedMatrix;

GuardedMatrix unpacked(const Packed& weights) {
  const PackedLayout& layout = weights.layout();
  const GuardedMatrix values(layout.dtype, layout.batch, layout.rows, layout.cols, {.padding = 1});
  unpack(weights, values.view());
  return values;
}

template <class Visit>
void for_each_element(const ConstView& view, Visit visit) {
  for (int64_t i = 0; i < view.batch * view.rows * view.cols && !testing::Test::HasFailure(); ++i)
    visit(i / view.cols / view.rows, i / view.cols % view.rows, i % view.cols);
}

std::string bytes_of(const Packed& weights) {
  return {static_cast<const char*>(weights.buffer().data()), weights.layout().bytes()};
}

TEST(Pack, WithoutBitsKeepsTheValuesInAlignedColumns) {
  for (const DType dtype : {DType::f64, DType::f32, DType::bf16, DType::e4m3, DType::i8}) {
    const GuardedMatrix b(dtype, 2, 37, 70, {.step = 2, .reversed = true});
    verify::fill_random(b.view(), 1);
    const Packed weights = pack(b.view());
    const ConstView view = weights;
    EXPECT_TRUE(view.row_stride == 1 && view.col_stride * size_of(dtype) % 128 == 0);
    const GuardedMatrix values = unpacked(weights);
    for_each_element(view, [&](auto... at) {
      EXPECT_EQ(element(values.view(), at...), element(b.view(), at...));
    });
  }
}

// Of a group: the largest error, the step of the grid that just spans it, and the errors that
// `pack` minimises, of the packed values and of that grid's.
struct GroupErrors {
  double largest = 0;
  double step = 0;
  double weighted = 0;
  double spanning = 0;
};

GroupErrors errors_of(const std::vector<double>& given, const std::vector<double>& packed,
                      const OperandFormat& format, double rounding) {
  const CodeFormat& row = format.code_format();
  const double least = std::min(0.0, std::ranges::min(given));
  const double greatest = std::max(0.0, std::ranges::max(given));
  const double extreme = -least > greatest ? least : greatest;
  const double scale = row.has(field::zero)        ? (greatest - least) / ((1 << row.bits) - 1)
                       : row.levels == Levels::nf4 ? extreme
                                                   : extreme / -row.bias;
  const double zero = row.has(field::zero) ? std::round(-least / scale) : 0;
  const double mean =
      std::inner_product(given.begin(), given.end(), given.begin(), 0.0) / std::ssize(given);
  GroupErrors errors{.step = std::abs(scale)};
  for (std::size_t i = 0; i < given.size(); ++i) {
    const double x = given[i];
    double nearest = INFINITY;
    for (int code = 0; code < 1 << row.bits; ++code)
      nearest = std::min(nearest, std::abs((level_of(row, code) - zero) * scale - x));
    const double error = std::abs(packed[i] - x);
    errors.largest = std::max(errors.largest, error - rounding * std::abs(packed[i]));
    errors.weighted += (x * x + mean) * error * error;
    errors.spanning += (x * x + mean) * nearest * nearest;
  }
  return errors;
}

TEST(Pack, QuantisesBetterThanTheSpanningGridInEveryLayout) {
  using enum WeightFormat;
  constexpr int k = 200;
  for (const auto& [dtype, rounding] :
       {std::pair{DType::f32, 0x1p-24}, {DType::f16, 0x1p-11}, {DType::bf16, 0x1p-8}}) {
    for (const PackOptions& options : {PackOptions{4, 32},
                                       {4, 128},
                                       {8, 64},
                                       {.format = q4_0},
                                       {.format = q5_0},
                                       {.format = q8_0},
                                       {.group = 16, .format = uint4_bf16},
                                       {.group = 64, .format = nf4}}) {
      const GuardedMatrix b(dtype, 2, k, 67, {});
      const GuardedMatrix by_columns(dtype, 2, k, 67, {.transposed = true, .padding = 3});
      verify::fill_random(b.view(), 1);
      verify::fill_random(by_columns.view(), 1);
      const Packed weights = pack(b.view(), options);
      EXPECT_EQ(bytes_of(weights), bytes_of(pack(by_columns.view(), options)));
      const OperandFormat format = format_of(weights);
      SCOPED_TRACE(format.code_format().name);
      const GuardedMatrix values = unpacked(weights);
      const double unit = rounding;
      const bool is_fitted = format.bits() < 8 && format.group < 128;
      GroupErrors total;
      for_each_element(b.view(), [&](int64_t batch, int64_t first, int64_t col) {
        if (first % format.group != 0) return;
        std::vector<double> given;
        std::vector<double> packed;
        for (int64_t row = first; row < std::min<int64_t>(first + format.group, k); ++row) {
          given.push_back(element(b.view(), batch, row, col));
          packed.push_back(element(values.view(), batch, row, col));
        }
        const GroupErrors errors = errors_of(given, packed, format, unit);
        const double steps = is_fitted ? 2.5 : format.code_format().has(field::zero) ? 0.5 : 1;
        EXPECT_LE(errors.largest, errors.step * steps * (1 + 2 * unit));
        total.weighted += errors.weighted;
        total.spanning += errors.spanning;
      });
      if (is_fitted) {
        EXPECT_LT(total.weighted, 0.95 * total.spanning);
      }
    }
  }
}

TEST(Pack, KeepsWeightsThatLieOnTheSpanningGrid) {
  std::vector<float> b(128);
  for (int row = 0; row < 96; ++row) b[row] = static_cast<float>(row % 16 - 8) / 4;
  for (const PackOptions& options : {PackOptions{4, 32}, {.format = WeightFormat::q4_0}}) {
    std::vector<float> values(128, 1);
    unpack(pack(row_major(b.data(), 128, 1), options), row_major(values.data(), 128, 1));
    EXPECT_EQ(values, b);
  }
}

TEST(Pack, RefusesFloatsThatANamedFormatCannotHold) {
  const std::array<float, 2> b{1, 1e6};
  const auto packed = [&](PackOptions options) { pack(row_major(b.data(), 2, 1), options); };
  expect_error([&] { packed({.format = WeightFormat::q4_0}); }, "f16 scales of q4_0 are too small");
  expect_error([&] { packed({.format = WeightFormat::q4_k}); }, "pass the codes of q4_k",
               ErrorCode::unsupported_type);
  expect_error([&] { packed({.dtype = DType::f16, .format = WeightFormat::nf4}); }, "convert b",
               ErrorCode::unsupported_type);
}

TEST(Pack, ExtremeWeightsStayFinite) {
  for (const auto& [dtype, largest] :
       {std::pair{DType::f16, 65504.0}, {DType::f32, 0x1.fffffep127}}) {
    const GuardedMatrix b(dtype, 1, 3, 3, {});
    const double given[] = {largest, 0, 0x1p-24, -largest, 0, 0, 0, 0, 0x1p-149};
    for (int i = 0; i < 9; ++i)
      store_element(dtype, element_address(b.view(), 0, i / 3, i % 3), given[i]);
    const GuardedMatrix values = unpacked(pack(b.view(), {.bits = 4}));
    for (int i = 0; i < 9; ++i) {
      const double bound = i % 3 == 0 && given[i] != 0 ? largest / 7 : 0x1p-40;
      EXPECT_NEAR(element(values.view(), 0, i / 3, i % 3), given[i], bound) << i;
    }
  }
}

// Kernels multiply it by 0.
TEST(Pack, ThePaddingOfAPartialGroupIsFinite) {
  constexpr int k = 100;
  const auto expect_padding = [](const Packed& weights, double value) {
    const Column column = read_column(weights, {});
    const int group = weights.layout().quantization.group;
    for (int row = k; row < QuantizedBlock::k; ++row)
      EXPECT_EQ((column.codes[row] - column.fields[field::zero][row / group]) *
                    column.fields[field::scale][row / group],
                value);
  };
  std::array<Float16, k> b{};
  b.back() = Float16::from(-65504);
  const Float16 scale = Float16::from(8192);
  for (const int bits : {4, 8}) {
    for (const int group : {32, 128})
      expect_padding(pack(row_major(b.data(), k, 1), {bits, group}), 0);
    const std::vector<std::int32_t> q(k, (1 << bits) - 2);
    for (const std::int32_t zero : {(1 << bits) - 1, 1 << bits}) {
      const PackOptions options{bits, 128, row_major(&scale, 1, 1), row_major(&zero, 1, 1)};
      expect_padding(pack(row_major(q.data(), k, 1), options), zero == 1 << bits ? -8192 : 0);
    }
  }
}

TEST(Pack, RefusesScalesThatOverflowTheType) {
  const auto packed = [](std::int32_t q, std::int32_t zero, double scale) {
    const std::array<std::int32_t, 2> codes{zero, q};
    const Float16 narrow = Float16::from(scale);
    return pack(row_major(codes.data(), 2, 1),
                {8, 32, row_major(&narrow, 1, 1), row_major(&zero, 1, 1)});
  };
  expect_error([&] { packed(15, 0, 4368); },
               "scales[0, 0] is 4368, so (15 - 0) * scale overflows f16");
  expect_error([&] { packed(0, 15, 4368); }, "(0 - 15) * scale overflows f16");
  // 65,508 rounds down.
  EXPECT_EQ(element(unpacked(packed(53, 0, 1236)).view(), 0, 1, 0), 65504);
}

TEST(Pack, GivenIntegersKeepTheirValues) {
  struct Range {
    int bits, least, greatest, greatest_zero;
  };
  constexpr int k = 150;
  constexpr int n = 11;
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  for (const Range r :
       {Range{4, 0, 15, 16}, {4, -8, 7, 7}, {8, 0, 255, 256}, {8, -128, 127, 127}}) {
    std::vector<std::int32_t> q(std::size_t{k} * n);
    std::vector<std::int32_t> z(std::size_t{5} * n);
    for (auto& x : q) x = std::uniform_int_distribution(r.least, r.greatest)(random);
    for (auto& x : z) x = std::uniform_int_distribution(r.least, r.greatest_zero)(random);
    z[0] = r.greatest_zero;
    const GuardedMatrix scales(DType::f16, 1, 5, n, {});
    verify::fill_random(scales.view(), 2);
    for (const bool has_zeros : {true, false}) {
      PackOptions options{r.bits, 32, scales.view()};
      if (has_zeros) options.zeros = row_major(z.data(), 5, n);
      const GuardedMatrix values = unpacked(pack(row_major(q.data(), k, n), options));
      for_each_element(values.view(), [&](int64_t, int64_t row, int64_t col) {
        const int difference = q[row * n + col] - (has_zeros ? z[row / 32 * n + col] : 0);
        const auto expected = Float16::from(difference * element(scales.view(), 0, row / 32, col));
        EXPECT_EQ(element(values.view(), 0, row, col), static_cast<float>(expected));
      });
    }
  }
}

TEST(Pack, OneScaleForEachColumnIsStoredWithEachGroup) {
  constexpr int k = 300;
  std::vector<float> b(k);
  std::vector<std::uint8_t> q(k);
  for (int row = 0; row < k; ++row) {
    q[row] = row * 255 / (k - 1);
    b[row] = 2 * (static_cast<float>(q[row]) - 3);
  }
  const float scale = 2;
  const std::int32_t zero = 3;
  const Packed rounded = pack(row_major(b.data(), k, 1), {8, PackOptions::whole_column});
  EXPECT_EQ(rounded.layout().quantization.group, 128);
  const GuardedMatrix values = unpacked(rounded);
  for (int row = 0; row < k; ++row) EXPECT_EQ(element(values.view(), 0, row, 0), b[row]);

  const PackOptions options{.bits = 8,
                            .group = PackOptions::whole_column,
                            .scales = row_major(&scale, 1, 1),
                            .zeros = row_major(&zero, 1, 1),
                            .unsigned_codes = true};
  EXPECT_EQ(bytes_of(pack(row_major(DType::i8, q.data(), k, 1), options)), bytes_of(rounded));
}

// Users store these bytes.
TEST(Pack, KeepsTheDocumentedLayout) {
  std::vector<std::int8_t> q(std::size_t{128} * 2);
  q[107 * 2 + 1] = 5;
  const std::array<Float16, 2> scales{Float16{0x3c00}, Float16{0x4200}};
  const std::array<std::int8_t, 2> zeros{0, 2};
  for (const int bits : {4, 8}) {
    std::string expected(128 * bits + 32, '\0');
    // 107 is 32 * 3 + 8 * 1 + 2 * 1 + 1: word 7, nibble 5. Or 64 + 16 * 2 + 8 + 2 + 1: word 6,
    // byte 3.
    expected[bits == 4 ? 64 + 4 * 7 + 2 : 512 + 64 + 4 * 6 + 3] = bits == 4 ? 0x50 : 5;
    expected.replace(128 * bits, 8, {0, 0x3c, 0, 0, 0, 0x42, 0, 0x40});
    EXPECT_EQ(bytes_of(pack(row_major(q.data(), 128, 2), {bits, 128, row_major(scales.data(), 1, 2),
                                                          row_major(zeros.data(), 1, 2)})),
              expected);
  }
}

TEST(Pack, TakesEmptyWeights) {
  for (const int bits : {0, 4}) {
    const Packed weights = pack(row_major(static_cast<float*>(nullptr), 0, 2), {.bits = bits});
    std::array<float, 2> c{1, 1};
    matmul(row_major(c.data(), 1, 0), weights, row_major(c.data(), 1, 2));
    EXPECT_EQ(c, (std::array<float, 2>{0, 0}));
  }
}

TEST(Pack, RefusalsNameTheArgumentItsValueAndTheCure) {
  constexpr ErrorCode type = ErrorCode::unsupported_type;
  std::array<float, 4> floats{1, 2, 0.5, INFINITY};
  std::array<std::int32_t, 4> integers{-1, 15, 16, 17};
  const auto f = [&](int first, int rows = 1) { return row_major(&floats.at(first), rows, 1); };
  const auto i = [&](int first, int rows = 1) { return row_major(&integers.at(first), rows, 1); };
  const auto refused = [](const ConstView& b, const PackOptions& options, const char* words,
                          ErrorCode code = ErrorCode::invalid_argument) {
    expect_error([&] { pack(b, options); }, words, code);
  };
  refused(f(0), {.bits = 3}, "bits = 3; use 4 or 8");
  refused(f(0), {4, 100}, "group = 100; use 32, 64 or 128");
  refused(f(0, 4), {.bits = 8}, "b[3, 0] is inf");
  refused(row_major(DType::e4m3, floats.data(), 1, 1), {.bits = 4}, "b is e4m3", type);
  refused(i(0), {}, "b is i32", type);
  refused(i(0), {.bits = 4}, "pass its scales");
  refused(i(0), {.scales = f(0)}, "scales are given without bits");
  refused(i(0), {.bits = 4, .zeros = i(0)}, "zeros are given without scales");
  refused(f(0), {4, 32, f(0)}, "scales are given but b is f32", type);
  refused(i(0), {4, 32, i(0)}, "scales is i32", type);
  refused(i(0), {4, 32, f(0, 2)}, "scales is 2x1 but b is 1x1 in groups of 32; make it 1x1");
  refused(i(0), {4, 32, f(3)}, "scales[0, 0] is inf");
  refused(i(0), {4, 32, f(0), f(2)}, "zeros[0, 0] is 0.5");
  refused(i(0), {4, 32, f(0), i(3)}, "zeros[0, 0] is 17");
  refused(i(1, 2), {4, 32, f(0)}, "b[1, 0] is 16");
  refused(i(0, 2), {4, 32, f(0)}, "b[1, 0] is 15");

  const Packed weights = pack(f(0, 2), {.bits = 4});
  refused(weights, {}, "b is quantised");
  expect_error([&] { unpack(weights, f(0, 3)); }, "values is 3x1 but the weights are 2x1");
  expect_error([&] { unpack(weights, i(0, 2)); }, "values is i32", type);
  expect_error([&] { Packed(weights.layout(), Buffer({}, 8)); },
               "has 8 bytes but the layout needs 576");
  expect_error([] { PackedLayout{DType::f32, -1, 1}.bytes(); }, "the shape is 1x-1x1");
  expect_error([] { PackedLayout{DType::f32, 1LL << 40, 1LL << 40}.bytes(); }, "at most 2^50");
}

}  // namespace
}  // namespace tilemul
