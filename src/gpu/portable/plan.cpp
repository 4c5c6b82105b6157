// Plans the portable kernel.
#include <algorithm>
#include <cmath>
#include <optional>
#include <span>
#include <vector>

#include "core/text.hpp"
#include "gpu/plan/kernel_set.hpp"
#include "gpu/portable/cost.hpp"
#include "gpu/portable/design.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu {
namespace portable {
namespace {

struct Choice {
  Tile tile;
  int stages;
  int warp_slices = 1;
};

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
// flight, and other blocks fill the gaps at its barriers. All of these fit 32 KiB.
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

constexpr std::size_t kernel_set_size = 10;

// Enough to cover the memory's latency with any tile that is worth forcing.
constexpr int stages_of_forced_tiles = 4;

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

// The deep 16 x 16 tile is for few outputs. With more than two for each SM it lost on all 23
// products that were timed on an H200, by 14 to 110 %, which the cost model does not foresee.
std::vector<Choice> choices_for_f64(const Problem& p, const Description& device) {
  std::vector<Choice> choices(std::begin(for_f64), std::end(for_f64));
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
  const auto all = [](std::span<const Choice> x) { return std::vector(x.begin(), x.end()); };
  const DType input = task.problem.a_type();
  const bool has_bytes = eight_bit_types.has(input);
  const bool has_block_scales = task.problem.epilogue.has_block_scales();
  if (has_block_scales && !uses_mma(task, device)) return all(for_block_scales_by_fma);
  if (can_fetch_quantized(task, device)) return all(for_quantized);
  if (task.problem.quantized() || (has_bytes && !uses_mma(task, device))) {
    std::vector<Choice> choices = all(for_other_bytes);
    // A thread holds a word and its fields for each run, and runs of 8 bits are half as long.
    if (const OperandFormat& b = task.problem.b_format; b.is_compact() && b.bits() == 8) {
      for (Choice& choice : choices) choice.tile.k = std::min(choice.tile.k, 64);
    }
    return choices;
  }
  if (has_block_scales) return adapted(all(for_block_scales), task, device);
  if (input == DType::f64) return adapted(choices_for_f64(task.problem, device), task, device);
  if (input == DType::f32 || !uses_mma(task, device)) return adapted(all(for_f32), task, device);
  std::vector<Choice> choices =
      copies_asynchronously(task, device) ? all(for_16_bits) : all(for_16_bits_staged);
  // If the deepest tile held all of K, its multiplies would overlap none of its loads.
  std::erase_if(choices,
                [&](const Choice& x) { return x.tile.k > 128 && task.problem.k <= x.tile.k; });
  if (!has_bytes) return choices;
  // The compiler keeps a whole tile's results in registers until they are promoted.
  const bool promotes = instruction_of(task, device).promotes;
  for (Choice& choice : choices) {
    Tile& tile = choice.tile;
    if (!promotes || tile.m * tile.n < 64 * 128 || tile.k < 64) tile.k *= 2;
  }
  return choices;
}

// With as many of the stages as the device has a use and room for.
Config fit(const Task& task, const Description& device, Choice choice) {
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

// Its configuration, or else that with twice the warps, which each have half the accumulators.
std::optional<Config> runnable(const Task& task, const Description& device, Choice choice) {
  constexpr int most_warps = 8;
  for (; choice.tile.warps <= most_warps; choice.tile.warps *= 2) {
    const Config config = fit(task, device, choice);
    if (fits(make_design(task, device, config), task.problem, device)) return config;
  }
  return std::nullopt;
}

std::string obstacle(const Task& task, const Description& device) {
  if (task.problem.a_type() == DType::f64 && device.profile.rates.fma_f64 == 0) {
    fail(ErrorCode::unsupported_type, "matmul: a and b are f64, which ", device.name,
         " does not have; use f32, or the device cpu");
  }
  if (!task.tile) return "";
  const Tile& tile = *task.tile;
  const std::string limit = broken_limit(task, device, tile);
  if (limit.empty()) return "";
  return concat("tile is (", tile.m, ", ", tile.n, ", ", tile.k, ", ", tile.warps, "), but ",
                limit);
}

// Appends the configuration with K in as many slices as give each SM up to four blocks.
void propose_splits(const Task& task, const Description& device, Config config,
                    std::vector<Candidate>& out) {
  const std::int64_t shortest_slice = device.profile.thresholds.shortest_slice;
  const Problem& p = task.problem;
  if (task.batch_invariant || p.grouped() || config.tile.warps == 1) return;
  const std::int64_t tiles = p.batch * ceil_div(p.m, config.tile.m) * ceil_div(p.n, config.tile.n);
  const int sms = device.compute_units;
  for (const int blocks : {sms / 2, sms, 2 * sms, 4 * sms}) {
    Config split = config;
    split.splits = static_cast<int>(std::min(blocks / tiles, p.k / shortest_slice));
    if (split.splits <= config.splits) continue;
    split.splits = static_cast<int>(ceil_div(p.k, slice_length(p, split)));
    if (split.splits <= config.splits) continue;
    config = split;
    const std::int64_t bytes = SplitK(p, config.splits).workspace_bytes();
    if (bytes + 2 * Plan::workspace_alignment > workspace_limit(p)) return;
    out.push_back({config, predicted_us(task, device, config)});
  }
}

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  // A split costs two more compilations, so it must gain more than the cost model's own error.
  constexpr double worthwhile_share = 0.96;
  if (task.tile) {
    const Config config = fit(task, device, {*task.tile, stages_of_forced_tiles});
    return out.push_back({config, predicted_us(task, device, config)});
  }
  std::vector<Candidate> whole;
  std::vector<Candidate> splits;
  for (const Choice& choice : choices_for(task, device)) {
    const std::optional<Config> config = runnable(task, device, choice);
    if (!config) continue;
    whole.push_back({*config, predicted_us(task, device, *config)});
    propose_splits(task, device, *config, splits);
  }
  const std::vector<Variant> set = kernel_set_for(task, device, portable_family, kernel_set_size);
  const auto is_outside = [&](const Candidate& x) {
    return std::ranges::count(set, variant_of(task.problem, x.config)) == 0;
  };
  if (!std::ranges::all_of(whole, is_outside)) {
    std::erase_if(whole, is_outside);
    std::erase_if(splits, is_outside);
  }
  double least_us = INFINITY;
  for (const Candidate& x : whole) least_us = std::min(least_us, x.predicted_us);
  out.insert(out.end(), whole.begin(), whole.end());
  for (const Candidate& split : splits) {
    if (task.any_kernel || split.predicted_us < worthwhile_share * least_us) out.push_back(split);
  }
}

// Tuning files name tiles that were once among the choices, and those still run.
bool accepts(const Task& task, const Description& device, const Config& config) {
  const Problem& p = task.problem;
  const Tile& tile = config.tile;
  const bool is_allowed = (task.kernel == Kernel::automatic || task.kernel == Kernel::portable) &&
                          task.tile.value_or(tile) == tile;
  constexpr int most_stages = 8;
  if (!is_allowed || config.stages < 1 || config.stages > most_stages ||
      !broken_limit(task, device, tile).empty()) {
    return false;
  }
  Config plain = fit(task, device, {tile, config.stages});
  if (!task.batch_invariant && !p.grouped() && config.splits > plain.splits &&
      config.splits <= p.k &&
      SplitK(p, config.splits).workspace_bytes() <= workspace_limit(p) / 2) {
    plain.splits = config.splits;
  }
  // A deeper tile would end the blocks of a batch-invariant sum elsewhere.
  const auto block_of = [&](const Tile& x) {
    return make_design(task, device, {.tile = x}).fold_k;
  };
  const int shallowest = depth_multiple(task);
  return config == plain && (!task.batch_invariant ||
                             block_of(tile) == block_of({tile.m, tile.n, shallowest, tile.warps}));
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  const Design design = make_design(task, device, plan.config);
  plan.shortest_k = std::int64_t{design.fold_k} * design.splits + 1;
  if (task.batch_invariant)
    plan.shortest_k =
        std::max<std::int64_t>(plan.shortest_k, invariant_block(task.problem).shortest_k);
  if (!has_second_pass(task.problem, plan.config))
    return plan.steps.push_back(make_step(task.problem, device, design, 0));
  const SplitK split_k(task.problem, design.splits);
  const Pointer partials = plan.reserve(split_k.workspace_bytes());
  plan.steps.push_back(make_step(split_k.first_pass(partials), device, design, split_k.stride()));
  split_k.add_second_pass(partials, plan);
}

}  // namespace
}  // namespace portable

void add_marked_portable_step(const Task& task, const Description& device, const Config& config,
                              Pointer marks, Plan& plan) {
  Task plain = task;
  plain.precision = Precision::fma;
  const portable::Design design = portable::make_design(plain, device, config);
  plan.steps.push_back(portable::make_step(plain.problem, device, design, 0, marks));
  plan.steps.back().summary.insert(0, "the marked tiles, by the ");
}

const Family portable_family{portable::obstacle, portable::propose, portable::predicted_us,
                             portable::add_steps, portable::accepts};

}  // namespace tilemul::gpu
