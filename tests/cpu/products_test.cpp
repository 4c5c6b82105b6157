#include "cpu/support.hpp"

namespace tilemul::cpu {
namespace {

using verify::Case;
using verify::Trial;

class Products : public EachIsa {};
INSTANTIATE_TEST_SUITE_P(Cpu, Products, testing::ValuesIn(supported_instruction_sets()), isa_name);

TEST_P(Products, RandomCasesAreRight) {
  RandomCases cases(1);
  for (int i = 0; i < sample_size(400); ++i) {
    const Trial trial(cases.next(2'000'000));
    const std::int64_t l2_bytes = std::int64_t{8192} << cases.below(8);
    multiply(machine(l2_bytes), trial);
    ASSERT_EQ(trial.judge(), "") << describe(trial.test()) << ", L2 of " << l2_bytes;
  }
}

}  // namespace
}  // namespace tilemul::cpu
