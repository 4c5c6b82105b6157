// What the CPU tests share.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "core/elements.hpp"
#include "core/problem.hpp"
#include "cpu/machine.hpp"
#include "cpu/plan.hpp"
#include "cpu/run.hpp"

#include "verify/trial.hpp"

namespace tilemul::cpu {

inline constexpr std::array all_types{DType::f64, DType::f32, DType::f16, DType::bf16};

inline bool emulated() { return std::getenv("TILEMUL_TEST_EMULATED") != nullptr; }

// `quick` cases, or more in a full run. Emulated processors get fewer.
inline int sample_size(int quick) {
  const int cases = std::getenv("TILEMUL_TEST_FULL") != nullptr ? 10 * quick : quick;
  return emulated() ? (cases + 3) / 4 : cases;
}

// The product on another instruction set or cache than the host's.
inline void multiply(const Machine& machine, const ConstView& a, const ConstView& b, const View& c,
                     const Options& options) {
  const Problem problem = make_problem(a, b, c, options);
  if (problem.empty()) return;
  run(make_plan(problem, machine, std::max(options.threads, 1), options.batch_invariant), problem,
      options.workspace);
}

inline void multiply(const Machine& machine, const verify::Trial& trial) {
  multiply(machine, trial.a().view(), trial.b().view(), trial.c().view(), trial.test().options);
}

// A view's elements, dense and row-major, to compare bit for bit.
inline std::string bits_of(const ConstView& view) {
  std::string bits(view.batch * view.rows * view.cols * size_of(view.dtype), '\0');
  copy_elements(view, row_major(view.dtype, bits.data(), view.rows, view.cols).batched(view.batch));
  return bits;
}

// A shape and layout for each method, given a cache of `small_l2_bytes`.
inline constexpr std::int64_t small_l2_bytes = 64 << 10;
inline std::vector<verify::Case> cases_of_each_method(DType input) {
  constexpr verify::Storage t{.transposed = true};
  std::vector<verify::Case> cases{
      {.m = 7, .n = 5, .k = 3},
      {.m = 9, .n = 19, .k = 13, .b = t},
      {.m = 3, .n = 7, .k = 83, .b = t},
      {.m = 150, .n = 37, .k = 71},
      {.m = 3, .n = 531, .k = 67},
      {.m = 2, .n = 301, .k = 77},
      {.m = 15, .n = 299, .k = 141},
      {.m = 101, .n = 135, .k = 139},
      {.m = 67, .n = 71, .k = 141, .a = t, .b = t},
      {.m = 17, .n = 301, .k = 131, .b = t},
      {.m = 7, .n = 101, .k = 1301, .b = t},
      {.m = 1, .n = 203, .k = 1029},
      {.m = 1, .n = 13, .k = 17001, .b = t},
      {.m = 19, .n = 21, .k = 2051},
  };
  for (verify::Case& test : cases) test.input = input;
  return cases;
}

// Draws shapes, layouts, types and options from a seed.
class RandomCases {
 public:
  explicit RandomCases(unsigned seed) : random_(seed) {}

  int below(int count) { return static_cast<int>(random_() % count); }

  // With about `products` multiplications at most.
  verify::Case next(std::int64_t products) {
    verify::Case test;
    do {
      test.m = side();
      test.n = side();
      test.k = side();
      test.batch = below(5) == 0 ? 1 + below(9) : 1;
    } while ((test.m + 4) * (test.n + 4) * (test.k + 4) * test.batch > products);
    test.input = all_types[below(4)];
    test.f32_output = size_of(test.input) == 2 && below(2) == 0;
    test.a = storage(true);
    test.b = storage(true);
    test.c = storage(false);
    test.options.alpha = below(3) == 0 ? -0.5 : 1;
    test.options.beta = below(3) == 0 ? 2 : 0;
    test.options.batch_invariant = below(6) == 0;
    test.options.threads = 1 + below(4);
    test.values = below(2) == 0 ? verify::Values::normal : verify::Values::small_integers;
    test.seed = random_();
    return test;
  }

 private:
  std::int64_t side() { return 1 + below(2 << below(12)); }

  verify::Storage storage(bool input) {
    return {.transposed = below(input ? 2 : 4) == 0,
            .padding = below(3) == 0 ? below(20) : 0,
            .offset = below(16),
            .step = below(10) == 0 ? 2 : 1,
            .reversed = below(12) == 0,
            .broadcast = input && below(20) == 0,
            .shared = input && below(4) == 0};
  }

  std::mt19937 random_;
};

inline std::string isa_name(const testing::TestParamInfo<const InstructionSet*>& info) {
  const bool pairs = Machine{info.param}.kernels(DType::bf16).packed.depth > 1;
  return std::string(info.param->name) + (pairs ? "_bf16" : "");
}

// Runs a test once for each instruction set that this processor has.
class EachIsa : public testing::TestWithParam<const InstructionSet*> {
 protected:
  // With a small cache, small products already have several blocks.
  static Machine machine(std::int64_t l2_bytes = 1 << 20) { return {GetParam(), l2_bytes}; }
};

}  // namespace tilemul::cpu
