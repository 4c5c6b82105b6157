// The passes of complex products, triangles and residues, around the portable kernel.
#include <gtest/gtest.h>

#include <cmath>

#include "core/elements.hpp"
#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"
#include "gpu/method_cases.hpp"
#include "verify/accuracy.hpp"

namespace tilemul::emulator {
namespace {

using gpu::ComplexForm;
using gpu::Config;

bool has_residues(const Config& config) { return config.moduli != 0; }

using Methods = testing::TestWithParam<const char*>;

TEST_P(Methods, ComplexProductsAreRightInEachForm) {
  for (const verify::Case& test : sample(complex_cases(DType::c64), 1)) {
    std::vector<ComplexForm> forms;
    const Wanted is_new = [&](const Config& x) {
      return std::ranges::count(forms, x.complex) == 0 &&
             forms.emplace_back(x.complex) == x.complex;
    };
    for (std::size_t tried = 0; forms.size() == tried; ++tried) {
      const std::string failure = emulate(verify::Trial(test), GetParam(), {}, is_new);
      EXPECT_TRUE(failure.empty() || (tried != 0 && forms.size() == tried))
          << describe(test) << failure;
    }
  }
}

TEST_P(Methods, ATriangleIsMirrored) {
  for (const verify::Case& test : sample(symmetric_cases(72, 20), 1)) {
    if (part_type(test.input) == DType::f64 && GetParam() == std::string("metal")) continue;
    EXPECT_EQ(emulate(verify::Trial(test), GetParam(), {}, &Config::triangular), "")
        << describe(test);
  }
}

INSTANTIATE_TEST_SUITE_P(On, Methods, testing::Values("gfx1100", "metal"), arch_name);

// Plain arithmetic would err by several units in the last place.
TEST(Residues, AreRightToTheLastPlace) {
  for (const verify::Case& test : sample(residue_cases(), 1)) {
    const verify::Trial trial(test);
    const char* arch = test.a.transposed ? "gfx942" : "sm_89";
    const Wanted wanted = [&](const Config& x) {
      return has_residues(x) && x.triangular == test.b_is_a_transposed;
    };
    EXPECT_EQ(emulate(trial, arch, {}, wanted), "") << describe(test);
    if (reads_c(test.options) || test.bias) continue;
    EXPECT_LT(verify::measure_accuracy(trial.call()).relative_error, 0x1p-53) << describe(test);
  }
}

TEST(Residues, LeaveToPlainArithmeticWhatTheyCannotHold) {
  for (const int rows : all_in_ci(std::vector{1, 150})) {
    const verify::Trial trial({.m = 150, .n = 66, .k = 131, .input = DType::f64});
    for (int i = 0; i < rows; ++i) {
      store_element(DType::f64, element_address(trial.a().view(), 0, i, 7),
                    i % 2 == 0 ? 1e20 : INFINITY);
      store_element(DType::f64, element_address(trial.b().view(), 0, 7, i % 66), 1e-20);
    }
    EXPECT_EQ(emulate(trial, "sm_89", {}, has_residues), "") << rows;
  }
}

}  // namespace
}  // namespace tilemul::emulator
