#include "cpu/cpu.hpp"

#include "core/text.hpp"
#include "cpu/machine.hpp"
#include "cpu/plan.hpp"
#include "cpu/run.hpp"
#include "cpu/scratch.hpp"
#include "runtime/processor.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

bool needs_no_plan(const Problem& problem) { return problem.batch == 1 && is_tiny(problem); }

Plan plan_for(const Problem& problem, const Options& options, const Machine& machine) {
  const int threads = options.threads != 0 ? options.threads : default_threads();
  return make_plan(problem, machine, threads, options.batch_invariant);
}

std::size_t workspace_for(const Plan& plan) {
  return Scratch::workspace_for(static_cast<std::size_t>(plan.scratch_bytes));
}

[[gnu::noinline]] void plan_and_run(const Problem& problem, const Options& options,
                                    Machine machine) {
  run(plan_for(problem, options, machine), problem, options.workspace);
}

}  // namespace

void matmul(const Problem& problem, const Options& options) {
  const Machine machine = Host::machine();
  if (needs_no_plan(problem)) return run_tiny(problem, machine);
  plan_and_run(problem, options, machine);
}

std::size_t workspace_size(const Problem& problem, const Options& options) {
  return needs_no_plan(problem) ? 0 : workspace_for(plan_for(problem, options, Host::machine()));
}

Explanation explain(const Problem& problem, const Options& options) {
  const Machine machine = Host::machine();
  if (needs_no_plan(problem)) {
    return {Device::cpu(), concat(machine.isa->name, "_tiny"),
            "the product is tiny, so tiles take it as it lies, on 1 thread", 0};
  }
  const Plan plan = plan_for(problem, options, machine);
  return {Device::cpu(), kernel_name(plan, machine), describe(plan, problem), workspace_for(plan)};
}

void prepare(const Problem& problem, const Options& options) {
  const Plan plan = plan_for(problem, options, Host::machine());
  if (!needs_no_plan(problem)) start_threads(plan.threads);
}

DeviceInfo device_info() {
  return {Device::cpu(), processor_name(), Host::machine().isa->name, usable_cores(),
          installed_memory_bytes()};
}

void set_num_threads(int threads) { set_default_threads(threads); }
int num_threads() { return default_threads(); }

}  // namespace tilemul::cpu
