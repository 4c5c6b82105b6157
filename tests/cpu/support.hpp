// What the CPU tests share.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "core/problem.hpp"
#include "cpu/machine.hpp"
#include "cpu/plan.hpp"
#include "cpu/run.hpp"

#include "verify/trial.hpp"

namespace tilemul::cpu {

inline constexpr DType all_types[] = {DType::f64, DType::f32, DType::f16, DType::bf16};

// `quick` cases, or twenty times as many in a full run.
inline int sample_size(int quick) {
  return std::getenv("TILEMUL_TEST_FULL") != nullptr ? 20 * quick : quick;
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

// Runs a test once for each instruction set that this processor has.
class EachIsa : public testing::TestWithParam<const InstructionSet*> {
 protected:
  // With a small cache, small products already have several blocks.
  static Machine machine(std::int64_t l2_bytes = 1 << 20) { return {GetParam(), l2_bytes}; }
};

inline std::string isa_name(const testing::TestParamInfo<const InstructionSet*>& info) {
  const bool pairs = Machine{info.param}.kernels(DType::bf16).packed.depth > 1;
  return std::string(info.param->name) + (pairs ? "_bf16" : "");
}

}  // namespace tilemul::cpu
