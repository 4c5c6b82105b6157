// Small fused, 8-bit, quantised and grouped products, for hardware and the emulator alike.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

#include "core/elements.hpp"
#include "gpu/tile_cases.hpp"
#include "tilemul/packed.hpp"
#include "verify/trial.hpp"

namespace tilemul {

inline std::vector<verify::Case> fused_cases() {
  using enum DType;
  using enum Scale;
  std::vector<verify::Case> cases;
  for (const Activation activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    for (const DType input : {f32, f64}) {
      cases.push_back({.m = 21,
                       .n = 36,
                       .k = 5,
                       .input = input,
                       .bias = input,
                       .options = {.activation = activation}});
    }
  }
  cases.insert(cases.end(),
               {
                   {.m = 37,
                    .n = 45,
                    .k = 71,
                    .input = bf16,
                    .bias = bf16,
                    .options = {.activation = Activation::gelu}},
                   {.m = 37,
                    .n = 20,
                    .k = 24,
                    .batch = 3,
                    .input = f16,
                    .bias = f32,
                    .scale_a = vector,
                    .scale_b = tensor,
                    .vectors = {.offset = 1, .step = 2, .reversed = true},
                    .options = {.alpha = -0.5, .beta = 2}},
                   // C is swapped, and its bias runs down the rows.
                   {.m = 19,
                    .n = 70,
                    .k = 9,
                    .input = f16,
                    .bias = f16,
                    .scale_a = vector,
                    .scale_b = vector,
                    .c = {.transposed = true},
                    .options = {.activation = Activation::silu}},
                   {.m = 1, .n = 33, .k = 40, .input = f16, .bias = f16, .scale_a = vector},
                   {.m = 33, .n = 1, .k = 40, .input = f16, .bias = f16, .scale_a = vector},
                   {.m = 19,
                    .n = 21,
                    .k = 0,
                    .bias = f32,
                    .options = {.beta = 3, .activation = Activation::relu}},
               });
  return cases;
}

inline std::vector<verify::Case> byte_cases() {
  using enum DType;
  using enum Scale;
  std::vector<verify::Case> cases;
  add_in_each_layout({.m = 48, .n = 80, .k = 176, .input = i8, .output = i32}, cases);
  add_in_each_layout({.m = 37, .n = 45, .k = 171, .input = e4m3, .b_input = e5m2}, cases);
  cases.insert(cases.end(), {
                                {.m = 37,
                                 .n = 45,
                                 .k = 171,
                                 .input = i8,
                                 .output = i32,
                                 .a = {.offset = 5},
                                 .options = {.beta = 1}},
                                {.m = 33,
                                 .n = 35,
                                 .k = 47,
                                 .input = i8,
                                 .output = bf16,
                                 .bias = bf16,
                                 .scale_a = vector,
                                 .scale_b = vector,
                                 .a = {.step = 2},
                                 .b = {.reversed = true},
                                 .c = {.step = 3},
                                 .options = {.beta = 2}},
                                {.m = 20,
                                 .n = 40,
                                 .k = 96,
                                 .input = e5m2,
                                 .b_input = e4m3,
                                 .output = f16,
                                 .scale_a = tensor,
                                 .scale_b = tensor,
                                 .b = {.transposed = true},
                                 .c = {.transposed = true}},
                                {.m = 7,
                                 .n = 5,
                                 .k = 300,
                                 .batch = 10,
                                 .input = e4m3,
                                 .values = verify::Values::small_integers},
                                // Lines across K that hang over the operand's highest element.
                                {.m = 13,
                                 .n = 5,
                                 .k = 120,
                                 .input = i8,
                                 .output = i32,
                                 .a = {.transposed = true, .broadcast = true},
                                 .options = {.tile = Tile{16, 16, 32, 1}}},
                                {.m = 19, .n = 21, .k = 0, .input = i8, .output = i32},
                            });
  return cases;
}

inline std::vector<verify::Case> quantized_cases() {
  using enum DType;
  std::vector<verify::Case> cases;
  for (const DType input : {f16, bf16, f32}) {
    for (const int bits : {4, 8}) {
      cases.push_back({.m = 20, .n = 75, .k = 384, .input = input, .output = f32, .bits = bits});
      cases.push_back({.m = 3, .n = 41, .k = 288, .input = input, .bits = bits, .group = 32});
      // K ends inside a group.
      cases.push_back({.m = 37, .n = 19, .k = 171, .input = input, .bits = bits, .group = 64});
    }
  }
  cases.insert(
      cases.end(),
      {
          {.m = 18,
           .n = 24,
           .k = 192,
           .batch = 2,
           .input = bf16,
           .bits = 4,
           .group = 64,
           .bias = bf16,
           .a = {.transposed = true},
           .c = {.transposed = true},
           .options = {.beta = 2, .activation = Activation::gelu}},
          {.m = 9, .n = 1, .k = 128, .input = f16, .bits = 4, .a = {.step = 2}},
          {.m = 19, .n = 21, .k = 140, .bits = 8, .options = {.precision = Precision::tf32}},
          {.m = 19, .n = 21, .k = 0, .input = f16, .bits = 4},
      });
  return cases;
}

// Each named format once, with the types, groups and features in turn.
inline std::vector<verify::Case> named_format_cases() {
  using enum DType;
  std::vector<verify::Case> cases;
  for (const WeightFormat format : verify::named_formats()) {
    const auto turn = static_cast<int>(cases.size());
    verify::Case test{.m = turn % 2 == 0 ? 1 : 37,
                      .n = 41,
                      .k = turn % 5 < 3 ? 171 : 384,
                      .input = std::array{bf16, f16, f32}.at(turn % 3),
                      .group = std::max<int>(code_format_of(format).least_group, 16 << turn % 4),
                      .format = format};
    test.group = std::min(test.group, code_format_of(format).most_group);
    test.gate = turn % 4 == 1;
    if (turn % 4 == 2) test.residual = test.input;
    if (turn % 4 == 3) test.groups = 3;
    cases.push_back(test);
  }
  return cases;
}

inline std::vector<verify::Case> grouped_cases() {
  using enum DType;
  using enum verify::Ends;
  using enum Scale;
  return {
      {.m = 150, .n = 40, .k = 72, .input = bf16, .groups = 5, .b = {.transposed = true}},
      {.m = 90,
       .n = 21,
       .k = 19,
       .input = f16,
       .groups = 9,
       .ends = disorderly,
       .vectors = {.step = 3}},
      {.m = 70,
       .n = 20,
       .k = 24,
       .groups = 4,
       .bias = f32,
       .scale_a = vector,
       .c = {.transposed = true},
       .options = {.beta = 2, .activation = Activation::silu}},
      {.m = 5, .n = 17, .k = 16, .input = f16, .groups = 40, .ends = at_m},
      // Each lane counts several groups: mostly empty ones, and then ones of several tiles.
      {.m = 9, .n = 16, .k = 16, .input = f16, .groups = 128},
      {.m = 9000, .n = 16, .k = 16, .input = f16, .groups = 70},
      {.m = 1, .n = 24, .k = 40, .input = f16, .groups = 3},
      {.m = 40, .n = 1, .k = 8, .input = f64, .groups = 1},
      {.m = 60, .n = 24, .k = 256, .input = bf16, .bits = 4, .groups = 4},
      {.m = 60, .n = 24, .k = 100, .input = f16, .bits = 8, .groups = 3},
      {.m = 60,
       .n = 32,
       .k = 64,
       .input = e4m3,
       .output = bf16,
       .groups = 4,
       .scale_a = vector,
       .scale_b = vector,
       .b = {.transposed = true}},
      {.m = 30, .n = 9, .k = 0, .input = f16, .groups = 3},
  };
}

inline std::vector<verify::Case> residual_cases() {
  using enum DType;
  const verify::Storage transposed{.transposed = true};
  const Options silu{.activation = Activation::silu};
  return {
      {.m = 37, .n = 72, .k = 40, .input = bf16, .bias = bf16, .residual = bf16, .options = silu},
      {.m = 37, .n = 72, .k = 40, .input = f16, .residual = f16, .in_place = true},
      // C has whole vectors, and the residual has not.
      {.m = 21, .n = 24, .k = 9, .input = f16, .residual = f32, .residual_storage = {.offset = 1}},
      {.m = 21, .n = 24, .k = 9, .residual = f32, .residual_storage = transposed},
      {.m = 19,
       .n = 21,
       .k = 9,
       .batch = 3,
       .input = f16,
       .residual = f16,
       .c = transposed,
       .residual_storage = {.step = 2, .reversed = true, .shared = true},
       .options = {.beta = 2}},
      {.m = 19,
       .n = 22,
       .k = 9,
       .input = f64,
       .residual = f64,
       .residual_storage = {.broadcast = true}},
      {.m = 19, .n = 22, .k = 0, .input = f64, .residual = f32},
      {.m = 20,
       .n = 24,
       .k = 47,
       .input = i8,
       .output = bf16,
       .scale_a = Scale::vector,
       .residual = bf16},
      {.m = 20, .n = 40, .k = 256, .input = bf16, .bits = 4, .residual = bf16, .in_place = true},
      {.m = 60, .n = 24, .k = 40, .input = f16, .groups = 4, .residual = f16, .in_place = true},
      // K is long enough to be split.
      {.m = 9, .n = 20, .k = 4096, .input = f16, .residual = f16, .in_place = true},
      {.m = 9, .n = 21, .k = 4096, .input = f16, .residual = f32},
      // The matrix-vector kernels take these.
      {.m = 1, .n = 300, .k = 40, .batch = 2, .input = f16, .residual = f16, .in_place = true},
      {.m = 33, .n = 1, .k = 40, .residual = f32, .residual_storage = {.padding = 2}},
      {.m = 3, .n = 41, .k = 256, .input = bf16, .bits = 4, .residual = bf16},
  };
}

inline std::vector<verify::Case> gated_cases() {
  using enum DType;
  using enum Scale;
  const verify::Storage transposed{.transposed = true};
  const Options silu{.activation = Activation::silu};
  std::vector<verify::Case> cases{
      {.m = 37, .n = 72, .k = 136, .input = bf16, .b = transposed, .options = silu},
      {.m = 37,
       .n = 45,
       .k = 71,
       .input = f16,
       .residual = f16,
       .in_place = true,
       .options = {.alpha = -0.5, .activation = Activation::gelu}},
      // The gate is stored unlike B, and then it is also the twin of A, since C is swapped.
      {.m = 21,
       .n = 24,
       .k = 136,
       .input = f16,
       .gate_storage = verify::Storage{.transposed = true, .offset = 1}},
      {.m = 19,
       .n = 21,
       .k = 9,
       .batch = 3,
       .scale_a = vector,
       .c = transposed,
       .gate_storage = verify::Storage{.step = 2},
       .options = silu},
      {.m = 19, .n = 22, .k = 9, .input = f64, .residual = f32},
      {.m = 20,
       .n = 24,
       .k = 47,
       .input = i8,
       .output = bf16,
       .scale_a = vector,
       .scale_b = vector,
       .options = silu},
      {.m = 20,
       .n = 24,
       .k = 48,
       .input = e4m3,
       .b_input = e5m2,
       .scale_b = tensor,
       .options = {.batch_invariant = true}},
      {.m = 20, .n = 40, .k = 256, .input = bf16, .bits = 4, .options = silu},
      {.m = 60, .n = 24, .k = 40, .input = f16, .groups = 4, .options = silu},
      {.m = 60,
       .n = 24,
       .k = 128,
       .input = f16,
       .bits = 8,
       .groups = 3,
       .ends = verify::Ends::disorderly},
      {.m = 19, .n = 22, .k = 0, .residual = f32},
      // K is long enough to be split.
      {.m = 9, .n = 21, .k = 4096, .input = f16, .output = f32, .options = {.alpha = 0.125}},
      // The matrix-vector kernels take these.
      {.m = 1,
       .n = 300,
       .k = 40,
       .batch = 2,
       .input = f16,
       .gate_storage = transposed,
       .options = silu},
      {.m = 33, .n = 1, .k = 40, .options = silu},
      {.m = 3, .n = 41, .k = 256, .input = bf16, .bits = 4, .residual = bf16, .options = silu},
  };
  for (verify::Case& test : cases) test.gate = true;
  return cases;
}

inline std::vector<verify::Case> block_scaled_cases() {
  using enum DType;
  using enum Scale;
  const verify::Storage transposed{.transposed = true};
  const auto scaled = [](verify::Case test, Scale of_a = block, Scale of_b = block) {
    test.input = e4m3;
    test.scale_a = of_a;
    test.scale_b = of_b;
    return test;
  };
  return {
      scaled({.m = 37, .n = 144, .k = 656, .output = bf16, .b = transposed}),
      scaled({.m = 19,
              .n = 133,
              .k = 301,
              .b_input = e5m2,
              .bias = f32,
              .a = transposed,
              .vectors = {.transposed = true, .step = 2, .reversed = true},
              .options = {.alpha = -0.5, .beta = 2, .activation = Activation::silu}}),
      // C is swapped, so A has a scale for each 128 rows, and B one for each column.
      scaled({.m = 21, .n = 150, .k = 272, .b = transposed, .c = transposed}),
      scaled({.m = 1, .n = 130, .k = 384, .b = transposed}),
      scaled({.m = 33, .n = 1, .k = 200}),
      scaled({.m = 7, .n = 5, .k = 300, .batch = 10, .values = verify::Values::small_integers}),
      scaled({.m = 20, .n = 140, .k = 129, .residual = f32, .options = {.batch_invariant = true}},
             vector, block),
      scaled({.m = 20, .n = 24, .k = 256, .a = {.step = 2}}, block, tensor),
      scaled({.m = 60, .n = 136, .k = 256, .output = f16, .groups = 4, .b = transposed}),
      // K is long enough to be split.
      scaled({.m = 9, .n = 20, .k = 4000, .output = bf16, .bias = bf16, .b = transposed}),
  };
}

// Without gates, whose products are plain ones, and with two kernels of block scales.
inline std::vector<verify::Case> cases_of_every_kind() {
  std::vector<verify::Case> cases;
  for (const auto& more : {fused_cases(), byte_cases(), quantized_cases(), named_format_cases(),
                           grouped_cases(), residual_cases()})
    cases.insert(cases.end(), more.begin(), more.end());
  for (const int index : {0, 2}) cases.push_back(block_scaled_cases().at(index));
  return cases;
}

// For `fill_with_special_values`.
inline std::vector<verify::Case> special_value_cases() {
  std::vector<verify::Case> cases;
  for (const DType input : {DType::e4m3, DType::e5m2, DType::i8})
    cases.push_back({.m = 256, .n = 2, .k = 1, .input = input});
  for (const Activation activation :
       {Activation::relu, Activation::gelu, Activation::gelu_tanh, Activation::silu}) {
    cases.push_back({.m = 256, .n = 2, .k = 1, .options = {.activation = activation}});
  }
  return cases;
}

// A holds every byte, or a sweep through an activation's bend and out to the ends of f32.
inline void fill_with_special_values(const verify::Trial& trial) {
  constexpr std::array<double, 8> ends{NAN, INFINITY, 3e38, 1e20, 1e7, 200, 88, 1e-30};
  const View& a = trial.a().view();
  for (int row = 0; row < a.rows; ++row) {
    void* place = element_address(a, 0, row, 0);
    if (size_of(a.dtype) == 1) {
      *static_cast<std::uint8_t*>(place) = static_cast<std::uint8_t>(row);
    } else {
      store_element(a.dtype, place, row < std::ssize(ends) ? ends.at(row) : (row - 8) / 25.0);
    }
  }
  for (const int col : {0, 1})
    store_element(a.dtype, element_address(trial.b().view(), 0, 0, col), 1 - 2 * col);
}

// For `fill_with_identity`. With a K of 70, the last group is not whole.
inline std::vector<verify::Case> identity_cases() {
  std::vector<verify::Case> cases;
  for (const DType input : {DType::f16, DType::bf16, DType::f32}) {
    for (const int bits : {4, 8}) {
      const int k = bits == 4 && input == DType::bf16 ? 70 : 96;
      cases.push_back({.m = k, .n = 16, .k = k, .input = input, .bits = bits, .group = 32});
    }
  }
  for (const WeightFormat format : {WeightFormat::q5_k, WeightFormat::nvfp4})
    cases.push_back({.m = 70, .n = 16, .k = 70, .input = DType::bf16, .format = format});
  return cases;
}

inline void fill_with_identity(const verify::Trial& trial) {
  const View& a = trial.a().view();
  for (std::int64_t i = 0; i < a.rows * a.cols; ++i) {
    store_element(a.dtype, element_address(a, 0, i / a.cols, i % a.cols),
                  i / a.cols == i % a.cols ? 1 : 0);
  }
}

inline bool equals_unpacked_b(const verify::Trial& trial) {
  const View& c = trial.c().view();
  const verify::GuardedMatrix values(c.dtype, 1, c.rows, c.cols, {});
  unpack(trial.b().view(), values.view());
  for (std::int64_t i = 0; i < c.rows * c.cols; ++i) {
    if (element(c, 0, i / c.cols, i % c.cols) != element(values.view(), 0, i / c.cols, i % c.cols))
      return false;
  }
  return true;
}

// Those that the back end has the types for, with that kernel.
inline std::vector<verify::Case> for_backend(std::vector<verify::Case> cases, Backend backend,
                                             Kernel kernel) {
  std::erase_if(cases, [&](const verify::Case& test) {
    return backend == Backend::metal && test.input == DType::f64;
  });
  for (verify::Case& test : cases) test.options.kernel = kernel;
  return cases;
}

}  // namespace tilemul
