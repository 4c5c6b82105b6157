// The matrix-vector kernel on a GPU.
#include "gpu/on_gpu.hpp"

namespace tilemul {
namespace {

using verify::Case;
using Gemv = OnGpu;

std::vector<Case> in_both_orientations(const std::vector<Case>& shapes,
                                       const std::vector<DType>& types) {
  std::vector<Case> cases;
  for (Case test : shapes) {
    for (const DType dtype : types) {
      for (const bool transposed : {false, true}) {
        test.input = dtype;
        test.b.transposed = transposed;
        test.options.kernel = Kernel::gemv;
        cases.push_back(test);
      }
    }
  }
  return cases;
}

TEST_F(Gemv, EveryConfiguration) {
  expect_right_in_each_config(
      in_both_orientations({{.m = 1, .n = 520, .k = 4104}, {.m = 1, .n = 515, .k = 4097}},
                           {DType::f16}),
      [](const gpu::Config& /*config*/) { return true; });
}

TEST_F(Gemv, EveryTypeAndStride) {
  expect_right(in_both_orientations(
      {{.m = 1, .n = 1, .k = 1},
       {.m = 1, .n = 3, .k = 70001},
       {.m = 4095, .n = 1, .k = 64, .options = {.alpha = 2, .beta = 0.5}},
       {.m = 1, .n = 130, .k = 257, .batch = 3, .a = {.offset = 1}, .b = {.padding = 1}},
       {.m = 1, .n = 77, .k = 300, .a = {.step = 3}, .b = {.reversed = true}, .c = {.step = 2}}},
      {DType::f64, DType::f32, DType::f16, DType::bf16}));
}

}  // namespace
}  // namespace tilemul
