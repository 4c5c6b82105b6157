#include "gpu/run/self_check.hpp"

#include <gtest/gtest.h>

#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"
#include "gpu/kind_cases.hpp"
#include "gpu/run/run.hpp"
#include "gpu/support.hpp"

namespace tilemul::emulator {
namespace {

using verify::Case;
using verify::Trial;

Problem problem_of(const Trial& trial) { return make_problem(trial.call()); }

std::vector<std::string> kernels_of(const gpu::Plan& plan) {
  std::vector<std::string> texts;
  texts.reserve(plan.steps.size());
  for (const gpu::Step& step : plan.steps) texts.push_back(step.kernel.text);
  return texts;
}

void expect_same_kernels_in_miniature(const gpu::Task& task) {
  for (const char* arch : {"sm_80", "gfx942", "metal"}) {
    const gpu::Description& device = gpu::describe_architecture(arch);
    const gpu::Plan plan = make_plan(task, device);
    const Case small = miniature(task, plan);
    const gpu::Task small_task = task_of(Trial(small));
    EXPECT_EQ(kernels_of(make_plan(small_task, device, plan.config, plan.inner_config)),
              kernels_of(plan))
        << arch;
  }
}

TEST(SelfCheck, AMiniatureHasTheSameKernels) {
  std::vector<Case> cases = awkward_tile_cases(DType::f16);
  add_in_each_layout({.m = 520, .n = 301, .k = 400}, cases);
  add_in_each_layout({.m = 1, .n = 1024, .k = 1027, .input = DType::bf16}, cases);
  add_in_each_layout({.m = 600, .n = 1, .k = 1024, .input = DType::f16, .output = DType::f32},
                     cases);
  for (const auto& more : {residual_cases(), gated_cases(), block_scaled_cases()}) {
    for (const Case& test : more) {
      if (test.input != DType::f64 && test.k < 4096) cases.push_back(test);
    }
  }
  for (const Case& test : cases) {
    SCOPED_TRACE(describe(test));
    expect_same_kernels_in_miniature(task_of(Trial(test)));
  }
}

TEST(SelfCheck, AGateThatIsSharedUnlikeBStaysUnfusedInAMiniature) {
  const Case test{.m = 1,
                  .n = 64,
                  .k = 256,
                  .batch = 2,
                  .input = DType::f16,
                  .bits = 4,
                  .gate = true,
                  .options = {.kernel = Kernel::gemv}};
  Problem problem = problem_of(Trial(test));
  problem.gate.batch_stride = 0;
  expect_same_kernels_in_miniature(gpu::make_task(problem, test.options));
}

// As if C overlapped an input, so that the copies around the product are checked too.
TEST(SelfCheck, PassesForEveryKindOfProduct) {
  static EmulatedGpu device("gfx1201");
  const std::vector<Case> cases{
      {.m = 9, .n = 8, .k = 7, .input = DType::i8, .output = DType::i32, .options = {.beta = 1}},
      {.m = 9,
       .n = 8,
       .k = 7,
       .input = DType::e4m3,
       .b_input = DType::e5m2,
       .bias = DType::f32,
       .scale_a = Scale::vector,
       .c = {.transposed = true}},
      {.m = 40,
       .n = 8,
       .k = 40,
       .input = DType::f16,
       .bits = 4,
       .groups = 12,
       .options = {.beta = 1}},
      {.m = 9,
       .n = 8,
       .k = 7,
       .gate = true,
       .c = {.transposed = true},
       .gate_storage = verify::Storage{.step = 2}},
      {.m = 9,
       .n = 8,
       .k = 140,
       .input = DType::e4m3,
       .scale_a = Scale::block,
       .scale_b = Scale::block,
       .c = {.transposed = true}},
  };
  for (const Case& test : sample(cases, 1)) {
    const Trial trial(test);
    gpu::Task task = task_of(trial);
    task.through_copy = true;
    EXPECT_NO_THROW(check_before_first_use(device, task, make_plan(task, device.description())))
        << describe(test);
  }
}

TEST(SelfCheck, AWrongKernelIsReportedAndNeverUsed) {
  static EmulatedGpu device("gfx1201", [](std::string& text) {
    const std::string_view right = ": lane_(lane),";
    text.replace(text.find(right), right.size(), ": lane_(lane ^ 1),");
  });
  const Trial trial({.m = 20, .n = 20, .k = 20, .input = DType::f16});
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      gpu::matmul(device, problem_of(trial), {});  // Using the kernel would fault on host memory.
      FAIL() << "nothing was thrown";
    } catch (const Error& error) {
      const std::string message = error.what();
      EXPECT_NE(message.find("failed its self-check on RX 9070 XT"), std::string::npos) << message;
      EXPECT_NE(message.find("please send this message"), std::string::npos) << message;
    }
  }
}

}  // namespace
}  // namespace tilemul::emulator
