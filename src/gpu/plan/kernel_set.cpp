#include "gpu/plan/kernel_set.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <tuple>

#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu {
namespace {

using std::int64_t;

constexpr std::size_t largest_set_size = 16;

// Where threads realign lines, a layer compiles copy kernels too.
constexpr std::size_t unaligned_set_size = 10;

// The values of M that a kernel set is chosen for.
constexpr std::array<int64_t, 24> probes{
    16,  32,  64,   96,   128,  160,  192,  256,  320,  384,  512,  640,
    768, 896, 1024, 1280, 1536, 1792, 2048, 2304, 2560, 3072, 3584, largest_m_of_sets};

// For each probe, a time over the least that any variant takes.
using Regrets = std::array<double, probes.size()>;
constexpr double worst_regret = 4;

// What the epilogue reads for each element of C, and whether it has block scales. Epilogues that
// differ otherwise share a set.
Epilogue reads_of(const Epilogue& epilogue) {
  Epilogue reads = block_scales_of(epilogue);
  for (EpilogueOperand& x : reads.operands) x = {{x.data}, x.dtype, x.belongs_to};
  reads.beta = epilogue.beta;
  reads.operands[term::residual].data = epilogue.operands[term::residual].data;
  return reads;
}

std::map<Variant, Regrets> regrets_of(Task task, const Description& device, const Family& family) {
  task.any_kernel = true;
  task.problem.epilogue = reads_of(task.problem.epilogue);
  Regrets unfit;
  unfit.fill(worst_regret);
  std::map<Variant, Regrets> all;
  std::vector<Candidate> found;
  for (std::size_t i = 0; i < probes.size(); ++i) {
    callers_m(task.problem) = probes[i];
    found.clear();
    family.propose(task, device, found);
    double least = INFINITY;
    for (const Candidate& x : found) least = std::min(least, x.predicted_us);
    for (const Candidate& x : found) {
      double& regret = all.try_emplace(variant_of(task.problem, x.config), unfit).first->second[i];
      regret = std::min(regret, x.predicted_us / least);
    }
  }
  return all;
}

// The fourth power makes one slow probe count for more than many that are nearly right.
std::vector<Variant> choose_greedily(const std::map<Variant, Regrets>& all, std::size_t size) {
  std::vector<Variant> kernels;
  Regrets now;
  now.fill(worst_regret);
  const auto loss_with = [&](const Regrets& added) {
    double loss = 0;
    for (std::size_t i = 0; i < now.size(); ++i) loss += std::pow(std::min(now[i], added[i]), 4);
    return loss;
  };
  while (kernels.size() < size && !all.empty()) {
    const auto& [variant, regrets] = *std::ranges::min_element(
        all, {}, [&](const auto& entry) { return loss_with(entry.second); });
    if (loss_with(regrets) == loss_with(now)) break;
    kernels.push_back(variant);
    for (std::size_t i = 0; i < now.size(); ++i) now[i] = std::min(now[i], regrets[i]);
  }
  return kernels;
}

// Offsets and strides of one sign and alignment are alike to the planner.
int64_t kind_of(int64_t number) {
  constexpr int64_t period = 256;
  if (std::abs(number) <= 1) return number;
  const int64_t low = (number | period) & -(number | period);
  return (number < 0 ? -3 : 3) * low;
}

template <class Plain>
int64_t hash_of_bytes(const Plain& value) {
  const std::string_view bytes(reinterpret_cast<const char*>(&value), sizeof value);
  return static_cast<int64_t>(std::hash<std::string_view>{}(bytes));
}

// All that a kernel set depends on: the key without M, with each offset and stride reduced to its
// kind, the family and the device.
using Layer = std::tuple<ProblemKey, const Family*, std::array<int64_t, 8>>;

Layer layer_of(ProblemKey key, const Description& device, const Family& family) {
  Problem& p = key.problem;
  callers_m(p) = 0;
  p.epilogue = reads_of(p.epilogue);
  int64_t directions = 0;
  for (Operand* x : {&p.a, &p.b, &p.c}) {
    directions = 2 * directions + (has_lines_along_rows(*x) ? 1 : 0);
    for (int64_t* number : {&x->byte_offset, &x->row_stride, &x->col_stride, &x->batch_stride})
      *number = kind_of(*number);
  }
  const auto arch = static_cast<int64_t>(std::hash<std::string>{}(device.arch));
  return {key,
          &family,
          {directions, arch, device.compute_units, device.clock_mhz, device.shared_bytes_per_block,
           device.l2_bytes, std::llround(device.memory_gb_s), hash_of_bytes(device.profile.costs)}};
}

}  // namespace

Variant variant_of(const Problem& problem, const Config& config) {
  return {config.tile.m,
          config.tile.n,
          config.swapped,
          config.realigned,
          has_second_pass(problem, config),
          config.tile.k,
          config.warp_slices};
}

std::vector<Variant> kernel_set_for(const Task& task, const Description& device,
                                    const Family& family, std::size_t size) {
  const Problem& p = task.problem;
  if (task.any_kernel || p.epilogue.triangle || p.epilogue.modular ||
      (p.swapped ? p.n : p.m) > largest_m_of_sets)
    return {};
  // Choosing takes milliseconds, so each thread keeps its last few sets. They have no destructor,
  // since static destructors run after the thread's, and may multiply.
  struct Kept {
    Layer layer;
    std::array<Variant, largest_set_size> variants;
    std::size_t size;
  };
  thread_local std::array<Kept, 32> kept{};
  thread_local std::size_t oldest = 0;
  const Layer layer = layer_of(task, device, family);
  Kept* found = std::ranges::find(kept, layer, &Kept::layer);
  if (found == kept.end()) {
    const std::map<Variant, Regrets> regrets = regrets_of(task, device, family);
    const bool unaligned =
        std::ranges::any_of(regrets, [](const auto& entry) { return entry.first.realigned != 0; });
    const std::vector<Variant> chosen =
        choose_greedily(regrets, std::min(size, unaligned ? unaligned_set_size : largest_set_size));
    found = &kept[oldest++ % kept.size()];
    *found = {layer, {}, chosen.size()};
    std::ranges::copy(chosen, found->variants.begin());
  }
  return {found->variants.begin(), found->variants.begin() + found->size};
}

}  // namespace tilemul::gpu
