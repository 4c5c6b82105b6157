#include "gpu/plan/plan.hpp"

#include <algorithm>
#include <cmath>
#include <exception>
#include <iomanip>
#include <set>
#include <span>
#include <utility>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/complex/complex.hpp"
#include "gpu/copy/copy.hpp"
#include "gpu/mirror/mirror.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/plan/kernels.hpp"
#include "gpu/plan/passes.hpp"
#include "gpu/residues/residues.hpp"
#include "gpu/split_k/split_k.hpp"

namespace tilemul::gpu {
namespace {

// The task with its C dense, at the start of the workspace.
Task into_workspace(Task task) {
  Problem& p = task.problem;
  p.c = dense_c(p, {slot_base(Slot::workspace), 0}, p.n);
  task.through_copy = false;
  return task;
}

// The real parts of a complex operand, or with 1 the imaginary ones.
Operand part_of(const Operand& x, int part, DType dtype) {
  return {x.data, x.byte_offset + part * size_of(dtype) / 2, 2 * x.row_stride, 2 * x.col_stride,
          2 * x.batch_stride};
}

void add_offsets_check(const Problem& p, const Description& device, Plan& plan) {
  Launch launch = launch_of_pass(1, device.lanes);
  launch.buffers = {pointer_to(p.offsets), {slot_base(Slot::fault), 0}};
  launch.set_params(groups_of(p));
  plan.steps.push_back({instantiate("device/check_offsets.cu", {}), launch, "check the offsets"});
  plan.report = Report::later;
}

// A plan takes these off a task in turn, until a family's kernel is left: its symmetry, its complex
// elements, and with residues most of its tiles.

// All that is left of a symmetric or Hermitian task before it is mirrored.
Task without_mirror(Task task, bool triangular) {
  task.problem = triangular ? lower_triangle_of(task.problem) : without_symmetry(task.problem);
  return task;
}

// The marks of residues, and a triangle, need the rows and columns where they are.
Task real_task_of(const Task& task, const Config& config,
                  Pointer workspace = {slot_base(Slot::workspace), 0}) {
  if (config.complex == ComplexForm::none) return task;
  Task real = ComplexProduct(task, config.complex, workspace).real_task();
  if (config.moduli == 0 && !real.problem.epilogue.triangle) canonicalise(real.problem);
  return real;
}

Config kernel_of(Config config) {
  config.triangular = false;
  config.complex = ComplexForm::none;
  config.moduli = 0;
  return config;
}

double predict_product_us(const Task& task, const Description& device, const Config& config) {
  const Task real = real_task_of(task, config);
  double us = predict_kernel_us(real, device, kernel_of(config));
  if (config.moduli != 0) us = ResidueProduct(task, real, config.tile, us, device).predicted_us();
  if (config.complex != ComplexForm::none)
    us += ComplexProduct(task, config.complex).passes_us(device);
  return us;
}

// The tiles that fail the guard go to the portable kernel's best configuration for all of K.
void propose_residues(const Task& task, const Description& device, std::vector<Candidate>& out) {
  const int parts = parts_of(task.problem.output);
  const Config method{.complex = parts == 2 ? ComplexForm::expanded_b : ComplexForm::none,
                      .moduli = residues::moduli_for(parts)};
  Task plain = real_task_of(task, method);
  plain.kernel = Kernel::portable;
  Config config = std::ranges::min(ranked_kernels(plain, device), {}, [](const Candidate& x) {
                    return std::pair(!ResidueProduct::can_mark(x.config.tile), x.config.splits);
                  }).config;
  config.complex = method.complex;
  config.moduli = method.moduli;
  if (const double us = predict_product_us(task, device, config); std::isfinite(us))
    out.push_back({config, us});
}

void propose_complex(const Task& task, const Description& device, std::vector<Candidate>& out) {
  using enum ComplexForm;
  std::exception_ptr refusal;
  for (const ComplexForm form : {expanded_b, expanded_a, parts_of_a, parts_of_b}) {
    const ComplexProduct product(task, form);
    if (!product.applies()) continue;
    try {
      for (Candidate x : ranked_kernels(real_task_of(task, {.complex = form}), device)) {
        x.config.complex = form;
        out.push_back({x.config, x.predicted_us + product.passes_us(device)});
      }
    } catch (const Error&) {  // A forced kernel may suit only some forms.
      if (!refusal) refusal = std::current_exception();
    }
  }
  if (out.empty()) std::rethrow_exception(refusal);
}

// A smaller C has hardly a tile to skip.
constexpr std::int64_t least_triangle_side = 64;

// Fastest first.
std::vector<Candidate> ranked_candidates(const Task& task, const Description& device) {
  if (task.through_copy) return ranked_candidates(into_workspace(task), device);
  const Problem& p = task.problem;
  std::vector<Candidate> found;
  if (p.symmetry != Symmetry::none) {
    found = ranked_candidates(without_mirror(task, false), device);
    if (p.m < least_triangle_side || task.kernel == Kernel::gemv) return found;
    for (Candidate x : ranked_candidates(without_mirror(task, true), device)) {
      x.config.triangular = true;
      found.push_back({x.config, x.predicted_us + mirror_us(p, device)});
    }
  } else {
    if (is_complex(p.output)) {
      propose_complex(task, device, found);
    } else {
      found = ranked_kernels(task, device);
    }
    if (ResidueProduct::applies(task, device)) propose_residues(task, device, found);
  }
  std::ranges::stable_sort(found, {}, &Candidate::predicted_us);
  return found;
}

// For a task with no symmetry.
void add_product(const Task& task, const Description& device, Plan& plan) {
  const Config config = plan.config;
  std::optional<ComplexProduct> complex;
  Pointer passes_memory;
  if (config.complex != ComplexForm::none) {
    passes_memory = plan.reserve(ComplexProduct(task, config.complex).workspace_bytes());
    complex.emplace(task, config.complex, passes_memory).add_first_passes(plan);
  }
  const Task real = real_task_of(task, config, passes_memory);
  const std::size_t first_step = plan.steps.size();
  plan.config = kernel_of(config);
  if (config.moduli == 0) {
    add_kernel(real, device, plan);
  } else {
    const double plain_us = predict_kernel_us(real, device, plan.config);
    const Pointer marks = ResidueProduct(task, real, config.tile, plain_us, device).add_steps(plan);
    add_marked_portable_step(real, device, plan.config, marks, plan);
  }
  plan.config = config;
  if (!complex || complex->is_direct()) return;
  for (Step& step : std::span(plan.steps).subspan(first_step)) step.launch.takes_scalars = false;
  complex->add_last_pass(plan);
}

// For a task whose C overlaps no input.
void add_all_of_c(const Task& task, const Description& device, Plan& plan) {
  add_product(without_mirror(task, plan.config.triangular), device, plan);
  if (plan.config.triangular) add_mirror(task.problem, plan);
}

}  // namespace

Pointer Plan::reserve(std::int64_t bytes) {
  const Pointer start{slot_base(Slot::workspace), workspace_bytes};
  workspace_bytes += round_up(bytes, workspace_alignment);
  return start;
}

Plan ready_to_launch(Plan plan, const Description& device) {
  for (Step& step : plan.steps) {
    if (device.profile.has.is_baseline) {
      step.kernel.text.insert(0, define({{"TM_BASELINE", 1}}));
      step.launch.overlaps_previous = false;
    }
    // Only a product with a side of some 2^31 comes near this limit.
    const std::int64_t threads = std::int64_t{step.launch.blocks[0]} * step.launch.threads;
    if (device.profile.has.grids_of_32_bits && threads >> 32 != 0) {
      refuse("matmul: the product needs ", threads, " threads, but ", device.name,
             " launches fewer than 2^32; make several calls");
    }
  }
  return plan;
}

std::vector<Candidate> candidates(const Task& task, const Description& device) {
  Task widened = task;
  widened.any_kernel = true;
  std::vector<Candidate> all = ranked_candidates(widened, device);
  const Candidate usual = ranked_candidates(task, device).front();
  std::erase_if(all, [&](const Candidate& other) { return other.config == usual.config; });
  all.insert(all.begin(), usual);
  return all;
}

double predict_us(const Task& task, const Description& device, const Config& config) {
  if (task.through_copy) return predict_us(into_workspace(task), device, config);
  return predict_product_us(without_mirror(task, config.triangular), device, config) +
         (config.triangular ? mirror_us(task.problem, device) : 0);
}

bool can_run(const Task& task, const Description& device, const Config& config) {
  if (task.through_copy) return can_run(into_workspace(task), device, config);
  if (std::ranges::count(candidates(task, device), config, &Candidate::config) != 0) return true;
  return config == kernel_of(config) && !is_complex(task.problem.output) &&
         accepts_kernel(task, device, config);
}

Plan make_plan(const Task& task, const Description& device, const Config& config,
               const std::optional<Config>& inner_config) {
  Plan plan{.config = config, .reason = "", .steps = {}, .inner_config = inner_config};
  const Problem& p = task.problem;
  if (p.grouped() && (p.output == DType::i32 || SplitK::required(p) != 0))
    add_offsets_check(p, device, plan);
  if (!task.through_copy) {
    add_all_of_c(task, device, plan);
    return ready_to_launch(std::move(plan), device);
  }
  const Task inner = into_workspace(task);
  plan.reserve(matrices_of_c(p) * p.m * p.n * size_of(p.output));
  const auto copy = [&](const Operand& from, const Operand& to, const char* summary) {
    if (!is_complex(p.output))
      return add_copy(Copy{from, to, matrices_of_c(p), p.m, p.n}, std::nullopt, p.output, summary,
                      device, plan);
    const auto of_part = [&](int part) {
      return Copy{part_of(from, part, p.output), part_of(to, part, p.output), p.batch, p.m, p.n};
    };
    add_copy(of_part(0), of_part(1), part_type(p.output), summary, device, plan);
  };
  if (p.epilogue.reads_c()) copy(p.c, inner.problem.c, "c overlaps an input, so copy it aside");
  add_all_of_c(inner, device, plan);
  copy(inner.problem.c, p.c, "c overlaps an input, so copy the result there last");
  return ready_to_launch(std::move(plan), device);
}

Plan make_plan(const Task& task, const Description& device) {
  const std::vector<Candidate> ranked = ranked_candidates(task, device);
  Plan plan = make_plan(task, device, ranked.front().config);
  plan.reason =
      concat(std::fixed, std::setprecision(1), "predicted to take ", ranked[0].predicted_us, " us");
  if (ranked.size() > 1) {
    plan.reason += concat(std::fixed, std::setprecision(1), ", the least of ", ranked.size(),
                          " configurations; next is ", to_string(ranked[1].config), " with ",
                          ranked[1].predicted_us, " us");
  }
  return plan;
}

std::string describe(const Plan& plan) {
  std::string text = concat(to_string(plan.config), ": ", plan.reason);
  std::set<std::string_view> seen;
  for (const Step& step : plan.steps) {
    if (plan.config.moduli != 0 && !seen.insert(step.summary).second) continue;
    const Launch& launch = step.launch;
    text += concat("\n  ", step.summary, " (",
                   std::uint64_t{launch.blocks[0]} * launch.blocks[1] * launch.blocks[2],
                   " blocks of ", launch.threads, " threads)");
  }
  if (plan.config.moduli != 0)
    text +=
        concat("\n  these go through c in blocks, with ", plan.steps.size(), " launches in all");
  if (plan.workspace_bytes != 0) text += concat("\n  workspace: ", plan.workspace_bytes, " bytes");
  return text;
}

}  // namespace tilemul::gpu
