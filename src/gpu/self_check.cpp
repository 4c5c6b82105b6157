#include "gpu/self_check.hpp"

#include <array>
#include <cstdlib>
#include <mutex>
#include <set>

#include "core/text.hpp"
#include "gpu/families/family.hpp"
#include "gpu/run.hpp"

namespace tilemul::gpu {
namespace {

// A little more than `enough`. The remainder stays, since it decides which loads can be wide.
std::int64_t shortened(std::int64_t side, std::int64_t enough) {
  return std::min(side, enough + 16 + side % 16);
}

// Lines of the same direction and alignment as the operand's.
verify::Storage storage_like(const Operand& x, DType dtype, std::int64_t rows, std::int64_t cols) {
  const bool transposed = !has_lines_along_rows(x);
  const int alignment = row_alignment(transposed ? x.transposed() : x, dtype);
  return {.transposed = transposed,
          .padding = static_cast<int>(-(transposed ? rows : cols) & 15),
          .offset = alignment % 16 / size_of(dtype),
          .step = alignment == 0 ? 2 : 1};
}

std::string run_miniature(Driver& driver, const Task& task, const Config& config,
                          const verify::Trial& trial, Stream stream) {
  const std::array matrices{&trial.a(), &trial.b(), &trial.c()};
  const auto release = [&](void* base) { driver.release_scratch(base, stream); };
  std::vector<std::unique_ptr<void, decltype(release)>> copies;
  std::vector<View> views;
  for (const verify::GuardedMatrix* matrix : matrices) {
    void* base =
        copies.emplace_back(driver.acquire_scratch(matrix->bytes(), stream), release).get();
    driver.write({base, 0}, matrix->view().data, matrix->bytes(), stream);
    views.push_back(matrix->view().on({driver.description().backend, 0}));
    views.back().data = base;
  }
  const Options& options = trial.test().options;
  const Problem problem = make_problem(views[0], views[1], views[2], options);
  Task small = make_task(problem, options);
  small.through_copy = task.through_copy;
  Executable(driver, make_plan(small, driver.description(), config)).run(problem, {}, stream);
  driver.read(trial.c().view().data, {views[2].data, 0}, trial.c().bytes(), stream);
  return trial.judge();
}

}  // namespace

bool has_run_on_hardware(const Description& device) { return device.arch == "sm_90"; }

verify::Case miniature(const Task& task, const Config& config) {
  const Problem& p = task.problem;
  const std::int64_t m = shortened(p.m, config.tile.m);
  const std::int64_t n = shortened(p.n, config.tile.n);
  const std::int64_t k =
      shortened(p.k, std::int64_t{config.tile.k} * config.splits * (config.stages + 1));
  return {.m = m,
          .n = n,
          .k = k,
          .batch = std::min<std::int64_t>(p.batch, 9),  // Enough for matrices to share a block.
          .input = p.input,
          .f32_output = p.output != p.input,
          .a = storage_like(p.a, p.input, m, k),
          .b = storage_like(p.b, p.input, k, n),
          .c = storage_like(p.c, p.output, m, n),
          .options = {.beta = p.beta == 0 ? 0.0 : 2.0,
                      .precision = task.precision,
                      .batch_invariant = task.batch_invariant}};
}

void check_before_first_use(Driver& driver, const Task& task, const Plan& plan) {
  const Description& device = driver.description();
  if (has_run_on_hardware(device)) return;
  std::vector<KernelHandle> kernels;
  for (const Step& step : plan.steps) kernels.push_back(driver.load(step.kernel));

  static std::mutex mutex;
  static std::set<std::vector<KernelHandle>> passed;
  const std::lock_guard lock(mutex);
  if (passed.count(kernels) != 0) return;
  const verify::Trial trial(miniature(task, plan.config));
  std::string failure;
  driver.run_aside(
      [&](Stream stream) { failure = run_miniature(driver, task, plan.config, trial, stream); });
  if (!failure.empty()) {
    fail(ErrorCode::runtime_failure, "matmul: the kernel ", to_string(plan.config),
         " failed its self-check on ", device.name, " (", device.arch,
         "), where tilemul has never been tested: in ", describe(trial.test()), ", ", failure,
         "; use the device cpu, and please send this message and the output of `tilemul info` to "
         "tilemul's maintainers");
  }
  passed.insert(kernels);
}

}  // namespace tilemul::gpu
