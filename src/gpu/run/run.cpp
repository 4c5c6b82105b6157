#include "gpu/run/run.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <set>
#include <tuple>
#include <utility>

#include "gpu/plan/family.hpp"
#include "gpu/plan/tuning.hpp"
#include "gpu/run/compile_ahead.hpp"
#include "gpu/run/self_check.hpp"
#include "gpu/unpack/unpack.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::gpu {
namespace {

constexpr std::int64_t workspace_alignment = Plan::workspace_alignment;

std::size_t workspace_bytes(const Plan& plan) {
  return plan.workspace_bytes == 0 ? 0 : plan.workspace_bytes + workspace_alignment;
}

// A plan is that of one GPU, and is out of date once `tune` has saved a configuration.
using Key = std::tuple<ProblemKey, const Driver*, std::int64_t>;

// Each thread remembers its own plans, so a repeated call takes no lock and allocates nothing.
struct ThreadState {
  std::map<Key, Executable> plans;
  std::vector<Launch> launches;
};

// Static destructors run after the thread's, and may multiply. They get a new state, never freed.
ThreadState& thread_state() {
  thread_local ThreadState* state = nullptr;
  thread_local const struct Owner {
    ~Owner() { delete std::exchange(state, nullptr); }
  } owner;
  if (state == nullptr) state = new ThreadState;
  return *state;  // NOLINT(clang-analyzer-cplusplus.NewDelete): `owner` lives as long as the thread
}

void set_scalars(const Problem& problem, Launch& launch) {
  std::vector<std::byte>& params = launch.params;
  const ProductParams product = params_of(problem);
  std::memcpy(&params.at(offsetof(ProductParams, alpha)), &product.alpha, sizeof(Scalar));
  std::memcpy(&params.at(offsetof(ProductParams, beta)), &product.beta, sizeof(Scalar));
  if (!launch.takes_imaginary_scalars) return;
  const ImaginaryScalars imaginary = imaginary_scalars_of(problem);
  std::memcpy(&params.at(sizeof product), &imaginary, sizeof imaginary);
}

const Executable& executable_for(Driver& driver, const Task& task) {
  constexpr std::size_t most_remembered = 4096;
  std::map<Key, Executable>& remembered = thread_state().plans;
  const Key key{task, &driver, tuning_generation()};
  if (const auto found = remembered.find(key); found != remembered.end()) return found->second;
  if (remembered.size() >= most_remembered) remembered.clear();
  for (Description device = driver.description();;) {
    Plan plan = make_tuned_plan(task, device);
    compile_ahead(task, plan, device);
    const auto cluster_of = [](const Step& step) { return step.launch.cluster; };
    device.largest_cluster =
        cluster_of(*std::ranges::max_element(plan.steps, {}, cluster_of)) - 1;  // For the next try.
    if (!has_room(driver, plan)) continue;
    check_before_first_use(driver, task, plan);
    return remembered.try_emplace(key, driver, std::move(plan)).first->second;
  }
}

}  // namespace

bool has_room(Driver& driver, const Plan& plan) {
  return std::ranges::all_of(plan.steps, [&](const Step& step) {
    return step.launch.cluster == 1 || driver.has_room(driver.load(step.kernel), step.launch);
  });
}

Executable::Executable(Driver& driver, Plan plan) : driver_(&driver), plan_(std::move(plan)) {
  for (const Step& step : plan_.steps) kernels_.push_back(driver.load(step.kernel));
}

std::size_t Executable::workspace_size() const { return workspace_bytes(plan_); }

void Executable::run(const Problem& problem, Workspace workspace, Stream stream) const {
  const std::size_t needed = workspace_bytes(plan_);
  check_workspace(workspace, needed);
  if (workspace.data == nullptr && workspace.allocate != nullptr && needed != 0) {
    workspace.data = workspace.allocate(needed, workspace.context);
  }
  const auto release = [&](void* base) { driver_->release_scratch(base, stream); };
  std::unique_ptr<void, decltype(release)> scratch(nullptr, release);
  if (workspace.data == nullptr && needed != 0) {
    workspace.data = driver_->acquire_scratch(needed, stream);
    scratch.reset(workspace.data);
  }
  const auto align_down = [&](Pointer pointer, std::int64_t alignment) {
    return Pointer{pointer.base,
                   pointer.byte_offset - misalignment(pointer.base, pointer.byte_offset,
                                                      problem.has_handles, alignment)};
  };
  FaultWords& faults = driver_->faults();
  const bool waits = plan_.report == Report::at_once && !driver_->is_capturing(stream);
  const int word = waits ? faults.lend() : FaultWords::shared;
  std::array<Pointer, slot_count> slots{
      align_down(pointer_to(problem.a), slot_alignment),
      align_down(pointer_to(problem.b), slot_alignment),
      align_down(pointer_to(problem.c), slot_alignment),
      align_down(pointer_to(problem.gate), slot_alignment),
      align_down({workspace.data, workspace_alignment - 1}, workspace_alignment),
      pointer_to(problem.offsets),
      plan_.report == Report::never ? Pointer{} : faults.on_device(*driver_, word)};
  std::ranges::transform(problem.epilogue.operands, &slots[static_cast<int>(Slot::first_term)],
                         [&](const EpilogueOperand& x) {
                           return align_down(pointer_to(x),
                                             x.belongs_to == Per::element ? slot_alignment : 1);
                         });
  const auto bind = [&](Pointer& pointer) {
    const Pointer& slot = slots[static_cast<int>(slot_of(pointer.base))];
    pointer = {slot.base, slot.byte_offset + pointer.byte_offset};
  };

  std::vector<Launch>& launches = thread_state().launches;
  if (launches.size() < kernels_.size()) launches.resize(kernels_.size());
  for (std::size_t i = 0; i < kernels_.size(); ++i) {
    Launch& launch = launches[i] = plan_.steps[i].launch;
    for (Pointer& buffer : launch.buffers) bind(buffer);
    for (TensorMap& map : launch.maps) bind(map.origin);
    if (launch.takes_scalars) set_scalars(problem, launch);
  }
  driver_->launch_all(kernels_, std::span(launches).first(kernels_.size()), stream);
  if (!waits) return;
  driver_->synchronize(stream);
  faults.report(word);
}

void for_each_kernel(const std::vector<Plan>& plans,
                     const std::function<void(const KernelSource&)>& work) {
  std::set<std::string_view> seen;
  std::vector<const KernelSource*> kernels;
  for (const Plan& plan : plans) {
    for (const Step& step : plan.steps) {
      if (seen.insert(step.kernel.text).second) kernels.push_back(&step.kernel);
    }
  }
  std::vector<std::exception_ptr> errors(kernels.size());
  parallel_for(std::ssize(kernels), {default_threads()}, [&](std::int64_t index, int /*thread*/) {
    try {
      work(*kernels[index]);
    } catch (...) {
      errors[index] = std::current_exception();
    }
  });
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
}

void matmul(Driver& driver, const Problem& problem, const Options& options) {
  driver.faults().report();
  const Executable* executable = &executable_for(driver, make_task(problem, options));
  // A workspace may have been sized for operands that were apart.
  if (problem.symmetry != Symmetry::none && options.workspace.data != nullptr &&
      options.workspace.bytes < executable->workspace_size())
    executable = &executable_for(driver, make_task(without_symmetry(problem), options));
  executable->run(problem, options.workspace, options.stream);
}

void prepare(Driver& driver, const Problem& problem, const Options& options) {
  executable_for(driver, make_task(problem, options));
}

void unpack(Driver& driver, const ConstView& packed, const View& values, Stream stream) {
  const Step step = plan_unpack(packed, values, driver.description());
  check_before_first_use(driver, packed, values, step);
  driver.launch(driver.load(step.kernel), step.launch, stream);
}

Explanation explain(const Description& device, const Problem& problem, const Options& options) {
  const Plan plan = make_tuned_plan(make_task(problem, options), device);
  const std::size_t if_apart =
      plan.config.triangular ? explain(device, without_symmetry(problem), options).workspace_bytes
                             : 0;
  return {{device.backend, 0},
          to_string(plan.config),
          describe(plan),
          std::max(workspace_bytes(plan), if_apart)};
}

}  // namespace tilemul::gpu
