// What Clang makes of the kernels for Apple. It needs no GPU.
#include "gpu/compilers.hpp"
#include "gpu/drivers/compiler.hpp"
#include "gpu/gemv_cases.hpp"

namespace tilemul {
namespace {

class MetalCheck : public OtherCompilers {};

// test_metal_check.py shows what the check finds.
TEST_P(MetalCheck, FindsNoFaultInTheKernels) {
  std::vector<gpu::KernelSource> kernels = sampled_kernels(device, 3);
  for (const verify::Case& test : emulator::sample(quantized_gemv_cases(), 1))
    kernels.push_back(kernel_for(test, device));
  std::ranges::copy(emulator::sample(kernels_of_methods(device), 2), std::back_inserter(kernels));
  for (const gpu::KernelSource& kernel : kernels) {
    EXPECT_EQ(output_of(flatten(kernel), "python3 '" TILEMUL_METAL_CHECK "' kernel.cpp"), "")
        << kernel.text;
  }
}

INSTANTIATE_TEST_SUITE_P(For, MetalCheck, testing::Values("metal"), emulator::arch_name);

}  // namespace
}  // namespace tilemul
