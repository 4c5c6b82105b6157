// The planner, which needs no device.
#include "gpu/plan/plan.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <thread>

#include "gpu/plan/dense_task.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/plan/kernel_set.hpp"
#include "gpu/support.hpp"
#include "tilemul/error.hpp"

namespace tilemul::gpu {
namespace {

const Description& h100() { return describe_architecture("sm_90"); }

std::string refusal(const Task& task, const Description& device) {
  try {
    make_plan(task, device);
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Plan, EachFamilyGetsItsKindOfProduct) {
  EXPECT_EQ(make_plan(dense_task(DType::f16, "TN", 4096, 4096, 4096), h100()).config.family,
            Kernel::hopper);
  EXPECT_EQ(make_plan(dense_task(DType::f32, "NN", 4096, 1, 4096), h100()).config.family,
            Kernel::gemv);
  EXPECT_EQ(make_plan(dense_task(DType::f64, "NN", 512, 512, 512), h100()).config.family,
            Kernel::portable);
  EXPECT_EQ(make_plan(dense_task(DType::f16, "NN", 512, 512, 512), describe_architecture("sm_80"))
                .config.family,
            Kernel::portable);
}

// A swapped tile would fit most of these best, and give other residues.
TEST(Plan, ResiduesKeepEachModulusApartFromItsReciprocal) {
  for (int m = 2064; m < 2200; m += 16) {
    const Plan plan = make_plan(dense_task(DType::c128, "NN", m, 4096, 8192), h100());
    ASSERT_NE(plan.config.moduli, 0) << m;
    EXPECT_FALSE(plan.inner_config->swapped) << m;
    EXPECT_EQ(256 % plan.config.tile.m + 256 % plan.config.tile.n, 0) << "the guard's marks";
  }
}

TEST(Plan, ForcedFamilyIsRefusedWithTheReason) {
  const auto forced = [](Kernel kernel) {
    return dense_task(DType::f16, "NN", 64, 64, 64, {.kernel = kernel});
  };
  EXPECT_NE(refusal(forced(Kernel::hopper), describe_architecture("sm_89")).find("needs sm_90"),
            std::string::npos);
  EXPECT_NE(refusal(forced(Kernel::gemv), h100()).find("M = 1 or N = 1"), std::string::npos);
}

TEST(Plan, ForcedHopperAddsUnalignedIntegersToC) {
  const verify::Trial trial({.m = 107,
                             .n = 233,
                             .k = 311,
                             .input = DType::i8,
                             .output = DType::i32,
                             .a = {.transposed = true, .offset = 3},
                             .options = {.beta = 1, .kernel = Kernel::hopper}});
  EXPECT_EQ(make_plan(task_of(trial), h100()).config.family, Kernel::hopper);
}

TEST(Plan, AnUnfusedGateTakesOneProductsWorkspaceAndTheSumsOfBoth) {
  const Description& device = describe_architecture("sm_80");
  const verify::Case test{.m = 32, .n = 64, .k = 8192, .input = DType::f16, .output = DType::f32};
  const Task plain = task_of(verify::Trial(test));
  const Task gated = with_gate(plain);
  for (const Candidate& candidate : candidates(gated, device)) {
    const Plan one = make_plan(plain, device, candidate.config);
    const Plan both = make_plan(gated, device, candidate.config);
    EXPECT_EQ(both.steps.size(), 2 * one.steps.size() + 1) << describe(both);
    EXPECT_EQ(both.workspace_bytes, one.workspace_bytes + 2 * test.m * test.n * 4)
        << describe(both);
    EXPECT_TRUE(can_run(gated, device, candidate.config)) << describe(both);
    EXPECT_EQ(predict_us(gated, device, candidate.config), candidate.predicted_us);
  }
}

TEST(Plan, ALayersGateIsOneLaunchOnHopperAndEveryGateHasAPlan) {
  const Description& hopper = describe_architecture("sm_90");
  for (const Quantization weights : {Quantization{}, Quantization{4, 128}}) {
    for (const int m : {1, 16, 64, 2048}) {
      const Task task = with_gate(dense_task(DType::bf16, "NT", m, 14336, 4096, {}, 1, weights));
      EXPECT_EQ(make_plan(task, hopper).steps.size(), 1U) << m << " rows, " << weights.bits;
    }
    for (const char* layout : layouts) {
      for (const auto [m, n, k] :
           {std::array{1, 1, 1}, {5, 8, 3}, {9, 1, 8}, {8, 8, 8}, {7, 16, 70}}) {
        const Task task = with_gate(dense_task(DType::f16, layout, m, n, k, {}, 1, weights));
        EXPECT_NO_THROW(make_plan(task, hopper)) << layout << m << "x" << n << "x" << k;
      }
    }
  }
}

TEST(Plan, BlockScalesRefuseAKernelThatCannotApplyThem) {
  const auto forced = [](const Options& options) {
    const verify::Trial trial({.m = 1,
                               .n = 64,
                               .k = 512,
                               .input = DType::e4m3,
                               .scale_a = Scale::block,
                               .options = options});
    return refusal(task_of(trial), h100());
  };
  EXPECT_EQ(forced({}), "");
  EXPECT_NE(forced({.kernel = Kernel::gemv}).find("no block scales"), std::string::npos);
  EXPECT_NE(forced({.tile = Tile{32, 32, 96, 2}}).find("must divide 128"), std::string::npos);
}

TEST(Plan, BatchInvarianceAndFmaLeaveOneMethod) {
  for (const int m : {1, 16, 4096}) {
    for (const Candidate& candidate : candidates(
             dense_task(DType::bf16, "NT", m, 256, 16384, {.batch_invariant = true}), h100())) {
      EXPECT_TRUE(candidate.config.splits == 1 && candidate.config.family != Kernel::gemv)
          << to_string(candidate.config);
    }
  }
  for (const Options& options :
       {Options{.precision = Precision::fma}, Options{.batch_invariant = true}}) {
    for (const Candidate& candidate :
         candidates(dense_task(DType::f32, "NT", 4096, 4096, 4096, options), h100())) {
      EXPECT_EQ(candidate.config.family, Kernel::portable);
    }
  }
}

TEST(Plan, EveryCandidateFitsTheDeviceAndTheWorkspaceLimit) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  const auto side = [&] {
    return static_cast<int>(std::exp2(std::uniform_real_distribution(0.0, 14.0)(random)));
  };
  for (int i = 0; i < 300; ++i) {
    const DType dtype = i % 3 == 0 ? DType::f32 : DType::f16;
    const Task task = dense_task(dtype, layouts.at(i % 4), side(), side(), side(),
                                 {.precision = i % 2 == 0 ? Precision::full : Precision::tf32});
    for (const Candidate& candidate : candidates(task, h100())) {
      const Plan plan = make_plan(task, h100(), candidate.config);
      const bool is_bf16x3 =
          dtype == DType::f32 && i % 2 == 0 && candidate.config.family == Kernel::hopper;
      ASSERT_LE(plan.workspace_bytes, workspace_limit(task.problem) * (is_bf16x3 ? 2 : 1))
          << describe(plan);
      ASSERT_GT(candidate.predicted_us, 0);
      ASSERT_EQ(parse_config(to_string(candidate.config)), candidate.config);
      for (const Step& step : plan.steps) {
        ASSERT_LE(step.launch.shared_bytes, h100().shared_bytes_per_block) << describe(plan);
        ASSERT_EQ(step.launch.blocks[0] % step.launch.cluster, 0U) << describe(plan);
      }
    }
  }
}

TEST(Plan, LaunchesForMoreThanTwoToThe31ElementsAreWithinEachMakersLimits) {
  constexpr std::int64_t huge = (std::int64_t{1} << 31) + 9;
  const std::array<std::int64_t, 4> shapes[] = {{1, 50'000, 50'000, 50'000},
                                                {1, huge, 2, 2},
                                                {1, 2, huge, 2},
                                                {1, 2, 2, huge},
                                                {1, 1, huge, 1},
                                                {1, 1, 1, huge},
                                                {1, 1, 65'537, 32'771},
                                                {huge, 1, 1, 2},
                                                {huge, 2, 2, 2},
                                                {100'000, 160, 160, 160}};
  for (const Description& device : known_architectures()) {
    for (const auto& [batch, m, n, k] : shapes) {
      for (const char* layout : layouts) {
        const Task task = dense_task(DType::f16, layout, m, n, k, {}, batch);
        if (device.backend == Backend::hip && m * n == 2 * huge) {
          EXPECT_TRUE(refusal(task, device).ends_with("fewer than 2^32; make several calls"));
          continue;
        }
        const Plan plan = make_plan(task, device);
        SCOPED_TRACE(testing::Message() << device.arch << " " << layout << " " << batch << "x" << m
                                        << "x" << n << "x" << k << ": " << describe(plan));
        for (const Step& step : plan.steps) {
          const auto [x, y, z] = step.launch.blocks;
          EXPECT_TRUE(x >= 1 && x < 1U << 31 && y >= 1 && y <= 65535 && z >= 1 && z <= 65535);
        }
      }
    }
  }
}

TEST(Plan, SweepingMCompilesAtMostSixteenKernels) {
  for (const auto& [n, k] : {std::pair{4096, 4096},
                             {6144, 4096},
                             {28672, 4096},
                             {4096, 14336},
                             {768, 768},
                             {3072, 768},
                             {1023, 511}}) {
    for (const char* layout : {"NT", "NN"}) {
      std::set<std::string> kernels;
      for (int m = 1; m <= 4096; ++m) {
        for (const Step& step : make_plan(dense_task(DType::bf16, layout, m, n, k), h100()).steps)
          kernels.insert(step.kernel.text);
      }
      EXPECT_LE(kernels.size(), 16U) << layout << " " << n << "x" << k;
    }
  }
}

TEST(Plan, OnlyTheHopperKernelsBriefHelpersGiveUpL1) {
  const auto gives_up = [](const Task& task, std::size_t step) {
    const Plan plan = make_plan(task, h100());
    EXPECT_EQ(plan.steps.size(), 2U) << describe(plan);
    return plan.steps.at(step).kernel.prefers_shared_memory;
  };
  EXPECT_TRUE(gives_up(dense_task(DType::f16, "NT", 1023, 1023, 1023), 0));
  EXPECT_FALSE(gives_up(dense_task(DType::f16, "NT", 4095, 4095, 4095), 0));
  EXPECT_TRUE(
      gives_up(dense_task(DType::f16, "NT", 128, 128, 65536, {.kernel = Kernel::hopper}), 1));
  EXPECT_FALSE(gives_up(dense_task(DType::f16, "NN", 1, 128, 1 << 20), 1));
}

TEST(Plan, DoesNotDependOnEarlierPlans) {
  const Task plain = dense_task(DType::bf16, "NN", 16, 4099, 4096);
  Task broadcast = plain;
  broadcast.problem.a.row_stride = 0;
  std::string alone;
  std::thread([&] { alone = describe(make_plan(plain, h100())); }).join();
  make_plan(broadcast, h100());
  EXPECT_EQ(describe(make_plan(plain, h100())), alone);
}

TEST(Plan, ALayersKernelSetDoesNotDependOnTheEpilogueThatCameFirst) {
  const auto set_after = [](const Task& first, const Task& then, const Description& device) {
    std::vector<Variant> set;
    std::thread([&] {
      kernel_set_for(first, device, portable_family, 10);
      set = kernel_set_for(then, device, portable_family, 10);
    }).join();
    return set;
  };
  for (const char* arch : {"sm_75", "sm_89", "gfx950"}) {
    for (const int n : {768, 4096, 11008}) {
      const Description& device = describe_architecture(arch);
      const Task plain = dense_task(DType::bf16, "NT", 64, n, 1024);
      const Task fused =
          dense_task(DType::bf16, "NT", 64, n, 1024, {.activation = Activation::relu});
      EXPECT_TRUE(set_after(fused, plain, device) == set_after(plain, plain, device))
          << arch << " " << n;
    }
  }
}

TEST(Divisor, IsExactBelowTwoToThe31) {
  constexpr std::uint32_t largest = 0x7fffffff;
  for (const std::uint32_t value : {1U, 2U, 3U, 7U, 132U, 65537U, 1U << 30, largest}) {
    const Divisor by = divisor_of(value);
    for (const std::uint32_t number :
         {0U, value - 1, value, largest / value * value - 1, largest}) {
      EXPECT_EQ(((std::uint64_t{number} * by.multiplier >> 32) + number) >> by.shift,
                number / value);
    }
  }
}

}  // namespace
}  // namespace tilemul::gpu
