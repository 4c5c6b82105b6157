// What Clang and hipRTC make of the kernels for AMD. They need no GPU.
#include <algorithm>
#include <map>
#include <sstream>

#include "gpu/compilers.hpp"
#include "gpu/drivers/compiler.hpp"
#include "gpu/gemv_cases.hpp"
#include "gpu/instruction_cases.hpp"
#include "runtime/environment.hpp"

namespace tilemul {
namespace {

using gpu::describe_architecture;

bool has(const std::string& text, std::string_view part) {
  return text.find(part) != std::string::npos;
}

bool is_matrix_instruction(const std::string& line) {
  return line.starts_with("\tv_mfma") || line.starts_with("\tv_wmma");
}

std::vector<std::string> matrix_instructions(const std::string& listing) {
  std::vector<std::string> found;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (is_matrix_instruction(line)) found.push_back(line.substr(1));
  }
  return found;
}

// Each loop of a listing as letters: L for a load from global memory, W for a wait for such loads,
// and M for a matrix instruction. Clang's comments say which loop a block belongs to.
std::map<std::string, std::string> loops_of(const std::string& listing) {
  constexpr std::string_view member = "in Loop: Header=";
  std::map<std::string, std::string> loops;
  std::string label;
  std::string header;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(".LBB") || line.starts_with("; %bb")) {
      label = line.substr(2, line.find(':') - 2);
      header.clear();
    }
    if (has(line, "Loop Header")) header = label;
    if (has(line, member))
      std::istringstream(line.substr(line.find(member) + member.size())) >> header;
    if (header.empty()) continue;
    if (line.starts_with("\tglobal_load")) loops[header] += 'L';
    if (has(line, "vmcnt(") || line.starts_with("\ts_wait_loadcnt")) loops[header] += 'W';
    if (is_matrix_instruction(line)) loops[header] += 'M';
  }
  return loops;
}

// The most loads of 16 bytes that a listing issues without waiting for memory.
int most_words_in_flight(const std::string& listing) {
  int most = 0;
  int run = 0;
  std::istringstream lines(listing);
  for (std::string line; std::getline(lines, line);) {
    if (has(line, "vmcnt") || has(line, "s_wait_loadcnt")) run = 0;
    if (has(line, "global_load_dwordx4") || has(line, "global_load_b128"))
      most = std::max(most, ++run);
  }
  return most;
}

class AmdCompiler : public OtherCompilers {
 protected:
  // The kernel's assembly, which must make a code object that spills nothing.
  std::string listing_of(const gpu::KernelSource& kernel) const {
    const std::string command = concat(
        "clang-22 -x hip -std=c++17 -O3 -ffp-contract=off --offload-device-only "
        "--no-gpu-bundle-output ",
        "-nogpulib -nogpuinc --offload-arch=", device.arch, " -S kernel.cpp -o kernel.s && ",
        "clang-22 -target amdgcn-amd-amdhsa -mcpu=", device.arch,
        " kernel.s -o kernel.co && cat kernel.s");
    std::string listing = output_of(flatten(kernel), command);
    EXPECT_FALSE(listing.starts_with("FAILED")) << kernel.text << listing;
    EXPECT_TRUE(has(listing, ".private_segment_fixed_size: 0\n")) << kernel.text;
    EXPECT_TRUE(has(listing, concat(".wavefront_size: ", device.lanes))) << kernel.text;
    return listing;
  }
};

TEST_P(AmdCompiler, MakesCodeObjectsWithNoScratchMemory) {
  for (const gpu::KernelSource& kernel : sampled_kernels(device, 1)) {
    EXPECT_EQ(!matrix_instructions(listing_of(kernel)).empty(), has(kernel.text, "Mma<Input"))
        << kernel.text;
  }
}

TEST_P(AmdCompiler, UsesTheArchitecturesOwnInstruction) {
  for (const auto& [test, mnemonic] : emulator::all_in_ci(instruction_cases(device.arch))) {
    const std::vector<std::string> found =
        matrix_instructions(listing_of(kernel_for(test, device)));
    EXPECT_EQ(found.empty(), mnemonic.empty()) << describe(test);
    for (const std::string& line : found)
      ASSERT_TRUE(line.starts_with(mnemonic)) << describe(test) << ": " << line;
  }
}

// The main loop issues all of a tile's loads, multiplies, and only then waits for any. The loop for
// the ragged end of K need not.
TEST_P(AmdCompiler, MultipliesBetweenATilesLoadsAndTheirWait) {
  using enum DType;
  std::vector<verify::Case> cases;
  add_in_each_layout({.input = f16}, cases);
  add_in_each_layout({.input = i8, .options = {.tile = Tile{128, 128, 64, 8}}}, cases);
  if (device.lanes == 64) add_in_each_layout({.input = f32}, cases);
  for (verify::Case test : emulator::sample(cases, 1)) {
    test.m = test.n = test.k = 16;
    test.options.kernel = Kernel::portable;
    gpu::Task task = task_of(verify::Trial(test));
    task.problem.m = task.problem.n = task.problem.k = 4096;  // Planning touches no operand.
    const auto loops = loops_of(listing_of(make_plan(task, device).steps.at(0).kernel));
    const auto overlaps = [](const auto& loop) {
      const std::string twice = loop.second + loop.second;
      return has(twice, "LM") && !has(twice, "LW");
    };
    EXPECT_TRUE(std::ranges::any_of(loops, overlaps))
        << describe(test) << ": " << testing::PrintToString(loops);
  }
}

TEST_P(AmdCompiler, IssuesAMatrixVectorRoundsLoadsBeforeItWaits) {
  std::vector<verify::Case> cases = gemv_cases_for_every_configuration(DType::f16);
  for (const DType input : {DType::f16, DType::bf16})
    cases.push_back({.m = 1, .n = 64, .k = 4096, .input = input, .bits = 4});
  for (const WeightFormat format : {WeightFormat::q4_k, WeightFormat::nf4})
    cases.push_back(
        {.m = 1, .n = 64, .k = 4096, .input = DType::bf16, .group = 32, .format = format});
  for (const verify::Case& test : emulator::sample(forcing_gemv(cases), 1)) {
    const gpu::Task task = task_of(verify::Trial(test));
    const std::vector<gpu::Candidate> ranked = candidates(task, device);
    const auto deep = std::ranges::find_if(ranked, [&](const gpu::Candidate& x) {
      return x.config.stages > 1 && (x.config.realigned != 0) == (test.b.offset != 0);
    });
    ASSERT_NE(deep, ranked.end()) << describe(test);
    const gpu::KernelSource kernel = make_plan(task, device, deep->config).steps.at(0).kernel;
    EXPECT_GE(most_words_in_flight(listing_of(kernel)), std::max(deep->config.stages, 4))
        << kernel.text;
  }
}

// Of RDNA 3, a quick run takes only the one with the fewest registers.
std::vector<const char*> amd_architectures() {
  std::vector archs{"gfx1103", "gfx1201", "gfx90a", "gfx942", "gfx950"};
  if (emulator::is_thorough()) archs.insert(archs.end(), {"gfx1100", "gfx1151"});
  return archs;
}

TEST_P(AmdCompiler, TakesComplexProductsTrianglesAndResidues) {
  for (const gpu::KernelSource& kernel : emulator::sample(kernels_of_methods(device), 1))
    listing_of(kernel);
}

INSTANTIATE_TEST_SUITE_P(For, AmdCompiler, testing::ValuesIn(amd_architectures()),
                         emulator::arch_name);

// ROCm 6.3's crashes for gfx950.
TEST(Hiprtc, AcceptsTheKernels) {
  const gpu::Compiler* compiler = nullptr;
  try {
    compiler = &gpu::compiler_for(Backend::hip);
  } catch (const Error& error) {
    // `make test-hiprtc` names the folder, and CI must not pass without it.
    ASSERT_TRUE(environment("ROCM_PATH").empty() ||
                environment("TILEMUL_TEST_REQUIRE_TOOLS").empty())
        << error.what();
    GTEST_SKIP() << error.what();
  }
  for (const char* arch : {"gfx1100", "gfx1201", "gfx90a", "gfx942"}) {
    const gpu::Description& device = describe_architecture(arch);
    std::vector<gpu::KernelSource> kernels = sampled_kernels(device, 2);
    const Options gelu{.activation = Activation::gelu, .kernel = Kernel::portable};
    kernels.push_back(
        kernel_for({.m = 9, .n = 9, .k = 9, .input = DType::f64, .options = gelu}, device));
    for (const InstructionCase& one : emulator::sample(instruction_cases(arch), 1))
      kernels.push_back(kernel_for(one.test, device));
    for (const gpu::KernelSource& kernel : kernels) {
      const gpu::Compiled compiled = compiler->compile(kernel, device);
      EXPECT_TRUE(compiled.binary.starts_with("\177ELF")) << kernel.text;
      EXPECT_TRUE(has(compiled.log, "ScratchSize [bytes/lane]: 0")) << kernel.text << compiled.log;
    }
  }
}

}  // namespace
}  // namespace tilemul
