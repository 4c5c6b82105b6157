// A whole run: every case in turn, with the table printed as it grows.
#pragma once

#include <string>
#include <vector>

#include "bench/race.hpp"

namespace tilemul::cli {

struct Benchmark {
  DeviceInfo device;
  std::vector<Case> cases;
  Rules rules{};
  CallMode calls = CallMode::streamed;
  std::int64_t seed = 0;
  PeerSearch peers{};
};

// One run for each thread count, of which the peers were found with the largest. Stops early, with
// the rows so far, on Ctrl-C or when the device fails. Throws if tilemul refuses every case.
Runs run_benchmark(const Benchmark& benchmark, const std::vector<int>& thread_counts);

}  // namespace tilemul::cli
