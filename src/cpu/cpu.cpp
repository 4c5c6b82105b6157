#include "cpu/cpu.hpp"

#include "core/text.hpp"
#include "cpu/run/run.hpp"
#include "cpu/run/tiny_batch.hpp"
#include "runtime/processor.hpp"
#include "runtime/topology.hpp"

namespace tilemul::cpu {
namespace {

Planner planner_for(const Problem& problem, const Options& options) {
  return {Host::machine_for(problem), options.threads != 0 ? options.threads : default_threads(),
          options.batch_invariant};
}

// The real product without groups or a gate whose plan stands for the call's.
Problem typical_part(const Planner& planner, const Problem& call) {
  const Problem problem = call.grouped()                    ? typical_groups(call)
                          : repays_mirroring(planner, call) ? lower_triangle_of(call)
                                                            : call;
  if (is_complex(problem.output)) return first_real_product(planner, problem);
  return problem.gated() ? first_panel_of_gated(problem) : problem;
}

// What will be done, as far as is known without reading an element.
struct Forecast {
  Forecast(const Problem& call, const Options& options)
      : planner(planner_for(call, options)),
        problem(typical_part(planner, call)),
        plan(planner(problem)),
        workspace_bytes(call.grouped()
                            ? workspace_for_groups(call, planner(typical_groups(call)).threads)
                            : workspace_for(planner, call)) {}

  Planner planner;
  Problem problem;
  Plan plan;
  std::size_t workspace_bytes;
};

}  // namespace

void multiply(const Planner& planner, const Problem& problem, const Workspace& workspace) {
  if (problem.grouped()) return run_groups(planner, problem, workspace);
  if (problem.output == DType::i32) refuse_overflow(planner, problem, workspace);
  plan_and_run(planner, problem, workspace);
}

void matmul(const Problem& problem, const Options& options) {
  multiply(planner_for(problem, options), problem, options.workspace);
}

std::size_t workspace_size(const Problem& problem, const Options& options) {
  return Forecast(problem, options).workspace_bytes;
}

Explanation explain(const Problem& problem, const Options& options) {
  const Forecast forecast(problem, options);
  const char* groups =
      problem.grouped() ? "each group gets a plan of its own; for groups of equal size:\n" : "";
  std::string text = groups;
  if (problem.gated()) {
    text += concat("b and the gate are each multiplied like this, for each panel of ",
                   forecast.problem.m, "x", forecast.problem.n, ":\n");
  }
  if (forecast.problem.epilogue.triangle)
    text += "b is a's own transpose, so one triangle is computed, and mirrored\n";
  if (is_complex(problem.output)) {
    text += forecast.problem.b_format.complex_parts
                ? "a real product does it by the 1m method, which expands b as it is packed\n"
                : "c has a short side, so a real product reads the large operand in place\n";
  }
  text += describe(forecast.plan, forecast.problem);
  if (const auto k = segment_length(forecast.plan, forecast.problem); k < forecast.problem.k)
    text += concat("\nk is long, so segments of ", k, " get plans like this, and are added in f64");
  text += concat("\nprofile: ", forecast.planner.machine.profile->name, ", for ", processor_id());
  return {Device::cpu(), kernel_name(forecast.plan, forecast.planner.machine), text,
          forecast.workspace_bytes};
}

void prepare(const Problem& problem, const Options& options) {
  start_threads(Forecast(problem, options).plan.threads);
}

std::optional<TinyBatch> tiny_batch(const Problem& problem, const Options& options) {
  if (needs_epilogue(problem) || is_complex(problem.output)) return std::nullopt;
  Planner planner = planner_for(problem, options);
  if (options.threads == 0) planner.threads = max_threads;
  const Plan plan = planner(problem);
  if (!plan.tiny || plan.threads > 1 || repays_mirroring(planner, problem)) return std::nullopt;
  return TinyBatch(plan, problem);
}

DeviceInfo device_info() {
  return {Device::cpu(), processor_name(), Host::machine().isa->name, usable_cores(),
          installed_memory_bytes()};
}

}  // namespace tilemul::cpu
