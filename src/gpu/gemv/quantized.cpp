// Plans gemv/device/quantized.cu: which configurations there are, their costs and their launches.
#include "gpu/gemv/quantized.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/quantized_block.hpp"
#include "core/text.hpp"
#include "gpu/gemv/device/params.h"
#include "gpu/plan/concurrent_times.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu::gemv {
namespace {

using std::int64_t;

constexpr int most_rows = 4;
constexpr int subgroup_size = 32;
constexpr int most_registers = 112;  // With more, an SM has too few threads to hide memory.
constexpr int64_t longest_slice = int64_t{1} << 26;  // The kernel counts its bytes in 32 bits.

int products_of(const Problem& p) { return p.gated() ? 2 : 1; }

// Of one column of a block.
int field_words(const QuantizedBlock& block) {
  if (!block.format.is_compact()) return block.groups() * size_of(block.format.dtype) / 2;
  int words = 0;
  for (int f = 0; f < field::count; ++f)
    words += (block.count(field::Index(f)) * block.number_bytes(field::Index(f)) + 3) / 4;
  return words;
}

// A configuration as the kernel sees it.
struct Setup {
  QuantizedBlock format;
  int threads;
  int panels;
  bool aligned_a;
  bool uses_mma;
  int shared_bytes;  // As `StagedRows` in gemv/device/subgroup.h lays it out.
  int registers;     // That a thread needs, about.
  int resident;      // Blocks in an SM.
  int64_t across_n;  // The blocks that cover the outputs.
  int64_t blocks;

  Setup(const Problem& p, const Config& config, const Description& device)
      : format{p.b_format},
        threads(config.tile.warps * device.lanes),
        panels(products_of(p) * config.tile.n / QuantizedBlock::n),
        aligned_a(p.k % 4 == 0 && row_alignment(p.a, p.a_type()) >= 4 * size_of(p.a_type())),
        uses_mma(device.profile.has.ldmatrix && p.a_type() != DType::f32),
        across_n(ceil_div(p.n, config.tile.n)),
        blocks(p.batch * config.splits * across_n) {
    const int size = size_of(p.a_type());
    const int rows = config.tile.m;
    shared_bytes = threads / subgroup_size * rows * (QuantizedBlock::k * size + 64);

    constexpr int for_addresses_and_decoding = 30;
    const int of_weights = format.format.bits() + field_words(format);
    const int loaded = config.stages * (panels * of_weights + rows * (aligned_a ? size : 4));
    const int accum = uses_mma ? 4 * panels : rows * (3 * panels + 8);
    registers = for_addresses_and_decoding + loaded + accum;

    const SmLimits& sm = device.profile.sm;
    const int allowed = registers <= 64 ? 64 : static_cast<int>(round_up(registers + 16, 16));
    resident = std::min({sm.registers / allowed / threads, sm.threads / threads, sm.blocks,
                         device.shared_bytes_per_sm / (shared_bytes + sm.reserved_shared_bytes)});
  }
};

std::string obstacle(const Task& task, const Description& /*device*/) {
  if (task.problem.m <= most_rows) return "";
  return concat("the gemv kernel takes quantised weights with M up to ", most_rows, ", but M is ",
                task.problem.m, "; leave `kernel` out");
}

// Instructions for each weight, as counted in the loops for sm_90 and gfx942.
double instructions_per_weight(const Problem& p, const Config& config, const Setup& setup) {
  const DType type = p.a_type();
  const bool compact = p.b_format.is_compact();
  const double by_mma = compact || (type == DType::bf16 && p.b_format.bits() == 8) ? 3.6 : 2.3;
  const double plain_decoding = type == DType::f16 ? 1.9 : type == DType::f32 ? 3.5 : 4.8;
  const double by_fma = plain_decoding + (compact ? 3 : 0) + config.tile.m;
  const double of_a_round = 52 + 6 * setup.format.groups() * setup.panels * config.stages;
  return (setup.uses_mma ? by_mma : by_fma) + of_a_round / (32 * setup.panels * config.stages);
}

// As in gemv/cost.cpp: memory, the busiest SM, a block's latency and
// instruction issue each set a time.
double predict_us(const Task& task, const Description& device, const Config& config) {
  const Problem& p = task.problem;
  const GemvCosts& costs = device.profile.costs.gemv;
  const Setup setup(p, config, device);
  const auto real = [](int64_t value) { return static_cast<double>(value); };
  const int64_t length = std::min(slice_length(p, config), p.k);
  const int64_t round_length = int64_t{config.tile.k} * config.stages;
  const double rounds = real(ceil_div(length, round_length));
  const double blocks_per_sm = real(ceil_div(setup.blocks, device.compute_units));
  const double waves = real(setup.blocks) / device.compute_units / setup.resident;

  const double memory = real(products_of(p) * p.batch * setup.format.matrix_bytes(p.k, p.n)) /
                        (device.memory_gb_s * 1e3 * costs.quantized_read_share);
  const double block_kb =
      real(setup.panels * setup.format.panel_bytes(length) + p.m * length * size_of(p.a_type())) /
      1e3;
  const double per_weight = instructions_per_weight(p, config, setup);
  const double issue = rounds * real(round_length * setup.panels * QuantizedBlock::n) * per_weight *
                       costs.quantized_instruction / device.clock_mhz;
  const double life = costs.quantized_block + rounds * costs.quantized_round +
                      issue * std::max(1.0, 1.0 * device.profile.sm.schedulers / config.tile.warps);
  // The last rounds of an SM's blocks are decoded when memory has nothing left to deliver.
  const double last_rounds = std::min<double>(blocks_per_sm, setup.resident) * issue / rounds;
  const double second_pass =
      config.splits > 1 ? costs.quantized_second_pass + SplitK(p, config.splits).predicted_us(costs)
                        : 0;
  return costs.quantized_launch + costs.quantized_launch_per_warp * config.tile.warps +
         costs.quantized_block_exposed * life + costs.quantized_last_round_exposed * last_rounds +
         costs.quantized_per_depth * config.stages + second_pass +
         pipelined(memory, blocks_per_sm * block_kb * costs.quantized_receive_per_kb,
                   std::ceil(waves) * life,
                   blocks_per_sm * (issue + costs.quantized_warp * config.tile.warps));
}

// Appends the configuration whole, and with K in as many slices as fill the device.
void propose_splits(const Task& task, const Description& device, Config config,
                    std::vector<Candidate>& out) {
  const Problem& p = task.problem;
  const Setup setup(p, config, device);
  const int64_t round_length = int64_t{config.tile.k} * config.stages;
  // More panels spare FMA's reading of A, but with the tensor cores they only cost occupancy.
  if (setup.uses_mma && setup.panels > 2) return;
  // Clang gives up unrolling a longer round of a compact format.
  if (!setup.uses_mma && p.b_format.is_compact() && setup.panels * config.stages > 4) return;
  const bool could_load_less = setup.panels * config.stages > 2;
  if (setup.threads < config.tile.m * config.tile.n || setup.resident == 0 ||
      setup.shared_bytes > device.shared_bytes_per_block ||
      (setup.registers > most_registers && could_load_less))
    return;
  const int64_t room = int64_t{setup.resident} * device.compute_units / setup.blocks;
  int previous = 0;
  for (const int64_t count : {int64_t{1}, room / 2, room}) {
    config.splits = static_cast<int>(
        std::max(std::min(count, p.k / round_length), ceil_div(p.k, longest_slice)));
    config.splits = static_cast<int>(ceil_div(p.k, slice_length(p, config)));
    if (config.splits == std::exchange(previous, config.splits)) continue;
    if (config.splits > 1 && p.gated()) return;
    if (config.splits == 1 || SplitK(p, config.splits).workspace_bytes() <= workspace_limit(p) / 2)
      out.push_back({config, gemv::predict_us(task, device, config)});
  }
}

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  const Problem& p = task.problem;
  const auto rows = static_cast<int>(std::bit_ceil(static_cast<unsigned>(p.m)));
  for (const int threads : {64, 128, 256, 512}) {
    const int block_k = threads / subgroup_size * QuantizedBlock::k;
    for (const auto& [panels, depth] : {std::pair{2, 1}, {2, 2}, {2, 4}, {4, 1}, {4, 2}}) {
      const bool is_smallest = threads == 64 && depth == 1;
      if (!is_smallest && block_k * depth >= 2 * p.k) continue;
      propose_splits(task, device,
                     {.family = Kernel::gemv,
                      .tile = {rows, panels / products_of(p) * QuantizedBlock::n, block_k,
                               threads / device.lanes},
                      .stages = depth},
                     out);
    }
  }
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  const Config& config = plan.config;
  const bool two_passes = config.splits > 1;
  const SplitK split_k(task.problem, config.splits);
  const Pointer partials = plan.reserve(two_passes ? split_k.workspace_bytes() : 0);
  const Problem p = two_passes ? split_k.first_pass(partials) : task.problem;
  const Setup setup(p, config, device);

  // As `HeadStart` in gemv/setup.hpp.
  const Thresholds& limits = device.profile.thresholds;
  const int64_t first_wave = std::min(setup.blocks, int64_t{setup.resident} * device.compute_units);
  const int64_t prefetched_steps =
      ceil_div(limits.head_start_bytes, first_wave * setup.panels * setup.format.bytes());
  const bool is_brief = p.batch * setup.format.matrix_bytes(p.k, p.n) < limits.brief_bytes;

  Launch launch;
  launch.blocks[0] = grid_size(setup.blocks);
  launch.threads = setup.threads;
  launch.shared_bytes = setup.shared_bytes;
  launch.overlaps_previous = true;
  launch.buffers = {pointer_to(p.a), pointer_to(p.b), pointer_to(p.c),
                    pointer_to(p.gated() ? p.gate : p.b)};
  launch.set_params(
      Params{.product = params_of(p),
             .slice_stride = split_k.stride(),
             .slice_length = static_cast<int>(slice_length(p, config)),
             .a_origin = 0,
             .b_origin = 0,
             .slices = divisor_of(config.splits),
             .blocks_n = divisor_of(setup.across_n),
             .first_wave = static_cast<unsigned>(first_wave),
             .prefetch_length = static_cast<int>(prefetched_steps * QuantizedBlock::k),
             .is_brief = is_brief ? 1 : 0});
  plan.steps.push_back(
      {instantiate("gemv/device/quantized.cu", {{"FORMAT", block_type(p.b_format)},
                                                {"COMPACT", p.b_format.is_compact()},
                                                {"OUTPUT", to_string(p.output)},
                                                {"ROWS", config.tile.m},
                                                {"PANELS", setup.panels},
                                                {"DEPTH", config.stages},
                                                {"THREADS", setup.threads},
                                                {"BLOCKS_PER_SM", setup.resident},
                                                {"ALIGNED_A", setup.aligned_a},
                                                {"USES_MMA", setup.uses_mma},
                                                {"GATED", p.gated()},
                                                {"BATCHED", p.batch > 1},
                                                {"CLUSTERED", false}}),
       launch,
       concat("dot products with weights decoded in registers, by ",
              setup.uses_mma ? "tensor cores" : "FMA")});
  add_epilogue(p, plan.steps.back());
  if (two_passes) split_k.add_second_pass(partials, plan);
}

// A block then sums all of K, and reaches the gate's matrices as it does B's.
bool fuses_gate(const Task& task, const Description& /*device*/) {
  const Problem& p = task.problem;
  return p.k <= longest_slice && p.gate.batch_stride == p.b.batch_stride;
}

}  // namespace

const Family quantized_kernel{obstacle, propose, predict_us, add_steps, nullptr, fuses_gate};

}  // namespace tilemul::gpu::gemv
