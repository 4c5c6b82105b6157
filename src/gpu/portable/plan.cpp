// Plans the portable kernel: its candidates for a product, and the launches of a configuration.
#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/plan/head_start.hpp"
#include "gpu/plan/kernel_set.hpp"
#include "gpu/portable/choices.hpp"
#include "gpu/portable/cost.hpp"
#include "gpu/portable/design.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu {
namespace portable {
namespace {

constexpr std::size_t kernel_set_size = 10;

// Enough to cover the memory's latency with any tile that is worth forcing.
constexpr int stages_of_forced_tiles = 4;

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
    const Config config = config_of(task, device, {*task.tile, stages_of_forced_tiles});
    return out.push_back({config, predicted_us(task, device, config)});
  }
  std::vector<Candidate> whole;
  std::vector<Candidate> splits;
  for (const Config& config : default_configs(task, device)) {
    whole.push_back({config, predicted_us(task, device, config)});
    propose_splits(task, device, config, splits);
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
  Config plain = config_of(task, device, {tile, config.stages});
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

const char* name_of(Fetch fetch) {
  constexpr std::array names{"vectors", "shifted", "elements", "strided", "quantized", "decoded"};
  return names.at(static_cast<int>(fetch));
}

KernelSource make_source(const Problem& p, const Design& d, bool marked) {
  return instantiate("portable/device/portable.cu",
                     {{"TILE_INPUT", to_string(p.a_type())},
                      {"TILE_INPUT_B", to_string(p.b_type())},
                      {"TILE_QUANTIZED", p.quantized()},
                      {"TILE_WEIGHTS", block_type(p.b_format)},
                      {"TILE_OUTPUT", to_string(p.output)},
                      {"TILE_INSTRUCTION", d.instruction.type},
                      {"TILE_FLUSHES", d.instruction.flushes},
                      {"TILE_ATOM_M", d.atom_m},
                      {"TILE_M", d.tile.m},
                      {"TILE_N", d.tile.n},
                      {"TILE_K", d.tile.k},
                      {"TILE_STAGES", d.stages},
                      {"TILE_STAGED", d.is_staged},
                      {"TILE_WARP_SLICES", d.warp_slices},
                      {"TILE_SLABS_AT_ONCE", d.slabs_at_once},
                      {"TILE_STORES_RUNS", d.stores_runs},
                      {"TILE_SPLITS_K", d.splits > 1},
                      {"TILE_FOLD_K", d.fold_k},
                      {"TILE_TOTALS_IN_MEMORY", d.has_totals_in_memory},
                      {"TILE_MATRICES_PER_BLOCK", d.matrices_per_block},
                      {"TILE_WARPS", d.tile.warps},
                      {"TILE_WARPS_M", d.warps_m},
                      {"TILE_WARPS_N", d.warps_n},
                      {"TILE_A_K_MAJOR", d.a.k_major},
                      {"TILE_A_PANEL_K_MAJOR", d.a.panel_k_major},
                      {"TILE_A_FETCH", name_of(d.a.fetch)},
                      {"TILE_A_PADDING", d.a.padding},
                      {"TILE_A_SWIZZLE", d.a.swizzle_bytes},
                      {"TILE_B_K_MAJOR", d.b.k_major},
                      {"TILE_B_PANEL_K_MAJOR", d.b.panel_k_major},
                      {"TILE_B_FETCH", name_of(d.b.fetch)},
                      {"TILE_B_PADDING", d.b.padding},
                      {"TILE_B_SWIZZLE", d.b.swizzle_bytes},
                      {"TILE_B_AS_CODES", d.b.fetch == Fetch::quantized},
                      {"TILE_SLAB_PADDING", slab_padding},
                      {"TILE_MARKED", marked},
                      {"TILE_TRIANGLE", p.epilogue.triangle ? p.epilogue.triangle.parts : 0},
                      {"TILE_GROUPED", p.grouped()},
                      {"TILE_BYTES_PER_MATRIX", d.bytes_per_matrix},
                      {"TILE_BLOCKS_PER_SM", d.blocks_per_sm}});
}

std::string summarise(const Design& d) {
  return concat(
      "portable kernel: tile ", d.tile.m, "x", d.tile.n, "x", d.tile.k, ", ", d.tile.warps,
      d.tile.warps == 1 ? " warp, " : " warps, ", d.stages, d.stages == 1 ? " stage" : " stages",
      d.is_staged ? " and one in registers, " : ", ",
      d.warp_slices == 1 ? "" : concat(d.warp_slices, " slices of K among the warps, "),
      d.matrices_per_block == 1 ? "" : concat(d.matrices_per_block, " matrices a block, "),
      d.uses_mma() ? "matrix instructions" : "FMA",
      d.fold_k == 0 ? "" : concat(", summed in blocks of ", d.fold_k),
      "; copies of a: ", name_of(d.a.fetch), ", of b: ", name_of(d.b.fetch));
}

// Where launches overlap, blocks start wherever the previous kernel has left room, and would pile
// up on the SMs that finish first. So a grid asks for so much shared memory that no SM can take
// more than its share. With one block for each SM and no second pass it does not, since the next
// call gains more by starting beside it.
int shared_bytes_to_ask(const Design& design, const Description& device, std::int64_t blocks) {
  const std::int64_t share = ceil_div(blocks, device.compute_units);
  if (!device.profile.has.clusters || (share == 1 && design.splits == 1))
    return design.shared_bytes();
  const auto one_too_many = static_cast<int>(device.shared_bytes_per_sm / (share + 1));
  return std::max(design.shared_bytes(), share < design.blocks_per_sm + 2 ? one_too_many : 0);
}

// `p` has the C that the kernel writes, and each further slice of K has its own, `slice_stride`
// elements on. With `marks`, only the tiles whose byte there is not zero are computed.
Step make_step(const Problem& p, const Description& device, const Design& design,
               std::int64_t slice_stride, std::optional<Pointer> marks = {}) {
  constexpr std::int64_t most_blocks_y = 65535;
  const std::int64_t tiles_m =
      p.grouped() ? most_row_tiles(p, design.tile.m) : ceil_div(p.m, design.tile.m);
  const std::int64_t tiles_n = ceil_div(p.n, design.tile.n);
  const std::int64_t bundles = ceil_div(matrices_of_c(p), design.matrices_per_block);
  const std::int64_t blocks_z = ceil_div(bundles, most_blocks_y);

  const std::int64_t blocks_x = tiles_m * tiles_n * design.splits;
  const int threads = design.block_warps() * device.lanes;
  const FirstWave wave{
      std::min<std::int64_t>(blocks_x * bundles, device.compute_units * design.blocks_per_sm),
      threads, design.tile, design.splits, design.slice_length};
  const bool starts_ahead = !marks && (blocks_x == 1 || bundles == 1);

  Launch launch;
  launch.blocks = {grid_size(blocks_x), static_cast<std::uint32_t>(ceil_div(bundles, blocks_z)),
                   static_cast<std::uint32_t>(blocks_z)};
  launch.threads = threads;
  launch.shared_bytes = shared_bytes_to_ask(design, device, blocks_x * bundles);
  launch.overlaps_previous = true;
  // Not every driver can bind nothing, so C stands in for what the kernel will not touch.
  launch.buffers = {pointer_to(p.k == 0 ? p.c : p.a), pointer_to(p.k == 0 ? p.c : p.b),
                    pointer_to(p.c), marks.value_or(pointer_to(p.grouped() ? p.offsets : p.c))};
  launch.set_params(
      TileParams{.product = params_of(p),
                 .slice_stride = slice_stride,
                 .head_start = starts_ahead ? plan_head_start(p, wave, device) : HeadStart{},
                 .slice_length = design.slice_length,
                 .blocks_y = launch.blocks[1],
                 .tiles_m = static_cast<unsigned>(tiles_m),
                 .tiles = divisor_of(tiles_m * tiles_n),
                 .band_tiles = divisor_of(std::min<std::int64_t>(band_rows, tiles_m) * tiles_n),
                 .last_band_rows = divisor_of((tiles_m - 1) % band_rows + 1),
                 .stores_vectors = stores_vectors(p) ? 1 : 0,
                 .tiles_n = static_cast<unsigned>(tiles_n),
                 .groups = p.grouped() ? groups_of(p) : GroupParams{}});
  Step step{make_source(p, design, marks.has_value()), std::move(launch), summarise(design)};
  add_epilogue(p, step);
  return step;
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
