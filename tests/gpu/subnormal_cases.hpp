// bf16 products that a matrix instruction which flushes subnormals would get wrong.
#pragma once

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/elements.hpp"
#include "core/quantized_column.hpp"
#include "core/text.hpp"
#include "verify/trial.hpp"

namespace tilemul {

// Runs a trial, and returns what is wrong with it.
using RunTrial = std::function<std::string(const verify::Trial&)>;

inline void transform_elements(const View& x, const std::function<double(double)>& function) {
  for (std::int64_t batch = 0; batch < x.batch; ++batch) {
    for (std::int64_t i = 0; i < x.rows * x.cols; ++i) {
      store_element(x.dtype, element_address(x, batch, i / x.cols, i % x.cols),
                    function(element(x, batch, i / x.cols, i % x.cols)));
    }
  }
}

// What is wrong with M x 32 by 32 x 32 of equal elements, whose product is exact. Empty if nothing.
inline std::string fault_of_equal_terms(std::int64_t m, Kernel kernel, const RunTrial& run) {
  constexpr struct {
    double a;
    double b;
    double c;
  } products[] = {{0x1p-130, 0x1p100, 0x1p-25},
                  {0x1p100, 0x1p-130, 0x1p-25},
                  {0x1p-130, INFINITY, INFINITY},
                  {0x1p-65, 0x1p-65, 0x1p-125}};  // Only the terms are subnormal.
  for (const auto& x : products) {
    const verify::Trial trial(
        {.m = m, .n = 32, .k = 32, .input = DType::bf16, .options = {.kernel = kernel}});
    transform_elements(trial.a().view(), [&](double /*old*/) { return x.a; });
    transform_elements(trial.b().view(), [&](double /*old*/) { return x.b; });
    const std::string fault = run(trial);
    const double found = element(trial.c().view(), 0, m - 1, 31);
    if (!fault.empty() || found != x.c) return concat(x.a, " by ", x.b, " is ", found, ": ", fault);
  }
  return "";
}

// For `fault_of_tiny_values`. Between them they read A and B in every way.
inline std::vector<verify::Case> subnormal_cases() {
  const verify::Storage transposed{.transposed = true};
  std::vector<verify::Case> cases{
      {.m = 70, .n = 72, .k = 136, .b = transposed, .options = {.tile = Tile{64, 64, 32, 4}}},
      {.m = 19, .n = 21, .k = 75, .a = transposed, .b = {.step = 2}, .c = transposed},
      {.m = 7, .n = 5, .k = 16, .batch = 9},
      {.m = 9, .n = 24, .k = 512, .b = transposed},  // K is long enough to be split.
      {.m = 40, .n = 24, .k = 40, .groups = 3},
      {.m = 5, .n = 19, .k = 512, .bits = 4, .group = 32},
      {.m = 40, .n = 19, .k = 171, .bits = 8, .groups = 3},
      {.m = 5, .n = 19, .k = 171, .group = 64, .format = WeightFormat::nf4},
  };
  for (verify::Case& test : cases) {
    test.input = DType::bf16;
    test.output = DType::f32;
  }
  return cases;
}

inline void scale_weights(const View& b, double factor) {
  if (b.quantization.bits == 0) return transform_elements(b, [&](double x) { return x * factor; });
  for (std::int64_t i = 0; i < b.batch * b.cols; ++i) {
    for (std::int64_t row = 0; row < b.rows; row += QuantizedBlock::k) {
      Column column = read_column(b, {i / b.cols, row, i % b.cols});
      for (double& scale : column.fields[field::scale]) scale *= factor;
      write_column(b, {i / b.cols, row, i % b.cols}, column);
    }
  }
}

// What is wrong with the case where most of A, or of B, or of their terms are subnormal.
inline std::string fault_of_tiny_values(const verify::Case& test, const RunTrial& run) {
  for (const auto& factors :
       {std::pair{0x1p-126, 0x1p100}, {0x1p100, 0x1p-126}, {0x1p-64, 0x1p-64}}) {
    const verify::Trial trial(test);
    transform_elements(trial.a().view(), [&](double x) { return x * factors.first; });
    scale_weights(trial.b().view(), factors.second);
    if (const std::string fault = run(trial); !fault.empty())
      return concat("with A times ", factors.first, ", ", fault);
  }
  return "";
}

}  // namespace tilemul
