// Hands a plan's subproblems to threads, and adds the split-K slices.
#include "cpu/run/run.hpp"

#include <algorithm>

#include "cpu/run/scratch.hpp"
#include "cpu/run/tiny_batch.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// Calls `body(index, thread)` for each index below `count`, in the plan's tasks.
template <class Body>
void for_subproblems(const Plan& plan, int64_t count, const Body& body) {
  const Team team{plan.cooperative ? 1 : plan.threads, plan.brief};
  const int64_t per_task = team.threads == 1 ? count : plan.subproblems_per_task;
  parallel_for(ceil_div(count, per_task), team, [&](int64_t task, int thread) {
    for (int64_t i = task * per_task; i < std::min(count, (task + 1) * per_task); ++i)
      body(i, thread);
  });
}

// The slices' sums lie one below the other.
void add_slices(const Plan& plan, const Subproblem& all, const Matrix& sums) {
  constexpr int64_t task_sums = 1 << 15;  // Some microseconds of work.
  const int64_t task_m = std::min<int64_t>(all.m, 16);
  const int64_t task_n = round_up(ceil_div(task_sums, task_m * plan.k_slices), line_elements);
  const int64_t col_tasks = ceil_div(all.n, task_n);
  parallel_for(ceil_div(all.m, task_m) * col_tasks, {plan.threads, plan.brief},
               [&](int64_t task, int /*thread*/) {
                 const int64_t row = task / col_tasks * task_m;
                 const int64_t col = task % col_tasks * task_n;
                 finish(*plan.kernels, block_of(all, row, col, task_m, task_n),
                        from(sums, row, col), plan.k_slices, all.m * sums.row_stride);
               });
}

// `p` has the plan's orientation.
void run_blocked(const Plan& plan, const Problem& p, std::byte* scratch) {
  const Kernels& kernels = *plan.kernels;
  const Team team{plan.cooperative ? plan.threads : 1, plan.brief};
  const Subproblem first = subproblem_of(p, 0);
  const bool uncut = plan.sub_m == p.m && plan.sub_n == p.n;
  if (uncut && p.batch == 1 && plan.k_slices == 1) return run_nest(plan, first, scratch, team);

  const Matrix sums{scratch, whole_lines(p.n * kernels.sum_bytes), kernels.sum_bytes};
  const auto slice = [&](int64_t index) {
    const int64_t k = index * plan.slice_k;
    Subproblem x{{p.m, p.n, std::min(plan.slice_k, p.k - k), from(first.a, 0, k),
                  b_from(kernels, first, k, 0), from(sums, index * p.m, 0), unscaled},
                 kernels.sum_type,
                 first.group};
    x.block_scales = first.block_scales;
    x.first_k = k;
    x.triangle = first.triangle;
    return x;
  };
  const int64_t row_cuts = ceil_div(p.m, plan.sub_m);
  const int64_t cuts = row_cuts * ceil_div(p.n, plan.sub_n);
  for_subproblems(plan, p.batch * plan.k_slices * cuts, [&](int64_t i, int thread) {
    Subproblem x = plan.k_slices > 1 ? slice(i / cuts) : subproblem_of(p, i / cuts);
    if (!uncut) {
      x = block_of(x, i % row_cuts * plan.sub_m, i % cuts / row_cuts * plan.sub_n, plan.sub_m,
                   plan.sub_n);
    }
    run_nest(plan, x, scratch + plan.slices_bytes + thread * plan.nest.bytes, team);
  });
  if (plan.k_slices > 1) add_slices(plan, first, sums);
}

}  // namespace

void run(const Plan& plan, const Problem& problem, const Workspace& workspace) {
  if (plan.tiny && needs_epilogue(problem)) {
    return for_subproblems(plan, problem.batch, [&](int64_t i, int /*thread*/) {
      run_tiny_with_epilogue(plan, subproblem_of(problem, i));
    });
  }
  if (plan.tiny) {
    const TinyBatch batch(plan, problem);
    const auto address = [](const Operand& x) { return static_cast<std::byte*>(x.address()); };
    const int64_t per_task = plan.threads == 1 ? problem.batch : plan.subproblems_per_task;
    return parallel_for(ceil_div(problem.batch, per_task), {plan.threads, plan.brief},
                        [&](int64_t task, int /*thread*/) {
                          const int64_t first = task * per_task;
                          batch.run(address(problem.a), address(problem.b), address(problem.c),
                                    first, std::min(per_task, problem.batch - first));
                        });
  }
  const Scratch scratch(static_cast<std::size_t>(plan.scratch_bytes), workspace);
  if (plan.transposed) return run_blocked(plan, problem.transposed(), scratch.data());
  run_blocked(plan, problem, scratch.data());
}

}  // namespace tilemul::cpu
