// A plan is `matmul` with other addresses, so that is what it is held to.
#include <gtest/gtest.h>

#include <array>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "core/views.hpp"
#include "cpu/support.hpp"
#include "refusals.hpp"

namespace tilemul {
namespace {

// With `data` at the first element, as most callers have it.
ConstView without_offset(ConstView view) {
  view.data = static_cast<const char*>(view.data) + std::exchange(view.byte_offset, 0);
  return view;
}

// The plan is made on other memory than it runs on, and must leave that as it is.
void expect_bits_of_matmul(const verify::Case& test, bool has_offsets) {
  const verify::Trial usual(test);
  const verify::Trial planned(test);
  const auto call_of = [&](const verify::Trial& trial) {
    Call call = trial.call();
    for (ConstView* view : {&call.a, &call.b, &call.c}) {
      if (!has_offsets) *view = without_offset(*view);
    }
    if (test.in_place) call.options.residual = call.c;
    return call;
  };
  const Call first = call_of(usual);
  const Call second = call_of(planned);
  const std::string before = cpu::bits_of(first.c);
  const MatmulPlan plan(first.a, first.b, first.c, first.options);
  plan.run(second.a.data, second.b.data, writable(second.c).data);
  ASSERT_TRUE(cpu::bits_of(first.c) == before) << describe(test);
  ASSERT_EQ(planned.judge(), "") << describe(test);
  matmul(first.a, first.b, writable(first.c), first.options);
  ASSERT_TRUE(cpu::bits_of(second.c) == cpu::bits_of(first.c)) << describe(test);
}

TEST(MatmulPlans, GiveTheBitsOfMatmulForTinyProducts) {
  cpu::RandomCases random(20);
  for (int i = 0; i < cpu::sample_size(800) && !HasFailure(); ++i) {
    verify::Case test = random.next(20'000);
    test.input = i % 2 == 0 ? DType::f32 : DType::f64;
    test.output.reset();
    test.values = verify::Values::normal;
    expect_bits_of_matmul(test, i % 16 < 2);
  }
}

TEST(MatmulPlans, TakeEveryKindOfProduct) {
  cpu::RandomCases random(21);
  for (int i = 0; i < cpu::sample_size(100) && !HasFailure(); ++i) {
    const verify::Case test = random.next_layer(200'000);
    if (test.groups == 0) expect_bits_of_matmul(test, i % 2 == 0);
  }
  expect_bits_of_matmul({.m = 0, .n = 3, .k = 3}, false);
  expect_bits_of_matmul({.m = 3, .n = 3, .k = 0, .options = {.beta = 2}}, false);
  expect_bits_of_matmul({.m = 4, .n = 4, .k = 4, .batch = 2000, .options = {.threads = 3}}, false);
}

TEST(MatmulPlans, MoveAResidualThatIsC) {
  expect_bits_of_matmul({.m = 5, .n = 6, .k = 7, .residual = DType::f32, .in_place = true}, false);
}

// C slides over each input, from just clear of one end to just clear of the other.
TEST(MatmulPlans, TakeACThatOverlapsAnInput) {
  for (const int side : {3, 9}) {
    const int size = side * side;
    std::vector<double> start(7 * size);
    std::iota(start.begin(), start.end(), 0.1);
    for (const bool by_columns : {false, true}) {
      const auto view = [&](double* data) {
        return by_columns ? col_major(data, side, side) : row_major(data, side, side);
      };
      const Options options{.beta = 1};
      const MatmulPlan plan(view(&start[0]), view(&start[size]), view(&start[2 * size]), options);
      for (int c = 0; c <= 6 * size; ++c) {
        std::vector<double> usual = start;
        std::vector<double> planned = start;
        matmul(view(&usual[size]), view(&usual[5 * size]), view(&usual[c]), options);
        plan.run(&planned[size], &planned[5 * size], &planned[c]);
        ASSERT_EQ(planned, usual) << "side " << side << ", c at " << c;
      }
    }
  }
}

TEST(MatmulPlans, RefuseWhatMatmulRefuses) {
  std::array<double, 10> input{1, 2, 3};
  std::array<double, 10> output{};
  const View x = row_major(input.data(), 3, 3);
  const View y = row_major(output.data(), 3, 3);
  expect_error([&] { MatmulPlan(x, row_major(input.data(), 2, 3), y); }, "a's columns must equal");
  expect_error([&] { MatmulPlan(x, x, y, {.kernel = Kernel::hopper}); }, "the device is the CPU");

  const MatmulPlan plan(x, x, y);
  for (int operand = 0; operand < 3; ++operand) {
    std::array<void*, 3> data{x.data, x.data, y.data};
    const std::string name = std::string("matmul: ") + "abc"[operand];
    data[operand] = static_cast<char*>(data[operand]) + sizeof(float);
    expect_error([&] { plan.run(data[0], data[1], data[2]); }, name);
    data[operand] = nullptr;
    expect_error([&] { plan.run(data[0], data[1], data[2]); }, name);
  }
  EXPECT_EQ(output, (std::array<double, 10>{}));
}

// The larger product packs B in its workspace, which the threads then have in common.
TEST(MatmulPlans, RunOnSeveralThreadsAtOnce) {
  for (const int side : {6, 150}) {
    std::vector<float> a(side * side, 1);
    const auto view = [&](std::vector<float>& x) { return row_major(x.data(), side, side); };
    std::vector<float> unused = a;
    Options options{.threads = 1};
    std::vector<char> workspace(
        workspace_size(view(a), view(a).transposed(), view(unused), options));
    ASSERT_EQ(workspace.empty(), side == 6);
    options.workspace = {workspace.data(), workspace.size()};
    const MatmulPlan plan(view(a), view(a).transposed(), view(unused), options);

    std::array<bool, 3> right{true, true, true};
    std::vector<std::thread> threads;
    threads.reserve(right.size());
    for (std::size_t t = 0; t < right.size(); ++t) {
      threads.emplace_back([&, t] {
        const std::vector<float> b(a.size(), static_cast<float>(t));
        const std::vector<float> expected(a.size(), static_cast<float>(t * side));
        for (int run = 0; run < cpu::sample_size(12); ++run) {
          std::vector<float> c(a.size(), -1);
          plan.run(a.data(), b.data(), c.data());
          right[t] = right[t] && c == expected;
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    EXPECT_EQ(right, (std::array{true, true, true})) << "side " << side;
  }
}

}  // namespace
}  // namespace tilemul
