// Products that a plan takes apart: complex ones, those of a matrix and its transpose, and f64 by
// residues.
#pragma once

#include <algorithm>
#include <set>
#include <vector>

#include "gpu/plan/plan.hpp"
#include "gpu/support.hpp"
#include "verify/trial.hpp"

namespace tilemul {

inline constexpr Options complex_scalars{.alpha = 0.5, .alpha_imag = -2, .beta = 1, .beta_imag = 3};

inline std::vector<verify::Case> complex_cases(DType input) {
  constexpr verify::Storage adjoint{.transposed = true, .conjugate = true};
  std::vector<verify::Case> cases{
      {.m = 67, .n = 40, .k = 72},
      {.m = 35, .n = 33, .k = 41, .a = adjoint, .b = {.conjugate = true}, .options = {.beta = 2}},
      {.m = 40, .n = 37, .k = 19, .b = adjoint, .c = {.padding = 1}, .options = complex_scalars},
      {.m = 9, .n = 21, .k = 33, .a = {.step = 2}, .b = {.reversed = true}, .c = {.step = 3}},
      {.m = 1,
       .n = 70,
       .k = 90,
       .a = {.conjugate = true},
       .options = {.alpha = 0, .alpha_imag = 1}},
      {.m = 50, .n = 1, .k = 64, .batch = 3, .b = {.shared = true}},
      {.m = 5, .n = 7, .k = 0, .batch = 2, .options = {.beta_imag = 1}},
      {.m = 33, .n = 17, .k = 1, .c = {.transposed = true}, .options = {.batch_invariant = true}}};
  for (verify::Case& test : cases) test.input = input;
  return cases;
}

// `side` is about the size of C.
inline std::vector<verify::Case> symmetric_cases(int side, int k) {
  using enum DType;
  std::vector<verify::Case> cases{
      {.m = side, .input = f16},
      {.m = side + 3, .input = f32, .a = {.transposed = true}, .options = {.alpha = -2}},
      {.m = side - 1, .batch = 2, .input = bf16, .output = f32, .c = {.transposed = true}},
      {.m = side + 8, .input = i8, .output = bf16},
      {.m = side + 5, .input = f64, .c = {.padding = 1}},
      {.m = side - 7, .input = c64, .b = {.conjugate = true}},
      {.m = side + 1, .input = c64, .options = {.alpha_imag = 1}},
      {.m = side, .input = c128, .a = {.transposed = true, .conjugate = true}}};
  for (verify::Case& test : cases) {
    test.n = test.m;
    test.k = k;
    test.b_is_a_transposed = true;
  }
  return cases;
}

inline std::vector<verify::Case> residue_cases() {
  using enum DType;
  constexpr verify::Storage t{.transposed = true};
  return {
      {.m = 70, .n = 66, .k = 131, .input = f64},
      {.m = 64,
       .n = 65,
       .k = 64,
       .input = f64,
       .a = t,
       .b = t,
       .options = {.alpha = 3, .beta = -1}},
      {.m = 65,
       .n = 64,
       .k = 70,
       .batch = 2,
       .input = f64,
       .bias = f64,
       .residual = f64,
       .a = {.step = 2},
       .c = {.step = 2},
       .options = {.activation = Activation::relu}},
      {.m = 64, .n = 64, .k = 67, .input = f64, .values = verify::Values::small_integers},
      {.m = 65, .n = 65, .k = 64, .input = f64, .b_is_a_transposed = true},
      {.m = 64, .n = 67, .k = 66, .input = c128, .a = {.conjugate = true}, .options = {.beta = 2}},
      {.m = 65,
       .n = 64,
       .k = 64,
       .input = c128,
       .a = t,
       .b = {.transposed = true, .conjugate = true},
       .options = complex_scalars}};
}

// Those of the first plan with each complex form, with a triangle and with residues.
inline std::vector<gpu::KernelSource> kernels_of_methods(const gpu::Description& device) {
  std::vector<verify::Case> cases{complex_cases(DType::c64)[2], symmetric_cases(72, 20).front()};
  if (device.backend != Backend::metal)
    std::ranges::copy(residue_cases(), std::back_inserter(cases));
  std::set<std::string> seen;
  std::vector<gpu::KernelSource> kernels;
  for (const verify::Case& test : cases) {
    const gpu::Task task = task_of(verify::Trial(test));
    std::set<std::tuple<gpu::ComplexForm, bool, int>> methods{{}};
    for (const gpu::Candidate& candidate : candidates(task, device)) {
      const gpu::Config& x = candidate.config;
      if (!methods.emplace(x.complex, x.triangular, x.moduli).second) continue;
      for (const gpu::Step& step : make_plan(task, device, x).steps) {
        if (seen.insert(step.kernel.text).second) kernels.push_back(step.kernel);
      }
    }
  }
  return kernels;
}

}  // namespace tilemul
