// Large arrays on the host.
#pragma once

#include <cstdint>
#include <memory>

namespace tilemul::cli {

// Uninitialised, aligned to a page, and on huge pages where the system offers them, as NumPy's
// large arrays are. Throws `out_of_memory`.
std::shared_ptr<void> allocate_host_memory(std::int64_t bytes);

// What this process could fill without swapping or being killed.
std::int64_t available_host_memory();

// A cache does not evict strictly by age, so operands rotate through several times its size.
inline constexpr std::int64_t caches_per_rotation = 4;

// How many copies of packed weights a CPU's calls take in turn, so that none finds them in a cache,
// as in a model. Weights too small for a layer have one copy, and stay warm.
std::int64_t weight_copies_on_host(std::int64_t bytes);

}  // namespace tilemul::cli
