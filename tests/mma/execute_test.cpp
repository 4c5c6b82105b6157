#include "mma/execute.hpp"

#include <gtest/gtest.h>

#include <map>

#include "mma/catalogue.hpp"
#include "mma/shared_data.hpp"
#include "tilemul/error.hpp"

namespace tilemul::mma {
namespace {

using Bits = std::vector<std::uint64_t>;

Bits from_hex(const test::Row& words) {
  Bits bits;
  for (const std::string& word : words) bits.push_back(std::stoull(word, nullptr, 16));
  return bits;
}

// Element (0, 0) of a dense instruction whose other inputs are zero, by way of its registers.
std::uint64_t first_element(const Instruction& instruction, const Bits& a, const Bits& b,
                            std::uint64_t c) {
  const auto pack = [](const Layout& layout, const Bits& values) {
    std::vector<std::uint32_t> registers(layout.words());
    const Packing packing(layout);
    for (std::size_t i = 0; i < values.size(); ++i) packing.write(registers, i, values[i]);
    return registers;
  };
  Executor executor(instruction);
  executor.load(pack(instruction.a.layout, a), pack(instruction.b.layout.transposed(), b));
  return executor.accumulate(0, c);
}

std::string recorded_instruction(const std::string& gpu, const std::string& in,
                                 const std::string& out, int k) {
  const std::string types = "." + out + "." + in + "." + in;
  if (gpu == "V100") return "mma.sync.aligned.m8n8k4.row.col" + types + "." + out;
  if (gpu == "H100" && k == 32 && out == "f32")
    return "wgmma.mma_async.sync.aligned.m64n8k32" + types;
  return "mma.sync.aligned.m16n8k" + std::to_string(k) + ".row.col" + types + "." + out;
}

TEST(Execute, ReproducesTheNvidiaRecordings) {
  const std::map<std::string, std::string> archs{{"V100", "sm_70"},
                                                 {"A100", "sm_80"},
                                                 {"Ada", "sm_89"},
                                                 {"H100", "sm_90"},
                                                 {"B200", "sm_100"}};
  const auto files = test::shared_table("mma-vectors/index.csv");
  if (files.empty()) GTEST_SKIP() << "no recordings in " TILEMUL_SHARED_DATA;
  for (const test::Row& file : files) {  // file, gpu, in_type, out_type, k, rows
    const int k = std::stoi(file[4]);
    const Instruction& instruction =
        instruction_named(recorded_instruction(file[1], file[2], file[3], k), archs.at(file[1]));
    EXPECT_LE(instruction.arithmetic.evidence, Evidence::recorded) << file[0];
    int matches = 0;
    for (const test::Row& row : test::shared_table("mma-vectors/" + file[0])) {
      const Bits bits = from_hex(row);  // a, b, c, d
      const std::uint64_t d = first_element(instruction, {bits.begin(), bits.begin() + k},
                                            {bits.begin() + k, bits.end() - 2}, bits.end()[-2]);
      matches += d == bits.back() ? 1 : 0;
    }
    EXPECT_EQ(matches, std::stoi(file[5])) << file[0];
  }
}

// `v_dot2` is no matrix instruction, but it is the step that WMMA repeats.
std::uint64_t one_step(const Instruction& wmma, const Bits& a, const Bits& b, std::uint64_t c) {
  const auto numbers = [&](const Bits& bits) {
    return std::array{decode(wmma.a.format, bits[0]), decode(wmma.a.format, bits[1])};
  };
  return accumulate(wmma.arithmetic, f32, numbers(a), numbers(b), c);
}

TEST(Execute, ReproducesTheAmdRecordings) {
  const auto rows = test::shared_table("mma-vectors/amd_transcribed.csv");
  if (rows.empty()) GTEST_SKIP() << "no recordings in " TILEMUL_SHARED_DATA;
  for (const test::Row& row : rows) {  // arch, instruction, in_type, k, a, b, c, d
    const bool is_step = row[1].starts_with("v_dot2");
    const Instruction& instruction =
        instruction_named(is_step ? "v_wmma_f32_16x16x16_" + row[2] : row[1], row[0]);
    const Bits sums = from_hex({row[6], row[7]});
    EXPECT_EQ((is_step ? one_step : first_element)(instruction, from_hex(test::split(row[4], ' ')),
                                                   from_hex(test::split(row[5], ' ')), sums[0]),
              sums[1])
        << testing::PrintToString(row);
  }
}

TEST(Execute, RefusesRegistersOfTheWrongSize) {
  std::vector<std::uint32_t> eight(8);
  const std::vector<std::uint32_t> seven(7);
  EXPECT_THROW(execute(instruction_named("vfmadd231ps", "avx2"), seven, eight, eight, eight),
               Error);
}

}  // namespace
}  // namespace tilemul::mma
