#include "gpu/portable/choices.hpp"

#include <algorithm>
#include <span>

#include "core/arithmetic.hpp"
#include "gpu/portable/design.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu::portable {
namespace {

// The tiles that won on Hopper cards. Each costs a compilation, so those that never gained more
// than a few percent are left out. Small ones are deep, to have all of a short K in flight at once,
// and those of one warp are for batches of small matrices. 8-bit types take the tiles of 16 bits,
// twice as deep.
constexpr Choice for_16_bits[] = {
    {{16, 16, 16, 1}, 1},     {{32, 32, 32, 1}, 1},     {{16, 16, 128, 4}, 4, 4},
    {{16, 16, 256, 4}, 4, 4}, {{16, 32, 128, 4}, 4, 4}, {{32, 32, 64, 4}, 6},
    {{32, 64, 64, 4}, 6, 2},  {{64, 64, 32, 4}, 4},     {{64, 64, 64, 4}, 4},
    {{64, 128, 64, 4}, 4},    {{128, 64, 64, 4}, 3},    {{128, 96, 64, 8}, 5, 2},
    {{128, 128, 64, 4}, 3},   {{128, 192, 64, 8}, 4},   {{128, 256, 32, 8}, 4},
    {{128, 256, 64, 8}, 4},
};
// With loads staged in registers, one deep stage beats two shallow ones: it has twice the bytes in
// flight, and other blocks fill the gaps at its barriers. The largest has 32 KiB of elements.
constexpr Choice for_16_bits_staged[] = {
    {{16, 16, 16, 1}, 1},  {{32, 32, 32, 1}, 1}, {{16, 32, 128, 4}, 1, 2}, {{16, 64, 128, 4}, 1},
    {{32, 64, 128, 4}, 1}, {{64, 64, 64, 4}, 1}, {{64, 128, 64, 4}, 1},    {{128, 128, 64, 4}, 1},
};
constexpr Choice for_f32[] = {
    {{16, 16, 16, 1}, 1}, {{16, 16, 64, 4}, 4, 4}, {{32, 32, 32, 4}, 4, 2},
    {{64, 64, 16, 4}, 4}, {{64, 128, 16, 4}, 4},   {{128, 128, 16, 8}, 4},
};
constexpr Choice for_f64[] = {
    {{16, 16, 16, 1}, 1},  {{16, 16, 64, 4}, 4, 4}, {{32, 32, 32, 4}, 4, 2}, {{32, 64, 16, 4}, 4},
    {{64, 32, 16, 4}, 4},  {{64, 64, 16, 4}, 4},    {{64, 64, 32, 4}, 1},    {{96, 128, 16, 8}, 4},
    {{128, 96, 16, 8}, 4}, {{128, 64, 16, 4}, 3},   {{64, 128, 16, 4}, 3},   {{128, 128, 16, 8}, 4},
};
constexpr Choice for_quantized[] = {
    {{16, 32, 128, 2}, 8}, {{16, 128, 128, 4}, 4}, {{32, 64, 128, 4}, 4},
    {{64, 64, 128, 4}, 3}, {{64, 128, 128, 4}, 3},
};
// For weights that are decoded into shared memory, and for 8 bits without a matrix instruction.
constexpr Choice for_other_bytes[] = {
    {{16, 16, 128, 4}, 2}, {{32, 32, 32, 4}, 2}, {{64, 64, 32, 4}, 2}};

// Block scales double the accumulators, and wait in registers themselves.
constexpr Choice for_block_scales[] = {
    {{16, 32, 128, 4}, 4}, {{32, 64, 64, 4}, 4}, {{64, 64, 64, 4}, 4}, {{64, 128, 64, 8}, 3}};
constexpr Choice for_block_scales_by_fma[] = {{{32, 32, 32, 4}, 2}, {{64, 64, 32, 8}, 2}};

std::vector<Choice> all(std::span<const Choice> table) { return {table.begin(), table.end()}; }

// For tiles that serve with and without asynchronous copies, and that sum K in blocks.
std::vector<Choice> adapted(std::vector<Choice> choices, const Task& task,
                            const Description& device) {
  if (!copies_asynchronously(task, device)) {
    for (Choice& choice : choices) choice.stages = 1;
  }
  if (task.batch_invariant) {
    const int deepest = invariant_block(task.problem).terms;
    std::erase_if(choices, [&](const Choice& x) { return x.tile.k > deepest; });
  }
  return choices;
}

// Without the tiles whose losses the cost model does not foresee.
std::vector<Choice> choices_for_f64(const Problem& p, const Description& device) {
  std::vector<Choice> choices = all(for_f64);
  // The deep 16 x 16 tile is for few outputs. With more than two tiles for each SM it lost on all
  // 23 products that were timed on an H200, by 14 to 110 %.
  if (std::min(p.m, p.n) > atom &&
      ceil_div(p.m, atom) * ceil_div(p.n, atom) > 2 * device.compute_units)
    std::erase_if(choices, [](const Choice& x) { return x.tile.m == atom && x.warp_slices > 1; });
  // The tile of one stage starts soonest. Over a longer K its blocks come to wait in step.
  constexpr int most_k_in_one_stage = 128;
  if (p.k > most_k_in_one_stage)
    std::erase_if(choices, [](const Choice& x) { return x.tile.warps > 1 && x.stages == 1; });
  return choices;
}

std::vector<Choice> choices_for(const Task& task, const Description& device) {
  const Instruction instruction = instruction_of(task, device);
  const DType input = task.problem.a_type();
  const bool has_bytes = eight_bit_types.has(input);
  const bool has_block_scales = task.problem.epilogue.has_block_scales();
  if (has_block_scales && !instruction.is_mma) return all(for_block_scales_by_fma);
  if (can_fetch_quantized(task, device)) return all(for_quantized);
  if (task.problem.quantized() || (has_bytes && !instruction.is_mma)) {
    std::vector<Choice> choices = all(for_other_bytes);
    // A thread holds a word and its fields for each run, and runs of 8 bits are half as long.
    if (const OperandFormat& b = task.problem.b_format; b.is_compact() && b.bits() == 8) {
      for (Choice& choice : choices) choice.tile.k = std::min(choice.tile.k, 64);
    }
    return choices;
  }
  if (has_block_scales) return adapted(all(for_block_scales), task, device);
  if (input == DType::f64) return adapted(choices_for_f64(task.problem, device), task, device);
  if (input == DType::f32 || !instruction.is_mma) return adapted(all(for_f32), task, device);
  std::vector<Choice> choices =
      copies_asynchronously(task, device) ? all(for_16_bits) : all(for_16_bits_staged);
  // If the deepest tile held all of K, its multiplies would overlap none of its loads.
  std::erase_if(choices,
                [&](const Choice& x) { return x.tile.k > 128 && task.problem.k <= x.tile.k; });
  if (!has_bytes) return choices;
  // The compiler keeps a whole tile's results in registers until they are promoted.
  for (Choice& choice : choices) {
    Tile& tile = choice.tile;
    if (!instruction.promotes || tile.m * tile.n < 64 * 128 || tile.k < 64) tile.k *= 2;
  }
  return choices;
}

// Whether it fits in shared memory, and compiles without spills.
bool fits(const Design& design, const Problem& p, const Description& device) {
  const DType input = p.a_type();
  if (design.bytes_per_matrix > device.shared_bytes_per_block) return false;
  constexpr int quarter_of_the_registers = 64;
  if (design.is_staged && size_of(input) == 1 && !device.profile.has.spare_registers) {
    // A byte that is fetched alone waits in a register of its own.
    const Tile& tile = design.tile;
    const int lines = (design.a.fetch == Fetch::vectors ? 0 : tile.m) +
                      (design.b.fetch == Fetch::vectors ? 0 : tile.n);
    if (lines * tile.k / (tile.warps * device.lanes) > 2 * quarter_of_the_registers) return false;
    // Beside such bytes, block scales leave room for few accumulators.
    if (lines != 0 && p.epilogue.has_block_scales() && design.accum_registers > 16) return false;
  }
  if (design.accum_registers < quarter_of_the_registers) return true;
  if (design.accum_registers == quarter_of_the_registers) {
    // With K-major panels and 32 lanes, Clang spills the largest tile if it transposes single
    // elements of A while those of B wait too.
    const Features& has = device.profile.has;
    if (has.k_major_panels && !has.spare_registers && device.lanes == 32 && size_of(input) == 2 &&
        design.tile.warps > 4 && !design.a.k_major && design.a.fetch != Fetch::vectors &&
        design.b.fetch != Fetch::vectors)
      return false;
    // With few warps, each thread has many chunks to shift.
    const bool shifts_both = design.a.fetch == Fetch::shifted && design.b.fetch == Fetch::shifted;
    return !shifts_both || design.tile.warps > 4 || has.spare_registers;
  }
  // More accumulators leave too few registers for shifts or two strides.
  const auto is_plain = [&](Fetch fetch) {
    return fetch == Fetch::vectors || (fetch == Fetch::elements && size_of(input) >= 4);
  };
  if (!is_plain(design.a.fetch) || !is_plain(design.b.fetch)) return false;
  const bool needs_more = design.is_staged || fp8_types.has(input) || design.fold_k != 0;
  return !needs_more || device.profile.has.spare_registers;
}

}  // namespace

Config config_of(const Task& task, const Description& device, const Choice& choice) {
  Config config{
      .tile = choice.tile,
      .stages = copies_asynchronously(task, device) ? choice.stages : std::min(choice.stages, 2),
      .splits = std::max(SplitK::required(task.problem), 1),
      .warp_slices = task.batch_invariant ? 1 : choice.warp_slices};
  while (config.stages > 1 &&
         make_design(task, device, config).bytes_per_matrix > device.shared_bytes_per_block) {
    --config.stages;
  }
  return config;
}

std::vector<Config> default_configs(const Task& task, const Description& device) {
  constexpr int most_warps = 8;
  std::vector<Config> configs;
  for (Choice choice : choices_for(task, device)) {
    // Twice the warps each have half the accumulators.
    for (; choice.tile.warps <= most_warps; choice.tile.warps *= 2) {
      const Config config = config_of(task, device, choice);
      if (!fits(make_design(task, device, config), task.problem, device)) continue;
      configs.push_back(config);
      break;
    }
  }
  return configs;
}

}  // namespace tilemul::gpu::portable
