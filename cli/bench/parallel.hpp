// Spreads set-up work, such as compiling kernels, over the host's cores.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

#include "tilemul/tilemul.hpp"

namespace tilemul::cli {

// Calls `work(i)` for each i below `count`, and passes on an exception.
template <class Work>
void in_parallel(std::int64_t count, const Work& work) {
  std::atomic<std::int64_t> next = 0;
  const auto drain = [&] {
    for (std::int64_t i = next++; i < count; i = next++) work(i);
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<std::int64_t>(count, get_num_threads())) {
    helpers.push_back(std::async(drain));
  }
  drain();
  for (std::future<void>& helper : helpers) helper.get();
}

}  // namespace tilemul::cli
