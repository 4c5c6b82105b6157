// How a product will run on a CPU. Planning is pure: it reads no element and no address.
//
// Only the method, the orientation, the chains and split-K decide a result's bits, and none of them
// depends on the number of threads. A tile's chains lie at fixed places in K, whatever the blocks.
#pragma once

#include <cstdint>
#include <string>

#include "core/arithmetic.hpp"
#include "core/problem.hpp"
#include "cpu/plan/tiling.hpp"
#include "cpu/profiles/machine.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {

enum class Method {
  scale,       // K is 0, so C is only scaled.
  resident,    // Register tiles read B in place, from the cache.
  streamed,    // They read B in place from memory, a block at a time, fetched ahead of its use.
  packed,      // They read blocks of B that were packed to fit the L2 cache.
  dot,         // Dot products, for an A of few rows and a B that runs along K.
  short_dot,   // The same with four rows' sums in each vector, for more rows and a shorter K.
  axpy,        // Sums of B's scaled rows, for an A of very few rows and a B that runs along N.
  short_axpy,  // The same in registers, where B's rows are one vector.
};

constexpr bool is_dot(Method x) { return x == Method::dot || x == Method::short_dot; }
constexpr bool is_axpy(Method x) { return x == Method::axpy || x == Method::short_axpy; }

// These read B once and use no tiles. They do not sum in the order of K.
constexpr bool is_skinny(Method method) { return is_dot(method) || is_axpy(method); }

inline const SkinnyKernels& skinny_kernels(const Kernels& all, Method method) {
  if (is_dot(method)) return method == Method::dot ? all.dot : all.short_dot;
  return method == Method::axpy ? all.axpy : all.short_axpy;
}

inline constexpr std::int64_t never = std::int64_t{1} << 62;

// What a method offers for one product.
struct Choice {
  std::int64_t cycles = never;  // For one matrix whose operands are in cache.
  Method method = Method::scale;
  bool pack_a = false;
  bool transposed = false;  // The rest, and any plan, describes C' = B' A'.
  Tiling tiling{};

  // False for an empty choice, by which a method declines.
  bool applies() const { return method != Method::scale; }
};

// Where sums wait for the next block of K, or for their epilogue.
enum class SumsIn {
  c,       // C itself.
  thread,  // A buffer of mc x nc for each thread.
  slab,    // A buffer of a whole slab, which the threads share.
};

// The loop nest, from the outside in. Sizes count elements.
struct Blocking {
  std::int64_t slab_m = 0;  // A slab of C is finished before the next is begun.
  std::int64_t slab_n = 0;
  std::int64_t kc = 0;       // For tiles: all of K, whole chains, or a share of one chain.
  std::int64_t dot_k = 0;    // Skinny kernels go through kc in stretches whose A stays in cache.
  std::int64_t group_n = 0;  // The threads pack this many columns of B together,
  std::int64_t nc = 0;       // in blocks of this many.
  std::int64_t mc = 0;       // A task is mc x nc of C.
};

// A nest's scratch memory holds packed A, packed B, sums, and the sums of unfinished chains, in
// that order. All count bytes.
struct ScratchLayout {
  std::int64_t a_row_stride = 0;
  std::int64_t b_offset = 0;
  std::int64_t sums_offset = 0;
  std::int64_t sums_row_stride = 0;
  std::int64_t chain_offset = 0;
  std::int64_t chain_row_stride = 0;  // 0 if chains need no room of their own.
  std::int64_t bytes = 0;
};

struct Plan : Choice {
  const Kernels* kernels = nullptr;
  PackKernel a_packer = nullptr;  // A may be the other fp8 than the kernels' B.
  PackKernel b_packer = nullptr;
  bool conjugate_a = false;
  bool conjugate_b = false;
  bool tiny = false;           // Each matrix is one block, so it needs no nest.
  bool prefetch = false;       // A or B comes from beyond the L2 cache.
  bool prefetch_sums = false;  // So do the sums.
  bool aligns_b = false;       // B is packed after all, if its rows do not begin cache lines.
  bool in_l2 = false;          // A, B and C fit in the L2 cache together.
  SumsIn sums_in = SumsIn::c;
  int chain_steps = 0;  // A power of two.
  Blocking blocking{};

  // A subproblem is sub_m x sub_n of one matrix, for one split-K slice. Either each thread takes
  // whole subproblems, or all cooperate on one after another.
  std::int64_t k_slices = 1;
  std::int64_t slice_k = 0;
  std::int64_t sub_m = 0;
  std::int64_t sub_n = 0;
  std::int64_t subproblems_per_task = 1;
  int threads = 1;
  bool cooperative = false;
  bool brief = false;  // It is over before a sleeping worker would wake.

  ScratchLayout nest{};
  std::int64_t slices_bytes = 0;   // The slices' sums come first in the scratch memory,
  std::int64_t scratch_bytes = 0;  // and then a nest's, for all threads or for each.
};

// All that a plan depends on, beside its problem.
struct Planner {
  Machine machine;
  int threads;
  bool batch_invariant;

  Plan operator()(const Problem& problem) const;
};

// The threads that are worth starting for a pass of about that many cycles.
Team team_for(const Planner& planner, double cycles);

// No plan needs more for each of its threads.
inline constexpr std::int64_t most_scratch_bytes = 31 << 20;

// Whole tiles of 6 and 8 rows, whole transposed squares, and whole groups of 3 and 4 dot products.
inline constexpr std::int64_t rows_in_common = 48;

// Cuts at multiples of this many elements keep whole cache lines of f16, and two of f32, together.
inline constexpr int line_elements = 32;

// The L2 cache delivers about half a line in a cycle.
inline constexpr int l2_bytes_per_cycle = cache_line_bytes / 2;

inline std::int64_t whole_lines(std::int64_t bytes) {
  return (bytes + cache_line_bytes - 1) & -cache_line_bytes;
}

// An odd number of cache lines, so that rows fall on different sets of the caches.
inline std::int64_t padded_stride(std::int64_t bytes) {
  return (ceil_div(bytes, cache_line_bytes) | 1) * cache_line_bytes;
}

// The length of the fewest equal blocks, each a multiple of `step`, of about `most` or less.
inline std::int64_t even_block(std::int64_t length, std::int64_t most, std::int64_t step) {
  if (length <= most) return length;
  return round_up(ceil_div(length, ceil_div(length, most)), step);
}

// The elements of K in a chain that the nest must respect. Skinny kernels end their own chains,
// integer sums are exact, and each AMX instruction sums its own terms first.
inline std::int64_t chain_length(const Plan& plan) {
  if (is_skinny(plan.method) || uses_amx(plan.tiling) || plan.kernels->sum_type == DType::i32)
    return never;
  return std::int64_t{plan.chain_steps} * plan.tiling.kernels->depth;
}

inline bool quantizes_a(const Kernels& kernels) { return kernels.quantized_a_bytes != 0; }

// The bytes that a skinny kernel's packed row of A has for k elements.
inline std::int64_t skinny_a_bytes(const Kernels& kernels, std::int64_t k) {
  const std::int64_t grains = (k + kernels.k_grain - 1) >> __builtin_ctz(kernels.k_grain);
  return grains *
         (quantizes_a(kernels) ? kernels.quantized_a_bytes : kernels.k_grain * kernels.sum_bytes);
}

// A subproblem quantises at most this many rows of A, and reads B from memory once for them all.
inline constexpr std::int64_t most_quantized_rows = 192;

// K is cut only at multiples of this power of two.
inline std::int64_t k_grain(const Plan& plan, const Problem& problem) {
  return problem.epilogue.has_block_scales() ? scale_block : plan.kernels->k_grain;
}

// The last step of planning, in blocking.cpp: the blocks, what is prefetched, and the scratch
// memory of a nest. `matrix_bytes` is the size of one A, B and C together.
void fit_to_caches(Plan& plan, const Problem& problem, Machine machine, double matrix_bytes);

// One word, such as "avx512_packed_6x64", and the whole plan for people.
std::string kernel_name(const Plan& plan, const Machine& machine);
std::string describe(const Plan& plan, const Problem& problem);

}  // namespace tilemul::cpu
