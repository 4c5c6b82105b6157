#include "api/check.hpp"

#include <array>

#include "core/views.hpp"
#include "gpu/run/run.hpp"

namespace tilemul {
namespace {

using verify::Case;
using verify::GuardedMatrix;
using verify::Values;

void add_plain_cases(DType dtype, std::vector<Case>& cases) {
  const auto add = [&](Case test) {
    test.input = dtype;
    if (dtype == DType::f64) test.output.reset();
    cases.push_back(test);
  };
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      add({.m = 264, .n = 328, .k = 200, .a = {.transposed = a}, .b = {.transposed = b}});
    }
    add({.m = 107, .n = 233, .k = 311, .b = {.transposed = a}});
    add({.m = 1, .n = 515, .k = 1027, .b = {.transposed = a}});
    add({.m = 1024, .n = 1, .k = 512, .a = {.transposed = a}});
  }
  add({.m = 8, .n = 512, .k = 2048, .b = {.transposed = true}});
  add({.m = 23, .n = 17, .k = 9, .batch = 5, .options = {.alpha = -0.5, .beta = 2}});
  add({.m = 33, .n = 65, .k = 47, .a = {.step = 2}, .b = {.reversed = true}, .c = {.padding = 3}});
  add({.m = 19, .n = 21, .k = 0, .options = {.beta = 3}});
  add({.m = 64, .n = 72, .k = 4000, .output = DType::f32, .values = Values::small_integers});
}

void add_complex_cases(DType dtype, std::vector<Case>& cases) {
  const Options scalars{.alpha = 0.5, .alpha_imag = -2, .beta = 1, .beta_imag = 3};
  const verify::Storage adjoint{.transposed = true, .conjugate = true};
  const Case kinds[] = {{.m = 107, .n = 72, .k = 200},
                        {.m = 64, .n = 65, .k = 311, .a = adjoint, .options = scalars},
                        {.m = 1, .n = 515, .k = 300, .b = adjoint}};
  for (Case test : kinds) {
    test.input = dtype;
    cases.push_back(test);
  }
}

// With ragged edges, with aligned rows, and in a matrix-vector kernel.
void add_in_three_shapes(Case test, std::vector<Case>& cases) {
  test.b.transposed = true;
  for (const auto& [m, n, k] : {std::array{107, 233, 311}, {264, 336, 512}, {1, 520, 1152}}) {
    test.m = m;
    test.n = n;
    test.k = k;
    cases.push_back(test);
  }
}

void add_layer_cases(std::vector<Case>& cases) {
  using enum DType;
  using enum Activation;
  constexpr Scale vector = Scale::vector;
  const Case kinds[] = {
      {.input = f32, .bias = f32, .options = {.beta = 2, .activation = relu}},
      {.input = f16, .bias = f16, .options = {.activation = gelu}},
      {.input = bf16, .bias = f32, .c = {.transposed = true}, .options = {.activation = gelu_tanh}},
      {.input = i8, .output = i32},
      {.input = i8,
       .output = f16,
       .bias = f16,
       .scale_a = vector,
       .scale_b = vector,
       .options = {.activation = silu}},
      {.input = e4m3, .output = bf16, .scale_a = Scale::tensor, .scale_b = vector},
      {.input = e5m2, .b_input = e4m3, .values = Values::small_integers},
      {.input = bf16, .residual = bf16, .in_place = true},
      {.input = e4m3, .output = bf16, .scale_a = Scale::block, .scale_b = Scale::block},
      {.input = bf16, .gate = true, .options = {.activation = silu}},
      {.input = bf16, .bits = 4},
      {.input = f16, .bits = 8, .group = 64, .bias = f16},
      {.input = f32, .bits = 4, .group = 32},
      {.input = bf16, .format = WeightFormat::uint4_f16},
      {.input = f16, .group = 32, .format = WeightFormat::q5_k},
      {.input = bf16, .group = 16, .format = WeightFormat::nvfp4},
      {.input = bf16, .groups = 5},
      {.input = f16, .bits = 4, .groups = 7, .ends = verify::Ends::at_m},
  };
  for (const Case& kind : kinds) add_in_three_shapes(kind, cases);
}

// Each is wrong if all of K is summed in one chain of f32 or i32.
void add_long_sums(std::vector<Case>& cases) {
  using enum DType;
  const Case kinds[] = {{.k = 1 << 17, .input = f32},
                        {.k = 1 << 17, .input = f32, .options = {.batch_invariant = true}},
                        {.k = 1 << 19, .input = f16, .output = f32},
                        {.k = 1 << 17, .input = i8}};
  for (Case test : kinds) {
    test.m = test.n = 16;
    test.values = Values::positive;
    cases.push_back(test);
  }
}

// One after the other, the cases' kernels would take a minute to compile.
void compile_ahead(const std::vector<Case>& cases, gpu::Driver& driver) try {
  std::vector<gpu::Plan> plans;
  for (const Case& test : cases) {
    const gpu::Task task = gpu::make_task(make_problem(verify::Trial(test).call()), test.options);
    plans.push_back(gpu::make_plan(task, driver.description()));
  }
  gpu::for_each_kernel(plans, [&](const gpu::KernelSource& kernel) { driver.load(kernel); });
} catch (const Error&) {
  // The case that it belongs to will report it.
}

}  // namespace

std::string run_trial(const verify::Trial& trial, Device device, const RunCall& multiply) {
  if (device.backend == Backend::cpu) {
    multiply(trial.call());
    return trial.judge();
  }
  std::vector<Buffer> copies;  // Of each operand and its surroundings; C's is the third.
  multiply(trial.call([&](const GuardedMatrix& host) {
    Buffer& copy = copies.emplace_back(device, host.bytes());
    copy.write(host.view().data, host.bytes());
    View view = host.view().on(device);
    view.data = copy.data();
    return view;
  }));
  synchronize(device, trial.test().options.stream);
  copies.at(2).read(trial.c().view().data, trial.c().bytes());
  return trial.judge();
}

std::string run_trial(const verify::Trial& trial, Device device, const Multiply& multiply) {
  return run_trial(trial, device, [&](const Call& call) {
    multiply(call.a, call.b, writable(call.c), call.options);
  });
}

std::vector<Case> conformance_cases(Device device) {
  std::vector<Case> cases;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16}) {
    if (dtype != DType::f64 || device.backend != Backend::metal) add_plain_cases(dtype, cases);
  }
  add_complex_cases(DType::c64, cases);
  if (device.backend != Backend::metal) add_complex_cases(DType::c128, cases);
  add_layer_cases(cases);
  add_long_sums(cases);
  // RDNA 3's instruction for 16-bit floats is inexact even on small integers.
  if (device.backend == Backend::hip &&
      gpu::driver_for(device).description().arch.starts_with("gfx11")) {
    for (Case& test : cases) {
      if (half_types.has(test.input)) test.values = Values::normal;
    }
  }
  return cases;
}

std::vector<CheckResult> check(Device device) {
  if (device.backend != Backend::cpu) gpu::driver_for(device);  // A missing device is no result.
  const std::vector<Case> cases = conformance_cases(device);
  if (device.backend != Backend::cpu) compile_ahead(cases, gpu::driver_for(device));
  std::vector<CheckResult> results;
  for (const Case& test : cases) {
    std::string failure;
    try {
      failure = run_trial(verify::Trial(test), device);
    } catch (const Error& error) {
      if (error.code() == ErrorCode::device_unavailable) throw;
      failure = error.what();
    }
    results.push_back({describe(test), failure.empty(), failure});
  }
  return results;
}

}  // namespace tilemul
