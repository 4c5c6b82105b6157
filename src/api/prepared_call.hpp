// What a `MatmulPlan` and its C twin hold. It keeps a call, and hands it to `matmul` with each
// run's addresses. A tiny product, for which that would take longer than multiplying, goes straight
// to its kernel. A 4 x 4 one is some 70 instructions, so each one on the way there counts.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>

#include "core/call.hpp"
#include "cpu/run/tiny_batch.hpp"

namespace tilemul::detail {

class PreparedCall {
 public:
  explicit PreparedCall(const Call& call);

  // Returns 0 for a tiny product. Others, and addresses that `matmul` might refuse or might copy
  // from, are left to `otherwise`, which is to call `run_matmul`.
  template <class Otherwise>
  [[gnu::always_inline]] int run(const void* a, const void* b, void* c, Otherwise otherwise) const {
    if (((lowered(a) | lowered(b) | lowered(c)) & bad_bits_) != 0) [[unlikely]]
      return otherwise();
    if (tiny_.is_one_tile()) [[likely]]
      return run_tiny(a, b, c);
    if (with_a_.include(a, c) || with_b_.include(b, c)) return otherwise();
    return run_tiny(a, b, c);
  }

  [[gnu::noinline]] void run_matmul(const void* a, const void* b, void* c) const;

 private:
  // The distances from an input's `data` to C's at which their extents meet.
  struct Collisions {
    std::uintptr_t least;
    std::uintptr_t range;

    bool include(const void* input, const void* c) const {
      return number_of(c) - number_of(input) - least <= range;
    }
  };
  static Collisions collisions(const ConstView& input, const ConstView& c);

  static std::uintptr_t number_of(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address);
  }

  // Keeps an address's alignment, and sets its top bit if it is null. So one test finds both.
  static std::uintptr_t lowered(const void* address) { return number_of(address) - sizeof(double); }

  [[gnu::always_inline]] int run_tiny(const void* a, const void* b, void* c) const {
    const auto* first = static_cast<const std::byte*>(a);
    const auto* second = static_cast<const std::byte*>(b);
    if (swapped_) [[unlikely]]
      return tiny_.run(second, first, static_cast<std::byte*>(c));
    return tiny_.run(first, second, static_cast<std::byte*>(c));
  }

  // Unless the product is tiny these keep their defaults, with which all addresses collide.
  cpu::TinyBatch tiny_;  // First, so that its kernel gets this very address.
  std::uintptr_t bad_bits_ = 0;
  Collisions with_a_{0, UINTPTR_MAX};
  Collisions with_b_{0, UINTPTR_MAX};
  bool swapped_ = false;  // The kernels' A is the caller's b.

  Call call_;
  mutable std::mutex workspace_turn_;
};

}  // namespace tilemul::detail
