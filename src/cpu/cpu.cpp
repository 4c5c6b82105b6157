#include "cpu/cpu.hpp"

#include "cpu/groups.hpp"
#include "cpu/machine.hpp"
#include "cpu/plan.hpp"
#include "cpu/run.hpp"
#include "cpu/scratch.hpp"

#include "runtime/processor.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {
namespace {

int threads_for(const Options& options) {
  return options.threads != 0 ? options.threads : default_threads();
}

// What will be done, as far as is known without reading an element.
struct Forecast {
  Forecast(const Problem& call, const Options& options)
      : problem(call.grouped() ? typical_groups(call) : call),
        machine(Host::machine_for(problem)),
        plan(make_plan(problem, machine, threads_for(options), options.batch_invariant)),
        workspace_bytes(
            call.grouped() ? workspace_for_groups(plan.threads)
                           : Scratch::workspace_for(static_cast<std::size_t>(plan.scratch_bytes))) {
  }

  Problem problem;
  Machine machine;
  Plan plan;
  std::size_t workspace_bytes;
};

}  // namespace

void matmul(const Problem& problem, const Options& options) {
  const Machine machine = Host::machine_for(problem);
  const int threads = threads_for(options);
  if (problem.grouped())
    return run_groups(problem, machine, threads, options.batch_invariant, options.workspace);
  run(make_plan(problem, machine, threads, options.batch_invariant), problem, options.workspace);
}

std::size_t workspace_size(const Problem& problem, const Options& options) {
  return Forecast(problem, options).workspace_bytes;
}

Explanation explain(const Problem& problem, const Options& options) {
  const Forecast forecast(problem, options);
  const char* groups =
      problem.grouped() ? "each group gets a plan of its own; for groups of equal size:\n" : "";
  return {Device::cpu(), kernel_name(forecast.plan, forecast.machine),
          groups + describe(forecast.plan, forecast.problem), forecast.workspace_bytes};
}

void prepare(const Problem& problem, const Options& options) {
  start_threads(Forecast(problem, options).plan.threads);
}

DeviceInfo device_info() {
  return {Device::cpu(), processor_name(), Host::machine().isa->name, usable_cores(),
          installed_memory_bytes()};
}

}  // namespace tilemul::cpu
