// The matrix-vector kernel on a GPU.
#include "api/check.hpp"
#include "gpu/gemv_cases.hpp"
#include "gpu/on_gpu.hpp"
#include "gpu/plan/dense_task.hpp"

namespace tilemul {
namespace {

using enum DType;
using Gemv = OnGpu;

TEST_F(Gemv, EveryConfiguration) {
  expect_right_in_each_config(gemv_cases_for_every_configuration(f16),
                              [](const gpu::Config& /*config*/) { return true; });
}

// The types differ in the width of a word and of a sum, which matter wherever K is shared.
TEST_F(Gemv, EveryTypeInEachWayToSplitK) {
  for (const DType dtype : {f64, f32, i8}) {
    expect_right_in_each_config(gemv_cases_for_every_configuration(dtype),
                                [](const gpu::Config& config) { return config.tile.warps == 16; });
  }
}

TEST_F(Gemv, EveryTypeAndStride) {
  expect_right(awkward_gemv_cases({f64, f32, f16, bf16, e4m3, e5m2, i8}));
}

TEST_F(Gemv, ScalesBiasAndActivation) { expect_right(fused_gemv_cases()); }

TEST_F(Gemv, QuantizedWeightsInEveryFormat) { expect_right(quantized_gemv_cases()); }

TEST_F(Gemv, QuantizedWeightsInEveryConfiguration) {
  expect_right_in_each_config(
      forcing_gemv({{.m = 1, .n = 75, .k = 8320, .input = bf16, .bits = 4},
                    {.m = 3, .n = 75, .k = 8321, .input = f32, .bits = 8, .group = 64}}),
      [](const gpu::Config& /*config*/) { return true; });
}

TEST_F(Gemv, QuantizedWeightsAreTheValuesOfUnpack) {
  for (const verify::Case& test : unpack_gemv_cases())
    expect_values_of_unpack(test, [&](const auto& trial) { return run_trial(trial, device()); });
}

TEST_F(Gemv, NamedFormatsAreTheValuesOfUnpack) {
  const std::vector<verify::Case> cases = named_unpack_gemv_cases();
  in_parallel(cases.size(), [&](std::size_t index) {
    expect_values_of_unpack(cases[index],
                            [&](const auto& trial) { return run_trial(trial, device()); });
  });
}

gpu::Task quantized_task(std::int64_t m, const Options& options = {}) {
  gpu::Task task = task_of(
      verify::Trial({.m = m, .n = 128, .k = 128, .input = f16, .bits = 4, .options = options}));
  task.problem.n = task.problem.k = 4096;
  return task;
}

TEST(GemvPlan, AQuantizedVectorGetsItOnAmdAndAppleUnlessBatchInvariant) {
  for (const gpu::Description& device : gpu::known_architectures()) {
    if (device.backend != Backend::cuda) {
      EXPECT_EQ(make_plan(quantized_task(1), device).config.family, Kernel::gemv) << device.arch;
      const gpu::Task named = gpu::dense_task(f16, "NT", 1, 4096, 4096, {}, 1,
                                              quantization_of(WeightFormat::q4_k, 0, 32));
      EXPECT_EQ(make_plan(named, device).config.family, Kernel::gemv) << device.arch;
    }
    for (const gpu::Candidate& x : candidates(quantized_task(1, {.batch_invariant = true}), device))
      EXPECT_NE(x.config.family, Kernel::gemv) << device.arch;
  }
}

TEST(GemvPlan, QuantizedWeightsTakeAtMostFourRows) {
  const gpu::Description& device = gpu::describe_architecture("metal");
  EXPECT_EQ(make_plan(quantized_task(4, {.kernel = Kernel::gemv}), device).config.tile.m, 4);
  EXPECT_THROW(make_plan(quantized_task(5, {.kernel = Kernel::gemv}), device), Error);
}

}  // namespace
}  // namespace tilemul
