// AMX's kernels, on processors that have all else that they need.
#include <array>

#include "cpu/amx_model.hpp"
#include "cpu/support.hpp"

#if defined(__x86_64__) && defined(__linux__)

namespace tilemul::cpu {
namespace {

class ModelledAmx : public testing::Test {
 protected:
  void SetUp() override {
    if (supported_instruction_sets().front() != &avx512_bf16_kernels)
      GTEST_SKIP() << "the model needs AVX-512's BF16 and VNNI, and no AMX";
  }

  static std::string result_on(const InstructionSet& isa, const Case& test) {
    const Trial trial(test);
    const std::int64_t before = AmxModel::multiplications();
    multiply({&isa, small_l2_bytes, intel_profile()}, trial);
    EXPECT_EQ(trial.judge(), "") << describe(test);
    EXPECT_EQ(AmxModel::multiplications() > before, &isa == &amx_kernels) << describe(test);
    return bits_of(trial.c().view());
  }

  AmxModel model_;
};

TEST_F(ModelledAmx, MultipliesBf16AndI8) {
  for (const auto& [m, n, k] : {std::array{17, 33, 65}, {64, 49, 130}, {48, 32, 31}}) {
    result_on(amx_kernels, {.m = m, .n = n, .k = k, .input = DType::bf16});
    result_on(amx_kernels, {.m = m, .n = n, .k = k, .input = DType::i8, .output = DType::i32});
  }
}

TEST_F(ModelledAmx, MultipliesQuantisedBf16) {
  Case test{.m = 19, .n = 41, .k = 161, .input = DType::bf16, .bits = 4};
  result_on(amx_kernels, test);
  test.bits = 0;
  for (const WeightFormat format : verify::named_formats()) {
    test.format = format;
    result_on(amx_kernels, test);
  }
}

TEST_F(ModelledAmx, Int8ActivationsGiveTheBitsOfVnni) {
  constexpr std::array heights{16, 17, 32, 51};
  int turn = 0;
  for (Case test : integer_formats({.n = 13, .k = 300, .options = {.threads = 2}})) {
    test.m = heights.at(turn++ % heights.size());
    EXPECT_EQ(result_on(amx_kernels, test), result_on(avx512_bf16_kernels, test)) << describe(test);
  }
}

}  // namespace
}  // namespace tilemul::cpu

#endif
