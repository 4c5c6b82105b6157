// The matrix-vector kernel's cost model: the slowest of memory, latency and instruction issue.
#include <algorithm>
#include <cmath>

#include "gpu/families/costs.hpp"
#include "gpu/families/gemv_setup.hpp"
#include "gpu/families/pieces.hpp"

namespace tilemul::gpu::gemv {

double predict_us(const Problem& p, const Config& config, const Description& device,
                  const Costs& costs) {
  const Reading reading(p, config.realigned != 0);
  const Block block(config, reading, device);
  const auto real = [](std::int64_t value) { return static_cast<double>(value); };
  const double blocks = real(p.batch * ceil_div(p.n, config.tile.n) * config.splits);
  const double blocks_per_unit = std::ceil(blocks / device.compute_units);
  const double resident = real(reading.resident_threads() / block.threads);
  const double length = real(std::min(piece_length(p, config), p.k));
  const double rounds = std::ceil(length / (config.tile.k * config.stages));

  const double sums = reading.along_k ? block.outputs : reading.width;
  const double sharers = real(reading.along_k ? block.threads_x : block.threads / block.threads_x);
  const double in_warp = std::clamp(
      real(reading.along_k ? device.lanes : device.lanes / block.threads_x), 1.0, sharers);
  const double shuffles = sums * std::log2(in_warp);
  const auto load_cost = [&](Access access) {
    return access == Access::aligned   ? costs.aligned_load
           : access == Access::shifted ? costs.shifted_load
                                       : costs.element_load * reading.width;
  };
  const double loads =
      config.stages * (block.outputs * load_cost(reading.access) +
                       (reading.along_k ? load_cost(reading.access) : costs.element_load));
  const double issue = blocks_per_unit * config.tile.warps *
                       (costs.warp + costs.warp_per_shuffle * shuffles + rounds * loads);

  const double round =
      costs.round + costs.chain_per_element * config.stages * block.outputs * reading.width;
  const double latency = std::max(1.0, blocks_per_unit / resident) *
                         (costs.block + rounds * round + costs.per_shuffle * shuffles +
                          costs.per_group * sharers / in_warp);

  const double run = real(reading.along_k ? std::min<std::int64_t>(
                                                config.tile.k * std::int64_t{config.stages}, p.k)
                                          : std::min<std::int64_t>(config.tile.n, p.n)) *
                     size_of(p.input);
  const double overhead =
      costs.run_overhead_bytes +
      (reading.access == Access::aligned ? 0 : costs.unaligned_run_overhead_bytes);
  const double bytes = real(p.batch * p.n) * real(p.k * size_of(p.input)) * (1 + overhead / run);
  const double memory = bytes / (device.memory_gb_s * 1e3 * costs.read_share_of_nominal) *
                        (reading.along_k ? 1 : costs.along_n_over_along_k);
  const double busiest_unit = blocks_per_unit * bytes / blocks / 1e3 * costs.per_kb_per_unit;

  const double waves = blocks / device.compute_units / resident;
  const double waste = 1 + costs.drift * std::log2(rounds) * 1024 / (1024 + run) +
                       costs.ragged_wave * (std::ceil(waves) - waves) / std::ceil(waves);

  return costs.launch + costs.cold_start * std::min(1.0, waves) +
         costs.per_extra_round * std::log2(rounds) +
         overlapped(memory * waste, busiest_unit, latency, issue) +
         (config.splits > 1 ? costs.second_pass_factor * Pieces(p, config.splits).predicted_us({})
                            : 0);
}

}  // namespace tilemul::gpu::gemv
