// All that a plan may depend on. Planners see nothing else of a call, and keys compare member by
// member, so a cache of plans cannot miss a member that is added later.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/problem.hpp"

namespace tilemul {

// Keys and plans hold no addresses, so that one serves every call of its shape. Each `data` in them
// is one of these slots. Those up to the workspace, and a term's with a value for each element,
// stand for an address that is a multiple of `slot_alignment`. The others are read an element at a
// time, and stand for the operand's own.
enum class Slot { a, b, c, gate, workspace, offsets, fault, first_term };
constexpr int slot_count = static_cast<int>(Slot::first_term) + term::count;
constexpr std::int64_t slot_alignment = 128;
void* slot_base(Slot slot);
Slot slot_of(const void* base);

// The bytes from the last multiple of `alignment` to `byte_offset` in `base`. A buffer that has a
// handle, and no address, starts on a page.
inline std::int64_t misalignment(const void* base, std::int64_t byte_offset, bool is_handle,
                                 std::int64_t alignment) {
  const std::intptr_t start = is_handle ? 0 : reinterpret_cast<std::intptr_t>(base);
  return (start + byte_offset) & (alignment - 1);
}

constexpr auto operator<=>(const Tile& x, const Tile& y) {
  return std::array{x.m, x.n, x.k, x.warps} <=> std::array{y.m, y.n, y.k, y.warps};
}

struct ProblemKey {
  // Its operands are in slots, and its beta is 0 or 1. Its alpha is 1, or 1 + i if the call's alpha
  // or beta has an imaginary part.
  Problem problem;
  Precision precision = Precision::full;
  bool batch_invariant = false;
  std::optional<Tile> tile{};
  Kernel kernel = Kernel::automatic;
  bool through_copy = false;  // C overlaps an input, so the product goes to the workspace first.

  friend auto operator<=>(const ProblemKey&, const ProblemKey&) = default;
};

ProblemKey key_of(const Problem& problem, const Options& options);

// The key as tuning files spell it. Keys that can run the same configurations may share a spelling.
std::string to_string(const ProblemKey& key);

// Such as "a scale per row, a bias per col, gelu". Empty if nothing is fused.
std::string describe_epilogue(const Problem& problem);

}  // namespace tilemul
