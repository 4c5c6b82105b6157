// The compiled variants of the Hopper kernel that suit a task, and the configurations of each.
#include <algorithm>
#include <bit>
#include <utility>

#include "core/arithmetic.hpp"
#include "gpu/hopper/setup.hpp"
#include "gpu/plan/kernel_set.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu::hopper {
namespace {

using std::int64_t;

constexpr int64_t most_work_tiles = int64_t{1} << 31;
constexpr int width_step = 16;

// Of the 16 kernels that a layer may compile, the rest are for M = 1, for the smallest products and
// for second passes.
constexpr std::size_t kernel_set_size = 12;

Config config_of(const Task& task, const Variant& variant) {
  return {.family = Kernel::hopper,
          .tile = {variant.m, variant.n, block_k_of(method_of(task)),
                   variant.warp_slices * variant.m / warp_m},
          .swapped = variant.swapped,
          .realigned = variant.realigned,
          .warp_slices = variant.warp_slices};
}

bool has_residual(const Problem& p) { return p.epilogue.operands[term::residual].exists(); }

// Swapping would exchange a modulus and its reciprocal, which travel as the two scales.
bool can_swap(const Epilogue& epilogue) { return !epilogue.triangle && !epilogue.modular; }

// Whether the kernel can be compiled for such a tile without spilling.
// NOLINTNEXTLINE(readability-function-cognitive-complexity): a flat list of rules
bool has_tile(const Task& task, int height, int width, bool swapped) {
  const Problem& p = task.problem;
  const Method method = method_of(task);
  if (method == Method::bf16x3) return height == 128 && width == 128 && !swapped;
  if (method == Method::quantized && !swapped) return false;
  if (swapped && !can_swap(p.epilogue)) return false;
  // A thread has the block scales of two rows, and of one block of columns.
  if (p.epilogue.has_block_scales() && (swapped != p.swapped || scale_block % width != 0))
    return false;
  if (p.gated()) {
    if (has_residual(task.problem) && width > 64) return false;
    width *= 2;
    if (width > 256) return false;
  }
  if (height > 128 && (width > 192 || p.grouped())) return false;
  // The old C and the residual need registers too. A swapped residual is loaded an element at a
  // time, and tiles of 64 rows up to 128 wide have only half of an SM's registers.
  if (has_residual(p) &&
      (width > (swapped ? 144 : 192) || (height == 64 && width > 80 && width <= 128)))
    return false;
  return !p.epilogue.may_read_c() ||
         (height * width <= 128 * 192 && (height != 64 || width != 128));
}

// Of the widths that give one count of tiles, the least is worth having, and the least of whole
// cache lines.
bool is_snug(int64_t m, int64_t n, int height, int width) {
  const auto is_least = [&](int step) {
    if (width == step) return step == width_step || 2 * n > step;
    return width % step == 0 && ceil_div(n, width - step) > ceil_div(n, width);
  };
  return m > height - mma_m && (is_least(width_step) || is_least(64));
}

// B's lines are only realigned if A's are.
bool can_run(const Setup& setup) {
  const Shape& shape = setup.shape;
  const int realigned = shape.a.realigned() ? 1 + int{shape.b.realigned()} : 0;
  // One instruction reads B and its gate, so no part of a slab may lie between them.
  if (shape.gate == Gate::b && !shape.b.k_major && shape.b.rows % 64 != 0) return false;
  return shape.has_registers_for(shape.accum_registers()) && setup.config.realigned == realigned;
}

void add_variants(const Task& task, const Description& device, Variant variant,
                  std::vector<Variant>& out) {
  const bool may_realign = !task.problem.gated() && variant.m <= 128 &&
                           variant.n <= (has_residual(task.problem) ? 64 : 128) &&
                           std::has_single_bit(static_cast<unsigned>(variant.n));
  for (; variant.realigned <= (may_realign ? 2 : 0); ++variant.realigned) {
    const Setup whole(task, device, config_of(task, variant));
    if (!can_run(whole)) continue;
    for (const bool through_slices : {false, true}) {
      variant.through_slices = through_slices;
      if (!through_slices || whole.through_slices || fewest_splits(task) > 1 ||
          (whole.work_tiles * max_cluster < device.compute_units && !task.problem.gated()))
        out.push_back(variant);
    }
    if (whole.shape.decodes() && variant.m == mma_m && variant.n <= 64 && !task.problem.gated() &&
        2 * whole.work_tiles <= device.compute_units) {
      for (const int slices : {2, 3})
        out.push_back({variant.m, variant.n, true, 0, false, 0, slices});
    }
  }
}

class Proposer {
 public:
  Proposer(const Task& task, const Description& device, const Variant& variant,
           std::vector<Candidate>& out)
      : task_(task), device_(device), variant_(variant), out_(out) {}

  void run() {
    const Setup whole(task_, device_, config_of(task_, variant_));
    if (can_run(whole)) propose_clusters(whole);
  }

 private:
  // Lines that cross cache lines cost TMA double, and sharing them pays at once. For
  // others, a multicast cluster costs more to start and to end than it saves, unless it runs for
  // long.
  int largest_multicast(const Setup& whole) const {
    // In a multicast cluster one warp frees a stage for its warpgroup, which is sound only if
    // `wgmma` alone reads that.
    if (whole.shape.realigns() || whole.shape.has_block_scales) return 1;
    const int64_t tile_step = whole.b.k_major ? 0 : whole.config.tile.n;
    const bool crossing =
        (whole.a.pitch | whole.b.pitch | tile_step) * whole.shape.a.element_bytes % k_tile_bytes !=
        0;
    if (crossing) return max_multicast;
    // Narrow tiles of several consumers, and fp8, lose more by waiting for each other than they
    // save.
    const bool waits =
        whole.method == Method::fp8 ||
        (whole.shape.consumers() > 1 && whole.copies(whole.b) * whole.shape.b.rows < 128);
    const int64_t run = whole.k_tiles * ceil_div(whole.work_tiles, device_.compute_units);
    const int long_run = thresholds_.multicast_k_tiles;
    if (waits || run < long_run) return 1;
    // Operands that stream from memory gain less by sharing, and miss the SMs left idle more.
    const bool streams = whole.turnovers(device_) > thresholds_.streaming_turnovers;
    return run < 2 * long_run && streams ? 2 : max_multicast;
  }

  void propose_cluster(const Setup& whole, int cluster, int64_t splits) {
    Config config = whole.config;
    config.cluster = cluster;
    config.splits = static_cast<int>(splits);
    const bool through_slices = has_second_pass(task_.problem, config);
    if (through_slices != variant_.through_slices) return;
    if (config.warp_slices > 1 && (splits == 1 || splits * config.warp_slices > whole.k_tiles))
      return;
    if (through_slices && splits > 1 && cluster > 1) return;  // A cluster adds integers in i32.
    propose_stages(Setup(task_, device_, config));
  }

  void propose_clusters(const Setup& whole) {
    if (whole.work_tiles >= most_work_tiles / 2) return;
    const int fewest = fewest_splits(task_);
    const auto with = [&](int cluster, int64_t splits) {
      if (splits >= fewest) propose_cluster(whole, cluster, splits);
    };
    with(1, fewest);
    const int sms = device_.compute_units;
    for (int multicast = 2; multicast <= largest_multicast(whole); multicast *= 2) {
      // Large multicast clusters leave some SMs idle, which only a short product can afford.
      const int64_t wave = int64_t{sms} * whole.shape.blocks_per_sm();
      const bool affordable =
          multicast == 2 || whole.work_tiles * multicast <= max_multicast * wave;
      if (affordable && whole.work_tiles_m * whole.work_tiles_n >= multicast) with(multicast, 1);
    }
    if (task_.batch_invariant || whole.method == Method::bf16x3 || task_.problem.grouped()) return;

    const int64_t most =
        std::min(whole.k_tiles, int64_t{sms} * whole.shape.blocks_per_sm() / whole.work_tiles);
    for (const int splits : {2, 3, 4, 5, 6, max_cluster}) {
      if (splits <= most) with(splits, splits);
    }
    for (const int64_t blocks : {sms / 2, sms}) {
      const int64_t splits = std::min(whole.k_tiles / 2, blocks / whole.work_tiles);
      if (splits > std::max(max_cluster, fewest) && (blocks == sms || splits < whole.k_tiles / 2))
        with(1, splits);
    }
  }

  // A grid that has room to spare. When two of its blocks land on one SM they finish late, and by
  // then the other SMs are empty, so that the next grid piles up even more. A long stream gains
  // too little from an early start to risk that.
  bool risks_crowding(const Setup& setup) const {
    if (setup.blocks > device_.compute_units || setup.shape.decodes()) return false;
    const bool full =
        setup.config.splits == 1 && 8 * setup.blocks > int64_t{7} * device_.compute_units;
    return setup.turnovers(device_) >
           (full ? thresholds_.late_turnovers : thresholds_.crowding_turnovers);
  }

  // As many stages as fit, or as leave room for a second block: of this kernel, or of the next.
  // Either may be one fewer, to give a split-K cluster's inbox room of its own.
  void propose_stages(const Setup& draft) {
    const int64_t jobs = ceil_div(draft.work_tiles * draft.multicast_size(), device_.compute_units);
    const int64_t steps = jobs * ceil_div(draft.k_tiles, draft.config.splits) * draft.shape.limbs;
    Config config = draft.config;
    int previous = 0;
    for (int resident = 1; resident <= draft.shape.blocks_per_sm(); ++resident) {
      for (const int spare_bytes : {0, draft.inbox_bytes()}) {
        if (spare_bytes > draft.stage_bytes && config.warp_slices == 1) continue;
        const int room = draft.most_stages(device_, resident, spare_bytes);
        config.stages = static_cast<int>(std::min<int64_t>(room, std::max<int64_t>(steps, 2)));
        config.stages = std::min(round_up_to(config.stages, config.warp_slices),
                                 room - room % config.warp_slices);
        if (config.stages == std::exchange(previous, config.stages) || room < 3) continue;
        if (config.stages < 2 * config.warp_slices && config.stages < steps) continue;
        const Setup setup(task_, device_, config);
        if (resident > 1 && risks_crowding(setup)) continue;
        if (setup.workspace_bytes == 0 || setup.workspace_bytes <= workspace_limit(task_))
          out_.push_back({config, predict_us(setup, device_)});
      }
    }
  }

  const Task& task_;
  const Description& device_;
  const Thresholds& thresholds_ = device_.profile.thresholds;
  Variant variant_;
  std::vector<Candidate>& out_;
};

// All but those that only pad a smaller tile.
std::vector<Variant> variants_for(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  std::vector<Variant> variants;
  for (const bool swapped : {false, true}) {
    for (const int height : {64, 128, 192}) {
      for (int width = width_step; width <= 256; width += width_step) {
        const bool snug = method_of(task) == Method::bf16x3 ||
                          is_snug(swapped ? p.n : p.m, swapped ? p.m : p.n, height, width);
        if (snug && has_tile(task, height, width, swapped))
          add_variants(task, device, {height, width, swapped, 0, false}, variants);
      }
    }
  }
  return variants;
}

}  // namespace

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  const std::size_t before = out.size();
  for (const Variant& variant : kernel_set_for(task, device, hopper_family, kernel_set_size))
    Proposer(task, device, variant, out).run();
  if (out.size() != before) return;
  for (const Variant& variant : variants_for(task, device))
    Proposer(task, device, variant, out).run();
}

}  // namespace tilemul::gpu::hopper
