// Plans the Hopper kernel: which products it takes, and the launches of a configuration.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/copy/copy.hpp"
#include "gpu/hopper/setup.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/plan/head_start.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu {
namespace hopper {
namespace {

using std::int64_t;

constexpr int64_t longest_side = int64_t{1} << 29;  // A line's bytes are counted in 32 bits.

// Below this, rounding errors are so few that the split method has more than plain f32.
constexpr int64_t shortest_k_for_bf16x3 = 128;

std::string obstacle(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  const auto needs = [](const auto&... what) {
    return concat("the hopper kernel needs ", what..., "; leave `kernel` out");
  };
  if (!device.profile.has.wgmma) return needs("sm_90, but the device is ", device.arch);
  if (p.a_type() == DType::f64) return needs("a type other than f64");
  if (p.k == 0) return needs("K > 0 and alpha other than 0");
  if (std::max({p.m, p.n, p.k, 4 * p.batch}) > longest_side) return needs("sides of at most 2^29");
  if (p.c.col_stride != 1 || std::abs(p.c.row_stride) > longest_side) {
    return needs("a c whose ", p.quantized() || p.grouped() ? "rows" : "rows or columns",
                 " are contiguous, and at most 2^29 apart");
  }
  if (p.quantized() && (p.b.batch_stride < 0 || p.b.batch_stride >= longest_stride_bytes)) {
    return needs("a batch stride from 0 to 2^40 bytes for quantised weights, but it is ",
                 p.b.batch_stride);
  }
  if (p.grouped() && fewest_splits(task) > 1)
    return needs("K below 2^17 for groups, but K is ", p.k);
  if (task.batch_invariant && method_of(task) == Method::fp8)
    return needs("a type other than fp8 to be batch_invariant");
  if (p.a_type() != DType::f32) return "";
  if (p.quantized()) return needs("f16 or bf16 for quantised weights, but they are f32");
  if (p.grouped() && method_of(task) == Method::bf16x3)
    return needs("precision 'tf32' for groups of f32");
  if (task.precision == Precision::fma)
    return needs("the tensor cores, which precision 'fma' forbids");
  if (task.batch_invariant) return needs("a type other than f32 to be batch_invariant");
  if (method_of(task) == Method::bf16x3 && p.k < shortest_k_for_bf16x3) {
    return needs("K of at least ", shortest_k_for_bf16x3, " to be as accurate as f32, but K is ",
                 p.k);
  }
  return "";
}

// Moves a repacked source to the workspace, and returns the copy that brings it there.
std::optional<Copy> repack(Source& source, const Setup& setup, Plan& plan) {
  if (source.route != Route::repacked) return std::nullopt;
  const int64_t k = setup.problem.k;
  const auto [lines, length] =
      source.k_major ? std::pair{source.rows, k} : std::pair{k, source.rows};
  const int limbs = setup.shape.limbs;
  const Pointer place = plan.reserve(source.repacked_bytes);
  const int64_t limb_stride = lines * source.pitch;
  const Operand packed{place.base, place.byte_offset, source.pitch, 1,
                       source.matrices == 1 ? 0 : limbs * limb_stride};
  const Copy copy{source.as_lines(),           packed, source.matrices, lines, length, true,
                  limbs == 1 ? 0 : limb_stride};
  source.operand = source.k_major ? packed : packed.transposed();
  return copy;
}

// Moves A's block scales to the workspace, where those of a tile of K are adjacent.
void transpose_scales(const Setup& setup, const Description& device, Operand& scale, Plan& plan) {
  const Problem& p = setup.problem;
  const Pointer place = plan.reserve(setup.scale_bytes);
  const bool is_shared = scale.batch_stride == 0;
  const Operand lines{place.base, place.byte_offset, p.m, 1, is_shared ? 0 : setup.k_tiles * p.m};
  add_copy({scale.transposed(), lines, is_shared ? 1 : p.batch, setup.k_tiles, p.m}, std::nullopt,
           DType::f32, "transpose the block scales", device, plan);
  plan.steps.back().kernel.prefers_shared_memory = true;
  scale = lines.transposed();
}

// The height, in work tiles, at which a wave's tiles cover about as many rows as columns.
int64_t band_of(const Setup& setup) {
  const Tile& tile = setup.config.tile;
  const double side = std::sqrt(static_cast<double>(setup.blocks) * tile.m * tile.n);
  const int work_tile_m = tile.m * setup.cluster_m;
  const int64_t bands = std::max<int64_t>(
      std::llround(static_cast<double>(setup.work_tiles_m * work_tile_m) / side), 1);
  return ceil_div(setup.work_tiles_m, bands);
}

// How many loads are left when this kernel lets the next one start. After a long stream that is
// about 2 us: any earlier, and what that kernel prefetches leaves L2 unused; any later, and its
// blocks crowd the SMs that finish first.
int lead_of(const Setup& setup, const Description& device) {
  const Thresholds& thresholds = device.profile.thresholds;
  const bool late = setup.turnovers(device) > thresholds.late_turnovers && !setup.through_slices;
  return late ? std::max(thresholds.lead_bytes / setup.stage_bytes, 4)
              : static_cast<int>(setup.k_tiles * setup.shape.limbs);
}

// The end of the instruction's name, and its last operands: signs, then transposes.
std::pair<std::string, std::string> instruction_of(const Setup& setup, const Problem& p) {
  switch (setup.method) {
    case Method::integers:
      return {"k32.s32.s8.s8", ""};
    case Method::fp8:
      return {concat("k32.f32.", to_string(p.a_type()), ".", to_string(p.b_type())), ", 1, 1"};
    case Method::tf32:
      return {"k8.f32.tf32.tf32", ", 1, 1"};
    default:
      const std::string_view type = p.a_type() == DType::f16 ? "f16" : "bf16";
      return {concat("k16.f32.", type, ".", type),
              concat(", 1, 1, ", setup.a.k_major ? 0 : 1, ", ", setup.b.k_major ? 0 : 1)};
  }
}

const char* name_of(Fetch fetch) {
  return fetch == Fetch::tma ? "tma" : fetch == Fetch::pairs ? "pairs" : "shifted";
}

// The class that decodes them, as device source.
std::string weights_of(const OperandFormat& format) {
  if (!format.quantized()) return "void";
  return concat(format.is_compact() ? "CompactWeights<" : "Weights<", block_type(format), ">");
}

KernelSource kernel_of(const Setup& setup, const Problem& p) {
  const Shape& shape = setup.shape;
  const auto [mma, flags] = instruction_of(setup, p);
  const DType input = setup.method == Method::bf16x3 ? DType::bf16 : p.a_type();
  return instantiate(
      "hopper/device/hopper.cu",
      {{"INPUT", to_string(input)},
       {"OUTPUT", to_string(p.output)},
       {"MMA", concat('"', mma, '"')},
       {"MMA_N", shape.b.rows * (shape.gate == Gate::b ? 2 : 1)},
       {"MMA_FLAGS", concat('"', flags, '"')},
       {"SUMS_INTEGERS", setup.method == Method::integers},
       {"GROUPED", p.grouped()},
       {"TRIANGLE", p.epilogue.triangle ? p.epilogue.triangle.parts : 0},
       {"WEIGHTS", weights_of(p.weight_format())},
       {"COMPACT", shape.compact},
       {"WEIGHT_BLOCK_BYTES", shape.a.weight_block_bytes},
       {"PROMOTES", shape.promotes},
       {"BLOCK_M", shape.a.rows},
       {"BLOCK_N", shape.b.rows},
       {"A_K_MAJOR", shape.a.k_major},
       {"B_K_MAJOR", shape.b.k_major},
       {"C_TRANSPOSED", shape.c_transposed},
       {"READS_C", p.epilogue.reads_c()},
       {"A_FETCH", name_of(shape.a.fetch)},
       {"B_FETCH", name_of(shape.b.fetch)},
       {"LIMBS", shape.limbs},
       {"GATE", shape.gate == Gate::none ? "none"
                : shape.gate == Gate::a  ? "a"
                                         : "b"},
       {"BLOCK_SCALES", shape.has_block_scales},
       {"STORES_BOXES", shape.stores_boxes},
       {"C_IN_SECTORS",
        shape.stages_c() && has_lines_in_sectors(setup.config.swapped ? p.transposed() : p)},
       {"WARP_SLICES", shape.warp_slices}});
}

std::string summary_of(const Setup& setup) {
  constexpr std::array methods{"wgmma",
                               "wgmma in tf32",
                               "wgmma on the six products of the bf16x3 split",
                               "wgmma, with f32 sums of its tiles of K",
                               "wgmma",
                               "wgmma on weights that are decoded in registers"};
  const std::string cluster =
      setup.splits_in_cluster ? ", a cluster adds up the split-K slices"
      : setup.multicast_size() > 1
          ? concat(", ", setup.cluster_m, " by ", setup.cluster_n, " blocks share their operands")
          : "";
  return concat(methods.at(static_cast<int>(setup.method)),
                setup.config.swapped ? ", operands swapped" : "", cluster,
                setup.shape.stores_boxes ? ", stored by TMA" : "",
                setup.shape.realigns() ? ", unaligned lines copied by threads" : "");
}

Loads gate_loads(const Setup& setup, Launch& launch) {
  if (setup.shape.gate == Gate::none) return {};
  const bool is_a = setup.shape.gate == Gate::a;
  Source gate = is_a ? setup.a : setup.b;
  gate.operand.data = setup.problem.gate.data;
  gate.operand.byte_offset = setup.problem.gate.byte_offset;
  return loads_of(gate, is_a ? setup.shape.a : setup.shape.b, setup, launch);
}

// `p` has the C that the kernel writes.
void add_product(const Setup& setup, const Description& device, const Problem& p,
                 int64_t slice_stride, Pointer marks, Plan& plan) {
  const Config& config = setup.config;
  Launch launch;
  launch.blocks[0] = grid_size(setup.blocks);
  launch.threads = setup.shape.threads();
  launch.shared_bytes = setup.shared_bytes;
  launch.cluster = config.cluster;
  launch.overlaps_previous = true;
  launch.buffers = {pointer_to(p.a), pointer_to(p.b), pointer_to(p.c), marks,
                    p.grouped() ? pointer_to(p.offsets) : marks};
  const Loads a = loads_of(setup.a, setup.shape.a, setup, launch);
  const Loads b = loads_of(setup.b, setup.shape.b, setup, launch);
  const Loads gate = gate_loads(setup, launch);
  const int c_map = setup.shape.stores_boxes ? add_maps_of_c(p, setup.shape, launch) : 0;
  const FirstWave wave{std::min<int64_t>(setup.blocks, setup.resident * device.compute_units),
                       setup.shape.consumer_threads(), config.tile, config.splits,
                       ceil_div(setup.k_tiles * config.tile.k, config.splits)};
  const int64_t matrix_work_tiles =
      (setup.a.in_groups ? 1 : setup.work_tiles_m) * (setup.b.in_groups ? 1 : setup.work_tiles_n);
  const int64_t band = band_of(setup);
  const int64_t last_band = (setup.work_tiles_m - 1) / band;
  const Operand c_lines = config.swapped ? p.c.transposed() : p.c;
  launch.set_params(Params{
      .product = params_of(p),
      .head_start = plan_head_start(p, wave, device),
      .work_tiles = static_cast<unsigned>(setup.work_tiles),
      .work_tiles_at_once = static_cast<unsigned>(setup.blocks / setup.multicast_size()),
      .work_tiles_n = static_cast<unsigned>(setup.work_tiles_n),
      .last_band = static_cast<unsigned>(last_band),
      .slices = divisor_of(config.splits),
      .matrix_work_tiles = divisor_of(matrix_work_tiles),
      .band_work_tiles = divisor_of(band * setup.work_tiles_n),
      .band_height = divisor_of(band),
      .last_band_height = divisor_of(setup.work_tiles_m - last_band * band),
      .slice_tiles = static_cast<unsigned>(setup.k_tiles / config.splits),
      .longer_slices = static_cast<unsigned>(setup.k_tiles % config.splits),
      .cluster_m_log2 = std::countr_zero(static_cast<unsigned>(setup.cluster_m)),
      .cluster_n_log2 = std::countr_zero(static_cast<unsigned>(setup.cluster_n)),
      .multicast_size = setup.multicast_size(),
      .inbox_offset = setup.inbox_offset,
      .stages = config.stages,
      .stage_bytes = setup.stage_bytes,
      .b_offset = setup.b_offset,
      .maps = static_cast<int>(launch.maps.size()),
      .lead = lead_of(setup, device),
      .a = a,
      .b = b,
      .gate = gate,
      .c_pitch = static_cast<int>(c_lines.row_stride),
      .c_alignment = row_alignment(c_lines, p.output, sector_bytes),
      .c_map = c_map,
      .slice_stride = slice_stride,
      .groups = p.grouped() ? groups_of(config.swapped ? p.transposed() : p) : GroupParams{}});
  plan.steps.push_back({kernel_of(setup, p), launch, summary_of(setup)});
  add_epilogue(p, plan.steps.back());
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  Setup setup(task, device, plan.config);
  const std::optional<Copy> a = repack(setup.a, setup, plan);
  const std::optional<Copy> b = repack(setup.b, setup, plan);
  if (a || b) {
    add_copy(a ? *a : *b, a ? b : std::nullopt, task.problem.a_type(),
             setup.method == Method::bf16x3
                 ? "split a and b into three limbs of bf16"
                 : concat("repack ", a && b ? "both operands" : "an operand", " for TMA"),
             device, plan);
    plan.steps.back().kernel.prefers_shared_memory =
        setup.turnovers(device) < device.profile.thresholds.brief_copy_turnovers;
  }

  const SplitK split_k(task.problem, plan.config.splits);
  const Pointer extra = plan.reserve(setup.workspace_bytes - setup.scale_bytes -
                                     setup.a.repacked_bytes - setup.b.repacked_bytes);
  Problem p = setup.through_slices ? split_k.first_pass(extra) : task.problem;
  if (plan.config.swapped) p = p.transposed();
  p.a = setup.a.operand;
  p.b = setup.b.operand.transposed();
  if (setup.scale_bytes != 0)
    transpose_scales(setup, device, p.epilogue.operands[term::scale_a], plan);
  add_product(setup, device, p, setup.through_slices ? split_k.stride() : 0, extra, plan);
  if (setup.through_slices) {
    split_k.add_second_pass(extra, plan);
    plan.steps.back().kernel.prefers_shared_memory = true;
  }
  if (setup.method == Method::bf16x3)
    add_marked_portable_step(task, device, {.tile = {128, 128, 16, 8}, .stages = 3}, extra, plan);
}

bool fuses_gate(const Task& task, const Description& device) {
  if (!obstacle(task, device).empty() || !can_fuse_gate(task)) return false;
  // A tiny product has no room to repack its A.
  const Config any{.tile = {mma_m, 16, block_k_of(method_of(task)), 4},
                   .swapped = !task.problem.swapped};
  const int64_t workspace_bytes = Setup(task, device, any).workspace_bytes;
  return workspace_bytes == 0 || workspace_bytes <= workspace_limit(task);
}

double predict_config_us(const Task& task, const Description& device, const Config& config) {
  return predict_us(Setup(task, device, config), device);
}

}  // namespace
}  // namespace hopper

const Family hopper_family{hopper::obstacle,  hopper::propose, hopper::predict_config_us,
                           hopper::add_steps, nullptr,         hopper::fuses_gate};

}  // namespace tilemul::gpu
