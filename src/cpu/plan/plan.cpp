// Planning, in order: the cheapest method and orientation, split-K, the threads, and the blocks.
#include "cpu/plan/plan.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "cpu/plan/methods.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// A tiny product's sums wait for their epilogue on the stack, in rows of whole cache lines. The
// epilogue takes at least a vector for each row, so a tall and narrow C is left to be transposed.
bool suits_tiny_epilogue(const Problem& p, const Kernels& kernels) {
  return (p.m <= kernels.lanes || p.n >= 2 * int64_t{kernels.lanes}) &&
         std::max(p.m, p.n) <= tiny_buffer_bytes &&
         p.m * whole_lines(p.n * size_of(p.output)) <= tiny_buffer_bytes;
}

[[gnu::flatten, gnu::noinline]] void choose_method(Plan& plan, const Problem& p,
                                                   const Planner& planner) {
  Choice& choice = plan;
  const Gemm gemm = gemm_of(p, 0);
  Methods methods(gemm, p.output, *plan.kernels, planner.machine);
  if (p.b_format.complex_parts || p.epilogue.triangle) [[unlikely]] {
    choice = methods.tiles_only(p.b_format.complex_parts);
    if (p.epilogue.triangle) choice.cycles /= 2;
    return;
  }
  if ((p.b_format == OperandFormat{DType::f32} || p.b_type() == DType::f64) &&
      p.c.col_stride == 1 && (!p.epilogue.is_fused() || suits_tiny_epilogue(p, *plan.kernels))) {
    choice = methods.cheapest_tiny(planner.batch_invariant);
    plan.tiny = choice.applies();
    if (plan.tiny) return;
  }
  choice = methods.cheapest(planner.batch_invariant);
  if (!methods.is_worth_transposing(choice)) return;
  const Kernels& of_a = planner.machine.kernels(p.a_format);
  Choice other = Methods(oriented(gemm, true), p.output, of_a, planner.machine)
                     .cheapest(planner.batch_invariant);
  other.transposed = true;
  // A transposed C is written in short runs, so near a tie the plain way is safer.
  if (other.cycles + other.cycles / 32 >= choice.cycles) return;
  choice = other;
  plan.kernels = &of_a;
}

// Splits a long K where C alone would leave a large machine short of work. The shape decides, and
// not the threads, so the bits are the same for all.
void split_k(Plan& plan, const Problem& p, const Profile& profile) {
  constexpr int64_t wanted_tasks = 64;
  constexpr int64_t task_cols = 512;
  constexpr int64_t largest_c = 1 << 16;       // Each slice keeps a copy of it.
  constexpr int64_t least_products = 1 << 16;  // In a slice, or it is not worth a task.
  if (p.k < chain_steps || p.batch > 1 || p.m * p.n > largest_c ||
      static_cast<double>(plan.cycles) < profile.cycles_per_thread)
    return;
  // Dot products prefer whole columns: a slice of each would use only some of the L2 cache's sets.
  const bool dots = is_dot(plan.method);
  const int64_t passes = quantizes_a(*plan.kernels) ? ceil_div(p.m, plan.kernels->dot.rows) : 1;
  const int64_t tasks =
      dots ? passes * p.n : ceil_div(p.m, rows_in_common) * ceil_div(p.n, task_cols);
  // Adding a slice's sums must cost little beside computing them.
  constexpr int64_t k_per_row = 64;
  const int64_t long_enough = k_per_row * (dots ? 32 : std::clamp<int64_t>(p.m, 2, 16));
  const int64_t shortest = std::max(long_enough, least_products / (p.m * p.n));
  const auto most = static_cast<std::uint64_t>(std::min(wanted_tasks / tasks, p.k / shortest));
  if (most < 2) return;
  plan.slice_k = round_up(ceil_div(p.k, static_cast<int64_t>(std::bit_floor(most))),
                          std::max<int64_t>(line_elements, k_grain(plan, p)));
  plan.k_slices = ceil_div(p.k, plan.slice_k);
  plan.slices_bytes = plan.k_slices * p.m * whole_lines(p.n * plan.kernels->sum_bytes);
}

// Subproblems that lie side by side share cache lines of C, and may be uneven. Those one above the
// other each read, and perhaps pack, all of B.
bool cuts_columns(const Plan& plan, const Problem& p, int64_t cuts) {
  if (plan.method == Method::scale) return false;
  if (is_axpy(plan.method) || p.m < max_tile_rows * cuts) return true;
  if (plan.method == Method::resident || 4 * p.k <= p.m) return false;
  return p.n >= 2 * p.m || (p.n >= p.m && p.n % (cuts * plan.tiling.nr) == 0);
}

// Each subproblem quantises its rows of A, which takes as long as multiplying them by some 30
// columns. So rows are cut first, while each cut keeps a whole pass of the kernel, and columns are
// cut further than the threads need only while they stay wide.
void partition_quantized_a(Plan& plan, const Problem& p, int64_t cuts) {
  constexpr int64_t wide = 1024;
  int64_t row_cuts = std::clamp<int64_t>(p.m / plan.kernels->dot.rows, 1, cuts);
  while (cuts % row_cuts != 0) --row_cuts;
  int64_t col_cuts = cuts / row_cuts;
  if (!plan.brief) col_cuts *= std::clamp<int64_t>(p.n / col_cuts / wide, 1, 8);
  plan.sub_m = ceil_div(p.m, row_cuts);
  plan.sub_n = std::min(p.n, round_up(ceil_div(p.n, col_cuts), plan.kernels->n_grain));
}

// Cuts each matrix or slice into about `cuts` subproblems.
void partition(Plan& plan, const Problem& p, int64_t cuts) {
  if (quantizes_a(*plan.kernels)) return partition_quantized_a(plan, p, cuts);
  const auto cut_columns = [&](int64_t count, int64_t step) {
    plan.sub_n = std::min(p.n, round_up(ceil_div(p.n, count), step));
  };
  if (plan.method == Method::short_dot) return cut_columns(cuts, line_elements / 2);
  if (plan.method == Method::dot) {
    // The kernels take 4 or 3 columns at a time. A long product loses nothing by more subproblems,
    // which even out the threads.
    return cut_columns(plan.brief ? cuts : 8 * cuts,
                       std::lcm(p.n < 2 * rows_in_common ? 4 : 12, plan.kernels->n_grain));
  }
  if (cuts_columns(plan, p, cuts)) {
    if (is_axpy(plan.method)) return cut_columns(cuts, line_elements);
    cut_columns(cuts, plan.tiling.nr);
    // Where the panels are too few, the rows are cut as well.
    if (const int64_t row_cuts = cuts / ceil_div(p.n, plan.sub_n); row_cuts > 1)
      plan.sub_m = std::min(p.m, round_up(ceil_div(p.m, row_cuts), plan.tiling.mr));
  } else {
    plan.sub_m = ceil_div(p.m, cuts);
  }
}

// Chooses the threads, and how they share the work.
void share_work(Plan& plan, const Problem& p, double cycles, const Planner& planner) {
  const Profile& profile = *planner.machine.profile;
  const Team team = team_for(planner, cycles);
  if (team.threads == 1 || (plan.tiny && p.batch == 1)) return;
  plan.threads = team.threads;
  plan.brief = team.brief;

  // With this many matrices or slices for each thread, an uneven share matters little.
  constexpr int64_t plenty = 8;
  const int64_t whole = p.batch * plan.k_slices;
  const double cycles_each = cycles / static_cast<double>(whole);
  plan.subproblems_per_task = 1 + static_cast<int64_t>(profile.cycles_per_task / cycles_each);
  if (plan.tiny || whole % plan.threads == 0 || whole >= plenty * plan.threads) return;

  // Cooperating evens out the threads and packs nothing twice. But many slices mean a small C, with
  // too few tiles to go round, and a short K has too little work.
  constexpr int few = 4;
  const bool packs = plan.method == Method::packed || plan.pack_a;
  const double least_cycles =
      packs && plan.threads <= few ? profile.cycles_to_share_packing : profile.cycles_to_cooperate;
  const bool has_tasks = plan.method == Method::packed ||
                         (plan.method == Method::resident && p.m > few * plan.tiling.mr);
  plan.cooperative = has_tasks && (plan.k_slices == 1 || plenty * plan.k_slices <= plan.threads) &&
                     p.k >= profile.least_cooperative_k &&
                     cycles_each > least_cycles * plan.threads;
  if (p.epilogue.triangle) plan.cooperative = true;  // Even cuts would not be even shares.
  if (!plan.cooperative) partition(plan, p, ceil_div(plan.threads, whole));
}

// Fills in all that follows from the method. `p` has its orientation.
void complete(Plan& plan, const Problem& p, const Planner& planner) {
  const Machine& machine = planner.machine;
  const auto m = static_cast<double>(p.m);
  const auto n = static_cast<double>(p.n);
  const double bytes =
      (m + n) * static_cast<double>(p.k) * plan.kernels->input_bytes + m * n * size_of(p.output);
  const bool nested = plan.method != Method::scale && !plan.tiny;
  plan.sub_m = p.m;
  plan.sub_n = p.n;
  plan.slice_k = p.k;
  if (nested && !planner.batch_invariant) split_k(plan, p, *machine.profile);
  const double cycles = std::max(static_cast<double>(plan.cycles), bytes / l2_bytes_per_cycle);
  share_work(plan, p, cycles * static_cast<double>(p.batch), planner);
  if (!nested) return;

  if (quantizes_a(*plan.kernels))
    plan.sub_m = even_block(plan.sub_m, most_quantized_rows, plan.kernels->dot.row_step);
  const Kernels& of_a = p.quantized() ? *plan.kernels : machine.kernels(p.a_format);
  plan.a_packer = (plan.method == Method::packed ? of_a.packed : of_a.in_place).pack_a;
  if (plan.tiling.kernels != nullptr) plan.b_packer = plan.tiling.kernels->pack_b;
  if (p.b_format.complex_parts) {
    plan.a_packer = plan.kernels->complex->pack_a;
    plan.b_packer = plan.kernels->complex->pack_b;
    plan.conjugate_a = p.a_format.conjugate;
    plan.conjugate_b = p.b_format.conjugate;
  }
  fit_to_caches(plan, p, machine, bytes);
  plan.scratch_bytes = plan.slices_bytes + plan.nest.bytes * (plan.cooperative ? 1 : plan.threads);
}

}  // namespace

Team team_for(const Planner& planner, double cycles) {
  const Profile& profile = *planner.machine.profile;
  if (planner.threads == 1 || cycles < static_cast<double>(profile.least_shared_cycles)) return {};
  // Starting t threads costs t * cycles_per_hire, and each then works for cycles / t. The sum is
  // least at t = sqrt(cycles / cycles_per_hire).
  const double useful =
      std::min(cycles / profile.cycles_per_thread, std::sqrt(cycles / profile.cycles_per_hire));
  return {static_cast<int>(
              std::min<double>(std::min(planner.threads, max_threads), std::max(useful, 2.0))),
          cycles < profile.cycles_to_wake};
}

Plan Planner::operator()(const Problem& problem) const {
  Plan plan{{.cycles = 0}, &machine.kernels(problem.b_format)};
  if (problem.k > 0) choose_method(plan, problem, *this);
  const int bytes = plan.kernels->input_bytes;
  plan.chain_steps = bytes == plan.kernels->sum_bytes && !is_axpy(plan.method)
                         ? chain_steps_for(gemm_of(problem, 0), bytes, batch_invariant)
                         : chain_steps;
  if (plan.transposed && !plan.tiny) {
    complete(plan, problem.transposed(), *this);
  } else {
    complete(plan, problem, *this);
  }
  return plan;
}

}  // namespace tilemul::cpu
