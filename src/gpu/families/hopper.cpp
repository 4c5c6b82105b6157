// Plans the Hopper kernel: which configurations there are, and their launches.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/families/copy.hpp"
#include "gpu/families/family.hpp"
#include "gpu/families/hopper_setup.hpp"
#include "gpu/families/pieces.hpp"

namespace tilemul::gpu {
namespace hopper {
namespace {

using std::int64_t;

constexpr int64_t longest_side = int64_t{1} << 29;  // A line's bytes are counted in 32 bits.
constexpr int64_t most_units = int64_t{1} << 31;

// Below this, rounding errors are so few that the split method has more than plain f32.
constexpr int64_t shortest_k_for_planes = 128;

struct TileSize {
  int m;
  int n;
  bool swapped;
};

// Each is one kernel to compile. The others that were timed on 500 products gained under 1 % in
// all.
constexpr std::array<TileSize, 16> tile_sizes{{{64, 16, false},
                                               {64, 32, false},
                                               {64, 64, false},
                                               {64, 128, false},
                                               {128, 128, false},
                                               {128, 160, false},
                                               {128, 192, false},
                                               {128, 224, false},
                                               {128, 256, false},
                                               {64, 16, true},
                                               {64, 32, true},
                                               {64, 64, true},
                                               {64, 128, true},
                                               {128, 32, true},
                                               {128, 96, true},
                                               {128, 128, true}}};

class Proposer {
 public:
  Proposer(const Task& task, const Description& device, std::vector<Candidate>& out)
      : task_(task), device_(device), out_(out) {}

  void propose_tile(TileSize size) {
    const bool swapped = size.swapped;
    const Method method = method_of(task_);
    if (method == Method::planes && (size.m != 128 || size.n != 128 || swapped)) return;
    const Problem& p = task_.problem;
    if (p.beta != 0 && size.n > 192) return;  // The old C needs registers too.
    const auto [m, n] = swapped ? std::pair{p.n, p.m} : std::pair{p.m, p.n};
    const bool too_large = (size.m > mma_m && m <= mma_m) || (size.n > 16 && 2 * n <= size.n);
    if (too_large && method != Method::planes) return;

    const Tile tile{size.m, size.n, method == Method::tf32 ? 32 : 64, size.m / warp_m};
    for (int realigned = 0; realigned <= (size.n <= 128 ? 2 : 0); ++realigned) {
      const Config config{
          .family = Kernel::hopper, .tile = tile, .swapped = swapped, .realigned = realigned};
      const Setup whole(task_, device_, config);
      if (realigned == (whole.shape.a.realigned ? 1 + int{whole.shape.b.realigned} : 0))
        propose_teams(whole);
    }
  }

 private:
  // Lines that cross cache lines cost the copy engine double, and sharing them pays at once. For
  // others, a team costs more to start and to end than it saves, unless it runs for long.
  bool teams_may_pay(const Setup& whole) const {
    constexpr int64_t long_run = 64;  // Tiles of K.
    const int64_t tile_step = whole.b.k_major ? 0 : whole.config.tile.n;
    const bool crossing =
        (whole.a.pitch | whole.b.pitch | tile_step) * whole.shape.a.element_bytes % k_tile_bytes !=
        0;
    return !whole.shape.realigns() &&
           (crossing || whole.k_tiles * ceil_div(whole.units, device_.compute_units) >= long_run);
  }

  void propose_teams(const Setup& whole) {
    if (whole.units >= most_units / 2) return;
    const auto with = [&](int cluster, int64_t splits) {
      Config config = whole.config;
      config.cluster = cluster;
      config.splits = static_cast<int>(splits);
      propose_stages(Setup(task_, device_, config));
    };
    with(1, 1);
    const int units = device_.compute_units;
    for (int team = 2; team <= max_team && teams_may_pay(whole); team *= 2) {
      if (whole.units_m * whole.units_n >= team) with(team, 1);
    }
    if (task_.batch_invariant || whole.method == Method::planes) return;

    const int64_t most =
        std::min(whole.k_tiles, int64_t{units} * whole.shape.blocks_per_unit() / whole.units);
    for (const int splits : {2, 3, 4, max_cluster}) {
      if (splits <= most) with(splits, splits);
    }
    for (const int64_t blocks : {units / 2, units}) {
      const int64_t splits = std::min(whole.k_tiles / 2, blocks / whole.units);
      if (splits > max_cluster && (blocks == units || splits < whole.k_tiles / 2)) with(1, splits);
    }
  }

  // As many stages as fit, or as leave room for a second block: of this kernel, or of the next.
  void propose_stages(const Setup& draft) {
    const int64_t jobs = ceil_div(draft.units * draft.team_size(), device_.compute_units);
    const int64_t steps = jobs * ceil_div(draft.k_tiles, draft.config.splits) * draft.shape.planes;
    Config config = draft.config;
    int previous = 0;
    for (int resident = 1; resident <= draft.shape.blocks_per_unit(); ++resident) {
      const int room = most_stages(draft.shape, device_, resident);
      config.stages = static_cast<int>(std::min<int64_t>(room, std::max<int64_t>(steps, 2)));
      if (config.stages == std::exchange(previous, config.stages) || room < 3) continue;
      const Setup setup(task_, device_, config);
      if (setup.workspace_bytes == 0 || setup.workspace_bytes <= workspace_limit(task_)) {
        out_.push_back({config, predict_us(setup, device_)});
      }
    }
  }

  const Task& task_;
  const Description& device_;
  std::vector<Candidate>& out_;
};

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  Proposer proposer(task, device, out);
  for (const TileSize size : tile_sizes) proposer.propose_tile(size);
}

std::string obstacle(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  const auto needs = [](const auto&... what) {
    return concat("the hopper kernel needs ", what..., "; leave `kernel` out");
  };
  if (device.sm() != 90) return needs("sm_90, but the device is ", device.arch);
  if (p.input == DType::f64) return needs("f16, bf16 or f32, but the operands are f64");
  if (p.fusion.any() || p.quantized() || p.grouped() || size_of(p.input) == 1)
    return "the hopper kernel takes only plain products of 16 bits or more; leave `kernel` out";
  if (p.k == 0) return needs("K > 0 and alpha other than 0");
  if (std::max({p.m, p.n, p.k, 4 * p.batch}) > longest_side) return needs("sides of at most 2^29");
  if (p.c.col_stride != 1 || std::abs(p.c.row_stride) > longest_side) {
    return needs("a c whose rows or columns are contiguous, and at most 2^29 apart");
  }
  if (p.input != DType::f32) return "";
  if (task.precision == Precision::fma)
    return needs("the tensor cores, which precision 'fma' forbids");
  if (task.batch_invariant) return needs("f16 or bf16 to be batch_invariant");
  if (method_of(task) == Method::planes && p.k < shortest_k_for_planes) {
    return needs("K of at least ", shortest_k_for_planes, " to be as accurate as f32, but K is ",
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
  const int planes = setup.shape.planes;
  const Pointer place = plan.reserve(source.repacked_bytes);
  const int64_t plane_stride = lines * source.pitch;
  const Operand packed{place.base, place.byte_offset, source.pitch, 1,
                       source.matrices == 1 ? 0 : planes * plane_stride};
  const Copy copy{source.as_lines(),
                  packed,
                  source.matrices,
                  lines,
                  length,
                  true,
                  planes == 1 ? 0 : plane_stride};
  source.operand = source.k_major ? packed : packed.transposed();
  return copy;
}

// A box is no taller than the operand, since rows outside it would take as long as real ones. The
// rest of the tile then holds anything, which planes cannot allow: they look for NaN in all sums.
TensorMap map_of(const Source& source, const OperandShape& tile, const Setup& setup) {
  const Operand operand = source.as_lines();
  const auto size = [](int64_t value) { return static_cast<std::uint64_t>(value); };
  const int64_t k = setup.problem.k;
  const int64_t lines = source.k_major ? source.rows : k;
  const int planes = setup.shape.planes;
  const int64_t matrix_stride = planes > 1            ? lines * source.pitch
                                : source.matrices > 1 ? operand.batch_stride
                                                      : source.pitch;
  const int64_t box_lines =
      source.k_major && planes == 1 ? std::min<int64_t>(tile.rows, lines) : tile.slab_lines();
  return {.origin = pointer_to(operand),
          .element_bytes = tile.element_bytes,
          .extents = {size(source.k_major ? k : source.rows), size(lines),
                      size(source.matrices * planes)},
          .stride_bytes = {size(source.pitch * tile.element_bytes),
                           size(matrix_stride * tile.element_bytes)},
          .box = {static_cast<std::uint32_t>(tile.line_length()),
                  static_cast<std::uint32_t>(box_lines), 1},
          .swizzle_bytes = tile.line_bytes(),
          .rounds_to_tf32 = setup.method == Method::tf32,
          .fetch_bytes = source.streams ? 256 : 128};
}

// The height, in units, at which a wave's tiles cover about as many rows as columns.
int64_t band_of(const Setup& setup) {
  const Tile& tile = setup.config.tile;
  const double side = std::sqrt(static_cast<double>(setup.blocks) * tile.m * tile.n);
  const int unit_m = tile.m * setup.team_m;
  const int64_t bands =
      std::max<int64_t>(std::llround(static_cast<double>(setup.units_m * unit_m) / side), 1);
  return ceil_div(setup.units_m, bands);
}

// A block that starts beside the previous kernel has the time to prefetch four tiles of its own.
// One that starts cold would only delay its first stage, unless it waits for memory throughout.
int prefetched_tiles(const Setup& setup, const Source& source, int64_t readers) {
  if (source.route == Route::repacked) return 0;  // It has only just been written.
  const bool streams = setup.config.tile.n <= 32 || setup.splits_in_cluster;
  const int64_t tiles = setup.resident > 1 ? 4 * readers : streams ? setup.config.stages : 2;
  return static_cast<int>(std::min(setup.k_tiles, tiles));
}

KernelSource kernel_of(const Setup& setup, const Problem& p) {
  const Shape& shape = setup.shape;
  const std::string_view input = setup.method == Method::planes ? "bf16" : to_string(p.input);
  const std::string mma = setup.method == Method::tf32
                              ? "\"k8.f32.tf32.tf32\""
                              : concat("\"k16.f32.", input, ".", input, "\"");
  return instantiate("hopper.cu", {{"INPUT", input},
                                   {"OUTPUT", to_string(p.output)},
                                   {"MMA", mma},
                                   {"BLOCK_M", shape.a.rows},
                                   {"BLOCK_N", shape.b.rows},
                                   {"A_K_MAJOR", shape.a.k_major},
                                   {"B_K_MAJOR", shape.b.k_major},
                                   {"C_TRANSPOSED", shape.c_transposed},
                                   {"READS_C", p.beta != 0},
                                   {"A_REALIGNED", shape.a.realigned},
                                   {"B_REALIGNED", shape.b.realigned},
                                   {"PLANES", shape.planes}});
}

std::string summary_of(const Setup& setup) {
  constexpr std::array methods{"wgmma", "wgmma in tf32", "wgmma on six products of bf16 planes"};
  const std::string cluster =
      setup.splits_in_cluster ? ", a cluster adds up the pieces of K"
      : setup.team_size() > 1
          ? concat(", ", setup.team_m, " by ", setup.team_n, " blocks share their operands")
          : "";
  return concat(methods.at(static_cast<int>(setup.method)),
                setup.config.swapped ? ", operands swapped" : "", cluster,
                setup.shape.realigns() ? ", unaligned lines shifted in shared memory" : "");
}

// `p` has the C that the kernel writes.
void add_product(const Setup& setup, const Problem& p, int64_t piece_stride, Pointer marks,
                 Plan& plan) {
  const Config& config = setup.config;
  Launch launch;
  launch.blocks[0] = grid_size(setup.blocks);
  launch.threads = setup.shape.threads();
  launch.shared_bytes = setup.shared_bytes;
  launch.cluster = config.cluster;
  launch.overlaps_previous = true;
  launch.buffers = {pointer_to(p.a), pointer_to(p.b), pointer_to(p.c), marks};
  const auto add_map = [&](const Source& source, const OperandShape& tile) {
    launch.maps.push_back(tile.realigned ? TensorMap{.origin = marks}
                                         : map_of(source, tile, setup));
    return static_cast<int>(launch.maps.back().box[1]) * tile.line_bytes() * tile.slabs();
  };
  const int64_t band = band_of(setup);
  const int64_t last_band = (setup.units_m - 1) / band;
  const Operand c_lines = config.swapped ? p.c.transposed() : p.c;
  launch.set_params(
      Params{.product = params_of(p),
             .piece_stride = piece_stride,
             .units = static_cast<unsigned>(setup.units),
             .units_n = static_cast<unsigned>(setup.units_n),
             .last_band = static_cast<unsigned>(last_band),
             .pieces = divisor_of(config.splits),
             .matrix_units = divisor_of(setup.units_m * setup.units_n),
             .band_units = divisor_of(band * setup.units_n),
             .band_height = divisor_of(band),
             .last_band_height = divisor_of(setup.units_m - last_band * band),
             .piece_tiles = static_cast<unsigned>(setup.k_tiles / config.splits),
             .longer_pieces = static_cast<unsigned>(setup.k_tiles % config.splits),
             .team_m_log2 = std::countr_zero(static_cast<unsigned>(setup.team_m)),
             .team_n_log2 = std::countr_zero(static_cast<unsigned>(setup.team_n)),
             .team_size = setup.team_size(),
             .splits_in_cluster = setup.splits_in_cluster ? 1 : 0,
             .stages = config.stages,
             .a_bytes = add_map(setup.a, setup.shape.a),
             .b_bytes = add_map(setup.b, setup.shape.b),
             .a_prefetched = prefetched_tiles(setup, setup.a, setup.units_n * setup.team_n),
             .b_prefetched = prefetched_tiles(setup, setup.b, setup.units_m * setup.team_m),
             .c_pitch = static_cast<int>(c_lines.row_stride),
             .c_alignment = row_alignment(c_lines, p.output, sector_bytes)});
  plan.steps.push_back({kernel_of(setup, p), launch, summary_of(setup)});
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  Setup setup(task, device, plan.config);
  const std::optional<Copy> a = repack(setup.a, setup, plan);
  const std::optional<Copy> b = repack(setup.b, setup, plan);
  if (a || b) {
    add_copy(
        a ? *a : *b, a ? b : std::nullopt, task.problem.input,
        setup.method == Method::planes
            ? "split a and b into three planes of bf16"
            : concat("repack ", a && b ? "both operands" : "an operand", " for the copy engine"),
        device, plan);
  }

  const Pieces pieces(task.problem, plan.config.splits);
  const Pointer extra =
      plan.reserve(setup.workspace_bytes - setup.a.repacked_bytes - setup.b.repacked_bytes);
  Problem p = setup.through_pieces ? pieces.first_pass(extra) : task.problem;
  if (plan.config.swapped) p = p.transposed();
  p.a = setup.a.operand;
  p.b = setup.b.operand.transposed();
  add_product(setup, p, setup.through_pieces ? pieces.stride() : 0, extra, plan);
  if (setup.through_pieces) pieces.add_second_pass(extra, plan);
  if (setup.method == Method::planes) add_marked_portable_step(task, device, extra, plan);
}

}  // namespace
}  // namespace hopper

const Family hopper_family{hopper::obstacle, hopper::propose, hopper::add_steps};

}  // namespace tilemul::gpu
