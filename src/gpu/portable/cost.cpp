#include "gpu/portable/cost.hpp"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "gpu/plan/concurrent_times.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu::portable {
namespace {

double real(std::int64_t number) { return static_cast<double>(number); }

// Of one SM.
double multiply_adds_per_clock(const Task& task, const Design& design, const Profile& profile) {
  const PortableCosts& costs = profile.costs.portable;
  const Rates& rates = profile.rates;
  const DType input = task.problem.a_type();
  if (input == DType::f64)
    return (design.uses_mma() ? rates.mma_f64 : rates.fma_f64) / costs.f64_over_peak;
  if (!design.uses_mma()) return rates.fma_f32 / costs.fma_over_peak;
  const bool is_tf32 = task.precision == Precision::tf32 && rates.mma_tf32 != 0;
  const double peak = input == DType::f32    ? (is_tf32 ? rates.mma_tf32 : rates.mma_f32)
                      : input == DType::i8   ? rates.mma_i8
                      : fp8_types.has(input) ? rates.mma_fp8
                                             : rates.mma_f16;
  return peak / costs.mma_over_peak;
}

// One operand, with K along its rows, and the blocks that read it.
struct Side {
  const Operand& operand;
  const PanelDesign& panel;
  int extent;           // Of a tile.
  std::int64_t length;  // M or N.
  std::int64_t readers;
};

// The clocks for which an SM is busy with the copy of one tile of K.
double clocks_to_copy(const Side& side, const Design& design, int size,
                      const PortableCosts& costs) {
  const PanelDesign& panel = side.panel;
  const double elements = side.extent * design.tile.k;
  switch (panel.fetch) {
    case Fetch::vectors:
      return elements * size * (design.is_staged ? costs.per_staged_byte : costs.per_aligned_byte);
    case Fetch::quantized:
      return panel.bytes * costs.per_aligned_byte;
    case Fetch::decoded:
      return elements * costs.per_value_decoded_singly;
    case Fetch::shifted:
      return elements * size * costs.per_shifted_byte +
             (panel.k_major ? side.extent : design.tile.k) * costs.per_shifted_line;
    default:
      return elements * size * costs.per_single_byte;
  }
}

// The clocks for which the SM's path to L2 is busy with one tile of K.
double clocks_in_l2(const Side& side, const Design& design, const OperandFormat& format,
                    const Description& device) {
  constexpr int request_bytes = 128;
  constexpr int sector_bytes = 32;
  const PortableCosts& costs = device.profile.costs.portable;
  const bool k_major = side.panel.k_major;
  const std::int64_t inside = std::min<std::int64_t>(side.extent, side.length);
  const std::int64_t line_bytes = (k_major ? design.tile.k : inside) * format.bits() / 8;
  const std::int64_t pitch = k_major ? side.operand.row_stride : side.operand.col_stride;
  const bool straddles = pitch * format.stride_bytes() % sector_bytes != 0;
  const double per_request =
      costs.l2_per_request + (straddles ? costs.l2_per_straddling_request : 0);
  const double per_line = real(line_bytes) * costs.l2_per_byte +
                          real(ceil_div(line_bytes, request_bytes)) * per_request;
  return real(k_major ? inside : design.tile.k) * per_line *
         (1 +
          costs.l2_per_reader * real(std::min<std::int64_t>(side.readers, device.compute_units)));
}

struct TileClocks {
  double alone;  // From start to end, with an SM to itself.
  double busy;   // What it takes from the other tiles of an SM.
  double in_l2;
};

TileClocks clocks_of(const Task& task, const Description& device, const Design& design) {
  const Problem& p = task.problem;
  const Profile& profile = device.profile;
  const PortableCosts& costs = profile.costs.portable;
  const Tile& tile = design.tile;
  const int size = size_of(p.a_type());
  const bool is_f64 = p.a_type() == DType::f64;
  const Operand b_by_rows = p.b.transposed();
  const Side a{p.a, design.a, tile.m, p.m, ceil_div(p.n, tile.n)};
  const Side b{b_by_rows, design.b, tile.n, p.n, ceil_div(p.m, tile.m)};

  // `multiply` and `copy` are for one tile of K.
  const double outputs = tile.m * tile.n;
  const double b_values = tile.n * design.warps_m * tile.k;
  const double folded_bytes =
      design.has_totals_in_memory
          ? outputs * size_of(accumulator_of(p.a_type())) * tile.k / design.fold_k
          : 0;
  const double exposed = is_f64 ? costs.f64_exposed_loads : 1;
  const double per_fragment_value = exposed * size * costs.per_fragment_byte;
  const double multiply =
      outputs * tile.k / multiply_adds_per_clock(task, design, profile) +
      tile.m * design.warps_n * tile.k * per_fragment_value +
      b_values * (design.b.fetch == Fetch::quantized ? costs.per_value_decoded_in_pairs
                                                     : per_fragment_value) +
      folded_bytes * costs.per_byte_folded_in_memory;
  const double copy =
      exposed * (clocks_to_copy(a, design, size, costs) + clocks_to_copy(b, design, size, costs));

  const bool in_vectors = design.splits > 1 || stores_vectors(p);
  const double through_slabs =
      (is_f64 ? 2 : 1) * (in_vectors ? costs.per_output_in_vectors : costs.per_single_output);
  const double per_output =
      design.stores_runs && in_vectors ? costs.f64_per_output_in_runs : through_slabs;
  const double stored = real(std::min<std::int64_t>(tile.m, p.m)) * tile.n;
  const double store =
      stored * per_output + outputs * (design.warp_slices - 1) * costs.per_sliced_accumulator;

  // Other blocks go on while this one waits for its stores to leave the SM.
  const DType output = design.splits > 1 ? accumulator_of(p.a_type()) : p.output;
  const double drain = stored * size_of(output) * costs.per_stored_byte;

  const auto slowdown = [&](int warps) {
    const double per_scheduler = 1.0 * warps / profile.sm.schedulers;
    return std::max(1.0, 1 / per_scheduler) * (1 + (per_scheduler <= 1 ? costs.lone_warp : 0));
  };
  const double step = multiply * slowdown(design.warps_m * design.warps_n * design.warp_slices) +
                      copy * slowdown(tile.warps) +
                      tile.k * size / (32.0 * design.warp_slices) * costs.per_32_bytes_of_k;
  const int tiles_in_flight = design.is_staged ? 1 : std::max(design.stages - 1, 1);
  const double k_tiles = real(ceil_div(design.slice_length, tile.k));
  const double filling =
      is_f64 ? (design.stages - 1) * (design.a.bytes + design.b.bytes) * costs.f64_per_byte_ahead
             : 0;
  return {costs.block_latency + k_tiles * overlapped(step, costs.load_latency / tiles_in_flight) +
              store * slowdown(tile.warps) + drain,
          k_tiles * (multiply + copy) + store + tile.warps * costs.per_warp + filling,
          k_tiles * (clocks_in_l2(a, design, p.a_format, device) +
                     clocks_in_l2(b, design, p.b_format, device))};
}

// The groups' sizes are unknown. If they vary, each wastes half a tile.
std::int64_t likely_tiles(const Problem& p, const Tile& tile) {
  const std::int64_t rows = ceil_div(p.m, tile.m);
  const std::int64_t cols = ceil_div(p.n, tile.n);
  if (p.epilogue.triangle) return rows * (tiles_in_triangle(p, 0, tile.m, tile.n) + cols) / 2;
  if (!p.grouped()) return rows * cols;
  return std::max(std::min(p.m, p.batch), ceil_div(p.m + p.batch * (tile.m / 2), tile.m)) * cols;
}

}  // namespace

double predicted_us(const Task& task, const Description& device, const Config& config) {
  const Problem& p = task.problem;
  const PortableCosts& costs = device.profile.costs.portable;
  const Design design = make_design(task, device, config);
  const std::int64_t tiles = likely_tiles(p, design.tile);
  const double blocks =
      real(tiles * design.splits * ceil_div(matrices_of_c(p), design.matrices_per_block));
  const double per_sm = std::ceil(blocks / device.compute_units);
  const TileClocks one_tile = clocks_of(task, device, design);
  // The clocks of so many blocks that share an SM.
  const auto together = [&](double count) {
    const double count_of_tiles = count * design.matrices_per_block;
    return count_of_tiles <= 1 ? count * one_tile.alone
                               : pipelined(one_tile.alone, count_of_tiles * one_tile.busy);
  };
  const double full_rounds = std::floor(per_sm / design.blocks_per_sm);
  const double round = together(design.blocks_per_sm);
  const double rest = together(per_sm - full_rounds * design.blocks_per_sm);
  const bool is_f64 = p.a_type() == DType::f64;
  const double uneven =
      is_f64 && design.blocks_per_sm == 2 && full_rounds > 0 && rest > 0 ? costs.f64_last_round : 0;
  const double clocks = full_rounds * round + std::lerp(rest, round, uneven);
  const double l2_clocks =
      (is_f64 ? costs.f64_in_l2 : 1) * per_sm * design.matrices_per_block * one_tile.in_l2;

  const double bytes = real(workspace_limit(p));  // Those of A, B and C.
  const double waves = blocks / (device.compute_units * design.blocks_per_sm);
  const double tail = waves <= 1 ? 0 : costs.memory_tail * (std::ceil(waves) - waves) / waves;
  const double memory_us =
      (1 + tail) * bytes / (costs.memory_share_of_nominal * device.memory_gb_s * 1e3);
  const double second_pass_us =
      has_second_pass(p, config) ? SplitK(p, config.splits).predicted_us(costs) : 0;
  return costs.launch + second_pass_us +
         costs.full_grid * std::min(1.0, blocks / device.compute_units) +
         overlapped(clocks / device.clock_mhz, l2_clocks / device.clock_mhz, memory_us);
}

}  // namespace tilemul::gpu::portable
