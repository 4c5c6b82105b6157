// Cases for the matrix-vector kernel, which run on the emulator and on a GPU.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <vector>

#include "core/elements.hpp"
#include "core/quantized_block.hpp"
#include "tilemul/tilemul.hpp"
#include "verify/trial.hpp"

namespace tilemul {

// Each shape with each type, with B stored either way.
inline std::vector<verify::Case> gemv_cases(const std::vector<verify::Case>& shapes,
                                            const std::vector<DType>& types) {
  std::vector<verify::Case> cases;
  for (verify::Case test : shapes) {
    for (const DType dtype : types) {
      for (const bool transposed : {false, true}) {
        test.input = dtype;
        test.b.transposed = transposed;
        test.options.kernel = Kernel::gemv;
        cases.push_back(test);
      }
    }
  }
  return cases;
}

// Lines that are whole words, and lines of every alignment.
inline std::vector<verify::Case> gemv_cases_for_every_configuration(DType dtype) {
  return gemv_cases({{.m = 1, .n = 528, .k = 4112},
                     {.m = 1, .n = 515, .k = 4097, .a = {.offset = 3}, .b = {.offset = 1}}},
                    {dtype});
}

inline std::vector<verify::Case> awkward_gemv_cases(const std::vector<DType>& types) {
  return gemv_cases(
      {{.m = 1, .n = 1, .k = 1},
       {.m = 1, .n = 3, .k = 70001},
       {.m = 1, .n = 4095, .k = 33},
       {.m = 1, .n = 33, .k = 4097},
       {.m = 4095, .n = 1, .k = 64, .options = {.alpha = 2, .beta = 0.5}},
       {.m = 1, .n = 130, .k = 257, .batch = 3, .a = {.offset = 1}, .b = {.padding = 1}},
       {.m = 1, .n = 256, .k = 512, .a = {.step = 2}},
       {.m = 1, .n = 77, .k = 300, .a = {.step = 3}, .b = {.reversed = true}, .c = {.step = 2}}},
      types);
}

// With the vector on either side, and with K short and long enough to be split.
inline std::vector<verify::Case> fused_gemv_cases() {
  using enum DType;
  using enum Scale;
  std::vector<verify::Case> cases;
  const auto add = [&](verify::Case test) {
    for (const auto [outputs, k] : {std::array{1031, 72}, {80, 4112}}) {
      test.k = k;
      verify::Case row = test;
      verify::Case column = test;
      row.m = column.n = 1;
      row.n = column.m = outputs;
      for (const verify::Case& each : gemv_cases({row}, {test.input})) cases.push_back(each);
      cases.push_back(gemv_cases({column}, {test.input}).front());
    }
  };
  add({.input = bf16, .bias = bf16, .options = {.activation = Activation::gelu}});
  add({.batch = 2,
       .input = f32,
       .bias = f32,
       .vectors = {.step = 2},
       .options = {.alpha = 2, .beta = 0.5, .activation = Activation::relu}});
  add({.input = i8, .output = i32, .options = {.beta = 1}});
  add({.input = i8, .output = f16, .bias = f32, .scale_a = vector, .scale_b = vector});
  add({.input = e4m3,
       .output = bf16,
       .scale_a = tensor,
       .scale_b = vector,
       .options = {.activation = Activation::silu}});
  add({.input = e5m2, .b_input = e4m3, .scale_a = vector});
  return cases;
}

inline std::vector<verify::Case> forcing_gemv(std::vector<verify::Case> cases) {
  for (verify::Case& test : cases) test.options.kernel = Kernel::gemv;
  return cases;
}

// Every format, with K ending inside a group and N inside a panel; then each way to be awkward.
inline std::vector<verify::Case> quantized_gemv_cases() {
  using enum DType;
  std::vector<verify::Case> cases;
  for (const DType input : {f16, bf16, f32}) {
    for (const int bits : {4, 8}) {
      cases.push_back({.m = 1, .n = 75, .k = 2560, .input = input, .bits = bits});
      cases.push_back({.m = 2, .n = 19, .k = 171, .input = input, .bits = bits, .group = 64});
      cases.push_back({.m = bits == 4 ? 3 : 4,
                       .n = 41,
                       .k = 1068,
                       .input = input,
                       .output = f32,
                       .bits = bits,
                       .group = 32});
    }
  }
  cases.insert(
      cases.end(),
      {{.m = 1, .n = 1, .k = 1, .input = f16, .bits = 4},
       {.m = 1, .n = 75, .k = 2560, .input = bf16, .bits = 4, .gate = true},
       {.m = 4,
        .n = 41,
        .k = 300,
        .batch = 2,
        .bits = 8,
        .residual = f32,
        .gate = true,
        .options = {.activation = Activation::silu}},
       {.m = 2, .n = 9, .k = 70001, .input = bf16, .bits = 4, .bias = f32},
       {.m = 1, .n = 40, .k = 256, .input = f16, .bits = 8, .a = {.offset = 1}, .c = {.step = 2}},
       {.m = 2, .n = 33, .k = 300, .batch = 3, .bits = 4, .a = {.step = 3, .reversed = true}},
       {.m = 3,
        .n = 24,
        .k = 192,
        .batch = 2,
        .input = bf16,
        .bits = 4,
        .bias = bf16,
        .scale_a = Scale::vector,
        .scale_b = Scale::vector,
        .a = {.transposed = true},
        .c = {.transposed = true},
        .options = {.alpha = 0.5, .beta = 2, .activation = Activation::gelu}}});
  for (const WeightFormat format : verify::named_formats()) {
    const auto turn = static_cast<int>(cases.size());
    const CodeFormat& row = code_format_of(format);
    cases.push_back({.m = 1 + turn % 4,
                     .n = 41,
                     .k = turn % 5 < 3 ? 171 : 1280,
                     .input = std::array{bf16, f16, f32}.at(turn % 3),
                     .group = std::clamp(16 << turn % 4, row.least_group, row.most_group),
                     .format = format,
                     .gate = turn % 7 == 0});
  }
  return forcing_gemv(cases);
}

// For `expect_values_of_unpack`: four rows, so that it takes few products.
inline std::vector<verify::Case> unpack_gemv_cases() {
  std::vector<verify::Case> cases;
  for (const DType input : {DType::f16, DType::bf16, DType::f32}) {
    for (const int bits : {4, 8})
      cases.push_back({.m = 4, .n = 16, .k = 128, .input = input, .bits = bits, .group = 32});
  }
  return forcing_gemv(cases);
}

// The same for each named format, in both types that tensor cores take.
inline std::vector<verify::Case> named_unpack_gemv_cases() {
  std::vector<verify::Case> cases;
  for (const WeightFormat format : verify::named_formats()) {
    const int group = code_format_of(format).least_group;
    for (const DType input : {DType::f16, DType::bf16})
      cases.push_back(
          {.m = 4, .n = 16, .k = 128, .input = input, .group = group, .format = format});
  }
  return forcing_gemv(cases);
}

// Picks each row of B in turn with a 1 in A, and compares C with what `unpack` gives. Scales in the
// weights' own type span its range. `run` multiplies, and returns what is wrong.
template <class Run>
void expect_values_of_unpack(verify::Case test, Run run) {
  const DType dtype = test.input;
  test.output = DType::f32;  // A narrower C would round the weights by itself.
  const verify::Trial trial(test);
  const View &a = trial.a().view(), &b = trial.b().view();
  const QuantizedBlock block{format_of(b)};
  for (int k = 0; k < test.k && !block.format.is_compact(); k += test.group) {
    for (int col = 0; col < test.n; ++col) {
      const int lowest = dtype == DType::f16 ? -22 : -100;
      const int highest = dtype == DType::f16 ? 6 : 116;
      const int exponent = lowest + (highest - lowest) * col / static_cast<int>(test.n - 1);
      std::byte* scale = static_cast<std::byte*>(b.data) + b.byte_offset +
                         col / block.n * block.bytes() +
                         block.field_byte(field::scale, k / block.format.group, col % block.n);
      store_element(dtype, scale, std::ldexp(1 + (k + 37 * col) % 101 / 101.0, exponent));
    }
  }
  const verify::GuardedMatrix values(dtype, 1, test.k, test.n, {});
  unpack(b, values.view());
  for (int first = 0; first < test.k; first += static_cast<int>(test.m)) {
    for (int i = 0; i < test.m * test.k; ++i) {
      const auto row = i / test.k, k = i % test.k;
      store_element(dtype, element_address(a, 0, row, k), k == first + row ? 1 : 0);
    }
    ASSERT_EQ(run(trial), "") << describe(test);
    for (int i = 0; i < test.m * test.n; ++i) {
      const auto row = i / test.n, col = i % test.n;
      ASSERT_EQ(element(trial.c().view(), 0, row, col), element(values.view(), 0, first + row, col))
          << describe(test) << " at k = " << first + row << " of column " << col;
    }
  }
}

}  // namespace tilemul
