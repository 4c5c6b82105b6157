// What the planner chooses, for any cache and profile.
#include "cpu/support.hpp"

namespace tilemul::cpu {
namespace {

// Planning reads no element.
Problem shape(DType type, int64_t m, int64_t n, int64_t k, int layout, double beta = 0) {
  alignas(8) static char nothing;
  const auto view = [&](int64_t rows, int64_t cols, int bit) {
    return (layout & bit) != 0 ? col_major(type, &nothing, rows, cols)
                               : row_major(type, &nothing, rows, cols);
  };
  return make_problem(view(m, k, 2), view(k, n, 1), view(m, n, 4), {.beta = beta});
}

TEST(Plan, WorkspaceIsBoundedAndThreadsDoNotChangeTheSums) {
  RandomCases random(5);
  const auto side = [&] { return 1 + int64_t{random.below(2 << random.below(26))}; };
  for (int i = 0; i < sample_size(20000); ++i) {
    const Problem p =
        shape(all_types[random.below(4)], side(), side(), side(), random.below(8), random.below(2));
    const Machine machine{Host::machine().isa, int64_t{1} << (17 + random.below(8)),
                          any_profile(i)};
    const bool batch_invariant = random.below(4) == 0;
    const Plan alone = make_plan(p, machine, 1, batch_invariant);
    const Plan plan = make_plan(p, machine, 1 + random.below(128), batch_invariant);
    const auto where = [&] {
      return testing::Message() << p.m << "x" << p.n << "x" << p.k << "\n" << describe(plan, p);
    };
    ASSERT_LT(alone.scratch_bytes, most_scratch_bytes) << where();
    ASSERT_LT(plan.scratch_bytes / plan.threads, most_scratch_bytes) << where();
    ASSERT_TRUE(plan.method == alone.method && plan.transposed == alone.transposed &&
                plan.slice_k == alone.slice_k && plan.blocking.dot_k == alone.blocking.dot_k)
        << where();
  }
}

TEST(Plan, PacksOnlyWhatIsReadOftenAndNotInCache) {
  const Machine machine{Host::machine().isa, 1 << 20, default_profile()};
  const auto method = [&](int64_t m, int64_t n, int64_t k, int layout) {
    return make_plan(shape(DType::f32, m, n, k, layout), machine).method;
  };
  EXPECT_TRUE(make_plan(shape(DType::f32, 8, 8, 8, 0), machine).tiny);
  EXPECT_EQ(method(128, 128, 128, 0), Method::resident);
  EXPECT_EQ(method(2048, 2048, 2048, 0), Method::packed);
  EXPECT_EQ(method(16, 4096, 4096, 0), Method::streamed);
  EXPECT_EQ(method(1, 4096, 4096, 0), Method::axpy);
  EXPECT_EQ(method(4096, 1, 4096, 0), Method::dot);
  const Plan weights = make_plan(shape(DType::f32, 64, 4096, 4096, 1), machine);
  EXPECT_TRUE(weights.transposed && !weights.pack_a) << "x @ w.T should read w where it lies";
}

TEST(Plan, TransposesForANarrowBOnlyWhereTheIdleLanesRepayIt) {
  const Machine machine{Host::machine().isa, 1 << 20, default_profile()};
  EXPECT_TRUE(make_plan(shape(DType::f32, 77, 3, 17, 2), machine).tiny);
  const Plan large = make_plan(shape(DType::f32, 96, 2, 200, 2), machine);
  EXPECT_TRUE(!large.tiny && large.transposed);
}

TEST(Plan, KeepsStreamedRowsWithinIntelsCacheSets) {
  const Machine machine{Host::machine().isa, 2 << 20, intel_profile()};
  for (const int64_t power : {4096, 8192, 16384}) {
    for (const int64_t n : {power - 1, power, power + 4}) {
      const Plan plan = make_plan(shape(DType::f32, 16, n, 4096, 0), machine);
      EXPECT_LE(2 * plan.blocking.kc * power * 4, machine.l2_bytes) << n;
    }
  }
}

TEST(Plan, LeavesIntelsPrefetcherFewStreams) {
  const Machine machine{Host::machine().isa, 2 << 20, intel_profile()};
  const Plan plan = make_plan(shape(DType::f32, 8, 4000, 4000, 0), machine);
  EXPECT_TRUE(plan.prefetch || plan.blocking.kc <= 32) << plan.blocking.kc;
}

TEST(Plan, FindsWorkFor64Threads) {
  const Machine machine{Host::machine().isa, 1 << 20, default_profile()};
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{2048, 2048, 2048},
                                {64, 64, 1 << 18},
                                {16, 4096, 4096},
                                {1, 4096, 32000},
                                {1 << 18, 64, 64}}) {
    for (const int layout : {0, 1}) {
      const Problem p = shape(DType::f32, m, n, k, layout);
      const Plan plan = make_plan(p, machine, 64, false);
      const Blocking& b = plan.blocking;
      const int64_t tasks = plan.cooperative ? (b.slab_m / b.mc) * (b.group_n / b.nc)
                                             : plan.k_slices * m * n / (plan.sub_m * plan.sub_n);
      EXPECT_EQ(plan.threads, 64) << describe(plan, p);
      EXPECT_GE(tasks, 56) << m << "x" << n << "x" << k << "\n" << describe(plan, p);
    }
  }
}

}  // namespace
}  // namespace tilemul::cpu
