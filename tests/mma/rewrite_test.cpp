#include "mma/rewrite.hpp"

#include <gtest/gtest.h>

#include "emulator/emulator.hpp"
#include "mma/lower.hpp"
#include "peak/compare.hpp"
#include "peak/device_words.hpp"
#include "runtime/files.hpp"
#include "tilemul/error.hpp"

namespace tilemul::mma {
namespace {

const std::string include = "#include <metal_stdlib>\n";
const std::string signature =
    "int dmsh_hmma16816_f16(int l, int at, int a0, int a1, int a2, int a3, int b0, int b1,\n"
    "    thread const int& c0, const thread int &c1, thread int& d1, threadgroup uint (&s)[256])";

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

std::size_t count(const std::string& text, std::string_view part) {
  return (text.size() - replaced(text, part, "").size()) / part.size();
}

std::string refusal(const std::string& shader) {
  try {
    return rewrite_msl(shader).text;
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(Rewrite, ChangesNothingButTheBody) {
  const std::string before = include + "// " + signature.substr(0, 30) + ") {\n/* " + signature +
                             " { */\n#define X \\\n dmsh_hmma16816_f16() {\n" + signature + ";\n" +
                             signature + " /* } */ {";
  const std::string body =
      " if (l) { { } } // }\n const char c = '}'; /* { */ f(\"\\\"}\", 1'000); ";
  const std::string after = "}\nint g() { if (dmsh_hmma16816_f16(1)) { return 0; } }\n\xff";
  const std::string once = rewrite_msl(before + body + after).text;
  EXPECT_TRUE(once.starts_with(before));
  EXPECT_TRUE(once.ends_with("return int(tm_d0);\n" + after));
  EXPECT_EQ(count(once, "const char"), 0);
  EXPECT_EQ(count(once, "simdgroup_multiply_accumulate("), 4);
  EXPECT_EQ(rewrite_msl(once).text, once);
  EXPECT_EQ(rewrite_msl(replaced(before + body + after, "\n", "\r\n")).text,
            replaced(once, "\n", "\r\n"));
}

TEST(Rewrite, LeavesAShaderWithoutTheHelper) {
  for (const std::string& shader :
       {std::string(), signature + ";", "int my_" + signature.substr(4) + "{}"}) {
    EXPECT_EQ(rewrite_msl(shader).text, shader);
    EXPECT_EQ(rewrite_msl(shader).definitions, 0);
  }
}

TEST(Rewrite, AddsAMissingInclude) {
  EXPECT_EQ(rewrite_msl(signature + "{}").text, rewrite_msl(include + signature + "{}").text);
  EXPECT_TRUE(rewrite_msl(signature + "{\n" + include + "}").text.starts_with(include));
}

TEST(Rewrite, TakesAnotherHelperAndAvoidsItsNames) {
  const std::string shader =
      replaced(replaced(signature, default_helper, "hmma"), "int l,", "int tm_lane,");
  EXPECT_EQ(count(rewrite_msl(shader + "{}", "hmma").text, "ttm_lane = uint(tm_lane);"), 1);
  EXPECT_THROW(rewrite_msl(shader, "a b"), Error);
}

TEST(Rewrite, RefusesAnotherSignatureWithItsLine) {
  const auto with = [](std::string_view from, std::string_view to) {
    return refusal(include + replaced(signature + "{}", from, to));
  };
  EXPECT_EQ(with("thread int& d1", "int d1"),
            "line 3: parameter 11 of dmsh_hmma16816_f16 is 'int d1'; expected 'thread int& NAME'");
  EXPECT_TRUE(with("int a0", "float a0").starts_with("line 2: parameter 3 "));
  EXPECT_TRUE(with("[256]", "[255]").ends_with("with N at least 256"));
  EXPECT_TRUE(with("int a3, ", "")
                  .starts_with("line 2: dmsh_hmma16816_f16 has 11 parameters; expected 12"));
  EXPECT_TRUE(
      with("int dmsh", "void dmsh").starts_with("line 2: dmsh_hmma16816_f16 has another return"));
  EXPECT_TRUE(
      with("{}", "{{}").starts_with("line 3: the '{' of dmsh_hmma16816_f16 is never closed"));
}

TEST(Rewrite, RefusesUnbalancedBracesWithTheirLine) {
  EXPECT_TRUE(
      refusal(signature + "{ }\nreturn 0; }").starts_with("line 3: this '}' closes nothing"));
  // Here the body would seem to reach to the namespace's end, and take `f` with it.
  EXPECT_TRUE(refusal("namespace n {\n" + signature + "{ if (l) { }\nvoid f() {}\n}")
                  .starts_with("line 1: this '{' is never closed"));
  EXPECT_TRUE(refusal("#if X\n#endif\nvoid f() {").starts_with("line 3: this '{' is never"));
  const std::string branches = "#if X\nvoid f() {\n#else\nvoid g() {\n#endif\n}\n";
  EXPECT_EQ(rewrite_msl(branches + signature + "{}").definitions, 1);
}

TEST(Rewrite, RefusesToTakeAwayAPartOfAConditional) {
  EXPECT_TRUE(refusal(signature + "{\n#if X\n}\n#endif").starts_with("line 3: only a part of"));
  EXPECT_TRUE(refusal("#if X\n" + signature + "{\n#else\n}\n#endif").starts_with("line 4: only a"));
  EXPECT_EQ(rewrite_msl(signature + "{\n#if X\n{}\n#else\n#endif\n}").definitions, 1);
}

// With work that grew as the square of the length, or a recursion, these would not end.
TEST(Rewrite, TakesLinearTimeAndLittleStack) {
  const auto many = [](const std::string& part) {
    std::string text;
    for (int i = 0; i < 300'000; ++i) text += part;
    return text;
  };
  EXPECT_EQ(rewrite_msl(many("h(") + many(")"), "h").definitions, 0);
  EXPECT_EQ(rewrite_msl(many("h()[[") + many("]]"), "h").definitions, 0);
  EXPECT_EQ(rewrite_msl(many("\"\\")).definitions, 0);
  EXPECT_EQ(rewrite_msl(signature + many(" noexcept") + "{}").definitions, 1);
}

// The kernel `check` of a translated shader reads a0-a3, b0-b1 and c0-c1 of each lane together.
peak::Words run_shader(const std::string& shader, const peak::Operands& operands) {
  const std::size_t lanes = operands.c.size() / 2;
  peak::Words inputs;
  for (std::size_t lane = 0; lane < lanes; ++lane) {
    for (const peak::Words* words : {&operands.a, &operands.b, &operands.c}) {
      const auto registers =
          std::span(*words).subspan(lane * words->size() / lanes, words->size() / lanes);
      inputs.insert(inputs.end(), registers.begin(), registers.end());
    }
  }
  emulator::EmulatedGpu metal("metal");
  const peak::DeviceWords from(metal, inputs);
  const peak::DeviceWords to(metal, operands.c.size());
  gpu::Launch launch;
  launch.threads = 128;
  launch.blocks[0] = lanes / launch.threads;
  launch.buffers = {from.pointer(), to.pointer()};
  metal.launch(metal.load({"check", shader}), launch, nullptr);
  return to.read();
}

TEST(Rewrite, TranslatedShadersPassTheirCheckBeforeAndAfter) {
  const Instruction& hmma =
      lowerable_instruction("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16");
  const peak::Operands operands = peak::ordinary_operands(hmma, 64 * 4);
  peak::Operands minus_c = operands;  // What A B - (A B + C) comes to.
  std::fill(minus_c.a.begin(), minus_c.a.end(), 0);
  for (std::uint32_t& pair : minus_c.c) pair ^= 0x80008000;

  for (const std::string name : {"default", "stripped", "native_arrays", "by_value_two_calls"}) {
    const std::string original =
        read_file(TILEMUL_SHARED_DATA "/spirv-cross/" + name + ".metal").value_or("");
    if (original.empty()) GTEST_SKIP() << "no shaders in " TILEMUL_SHARED_DATA;
    const Rewritten rewritten = rewrite_msl(original);
    EXPECT_EQ(count(rewritten.text, "simdgroup_multiply_accumulate("), 4);
    for (const std::string& shader : {original, rewritten.text}) {
      const peak::Words d = run_shader(shader, operands);
      EXPECT_EQ(
          peak::compare_lowered(hmma, name.ends_with("calls") ? minus_c : operands, d).failure, "")
          << name;
    }
  }
}

TEST(Lower, EveryFunctionPassesItsCheck) {
  emulator::EmulatedGpu metal("metal");
  ASSERT_EQ(lowerable_instructions().size(), 6);
  for (const Instruction* instruction : lowerable_instructions()) {
    EXPECT_EQ(peak::check_lowering(metal, *instruction, 4).failure, "") << instruction->name;
  }
  EXPECT_THROW(lower("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"), Error);
}

TEST(Lower, TheCheckNoticesAMissingBarrierOrTranspose) {
  const auto check_without = [](std::string_view part) {
    emulator::EmulatedGpu metal(
        "metal", [&](std::string& text) { text.erase(text.find(part), part.size()); });
    return peak::check_lowering(metal, *lowerable_instructions()[0], 1).failure;
  };
  EXPECT_NE(check_without(", ulong2(0), true"), "");
  EXPECT_THROW(check_without("metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup);"),
               Error);
}

}  // namespace
}  // namespace tilemul::mma
