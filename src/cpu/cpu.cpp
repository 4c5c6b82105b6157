#include "cpu/cpu.hpp"

#include "cpu/machine.hpp"
#include "cpu/plan.hpp"
#include "cpu/run.hpp"
#include "cpu/scratch.hpp"

#include "runtime/processor.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

Plan plan_for(const Problem& problem, const Options& options, const Machine& machine) {
  const int threads = options.threads != 0 ? options.threads : default_threads();
  return make_plan(problem, machine, threads, options.batch_invariant);
}

std::size_t workspace_for(const Plan& plan) {
  return Scratch::workspace_for(static_cast<std::size_t>(plan.scratch_bytes));
}

}  // namespace

void matmul(const Problem& problem, const Options& options) {
  run(plan_for(problem, options, Host::machine()), problem, options.workspace);
}

std::size_t workspace_size(const Problem& problem, const Options& options) {
  return workspace_for(plan_for(problem, options, Host::machine()));
}

Explanation explain(const Problem& problem, const Options& options) {
  const Machine machine = Host::machine();
  const Plan plan = plan_for(problem, options, machine);
  return {Device::cpu(), kernel_name(plan, machine), describe(plan, problem), workspace_for(plan)};
}

void prepare(const Problem& problem, const Options& options) {
  start_threads(plan_for(problem, options, Host::machine()).threads);
}

DeviceInfo device_info() {
  return {Device::cpu(), processor_name(), Host::machine().isa->name, usable_cores(),
          installed_memory_bytes()};
}

void set_num_threads(int threads) { set_default_threads(threads); }
int num_threads() { return default_threads(); }

}  // namespace tilemul::cpu
