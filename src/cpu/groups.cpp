#include "cpu/groups.hpp"

#include <algorithm>
#include <array>

#include "core/arithmetic.hpp"
#include "cpu/blocking.hpp"
#include "cpu/plan.hpp"
#include "cpu/run.hpp"
#include "cpu/scratch.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

struct Group {
  int64_t index;
  int64_t first_row;
  int64_t rows;

  // Reading a B takes about as long as multiplying it by 8 rows.
  int64_t cost() const { return std::max<int64_t>(rows, 8); }
};

Problem problem_of(const Problem& all, const Group& group) {
  Problem p = all;
  p.m = group.rows;
  p.batch = 1;
  p.offsets = {};
  const auto skip_rows = [&](Operand& x, DType type) {
    x.byte_offset += group.first_row * x.row_stride * size_of(type);
  };
  skip_rows(p.a, p.input);
  skip_rows(p.c, p.output);
  skip_rows(p.fusion.scale_a, DType::f32);
  p.b.byte_offset += group.index * p.b.batch_stride * (p.quantized() ? 1 : size_of(p.input));
  p.b.batch_stride = 0;
  return p;
}

// The rows after the last group.
Problem rest_of(const Problem& all, int64_t first_row) {
  Problem p = problem_of(all, {0, first_row, all.m - first_row});
  p.k = 0;
  p.alpha = 0;
  p.a = p.b = p.fusion.scale_a = p.fusion.scale_b = {};
  p.quantization = {};
  return p;
}

class GroupRunner {
 public:
  GroupRunner(const Problem& problem, const Machine& machine, Team team, bool batch_invariant,
              const Workspace& workspace)
      : p_(problem),
        machine_(machine),
        team_(team),
        batch_invariant_(batch_invariant),
        workspace_(workspace) {}

  void run_all() const {
    const auto* offsets = static_cast<const std::int32_t*>(p_.offsets.address());
    std::array<Group, 128> some;  // A call with a workspace may not allocate a list of all.
    int64_t row = 0;
    for (int64_t index = 0; index < p_.batch;) {
      Group* end = some.data();
      for (; index < p_.batch && end != some.data() + some.size(); ++index) {
        const int64_t next = std::clamp<int64_t>(offsets[index * p_.offsets.col_stride], row, p_.m);
        if (next > row) *end++ = {index, row, next - row};
        row = next;
      }
      run_some(some.data(), end);
    }
    if (row < p_.m) run_on(team_.threads, rest_of(p_, row), workspace_);
  }

 private:
  void run_on(int threads, const Problem& problem, const Workspace& workspace) const {
    run(make_plan(problem, machine_, threads, batch_invariant_), problem, workspace);
  }

  // Threads take whole groups where those are small enough to even out, and share the others.
  void run_some(Group* begin, Group* end) const {
    int64_t cost = 0;
    for (const Group* group = begin; group != end; ++group) cost += group->cost();
    Group* const large = std::partition(begin, end, [&](const Group& group) {
      return team_.threads > 1 && group.cost() * 4 * team_.threads <= cost;
    });
    for (const Group* group = large; group != end; ++group)
      run_on(team_.threads, problem_of(p_, *group), workspace_);

    int64_t most_bytes = 0;
    for (const Group* group = begin; group != large; ++group) {
      const Plan plan = make_plan(problem_of(p_, *group), machine_, 1, batch_invariant_);
      most_bytes = std::max(most_bytes, plan.scratch_bytes);
    }
    const std::size_t bytes_each = Scratch::workspace_for(static_cast<std::size_t>(most_bytes));
    const Scratch scratch(bytes_each * team_.threads, workspace_);
    parallel_for(large - begin, team_, [&](int64_t task, int thread) {
      run_on(1, problem_of(p_, begin[task]), {scratch.data() + thread * bytes_each, bytes_each});
    });
  }

  const Problem& p_;
  const Machine& machine_;
  Team team_;
  bool batch_invariant_;
  const Workspace& workspace_;
};

}  // namespace

Problem typical_groups(const Problem& problem) {
  Problem p = problem;
  p.batch = std::min(problem.batch, problem.m);
  p.m = ceil_div(problem.m, p.batch);
  p.offsets = {};
  return p;
}

std::size_t workspace_for_groups(int threads) {
  return Scratch::workspace_for(Scratch::workspace_for(most_scratch_bytes) * threads);
}

void run_groups(const Problem& problem, const Machine& machine, int threads, bool batch_invariant,
                const Workspace& workspace) {
  const Plan typical = make_plan(typical_groups(problem), machine, threads, batch_invariant);
  check_workspace(workspace, workspace_for_groups(typical.threads));
  GroupRunner(problem, machine, {typical.threads, typical.brief}, batch_invariant, workspace)
      .run_all();
}

}  // namespace tilemul::cpu
