// Running a product, from the outside in. Each step calls the next.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/plan/plan.hpp"
#include "cpu/run/subproblem.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {

// Calls `body(matrices)` for stretches of a batch that each repay a task.
template <class Body>
void for_batch_tasks(const Planner& planner, Range batch, std::int64_t cycles_each, Team team,
                     const Body& body) {
  const std::int64_t per_task = 1 + planner.machine.profile->cycles_per_task / cycles_each;
  parallel_for(batch.blocks(per_task), team,
               [&](std::int64_t task, int /*thread*/) { body(batch.block(task, per_task)); });
}

// groups.cpp: each group is planned as a product of its own. The offsets have been checked.
void run_groups(const Planner& planner, const Problem& problem, const Workspace& workspace);

// A batch of equal groups, which stands for the product wherever its offsets may not be read.
Problem typical_groups(const Problem& problem);

// Enough for any offsets.
std::size_t workspace_for_groups(const Problem& problem, int threads);

// gate.cpp: `plan_and_run` and `workspace_for` come here with a gated product, and get plain ones.
void run_gated(const Planner& planner, const Problem& problem, const Workspace& workspace);
std::size_t workspace_for_gate(const Planner& planner, const Problem& problem);

// The first of those plain products.
Problem first_panel_of_gated(const Problem& problem);

// symmetric.cpp: they come here with a product that has a `symmetry`, and get one without.
void run_symmetric(const Planner& planner, const Problem& problem, const Workspace& workspace);
std::size_t workspace_for_symmetric(const Planner& planner, const Problem& problem);

// Whether that is its lower triangle.
bool repays_mirroring(const Planner& planner, const Problem& problem);

// complex.cpp: they come here with a complex product, and get real ones.
void run_complex(const Planner& planner, const Problem& problem, const Workspace& workspace);
std::size_t workspace_for_complex(const Planner& planner, const Problem& problem);
Problem first_real_product(const Planner& planner, const Problem& problem);

// For complex elements that are `is_tiny_complex`, real scalars, and the kernels of their parts.
struct Conjugation {
  bool of_a;
  bool of_b;
};
void run_tiny_complex(const Gemm& x, const Kernels& kernels, Conjugation conjugation,
                      bool batch_invariant);

// long_k.cpp: throws if C is i32 and cannot hold an element of the result. Writes nothing to C.
void refuse_overflow(const Planner& planner, const Problem& problem, const Workspace& workspace);

// Plans and runs, in segments if K is very long. Sums into i32 wrap, so the above comes first.
void plan_and_run(const Planner& planner, const Problem& problem, const Workspace& workspace);

// Enough for both of those.
std::size_t workspace_for(const Planner& planner, const Problem& problem);

// The length of a segment, which is K if the plan can take the whole problem.
std::int64_t segment_length(const Plan& plan, const Problem& problem);

// run.cpp: hands the plan's subproblems to threads, and adds the split-K slices.
void run(const Plan& plan, const Problem& problem, const Workspace& workspace);

// nest.cpp: the loops over one subproblem's blocks. `scratch` has `plan.nest.bytes`.
void run_nest(const Plan& plan, const Subproblem& subproblem, std::byte* scratch, Team team);

// tiny.cpp: one matrix that is one block, with chains of `steps`. These three overwrite `gemm`.
void run_tiny(const Choice& choice, Gemm& gemm, const Kernels& kernels, int steps);

// The same where the method is `resident`.
void run_tiny_tiles(Gemm& gemm, const Kernels& kernels, int steps);

// Plans a matrix of f32 or f64 whose C has contiguous rows, and runs it if it is tiny.
bool run_if_tiny(Gemm& gemm, const Kernels& kernels, bool batch_invariant);

// Runs a tiny plan into sums on the stack, and then applies the epilogue to them.
void run_tiny_with_epilogue(const Plan& plan, const Subproblem& matrix);

}  // namespace tilemul::cpu
