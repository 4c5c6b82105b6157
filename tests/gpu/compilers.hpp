// The kernels that the tests of compilers take, and a folder to run Clang in.
#pragma once

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <set>

#include "core/text.hpp"
#include "emulator/sample.hpp"
#include "gpu/kind_cases.hpp"
#include "gpu/method_cases.hpp"
#include "gpu/on_gpu.hpp"
#include "gpu/unpack_cases.hpp"
#include "runtime/files.hpp"

namespace tilemul {

inline gpu::KernelSource kernel_for(const verify::Case& test, const gpu::Description& device) {
  return make_plan(task_of(verify::Trial(test)), device).steps.at(0).kernel;
}

// The kernels of every family and configuration, for aligned and unaligned lines.
inline std::vector<gpu::KernelSource> default_kernels(const gpu::Description& device) {
  std::vector<verify::Case> cases;
  for (const DType input : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    if (input == DType::f64 && device.backend == Backend::metal) continue;
    for (const bool transposed : {false, true}) {
      const int side = (input == DType::bf16) == transposed ? 24 : 25;
      for (const int m : {1, side}) {
        cases.push_back({.m = m,
                         .n = side,
                         .k = side,
                         .input = input,
                         .a = {.transposed = transposed},
                         .b = {.transposed = transposed}});
      }
    }
  }
  std::set<std::string> seen;
  std::vector<gpu::KernelSource> kernels;
  for (const verify::Case& test : cases) {
    const gpu::Task task = task_of(verify::Trial(test));
    for (const gpu::Candidate& candidate : candidates(task, device)) {
      for (const gpu::Step& step : make_plan(task, device, candidate.config).steps) {
        if (seen.insert(step.kernel.text).second) kernels.push_back(step.kernel);
      }
    }
  }
  return kernels;
}

// The portable kernel's fused, 8-bit, quantised and grouped instances, and a gate's last pass. An
// activation in f64 calls AMD's device library, which only hipRTC has.
inline std::vector<gpu::KernelSource> kernels_of_other_kinds(const gpu::Description& device) {
  std::set<std::string> seen;
  std::vector<gpu::KernelSource> kernels;
  for (const verify::Case& test :
       for_backend(cases_of_every_kind(), device.backend, Kernel::portable)) {
    if (test.input == DType::f64 && test.options.activation != Activation::none) continue;
    gpu::KernelSource kernel = kernel_for(test, device);
    if (seen.insert(kernel.text).second) kernels.push_back(std::move(kernel));
  }
  kernels.push_back(
      make_plan(task_of(verify::Trial(gated_cases().front())), device).steps.back().kernel);
  return kernels;
}

// `count` of each list of products, and one that unpacks.
inline std::vector<gpu::KernelSource> sampled_kernels(const gpu::Description& device,
                                                      std::size_t count) {
  std::vector<gpu::KernelSource> kernels = emulator::sample(default_kernels(device), count);
  for (const gpu::KernelSource& kernel : emulator::sample(kernels_of_other_kinds(device), count))
    kernels.push_back(kernel);
  for (const gpu::KernelSource& kernel : emulator::sample(unpack_kernels(device), 1))
    kernels.push_back(kernel);
  return kernels;
}

// Runs shell commands in a fresh folder, where the kernel's text is `kernel.cpp`.
class OtherCompilers : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(folder_);
    if (!output_of("", "clang-22 --version && ld.lld-22 --version").starts_with("FAILED")) return;
    ASSERT_EQ(std::getenv("TILEMUL_TEST_REQUIRE_TOOLS"), nullptr) << "needs clang-22 and lld-22";
    GTEST_SKIP() << "needs clang-22 and lld-22";
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string output_of(const std::string& text, const std::string& command) const {
    replace_file(folder_ / "kernel.cpp", {text});
    const int status =
        std::system(concat("cd ", folder_, " && (", command, ") >output 2>&1").c_str());
    return (status == 0 ? "" : "FAILED\n") + read_file(folder_ / "output").value_or("");
  }

  const gpu::Description& device = gpu::describe_architecture(GetParam());

 private:
  std::filesystem::path folder_ = concat(testing::TempDir(), "tilemul-compilers-", getpid());
};

}  // namespace tilemul
