// How a product will run on a CPU. Planning is pure: it reads no element and no address.
//
// Only the method, the orientation and the parts of k decide a result's bits, and none of them
// depends on the number of threads.
#pragma once

#include <cstdint>
#include <string>

#include "core/problem.hpp"
#include "cpu/kernels.hpp"
#include "cpu/machine.hpp"

namespace tilemul::cpu {

enum class Method {
  scale,     // k = 0, so C is only scaled.
  resident,  // Tiles read B where it lies, which is in cache.
  streamed,  // The same, from memory: a few rows of B at a time, fetched ahead of their use.
  packed,    // Tiles read blocks of B that were packed to fit the L2 cache.
  dots,      // Dot products, where A has few rows and both operands run along k.
};

// Where sums wait for the next block of k, or for their epilogue.
enum class SumsIn {
  c,       // C itself.
  thread,  // A task's worth for each thread.
  slab,    // A slab's worth for the team.
};

// A register tile of mr rows and nr = vectors * lanes columns.
struct Tiling {
  const TileKernels* kernels = nullptr;
  int mr = 0;
  int nr = 0;
  int vectors = 0;
};

// The loop nest, from the outside in. Sizes count elements.
struct Blocking {
  std::int64_t slab_m = 0;  // A slab of C is finished before the next is begun.
  std::int64_t slab_n = 0;
  std::int64_t kc = 0;
  std::int64_t group_n = 0;  // The team packs this many columns of B together,
  std::int64_t nc = 0;       // in blocks of this many.
  std::int64_t mc = 0;       // A task is mc x nc of C.
};

// A nest's scratch memory holds packed A, packed B and sums, in that order. All count bytes.
struct ScratchLayout {
  std::int64_t a_row_stride = 0;
  std::int64_t b_offset = 0;
  std::int64_t sums_offset = 0;
  std::int64_t sums_row_stride = 0;
  std::int64_t bytes = 0;
};

struct Plan {
  const Kernels* kernels = nullptr;
  Method method = Method::scale;
  bool transposed = false;  // All below describes C' = B' A'.
  bool pack_a = false;
  bool prefetch = false;  // The operands are too large to be in cache.
  SumsIn sums_in = SumsIn::c;
  Tiling tiling;
  Blocking blocking;

  // A piece is one part of k, for piece_m x piece_n of one matrix. Either each thread takes
  // whole pieces, or all threads work as a team on one piece after another.
  std::int64_t k_parts = 1;
  std::int64_t part_k = 0;
  std::int64_t piece_m = 0;
  std::int64_t piece_n = 0;
  std::int64_t pieces_per_task = 1;
  int threads = 1;
  bool as_team = false;
  bool brief = false;

  ScratchLayout nest;
  std::int64_t parts_bytes = 0;    // The parts' sums come first in the scratch memory,
  std::int64_t scratch_bytes = 0;  // and then a nest's for the team or for each thread.
};

Plan make_plan(const Problem& problem, const Machine& machine, int threads, bool batch_invariant);

// One word, such as "avx512_packed_6x64", and the whole plan for people.
std::string kernel_name(const Plan& plan, const Machine& machine);
std::string describe(const Plan& plan, const Problem& problem);

// The widest tile that leaves no lone vector at the end of n columns.
inline Tiling choose_tiling(const Kernels& kernels, const TileKernels& tiles, std::int64_t n) {
  const std::int64_t all = (n + kernels.lanes - 1) >> __builtin_ctz(kernels.lanes);
  int vectors = all < tiles.vectors ? static_cast<int>(all) : tiles.vectors;
  if (vectors == 4 && (all == 5 || all == 6 || all == 9)) vectors = 3;
  return {&tiles, tiles.rows[vectors - 1], vectors * kernels.lanes, vectors};
}

// Whether the product is over too soon to be worth a plan, and tiles can take it as it lies.
inline bool is_tiny(const Problem& p) {
  constexpr std::uint64_t longest_side = 64;  // 64^3 takes 2.6 us with AVX-512.
  const auto sides = static_cast<std::uint64_t>((p.m - 1) | (p.n - 1) | (p.k - 1));
  const bool wide_type = p.input == DType::f32 || p.input == DType::f64;
  const bool fills_lanes = p.n >= 12 || p.m * p.k <= 256;
  return sides < longest_side && wide_type && p.b.col_stride == 1 && p.c.col_stride == 1 &&
         fills_lanes;
}

}  // namespace tilemul::cpu
