#include "peak/compare.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "mma/catalogue.hpp"
#include "mma/execute.hpp"
#include "mma/lower.hpp"
#include "peak/device_words.hpp"
#include "peak/sources.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::peak {
namespace {

bool is_tolerable(const mma::Instruction& instruction, std::uint64_t found,
                  std::uint64_t expected) {
  if (instruction.arithmetic.evidence == mma::Evidence::verified) return false;
  const double one = decode(instruction.c.format, found).value;
  const double other = decode(instruction.c.format, expected).value;
  if (instruction.arithmetic.is_exact()) return std::isnan(one) && std::isnan(other);
  const double size_of_sums = 2 * std::sqrt(instruction.k());
  return std::abs(one - other) <= rounding_slack(instruction) * size_of_sums;
}

template <class IsTolerable>
Comparison compare_with(const mma::Instruction& instruction, const Operands& operands,
                        const Words& d, const IsTolerable& tolerable) {
  Words model(d.size());
  mma::execute(instruction, operands.a, operands.b, operands.c, model);
  const mma::Packing packing(instruction.c.layout);
  const std::size_t words = instruction.c.layout.words();
  Comparison comparison{&instruction};
  for (std::size_t first = 0; first < d.size(); first += words) {
    for (std::size_t i = 0; i < packing.size(); ++i, ++comparison.results) {
      const std::uint64_t found = packing.read(std::span(d).subspan(first), i);
      const std::uint64_t expected = packing.read(std::span(model).subspan(first), i);
      if (found == expected) continue;
      ++comparison.differing;
      if (comparison.failure.empty() && !tolerable(found, expected)) {
        comparison.failure = concat("element ", i, " of case ", first / words, " is 0x", std::hex,
                                    found, " on the hardware and 0x", expected, " in the model");
      }
    }
  }
  return comparison;
}

// Launches a kernel that takes A, B, C and D, with one thread for each lane of each case.
Words run_cases(gpu::Driver& driver, const gpu::KernelSource& source, gpu::Launch launch,
                const Operands& operands) {
  const DeviceWords a(driver, operands.a);
  const DeviceWords b(driver, operands.b);
  const DeviceWords c(driver, operands.c);
  const DeviceWords d(driver, operands.c.size());
  launch.buffers = {a.pointer(), b.pointer(), c.pointer(), d.pointer()};
  driver.launch(driver.load(source), launch, nullptr);
  return d.read();
}

Comparison check_model(gpu::Driver& driver, const mma::Instruction& instruction) {
  const bool verified = instruction.arithmetic.evidence == mma::Evidence::verified;
  const Operands operands = comparison_operands(instruction, verified ? 1 << 20 : 1 << 13);
  return compare(instruction, operands, run_on_gpu(driver, instruction, operands));
}

}  // namespace

std::string Comparison::summary() const {
  if (lowered) return concat(instruction->name, ", lowered: ", results, " results");
  return concat(instruction->name, ": ", results - differing, " of ", results,
                " results equal the ", to_string(instruction->arithmetic.evidence), " model");
}

double rounding_slack(const mma::Instruction& instruction) {
  if (instruction.arithmetic.is_exact()) return 0;
  // Makers keep as few as 13 bits of a sum of 8-bit floats, and round several times on the way.
  const int kept_bits = instruction.a.format.bits <= 8 ? 13 : mma::f64.fraction_bits;
  return 8 * mma::power_of_two(-std::min(instruction.c.format.fraction_bits, kept_bits));
}

Operands comparison_operands(const mma::Instruction& instruction, std::int64_t results) {
  const std::int64_t per_case = instruction.m() * instruction.n() * instruction.products();
  const auto cases = static_cast<int>(std::max(ceil_div(results, per_case), hostile_kinds));
  return instruction.arithmetic.is_exact() ? hostile_operands(instruction, 0, cases)
                                           : ordinary_operands(instruction, cases);
}

Words run_on_gpu(gpu::Driver& driver, const mma::Instruction& instruction,
                 const Operands& operands) {
  gpu::Launch launch;
  launch.blocks[0] = operands.c.size() / instruction.c.layout.words();
  launch.threads = instruction.lanes();
  launch.shared_bytes = probe_shared_bytes(instruction);
  return run_cases(driver, once_source(instruction), launch, operands);
}

Comparison compare(const mma::Instruction& instruction, const Operands& operands, const Words& d) {
  return compare_with(instruction, operands, d, [&](std::uint64_t found, std::uint64_t expected) {
    return is_tolerable(instruction, found, expected);
  });
}

Comparison compare_lowered(const mma::Instruction& instruction, const Operands& operands,
                           const Words& d) {
  Comparison comparison = compare_with(
      instruction.idealised(), operands, d, [&](std::uint64_t found, std::uint64_t expected) {
        const double exact = decode(instruction.c.format, expected).value;
        return std::abs(decode(instruction.c.format, found).value - exact) <=
               0.01 + 0.004 * std::abs(exact);
      });
  comparison.instruction = &instruction;
  comparison.lowered = true;
  return comparison;
}

Comparison check_lowering(gpu::Driver& driver, const mma::Instruction& instruction, int blocks) {
  const int groups = lowered_threads / instruction.lanes();
  const Operands operands = ordinary_operands(instruction, blocks * groups);
  gpu::Launch launch;
  launch.blocks[0] = blocks;
  launch.threads = lowered_threads;
  launch.shared_bytes = groups * mma::scratch_words * 4;
  return compare_lowered(instruction, operands,
                         run_cases(driver, lowered_source(instruction), launch, operands));
}

std::vector<Comparison> check_models(Device device) {
  if (device.backend == Backend::cpu) return {};
  gpu::Driver& driver = gpu::driver_for(device);
  if (!mma::is_known(driver.description().arch)) return {};
  std::vector<Comparison> all;
  for (const auto* own : mma::instructions(driver.description().arch)) all.push_back({own});
  if (device.backend == Backend::metal) {
    for (const auto* foreign : mma::lowerable_instructions()) all.push_back({foreign, true});
  }
  parallel_for(std::ssize(all), {default_threads()}, [&](std::int64_t i, int) {
    try {
      all[i] = all[i].lowered ? check_lowering(driver, *all[i].instruction)
                              : check_model(driver, *all[i].instruction);
    } catch (const std::exception& error) {
      all[i].failure = error.what();
    }
  });
  return all;
}

}  // namespace tilemul::peak
