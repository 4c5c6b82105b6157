// Measures a product's configurations on its GPU.
#pragma once

#include <vector>

#include "core/call.hpp"
#include "gpu/config.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul {

inline constexpr int default_tuning_candidates = 32;

struct Timing {
  gpu::Config config;
  double microseconds = 0;
};

// `tune`, over the cost model's best `candidates`. `timings` gets each one's time, in that order.
TuneResult tune_among(const Call& call, int candidates, std::vector<Timing>& timings);

}  // namespace tilemul
