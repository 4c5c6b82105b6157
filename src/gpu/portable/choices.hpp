// The tiles that the portable kernel chooses among, and the configuration that each one gets.
#pragma once

#include <vector>

#include "gpu/plan/plan.hpp"

namespace tilemul::gpu::portable {

struct Choice {
  Tile tile;
  int stages;  // At most.
  int warp_slices = 1;
};

// With as many of the stages as the device has a use and room for.
Config config_of(const Task& task, const Description& device, const Choice& choice);

// One for each built-in choice that suits the task and the device, with the fewest slices of K.
std::vector<Config> default_configs(const Task& task, const Description& device);

}  // namespace tilemul::gpu::portable
