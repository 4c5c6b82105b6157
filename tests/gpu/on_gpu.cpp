#include "gpu/on_gpu.hpp"

#include <atomic>
#include <thread>

#include "api/check.hpp"
#include "gpu/run/run.hpp"

namespace tilemul {

void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::vector<std::thread> threads(std::max(1U, std::thread::hardware_concurrency()));
  for (std::thread& thread : threads) {
    thread = std::thread([&] {
      for (std::size_t index = next++; index < count && !testing::Test::HasFatalFailure();
           index = next++)
        work(index);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

namespace {

// After a fault, every later call fails too, so the first error ends the test.
void expect_trial(const verify::Case& test, Device device, const RunCall& multiply,
                  const std::string& label) {
  try {
    EXPECT_EQ(run_trial(verify::Trial(test), device, multiply), "")
        << describe(test) << " " << label;
  } catch (const Error& error) {
    FAIL() << describe(test) << " " << label << ": " << error.what();
  }
}

}  // namespace

void OnGpu::SetUp() {
  const std::vector<DeviceInfo> found = devices();
  if (found.size() < 2) GTEST_SKIP() << "this machine has no GPU";
  device_ = found[1].device;
}

void OnHopper::SetUp() {
  OnGpu::SetUp();
  if (!IsSkipped() && driver().description().sm() != 90) GTEST_SKIP() << "this GPU is not sm_90";
}

void OnGpu::expect_right(const std::vector<verify::Case>& cases) const {
  ASSERT_FALSE(cases.empty());
  in_parallel(cases.size(),
              [&](std::size_t index) { expect_trial(cases[index], device_, run, ""); });
}

void OnGpu::expect_right_in_each_config(
    const std::vector<verify::Case>& cases,
    const std::function<bool(const gpu::Config&)>& wanted) const {
  const gpu::Description& description = driver().description();
  std::vector<std::pair<verify::Case, gpu::Config>> runs;
  for (const verify::Case& test : cases) {
    for (const gpu::Candidate& candidate : candidates(task_of(verify::Trial(test)), description)) {
      if (wanted(candidate.config)) runs.emplace_back(test, candidate.config);
    }
  }
  ASSERT_FALSE(runs.empty());
  in_parallel(runs.size(), [&](std::size_t index) {
    // Neighbours share kernels, and would wait for one compile together.
    const auto& run = runs[index * 1000003 % runs.size()];
    const auto multiply = [&](const Call& call) {
      const Problem problem = make_problem(call);
      gpu::Executable(driver(),
                      make_plan(gpu::make_task(problem, call.options), description, run.second))
          .run(problem, {}, nullptr);
    };
    expect_trial(run.first, device_, multiply, to_string(run.second));
  });
}

}  // namespace tilemul
