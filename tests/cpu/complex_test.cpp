// Complex products, and those of a matrix and its own transpose.
#include <complex>

#include "cpu/support.hpp"
#include "gpu/method_cases.hpp"

namespace tilemul::cpu {
namespace {

using Complex = EachIsa;

Case next_complex(RandomCases& random, std::int64_t products) {
  Case test = random.next(products);
  test.input = random.below(2) == 0 ? DType::c64 : DType::c128;
  test.output.reset();
  test.a.conjugate = random.below(3) == 0;
  test.b.conjugate = random.below(3) == 0;
  test.options.alpha_imag = random.below(3) == 0 ? 1.5 : 0;
  test.options.beta_imag = random.below(4) == 0 ? -1 : 0;
  return test;
}

TEST_P(Complex, RandomProductsAreRight) {
  RandomCases random(21);
  std::vector<Case> cases = complex_cases(DType::c128);
  cases.push_back({.m = 9, .n = 10, .k = 70001, .input = DType::c64, .options = complex_scalars});
  cases.push_back({.m = 2, .n = 70001, .k = 3, .input = DType::c64, .b = {.conjugate = true}});
  for (int i = 0; i < sample_size(80); ++i) cases.push_back(next_complex(random, 1 << 19));
  for (const Case& test : cases) {
    ASSERT_TRUE(is_right(machine(small_l2_bytes), test));
  }
}

TEST_P(Complex, BitsDoNotDependOnThreads) {
  RandomCases random(22);
  for (int i = 0; i < sample_size(15); ++i) {
    Case test = next_complex(random, 1 << 21);
    const std::string bits = result_of(test);
    test.options.threads += 2;
    ASSERT_TRUE(result_of(test) == bits) << describe(test);
  }
}

TEST_P(Complex, ARowsBitsMayBeMadeItsOwn) {
  for (const int n : {1, 40}) {
    const Trial trial({.m = 30,
                       .n = n,
                       .k = 300,
                       .input = DType::c64,
                       .c = {.transposed = true},
                       .options = {.batch_invariant = true}});
    Call call = trial.call();
    multiply(machine(), call);
    call.a.rows = call.c.rows = 1;
    const std::string among_others = bits_of(call.c);
    multiply(machine(), call);
    EXPECT_TRUE(bits_of(call.c) == among_others) << n;
  }
}

TEST_P(Complex, AProductWithItsOwnTransposeIsMirrored) {
  std::vector<Case> cases = symmetric_cases(emulated() ? 64 : 203, 530);
  cases.push_back({.m = 50, .n = 50, .k = 40000, .input = DType::f64, .b_is_a_transposed = true});
  for (Case& test : cases) {
    test.options.threads = 1 + test.m % 3;
    const Trial trial(test);
    multiply(machine(small_l2_bytes), trial);
    ASSERT_EQ(trial.judge(), "") << describe(test);
    test.options.threads = 4;
    EXPECT_TRUE(result_of(test) == bits_of(trial.c().view())) << describe(test);
  }
  EXPECT_TRUE(repays_mirroring({machine(), 1, false}, make_problem(Trial(cases[1]).call())) ||
              emulated());
}

INSTANTIATE_TEST_SUITE_P(On, Complex, testing::ValuesIn(supported_instruction_sets()), isa_name);

TEST(ComplexCalls, TakeStandardTypesAtThePartsAlignment) {
  using Z = std::complex<double>;
  alignas(16) std::array<double, 9> memory{0, 1, 2, 3, 4};
  auto* z = reinterpret_cast<Z*>(&memory[1]);
  matmul(row_major(z, 1, 2).conjugated(), row_major(z, 2, 1), row_major(z + 2, 1, 1),
         {.alpha = 0, .alpha_imag = 2});
  EXPECT_EQ(z[2], Z(0, 60));
}

TEST(ComplexCalls, AWorkspaceForOperandsThatAreApartServesForATranspose) {
  const Case test{.m = 300, .n = 300, .k = 700, .b = {.transposed = true}};
  Case own = test;
  own.b_is_a_transposed = true;
  const Trial apart(test);
  const Trial together(own);
  std::vector<char> workspace(workspace_size(apart.call().a, apart.call().b, apart.call().c));
  const Call call = together.call();
  matmul(call.a, call.b, together.c().view(), {.workspace = {workspace.data(), workspace.size()}});
  EXPECT_EQ(together.judge(), "");
}

}  // namespace
}  // namespace tilemul::cpu
