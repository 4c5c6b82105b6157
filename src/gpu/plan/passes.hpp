// What the passes around a family's kernel share: their cost, and the launch of device/squares.h.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/arithmetic.hpp"
#include "gpu/plan/family.hpp"

namespace tilemul::gpu {

// Of a pass that moves these bytes, and does so many operations in f64.
inline double pass_us(const Description& device, std::int64_t bytes,
                      std::int64_t f64_operations = 0) {
  const Thresholds& x = device.profile.thresholds;
  const double memory_us =
      static_cast<double>(bytes) / (x.pass_share_of_memory * device.memory_gb_s * 1e3);
  if (f64_operations == 0) return x.pass_launch_us + memory_us;
  const double per_us = device.profile.rates.fma_f64 * device.compute_units * device.clock_mhz;
  return x.pass_launch_us + std::max(memory_us, static_cast<double>(f64_operations) / per_us);
}

inline Launch launch_of_pass(std::int64_t blocks, int threads) {
  Launch launch;
  launch.blocks[0] = grid_size(blocks);
  launch.threads = threads;
  launch.overlaps_previous = true;
  return launch;
}

inline Squares squares_of(std::int64_t rows, std::int64_t cols) {
  return {rows, cols, divisor_of(grid_size(ceil_div(cols, square_side))),
          divisor_of(grid_size(ceil_div(rows, square_side)))};
}

inline Launch launch_for_squares(std::int64_t rows, std::int64_t cols, std::int64_t matrices) {
  return launch_of_pass(matrices * ceil_div(rows, square_side) * ceil_div(cols, square_side),
                        square_threads);
}

}  // namespace tilemul::gpu
