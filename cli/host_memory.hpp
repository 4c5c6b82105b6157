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

}  // namespace tilemul::cli
