// The matrix-vector kernel in every dialect.
#include <gtest/gtest.h>

#include <algorithm>

#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"
#include "gpu/gemv_cases.hpp"
#include "gpu/plan/plan.hpp"
#include "gpu/support.hpp"

namespace tilemul::emulator {
namespace {

using enum DType;
using verify::Case;

constexpr std::array archs{"sm_90", "metal", "gfx1100", "gfx1201", "gfx942"};

class GemvKernels : public testing::TestWithParam<const char*> {
 protected:
  // Even a full run deals the cases out among the architectures, taking every `step`-th round.
  template <class T>
  static std::vector<T> share_of(const std::vector<T>& all, std::size_t step = 1) {
    std::vector<T> own;
    const auto seat = std::ranges::find(archs, std::string_view(GetParam())) - archs.begin();
    for (std::size_t i = seat; i < all.size(); i += step * archs.size()) own.push_back(all[i]);
    return sample(own, 1);
  }

  static void expect_right(const std::vector<Case>& cases) {
    for (const Case& test : share_of(cases))
      EXPECT_EQ(emulate(test, GetParam()), "") << describe(test);
  }
};

TEST_P(GemvKernels, TakeEveryTypeAndStride) {
  expect_right(awkward_gemv_cases({f32, f16, e4m3, i8}));
}

TEST_P(GemvKernels, FuseScalesBiasAndActivation) { expect_right(fused_gemv_cases()); }

// The emulator faults on a word that passes either end of an operand.
TEST_P(GemvKernels, ReadUnalignedLinesAsWords) {
  const gpu::Description& device = gpu::describe_architecture(GetParam());
  std::vector<std::pair<Case, gpu::Config>> runs;
  for (const Case& test : gemv_cases(
           {{.m = 1, .n = 67, .k = 531, .a = {.offset = 3}, .b = {.offset = 1}}}, {f16, f32})) {
    const gpu::Task task = task_of(verify::Trial(test));
    for (const gpu::Candidate& candidate : candidates(task, device)) {
      if (candidate.config.realigned != 0 && candidate.config.cluster == 1)
        runs.emplace_back(test, candidate.config);
    }
  }
  ASSERT_FALSE(runs.empty());
  for (const auto& run : share_of(runs, 3)) {
    const auto is_it = [&](const gpu::Config& config) { return config == run.second; };
    EXPECT_EQ(emulate(verify::Trial(run.first), GetParam(), {}, is_it), "")
        << describe(run.first) << " " << to_string(run.second);
  }
}

TEST_P(GemvKernels, TakeQuantizedWeightsInEveryFormat) { expect_right(quantized_gemv_cases()); }

TEST_P(GemvKernels, TakeQuantizedWeightsInEveryConfiguration) {
  const Case test = forcing_gemv({{.m = 1, .n = 35, .k = 4484, .input = f16, .bits = 4}}).front();
  const gpu::Task task = task_of(verify::Trial(test));
  for (const gpu::Candidate& x :
       share_of(candidates(task, gpu::describe_architecture(GetParam())))) {
    const auto is_it = [&](const gpu::Config& config) { return config == x.config; };
    EXPECT_EQ(emulate(verify::Trial(test), GetParam(), {}, is_it), "") << to_string(x.config);
  }
}

// Each dialect decodes in its own way, so a full run gives each all the cases.
TEST_P(GemvKernels, MultiplyTheValuesOfUnpack) {
  for (const Case& test : sample(unpack_gemv_cases(), 1))
    expect_values_of_unpack(test, [](const auto& trial) { return emulate(trial, GetParam()); });
}

// Only NVIDIA's decode in pairs, so that one takes them all.
TEST_P(GemvKernels, MultiplyTheValuesOfNamedFormats) {
  const std::vector<Case> all = named_unpack_gemv_cases();
  const bool has_pairs = gpu::describe_architecture(GetParam()).backend == Backend::cuda;
  for (const Case& test : has_pairs ? sample(all, 1) : share_of(all))
    expect_values_of_unpack(test, [](const auto& trial) { return emulate(trial, GetParam()); });
}

// A quick run takes the first three, which are one of each dialect.
INSTANTIATE_TEST_SUITE_P(On, GemvKernels,
                         testing::ValuesIn(archs.data(), archs.data() + (is_thorough() ? 5 : 3)),
                         arch_name);

}  // namespace
}  // namespace tilemul::emulator
