// Plans a real product in the kernel families, with a gate's second product if none fuses it.
#include "gpu/plan/kernels.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/text.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/split_k/unfused_gate.hpp"

namespace tilemul::gpu {
namespace {

constexpr std::array family_names{Kernel::gemv, Kernel::hopper, Kernel::portable};

const Family& family_of(Kernel name) {
  return name == Kernel::gemv     ? gemv_family
         : name == Kernel::hopper ? hopper_family
                                  : portable_family;
}

// Whether the task has a gate that the family does not fuse.
bool has_unfused_gate(const Task& task, const Description& device, Kernel family) {
  const auto fuses_gate = family_of(family).fuses_gate;
  return task.problem.gated() && (fuses_gate == nullptr || !fuses_gate(task, device));
}

}  // namespace

std::vector<Candidate> ranked_kernels(const Task& task, const Description& device) {
  if (task.tile && task.kernel != Kernel::automatic && task.kernel != Kernel::portable) {
    refuse("matmul: kernel is '", to_string(task.kernel),
           "' but a tile is forced, which only the portable kernel takes; leave one out");
  }
  Kernel forced = task.tile ? Kernel::portable : task.kernel;
  std::vector<Candidate> found;
  if (task.problem.gated()) {
    const auto* fusing = std::ranges::find_if(family_names, [&](Kernel name) {
      return (forced == Kernel::automatic || forced == name) &&
             !has_unfused_gate(task, device, name);
    });
    if (fusing == family_names.end()) {
      const UnfusedGate gate(task);
      found = ranked_kernels(gate.product_of_b(), device);
      for (Candidate& x : found) x.predicted_us = gate.predicted_us(x.predicted_us, device);
      return found;
    }
    forced = *fusing;
  }
  std::string obstacle;
  for (const Kernel name : family_names) {
    if (forced != Kernel::automatic && forced != name) continue;
    obstacle = family_of(name).obstacle(task, device);
    if (obstacle.empty()) family_of(name).propose(task, device, found);
    std::erase_if(found,
                  [&](const Candidate& x) { return x.config.cluster > device.largest_cluster; });
    // Nothing beats that kernel on one plain matrix and one vector.
    const Problem& p = task.problem;
    if (name == Kernel::gemv && p.batch == 1 && !p.quantized() && !found.empty()) break;
  }
  if (found.empty() && obstacle.empty()) {
    obstacle =
        concat("the ", to_string(forced),
               " kernel would need more workspace than the operands take; leave `kernel` out");
  }
  if (found.empty()) refuse("matmul: ", obstacle);
  std::stable_sort(found.begin(), found.end(), [](const Candidate& x, const Candidate& y) {
    return x.predicted_us < y.predicted_us;
  });
  return found;
}

double predict_kernel_us(const Task& task, const Description& device, const Config& config) {
  if (has_unfused_gate(task, device, config.family)) {
    const UnfusedGate gate(task);
    return gate.predicted_us(predict_kernel_us(gate.product_of_b(), device, config), device);
  }
  return family_of(config.family).predict_us(task, device, config);
}

bool accepts_kernel(const Task& task, const Description& device, const Config& config) {
  if (has_unfused_gate(task, device, config.family))
    return can_run(UnfusedGate(task).product_of_b(), device, config);
  const auto accepts = family_of(config.family).accepts;
  return accepts != nullptr && accepts(task, device, config);
}

void add_kernel(const Task& task, const Description& device, Plan& plan) {
  if (!plan.inner_config && !has_unfused_gate(task, device, plan.config.family))
    return family_of(plan.config.family).add_steps(task, device, plan);
  const UnfusedGate gate(task);
  const Pointer sums = plan.reserve(gate.workspace_bytes());
  if (!plan.inner_config && gate.is_stored_like_b()) plan.inner_config = plan.config;
  if (!plan.inner_config) {
    // Where a device lacks the room for a plan's clusters, only `config` is made smaller.
    Description limited = device;
    limited.largest_cluster = plan.config.cluster;
    plan.inner_config = ranked_kernels(gate.product_of_gate(sums), limited).front().config;
  }
  // The products run one after the other, so they share the rest of the workspace.
  const std::int64_t of_b = add_part(gate.product_of_b(sums), device, plan.config, "for b: ", plan);
  plan.workspace_bytes = std::max(of_b, add_part(gate.product_of_gate(sums), device,
                                                 *plan.inner_config, "for the gate: ", plan));
  gate.add_last_pass(sums, plan);
}

std::int64_t add_part(const Task& task, const Description& device, const Config& config,
                      const std::string& label, Plan& plan) {
  Plan part{.config = config, .reason = "", .steps = {}, .workspace_bytes = plan.workspace_bytes};
  family_of(config.family).add_steps(task, device, part);
  for (Step& step : part.steps) {
    step.launch.takes_scalars = false;
    step.summary.insert(0, label);
    plan.steps.push_back(std::move(step));
  }
  plan.shortest_k = std::max(plan.shortest_k, part.shortest_k);
  return part.workspace_bytes;
}

}  // namespace tilemul::gpu
