// The program's own BLAS: the definition that a caller would have reached without the overlay.
#pragma once

#include <atomic>
#include <cstdint>

#include "blas/host_threads.hpp"
#include "cpu/kernels/kernels.hpp"
#include "runtime/loaded_libraries.hpp"

namespace tilemul::blas {

// A process may hold several BLAS, each private to the libraries that were linked with it, so each
// calling library has a host of its own. It is never freed.
struct Host {
  AddressRange callers;
  const Host* next;
  bool ilp64;           // It has 64-bit integers, under a name that usually means 32.
  void* routine;        // Null if the process had no other BLAS,
  std::uint64_t loads;  // when `library_loads` was this.
  HostThreads threads;
  // Once tiny products may skip the planner, and unless `ilp64`.
  mutable std::atomic<const cpu::Kernels*> tiny_kernels{};
};

// One of the overlay's exported routines.
class Symbol {
 public:
  constexpr Symbol(Affixes affixes, const char* name) : affixes_(affixes), name_(name) {}

  const char* name() const { return name_; }

  // Null until `find_host` has seen a call from that library.
  [[gnu::always_inline]] const Host* known_host(const void* caller) const {
    const Host* host = hosts_.load(std::memory_order_acquire);
    while (host != nullptr && !host->callers.contains(caller)) [[unlikely]] host = host->next;
    return host;
  }

  // It looks again for a missing BLAS if a library has been loaded since.
  const Host& latest_host(const void* caller) {
    const Host* known = known_host(caller);
    const bool holds =
        known != nullptr && (known->routine != nullptr || known->loads == library_loads());
    return holds ? *known : find_host(caller);
  }

 private:
  const Host& find_host(const void* caller);

  std::atomic<const Host*> hosts_{};  // Newest first.
  Affixes affixes_;
  const char* name_;
};

// Null if even the memory to look for it is lacking.
const Host* latest_host(Symbol& symbol, const void* caller);

}  // namespace tilemul::blas
