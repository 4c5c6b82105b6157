// The kernels that default options choose compile for each NVIDIA generation, with no spills and
// no serialised `wgmma`, and to that generation's matrix instructions.
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <random>
#include <sstream>

#include "core/text.hpp"
#include "emulator/sample.hpp"
#include "gpu/drivers/compiler.hpp"
#include "gpu/instruction_cases.hpp"
#include "gpu/method_cases.hpp"
#include "gpu/plan/dense_task.hpp"
#include "gpu/run/run.hpp"
#include "gpu/support.hpp"
#include "gpu/unpack_cases.hpp"
#include "runtime/environment.hpp"
#include "runtime/files.hpp"
#include "verify/trial.hpp"

namespace tilemul::gpu {
namespace {

std::vector<Task> typical_tasks(bool all) {
  std::vector<Task> tasks;
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const auto [m, n, k] : {std::array{4096, 4096, 4096},
                                 {4095, 4095, 4095},
                                 {1536, 1536, 1536},
                                 {512, 512, 512},
                                 {107, 233, 311},
                                 {16, 4096, 4096},
                                 {33, 4099, 4099},
                                 {128, 128, 65536},
                                 {1, 4096, 4096},
                                 {1, 4097, 4095},
                                 {1, 128, 32000}}) {
      for (const char* layout : layouts) {
        if (all || random() % 16 == 0) tasks.push_back(dense_task(dtype, layout, m, n, k));
      }
    }
  }
  for (const char* layout : layouts)
    tasks.push_back(dense_task(DType::f16, layout, 4096, 4096, 4096));
  tasks.push_back(dense_task(DType::f16, "NN", 4096, 4096, 4096, {.beta = 1}));
  tasks.push_back(dense_task(DType::f32, "NN", 4096, 4096, 4096));
  tasks.push_back(dense_task(DType::f32, "NN", 4096, 4096, 4096, {.precision = Precision::tf32}));
  for (const DType dtype : {DType::f16, DType::f32, DType::f64}) {  // Blocked sums.
    for (const int m : {1, 2048}) {
      if (all || random() % 3 == 0) tasks.push_back(dense_task(dtype, "NN", m, 4096, 1 << 20));
    }
  }
  for (const int m : {1, 16, 64})
    tasks.push_back(dense_task(DType::bf16, "NT", m, 4096, 4096, {}, 1, {4, 128}));
  for (const WeightFormat format : verify::named_formats()) {
    const Quantization weights = quantization_of(format, 0, 128);
    for (const int m : {1, 16}) {
      if (all || random() % 16 == 0)
        tasks.push_back(dense_task(DType::bf16, "NT", m, 14336, 4096, {}, 1, weights));
    }
  }
  for (const DType dtype : {DType::c64, DType::c128}) {
    for (const char* layout : layouts) {
      if (all || random() % 8 == 0) tasks.push_back(dense_task(dtype, layout, 4096, 4096, 4096));
    }
  }
  for (const DType dtype : {DType::f16, DType::f32, DType::f64, DType::c64}) {
    if (!all && random() % 4 != 0) continue;
    tasks.push_back(dense_task(dtype, "NT", 4096, 4096, 4096));
    tasks.back().problem.symmetry = is_complex(dtype) ? Symmetry::hermitian : Symmetry::symmetric;
  }
  for (const int side : {8, 32, 64})
    tasks.push_back(dense_task(DType::f16, "NN", side, side, side, {}, 16384));
  return tasks;
}

// A small product's operands are aligned as a large one's, and planning touches none of them.
Task enlarged(const verify::Case& test) {
  Task task = task_of(verify::Trial(test));
  task.problem.m = task.problem.n = task.problem.k = 4096;
  return task;
}

// Fused, 8-bit, quantised and grouped products, by default and in the portable kernel.
std::vector<Task> tasks_of_other_kinds() {
  using enum DType;
  using enum Scale;
  const verify::Storage k_major{.transposed = true};
  std::vector<Task> tasks;
  for (verify::Case test : std::vector<verify::Case>{
           {.input = bf16, .bias = bf16, .b = k_major, .options = {.activation = Activation::gelu}},
           {.input = bf16, .residual = bf16, .b = k_major},
           {.input = bf16, .bits = 4, .residual = bf16},
           {.input = i8, .output = i32},
           {.input = e4m3, .output = bf16, .scale_a = vector, .scale_b = vector, .b = k_major},
           {.input = e4m3, .output = bf16, .scale_a = block, .scale_b = block, .b = k_major},
           {.input = bf16, .gate = true, .b = k_major, .options = {.activation = Activation::silu}},
           {.input = bf16, .bits = 4, .gate = true, .options = {.activation = Activation::silu}},
           {.input = bf16, .bits = 4},
           {.input = f16, .bits = 8, .group = 32},
           {.input = bf16, .group = 16, .format = WeightFormat::q6_k},
           {.input = f32, .bits = 4},
           {.input = bf16, .groups = 8, .b = k_major}}) {
    test.m = test.n = 16;
    test.k = test.scale_a == block ? 2 * scale_block : 16;
    tasks.push_back(enlarged(test));
    test.options.kernel = Kernel::portable;
    tasks.push_back(enlarged(test));
  }
  return tasks;
}

class Compile : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    need_nvrtc();
    if (IsSkipped() || HasFatalFailure()) return;
    compiler = &compiler_for(Backend::cuda);
    if (!compiler->knows(target)) GTEST_SKIP() << "needs a newer NVRTC";
  }

  std::string compile_without_spills(const KernelSource& kernel) const {
    Compiled compiled = compiler->compile(kernel, target);
    EXPECT_FALSE(compiled.binary.empty());
    const auto says = [&](const char* text) {
      return compiled.log.find(text) != std::string::npos;
    };
    EXPECT_TRUE(says(" 0 bytes spill stores") && !says("C75") && !says("warning"))
        << kernel.text << compiled.log;
    return std::move(compiled.binary);
  }

  const Description& target = describe_architecture(GetParam());
  const Compiler* compiler = nullptr;
};

TEST_P(Compile, DefaultKernelsHaveNoSpills) {
  std::vector<Task> tasks = typical_tasks(emulator::runs_everything());
  if (!emulator::is_thorough()) tasks = emulator::sample(tasks, target.sm() == 90 ? 4 : 1);
  for (const Task& task : emulator::sample(tasks_of_other_kinds(), 1)) tasks.push_back(task);
  std::vector<Plan> plans;
  plans.reserve(tasks.size());
  for (const Task& task : tasks) plans.push_back(make_plan(task, target));
  for_each_kernel(plans, [&](const KernelSource& kernel) { compile_without_spills(kernel); });
}

TEST_P(Compile, UnpackingHasNoSpills) {
  for (const KernelSource& kernel : emulator::sample(unpack_kernels(target), 1))
    compile_without_spills(kernel);
}

TEST_P(Compile, ComplexProductsTrianglesAndResiduesHaveNoSpills) {
  for (const KernelSource& kernel : emulator::sample(kernels_of_methods(target), 1))
    compile_without_spills(kernel);
}

INSTANTIATE_TEST_SUITE_P(Nvidia, Compile,
                         testing::Values("sm_75", "sm_80", "sm_89", "sm_90a", "sm_120"),
                         emulator::arch_name);

class Disassembly : public Compile {
 protected:
  void SetUp() override {
    Compile::SetUp();
    if (std::system("nvdisasm --version >/dev/null 2>&1") == 0) return;
    ASSERT_EQ(environment("TILEMUL_TEST_REQUIRE_TOOLS"), "") << "needs nvdisasm";
    GTEST_SKIP() << "needs nvdisasm";
  }
  void TearDown() override { std::filesystem::remove(path_); }

  std::string listing_of(const Task& task) const {
    replace_file(path_, {compile_without_spills(make_plan(task, target).steps.at(0).kernel)});
    const std::string command =
        concat("f='", path_, R"(' && listing=$(nvdisasm -c "$f") && printf %s "$listing" >"$f")");
    EXPECT_EQ(std::system(command.c_str()), 0);
    return read_file(path_).value();
  }

 private:
  std::string path_ = concat(testing::TempDir(), "tilemul-cubin-", getpid());
};

TEST_P(Disassembly, HasTheArchitecturesOwnInstruction) {
  std::vector<InstructionCase> cases = instruction_cases(target.arch);
  if (compiler->version() < "NVRTC 12.4")
    std::erase_if(cases, [](const auto& one) { return one.mnemonic.starts_with("QMMA"); });
  for (const auto& [test, mnemonic] : emulator::all_in_ci(cases)) {
    const std::string listing = listing_of(task_of(verify::Trial(test)));
    const auto has = [&](std::string_view text) { return listing.find(text) != std::string::npos; };
    EXPECT_TRUE(mnemonic.empty() ? has("FFMA") && !has("MMA.") : has(mnemonic)) << describe(test);
  }
}

INSTANTIATE_TEST_SUITE_P(Nvidia, Disassembly,
                         testing::Values("sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100",
                                         "sm_120"),
                         emulator::arch_name);

class StagedLoads : public Disassembly {};

// Without `cp.async`, a tile goes through registers. A store to shared memory waits for its load,
// so several loads and then matrix instructions must come before it.
TEST_P(StagedLoads, AreIssuedTogetherAndOverlapTheMultiplies) {
  std::istringstream listing(listing_of(dense_task(DType::f16, "NT", 4096, 4096, 4096)));
  int loads = 0;
  int overlapped = 0;
  for (std::string word; listing >> word;) {
    if (word.starts_with("STS")) loads = 0;
    if (word.starts_with("LDG.E.128")) ++loads;
    if (word.starts_with("HMMA")) overlapped = std::max(overlapped, loads);
  }
  EXPECT_GE(overlapped, 4);
}

INSTANTIATE_TEST_SUITE_P(Nvidia, StagedLoads, testing::Values("sm_75"), emulator::arch_name);

}  // namespace
}  // namespace tilemul::gpu
