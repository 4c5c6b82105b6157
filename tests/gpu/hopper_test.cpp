// The Hopper kernel on its hardware.
#include "gpu/on_gpu.hpp"
#include "gpu/tile_cases.hpp"

namespace tilemul {
namespace {

using verify::Case;

class Hopper : public OnHopper {
 protected:
  static std::vector<Case> in_each_layout(Case test) {
    std::vector<Case> cases;
    test.options.kernel = Kernel::hopper;
    add_in_each_layout(test, cases);
    return cases;
  }

  static bool any(const gpu::Config& /*config*/) { return true; }
  static bool square_tile(const gpu::Config& config) { return config.tile.m == config.tile.n; }
};

TEST_F(Hopper, EveryTileInEveryLayout) {
  expect_right_in_each_config(
      in_each_layout({.m = 264, .n = 296, .k = 200, .input = DType::f16}),
      [](const gpu::Config& config) { return config.splits == 1 || config.splits == 3; });
}

TEST_F(Hopper, UnalignedLines) {
  expect_right_in_each_config(in_each_layout({.m = 107,
                                              .n = 233,
                                              .k = 311,
                                              .batch = 2,
                                              .input = DType::f16,
                                              .a = {.offset = 3},
                                              .b = {.padding = 2},
                                              .c = {.offset = 1}}),
                              [](const gpu::Config& config) {
                                return config.splits <= 2 &&
                                       (square_tile(config) || config.tile.n <= 32);
                              });
}

TEST_F(Hopper, UnalignedOutputInEveryWidth) {
  std::vector<Case> cases;
  for (const int n : {257, 280, 328, 392, 449, 522}) {
    cases.push_back({.m = 150,
                     .n = n,
                     .k = 72,
                     .input = DType::f16,
                     .b = {.transposed = true},
                     .c = {.offset = n % 8 * 3},
                     .options = {.kernel = Kernel::hopper}});
  }
  expect_right_in_each_config(cases, [](const gpu::Config& config) { return config.cluster == 1; });
}

TEST_F(Hopper, PersistentBlocksAndTeams) {
  const Case many_tiles{.m = 1100,
                        .n = 1416,
                        .k = 136,
                        .batch = 5,
                        .input = DType::f16,
                        .b = {.transposed = true, .shared = true},
                        .c = {.padding = 8}};
  expect_right_in_each_config({many_tiles}, [](const gpu::Config& config) {
    return config.family == Kernel::hopper && (square_tile(config) || config.tile.n == 256);
  });
}

TEST_F(Hopper, LongKInManyPieces) {
  expect_right_in_each_config(in_each_layout({.m = 40,
                                              .n = 72,
                                              .k = 6000,
                                              .input = DType::bf16,
                                              .options = {.alpha = 0.5, .beta = -2}}),
                              square_tile);
}

TEST_F(Hopper, SmallIntegersAreExactInF32) {
  expect_right_in_each_config(in_each_layout({.m = 130,
                                              .n = 138,
                                              .k = 520,
                                              .input = DType::bf16,
                                              .f32_output = true,
                                              .values = verify::Values::small_integers}),
                              square_tile);
}

TEST_F(Hopper, AnyStrides) {
  expect_right_in_each_config(in_each_layout({.m = 150,
                                              .n = 140,
                                              .k = 130,
                                              .input = DType::f16,
                                              .a = {.step = 2},
                                              .b = {.reversed = true},
                                              .c = {.transposed = true, .padding = 3},
                                              .options = {.beta = 1}}),
                              square_tile);
}

TEST_F(Hopper, Tf32) {
  expect_right_in_each_config(
      in_each_layout({.m = 264, .n = 299, .k = 200, .options = {.precision = Precision::tf32}}),
      square_tile);
}

TEST_F(Hopper, F32AsPlanesOfBf16) {
  expect_right_in_each_config(
      in_each_layout({.m = 777, .n = 901, .k = 203, .batch = 2, .options = {.beta = 1}}), any);
}

}  // namespace
}  // namespace tilemul
