// The matrix-vector kernel on a GPU.
#include "gpu/gemv_cases.hpp"
#include "gpu/on_gpu.hpp"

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

}  // namespace
}  // namespace tilemul
