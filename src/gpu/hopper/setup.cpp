#include "gpu/hopper/setup.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "core/quantized_block.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu::hopper {
namespace {

using std::int64_t;

int staged_element_bytes(Method method) {
  return method == Method::tf32 ? 4 : method == Method::fp8 || method == Method::integers ? 1 : 2;
}

int k_slabs_of(Method method) { return method == Method::quantized ? 2 : 1; }
int limbs_of(Method method) { return method == Method::bf16x3 ? 3 : 1; }

bool suits_tma(const Operand& lines, DType dtype) {
  const int64_t longest = std::max(lines.row_stride, lines.batch_stride) * size_of(dtype);
  return row_alignment(lines, dtype) == word_bytes && lines.row_stride > 0 &&
         lines.batch_stride >= 0 && longest < longest_stride_bytes;
}

// Its strides count bytes, and a line is the quantised blocks of eight rows.
Source source_of_weights(const Problem& p) {
  Source source{p.a, p.m, p.a.batch_stride == 0 ? 1 : p.batch};
  source.operand.row_stride = source.pitch = QuantizedBlock{p.weight_format()}.panel_bytes(p.k);
  return source;
}

// For the kernel's A or B.
Source source_of(const Problem& p, bool is_a, Method method, const Config& config) {
  if (is_a && method == Method::quantized) return source_of_weights(p);
  const Operand operand = is_a ? p.a : p.b.transposed();
  Source source{operand, is_a ? p.m : p.n, operand.batch_stride == 0 ? 1 : p.batch};
  source.in_groups = p.grouped() && is_a != config.swapped;
  const bool may_be_mn_major =
      (method == Method::narrow || method == Method::bf16x3) && !source.in_groups;
  source.k_major = has_lines_along_rows(operand) || !may_be_mn_major;
  const Operand lines = source.as_lines();
  source.pitch = lines.row_stride;
  if (method != Method::bf16x3 && suits_tma(lines, p.a_type())) return source;
  const bool realigns = config.realigned > (is_a ? 0 : 1) && method == Method::narrow &&
                        !p.grouped() && lines.col_stride == 1;
  source.route = realigns ? Route::realigned : Route::repacked;
  return source;
}

Fetch fetch_of(const Source& source) {
  if (source.route != Route::realigned) return Fetch::tma;
  return row_alignment(source.as_lines(), DType::f16) >= 4 ? Fetch::pairs : Fetch::shifted;
}

void lay_out_repacked(Source& source, int64_t k, Method method, int line_alignment) {
  if (source.route != Route::repacked) return;
  const int element_bytes = staged_element_bytes(method);
  source.pitch = round_up(source.k_major ? k : source.rows, line_alignment / element_bytes);
  const int64_t lines = source.matrices * limbs_of(method) * (source.k_major ? source.rows : k);
  source.repacked_bytes = round_up(lines * source.pitch * element_bytes, Plan::workspace_alignment);
}

// The time that TMA takes over a line, roughly: more if it crosses cache lines, and
// more again if it starts inside a sector.
int line_weight(const Source& source, int element_bytes) {
  const int64_t pitch_bytes = source.route == Route::direct ? source.pitch * element_bytes : 0;
  return pitch_bytes % sector_bytes != 0 ? 3 : pitch_bytes % k_tile_bytes != 0 ? 2 : 1;
}

// The height of the multicast cluster whose waves load the least.
int cluster_height(const Setup& setup, const Description& device, int64_t tiles_m,
                   int64_t tiles_n) {
  const int size = setup.config.cluster;
  if (setup.problem.grouped()) return setup.config.swapped ? size : 1;
  const Tile& tile = setup.config.tile;
  const int a_load =
      setup.copies(setup.a) * tile.m * line_weight(setup.a, setup.shape.a.element_bytes);
  const int b_load =
      setup.copies(setup.b) * tile.n * line_weight(setup.b, setup.shape.b.element_bytes);
  const auto cost = [&](int height) {
    const int width = size / height;
    const int64_t blocks =
        setup.problem.batch * ceil_div(tiles_m, height) * ceil_div(tiles_n, width) * size;
    const int64_t waves = ceil_div(blocks, usable_sms(device, size));
    return std::pair{waves * (a_load / width + b_load / height + tile.m + tile.n), blocks};
  };
  // On a tie it shares the larger operand, whose loads are the ones that miss L2.
  const bool a_is_larger = tiles_m * tile.m > tiles_n * tile.n;
  int best = 1;
  for (int height = 2; height <= size; height *= 2) {
    if (cost(height) < cost(best) || (cost(height) == cost(best) && !a_is_larger)) best = height;
  }
  return best;
}

// Whether TMA stores C. That gains up to 5 % where a wide tile's boxes leave during the next tile,
// one for each tile of K. Elsewhere it loses: a box must wait for the last to be read, and lines
// that start inside a sector are slow. It also cannot stop at the end of a group.
bool stores_boxes(const Setup& setup, const Problem& p) {
  const Shape& shape = setup.shape;
  const bool pays = shape.defers_c() && shape.consumers() == 2 &&
                    shape.products() * shape.b.rows >= 192 &&
                    p.k >= int64_t{4} * setup.config.tile.k && has_lines_in_sectors(p);
  return pays && !p.grouped() && suits_tma(p.c, p.output);
}

// Gathering a column of A's block scales from their rows slows every step by a tenth. After a few
// waves that is more than a pass which transposes them.
int64_t transposed_scale_bytes(const Setup& setup, const Description& device) {
  const Problem& p = setup.problem;
  const EpilogueOperand& scale = p.epilogue.operands[term::scale_a];
  constexpr int64_t steps_worth_a_pass = 64;
  if (!scale.is_block_scale() || std::abs(scale.row_stride) <= 1 || setup.through_slices ||
      setup.work_tiles_n < 8 ||
      setup.work_tiles * setup.k_tiles <
          steps_worth_a_pass * device.compute_units * setup.config.splits)
    return 0;
  const int64_t matrices = scale.batch_stride == 0 ? 1 : p.batch;
  return round_up(matrices * p.m * setup.k_tiles * size_of(DType::f32), Plan::workspace_alignment);
}

// As `Schedule::unfold` undoes it.
void fold_triangle(Setup& setup) {
  const auto tiles_in = [&](int64_t row) {
    return tiles_in_triangle(setup.problem, row, int64_t{setup.config.tile.m} * setup.cluster_m,
                             int64_t{setup.config.tile.n} * setup.cluster_n);
  };
  const int64_t last = setup.work_tiles_m - 1;
  setup.work_tiles_m = last / 2 + 1;
  for (int64_t row = 0; row < last - row; ++row)
    setup.work_tiles_n = std::max(setup.work_tiles_n, tiles_in(row) + tiles_in(last - row));
}

// The tensor cores read all of A's rows, even where a stage has room for fewer.
int overrun_bytes(const Setup& setup) {
  return std::max(setup.shape.a.bytes() - setup.stage_bytes, 0);
}

}  // namespace

Method method_of(const Task& task) {
  const DType input = task.problem.a_type();
  if (task.problem.quantized()) return Method::quantized;
  if (eight_bit_types.has(input)) return input == DType::i8 ? Method::integers : Method::fp8;
  if (input != DType::f32) return Method::narrow;
  return task.precision == Precision::tf32 ? Method::tf32 : Method::bf16x3;
}

int fewest_splits(const Task& task) {
  // The tensor cores truncate, so their error grows with K: at this length to 2^-10 of a sum whose
  // terms have one sign. cuBLAS's sums of a large C are no shorter.
  constexpr int64_t longest_truncated_sum = int64_t{1} << 17;
  const Method method = method_of(task);
  if (method == Method::integers) return std::max(SplitK::required(task.problem), 1);
  if (task.batch_invariant || method == Method::bf16x3 || method == Method::fp8) return 1;
  return static_cast<int>(ceil_div(task.problem.k, longest_truncated_sum));
}

bool can_fuse_gate(const Task& task) {
  const Problem p = task.problem.swapped ? task.problem : task.problem.transposed();
  const auto strides = [](const Operand& x) {
    return std::array{x.row_stride, x.col_stride, x.batch_stride};
  };
  const Method method = method_of(task);
  if (strides(p.a) != strides(p.gate) || fewest_splits(task) > 1) return false;
  if (method != Method::narrow) return method == Method::quantized;
  return std::ranges::all_of(std::array{p.a, p.gate}, [&](const Operand& x) {
    return suits_tma(has_lines_along_rows(x) ? x : x.transposed(), p.a_type());
  });
}

bool has_lines_in_sectors(const Problem& p) {
  return row_alignment(p.c, p.output, sector_bytes) == sector_bytes &&
         p.n * size_of(p.output) % word_bytes == 0;
}

int block_k_of(Method method) {
  return k_slabs_of(method) * k_tile_bytes / staged_element_bytes(method);
}

int64_t workspace_limit(const Task& task) {
  // Integers that must pass through slices may need copies of both operands as well. Unless this
  // kernel is forced, the portable one then takes them.
  const bool is_large = method_of(task) == Method::bf16x3 ||
                        (task.kernel == Kernel::hopper && SplitK::required(task.problem) != 0);
  return gpu::workspace_limit(task.problem) * (is_large ? 2 : 1) - Plan::workspace_alignment;
}

int usable_sms(const Description& device, int cluster) {
  const int idle = device.profile.thresholds.idle_sms.at(cluster);
  return std::max((device.compute_units - idle) / cluster, 1) * cluster;
}

int Setup::inbox_bytes() const { return splits_in_cluster ? shape.inbox_bytes(config.splits) : 0; }

int Setup::most_stages(const Description& device, int blocks_per_sm, int spare_bytes) const {
  const int room =
      std::min(device.shared_bytes_per_block, device.shared_bytes_per_sm / blocks_per_sm -
                                                  device.profile.sm.reserved_shared_bytes);
  const int after_stages = std::max(overrun_bytes(*this), spare_bytes);
  return std::min((room - shape.stages_offset() - after_stages) / stage_bytes, max_stages);
}

double Setup::turnovers(const Description& device) const {
  const auto rows =
      static_cast<double>(copies(a) * a.matrices * a.rows + copies(b) * b.matrices * b.rows);
  return rows * static_cast<double>(problem.k * size_of(problem.a_type())) /
         static_cast<double>(device.l2_bytes);
}

int64_t Setup::tiles(const Source& source) const {
  const int64_t tile = &source == &a ? config.tile.m : config.tile.n;
  if (!source.in_groups) return ceil_div(source.rows, tile);
  // On average half of a group's last tile is empty, and no group that has rows has less than one.
  const int64_t groups = std::min(problem.batch, source.rows);
  return std::max(groups, ceil_div(source.rows + groups * tile / 2, tile));
}

Setup::Setup(const Task& task, const Description& device, const Config& chosen)
    : config(chosen),
      method(method_of(task)),
      problem(config.swapped ? task.problem.transposed() : task.problem),
      a(source_of(problem, true, method, config)),
      b(source_of(problem, false, method, config)),
      through_slices(has_second_pass(problem, config)),
      splits_in_cluster(config.splits > 1 && config.cluster > 1) {
  const int element_bytes = staged_element_bytes(method);
  for (Source* source : {&a, &b}) {
    source->streams = source->k_major && source->pitch * element_bytes % 256 == 0 &&
                      source->rows > 4 * device.l2_bytes / element_bytes / problem.k;
  }
  const int k_slabs = k_slabs_of(method);
  const int weight_block_bytes =
      method == Method::quantized ? QuantizedBlock{problem.weight_format()}.bytes() : 0;
  shape = {.a = {config.tile.m, element_bytes, a.k_major, fetch_of(a), k_slabs, weight_block_bytes},
           .b = {config.tile.n, element_bytes, b.k_major, fetch_of(b), k_slabs},
           .output_bytes = through_slices ? 4 : size_of(problem.output),
           .c_transposed = config.swapped,
           .limbs = limbs_of(method),
           .promotes = method == Method::bf16x3 || method == Method::fp8,
           .compact = problem.weight_format().is_compact(),
           .has_block_scales = problem.epilogue.has_block_scales(),
           .gate = !problem.gated()  ? Gate::none
                   : problem.swapped ? Gate::a
                                     : Gate::b,
           .stores_boxes = false,
           .warp_slices = config.warp_slices};
  shape.stores_boxes = stores_boxes(*this, task.problem);
  const bool fixed = shape.realigns() || method == Method::bf16x3 || shape.gate == Gate::a;
  b_offset = copies(a) * shape.a.bytes(static_cast<int>(
                             fixed ? config.tile.m : std::min<int64_t>(config.tile.m, problem.m)));
  stage_bytes = round_up_to(b_offset + copies(b) * shape.b.bytes() + shape.scale_bytes() +
                                shape.a.overhang_bytes() + shape.b.overhang_bytes(),
                            atom_bytes);
  const int64_t tiles_m = tiles(a);
  const int64_t tiles_n = tiles(b);
  if (config.splits == 1) {
    cluster_m = cluster_height(*this, device, tiles_m, tiles_n);
    cluster_n = config.cluster / cluster_m;
  }
  work_tiles_m = ceil_div(tiles_m, cluster_m);
  work_tiles_n = ceil_div(tiles_n, cluster_n);
  if (problem.epilogue.triangle) fold_triangle(*this);
  work_tiles = matrices_of_c(problem) * work_tiles_m * work_tiles_n * config.splits;
  k_tiles = ceil_div(problem.k, config.tile.k);

  const int stages_end = shape.stages_offset() + config.stages * stage_bytes;
  shared_bytes = std::max(stages_end + overrun_bytes(*this), shape.stages_offset() + inbox_bytes());
  const int allotted_bytes = shared_bytes + device.profile.sm.reserved_shared_bytes;
  resident = std::clamp(device.shared_bytes_per_sm / allotted_bytes, 1, shape.blocks_per_sm());
  if (splits_in_cluster) {
    // Room of its own saves a barrier of the cluster.
    const bool has_room = config.stages <= most_stages(device, resident, inbox_bytes());
    inbox_offset = has_room ? stages_end : shape.stages_offset();
    shared_bytes = std::max(shared_bytes, inbox_offset + inbox_bytes());
  }
  const int64_t clusters = usable_sms(device, multicast_size()) * resident / multicast_size();
  blocks = splits_in_cluster ? work_tiles : multicast_size() * std::min(work_tiles, clusters);

  const int64_t other_bytes = through_slices ? SplitK(task.problem, config.splits).workspace_bytes()
                              : method == Method::bf16x3 ? problem.batch * tiles_m * tiles_n
                                                         : 0;
  scale_bytes = transposed_scale_bytes(*this, device);
  // Lines that start on a cache line load faster, if there is room for the padding.
  for (const int line_alignment : {k_tile_bytes, word_bytes}) {
    lay_out_repacked(a, problem.k, method, line_alignment);
    lay_out_repacked(b, problem.k, method, line_alignment);
    workspace_bytes = a.repacked_bytes + b.repacked_bytes + scale_bytes +
                      round_up(other_bytes, Plan::workspace_alignment);
    if (workspace_bytes <= workspace_limit(task)) break;
  }
}

}  // namespace tilemul::gpu::hopper
