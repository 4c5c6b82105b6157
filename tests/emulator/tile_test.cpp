// The portable kernel in every dialect.
#include <gtest/gtest.h>

#include <cstring>

#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"
#include "gpu/plan/plan.hpp"
#include "gpu/support.hpp"
#include "gpu/tile_cases.hpp"
#include "mma/catalogue.hpp"
#include "tilemul/mma.hpp"

namespace tilemul::emulator {
namespace {

using verify::Case;
using verify::Values;

void append(const std::vector<Case>& more, std::vector<Case>& cases) {
  cases.insert(cases.end(), more.begin(), more.end());
}

class TileKernel : public testing::TestWithParam<const char*> {
 protected:
  static void expect_right(const std::vector<Case>& cases) {
    for (const Case& test : cases) EXPECT_EQ(emulate(test, GetParam()), "") << describe(test);
  }

  static bool is(std::string_view prefix) {
    return std::string_view(GetParam()).starts_with(prefix);
  }
};

TEST_P(TileKernel, MultipliesARaggedProduct) {
  expect_right(
      {{.m = 37, .n = 45, .k = 71, .input = DType::f16, .options = {.kernel = Kernel::portable}}});
}

TEST_P(TileKernel, TakesAwkwardProducts) {
  std::vector<Case> cases;
  for (const DType input : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    if (input != DType::f64 || !is("metal")) append(awkward_tile_cases(input), cases);
  }
  for (Case test : awkward_tile_cases(DType::f32)) {
    test.options.precision = is("metal") ? Precision::fma : Precision::tf32;
    if (is("metal") || is("sm_")) cases.push_back(test);
  }
  // RDNA 3's instruction is inexact even on small integers.
  std::erase_if(cases,
                [](const Case& test) { return is("gfx11") && test.values != Values::normal; });
  expect_right(sample(cases, is_thorough() ? 3 : 1));
}

// Ragged, and with whole chunks, which take other ways to shared memory.
TEST_P(TileKernel, IsRightInEachConfiguration) {
  std::vector<Case> shapes;
  for (const DType input : {DType::f16, DType::i8, DType::f32}) {
    const Options options{.kernel = Kernel::portable};
    add_in_each_layout({.m = 48, .n = 80, .k = 592, .input = input, .options = options}, shapes);
    shapes.push_back({.m = 37, .n = 45, .k = 301, .input = input, .options = options});
  }
  shapes.push_back({.m = 9,
                    .n = 40,
                    .k = 640,
                    .input = DType::f16,
                    .bits = 4,
                    .options = {.kernel = Kernel::portable}});
  std::vector<std::pair<Case, gpu::Config>> runs;
  for (const Case& test : shapes) {
    const gpu::Task task = task_of(verify::Trial(test));
    for (const gpu::Candidate& candidate : candidates(task, description_of(GetParam())))
      runs.emplace_back(test, candidate.config);
  }
  // Each costs a compilation, so even the full test takes a share.
  decltype(runs) share;
  for (std::size_t i = 0; i < runs.size(); i += 11)
    share.push_back(runs[(i + std::strlen(GetParam()) * 7) % runs.size()]);
  for (const auto& run : sample(share, is_thorough() ? 2 : 1)) {
    const auto is_it = [&](const gpu::Config& config) { return config == run.second; };
    EXPECT_EQ(emulate(verify::Trial(run.first), GetParam(), {}, is_it), "")
        << describe(run.first) << " " << to_string(run.second);
  }
}

// There the panels run along K, whichever way the operands do.
TEST(BaselineKernel, MultipliesBytesThatItHasTransposed) {
  verify::Case test{.m = 48, .n = 80, .k = 64, .input = DType::i8};
  test.a.transposed = true;
  test.options.kernel = Kernel::portable;
  EXPECT_EQ(emulate(test, "baseline"), "");
}

class AnyTile : public TileKernel {};

TEST_P(AnyTile, GivesTheBitsOfTheReplay) {
  for (const Tile& tile : sample(std::vector<Tile>{{16, 16, 16, 1}, {32, 32, 64, 4}}, 1)) {
    const verify::Trial trial({.m = 20,
                               .n = 24,
                               .k = 75,
                               .input = DType::f16,
                               .output = DType::f32,
                               .options = {.batch_invariant = true, .tile = tile}});
    ASSERT_EQ(emulate(trial, GetParam()), "");
    const verify::GuardedMatrix replayed(DType::f32, 1, 20, 24, {});
    mma::replay(GetParam(), trial.a().view(), trial.b().view(), replayed.view());
    EXPECT_EQ(std::memcmp(replayed.view().data, trial.c().view().data, replayed.bytes()), 0)
        << describe(trial.test());
  }
}

INSTANTIATE_TEST_SUITE_P(On, AnyTile,
                         testing::Values("sm_75", "sm_80", "sm_90", "gfx1100", "gfx1201", "gfx942"),
                         arch_name);

class ForcedTiles : public TileKernel {};

TEST_P(ForcedTiles, RunOrAreRefusedWithTheLimit) {
  std::vector<Case> cases = tile_cases(DType::f16, Values::normal);
  append(tile_cases(DType::f32, Values::small_integers), cases);
  for (const Case& test : sample(cases, is_thorough() ? 2 : 1)) {
    const std::string failure = emulate(test, GetParam());
    if (is("metal") && is_too_large_for_metal(test)) {
      EXPECT_NE(failure.find("shared memory, and the limit on M1 Max is 32768"), std::string::npos)
          << failure;
    } else {
      EXPECT_EQ(failure, "") << describe(test);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, TileKernel,
                         testing::Values("baseline", "sm_75", "sm_80", "sm_90", "metal", "gfx1100",
                                         "gfx1201", "gfx942"),
                         arch_name);
INSTANTIATE_TEST_SUITE_P(On, ForcedTiles,
                         testing::Values("sm_90", "metal", "gfx1100", "gfx1201", "gfx942"),
                         arch_name);

}  // namespace
}  // namespace tilemul::emulator
