#include "gpu/run/self_check.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>

#include "core/arithmetic.hpp"
#include "core/quantized_column.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "gpu/plan/family.hpp"
#include "gpu/run/run.hpp"
#include "gpu/unpack/unpack.hpp"

namespace tilemul::gpu {
namespace {

// A little more than `enough`. The remainder stays, since it decides which loads can be wide.
std::int64_t shortened(std::int64_t side, std::int64_t enough, int unit = 16) {
  return std::min(side, round_up(enough, unit) + unit + side % unit);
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

Scale scale_like(const EpilogueOperand& x) {
  if (!x.exists()) return Scale::none;
  if (x.is_block_scale()) return Scale::block;
  return x.row_stride == 0 && x.col_stride == 0 ? Scale::tensor : Scale::vector;
}

// A bias is one for each column, so only swapping the product can make it one for each row. Nor
// can A have a gate, or B's kind of block scale, in any other way.
verify::Case unswapped(verify::Case test) {
  std::swap(test.m, test.n);
  std::swap(test.a, test.b);
  std::swap(test.scale_a, test.scale_b);
  if (test.b_input) std::swap(test.input, *test.b_input);
  for (verify::Storage* x : {&test.a, &test.b, &test.c, &test.residual_storage})
    x->transposed = !x->transposed;
  if (test.gate_storage) test.gate_storage->transposed = !test.gate_storage->transposed;
  return test;
}

// Copies of host matrices on the device, for the work in one stream.
class Uploads {
 public:
  Uploads(Driver& driver, Stream stream) : driver_(driver), stream_(stream) {}
  Uploads(const Uploads&) = delete;
  Uploads& operator=(const Uploads&) = delete;
  ~Uploads() {
    for (void* base : bases_) driver_.release_scratch(base, stream_);
  }

  View add(const verify::GuardedMatrix& matrix) {
    View view = matrix.view().on({driver_.description().backend, 0});
    view.data = bases_.emplace_back(driver_.acquire_scratch(matrix.bytes(), stream_));
    driver_.write({view.data, 0}, matrix.view().data, matrix.bytes(), stream_);
    return view;
  }

 private:
  Driver& driver_;
  Stream stream_;
  std::vector<void*> bases_;
};

// These two return what is wrong, or nothing.
std::string run_miniature(Driver& driver, const Task& task, const Plan& plan, Stream stream) {
  const verify::Trial trial(miniature(task, plan));
  Uploads uploads(driver, stream);
  const Call call = trial.call([&](const verify::GuardedMatrix& x) { return uploads.add(x); });
  const Problem problem = make_problem(call);
  Task small = make_task(problem, call.options);
  small.through_copy = task.through_copy;
  Executable(driver, make_plan(small, driver.description(), plan.config, plan.inner_config))
      .run(problem, {}, stream);
  driver.read(trial.c().view().data, {problem.c.data, 0}, trial.c().bytes(), stream);
  const std::string failure = trial.judge();
  return failure.empty() ? "" : concat("in ", describe(trial.test()), ", ", failure);
}

std::string unpack_miniature(Driver& driver, const ConstView& packed, const View& values,
                             Stream stream) {
  const std::int64_t rows = shortened(packed.rows, QuantizedBlock::k);
  const std::int64_t cols = shortened(packed.cols, 256);
  const std::int64_t batch = std::min<std::int64_t>(packed.batch, 2);
  const auto like = [&](const ConstView& x) {
    const Operand operand{nullptr, reinterpret_cast<std::intptr_t>(x.data) + x.byte_offset,
                          x.row_stride, x.col_stride, x.batch == 1 ? 0 : x.batch_stride};
    return verify::GuardedMatrix(x.dtype, batch, rows, cols,
                                 storage_like(operand, x.dtype, rows, cols), x.quantization);
  };
  const verify::GuardedMatrix weights = like(packed);
  const verify::GuardedMatrix result = like(values);
  const verify::GuardedMatrix expected = like(values);
  verify::fill_random(weights.view(), 1);
  unpack_elements(weights.view(), expected.view());
  Uploads uploads(driver, stream);
  const View to = uploads.add(result);
  const Step step = plan_unpack(uploads.add(weights), to, driver.description());
  driver.launch(driver.load(step.kernel), step.launch, stream);
  driver.read(result.view().data, {to.data, 0}, result.bytes(), stream);
  if (std::memcmp(result.view().data, expected.view().data, result.bytes()) == 0) return "";
  return concat("its values of ", shape_of(weights.view()), " weights differ from the CPU's");
}

// Runs `check` unless these kernels have passed it. `subject` starts the message of a failure.
void check_once(Driver& driver, std::span<const Step> steps, const std::string& subject,
                const std::function<std::string(Stream)>& check) {
  const Description& device = driver.description();
  if (has_run_on_hardware(device)) return;
  std::vector<KernelHandle> kernels;
  for (const Step& step : steps) kernels.push_back(driver.load(step.kernel));

  static std::mutex mutex;
  static std::set<std::vector<KernelHandle>> passed;
  const std::lock_guard lock(mutex);
  if (passed.count(kernels) != 0) return;
  std::string failure;
  driver.run_aside([&](Stream stream) { failure = check(stream); });
  if (!failure.empty()) {
    fail(ErrorCode::runtime_failure, subject, " failed its self-check on ", device.name, " (",
         device.arch, "), where tilemul has never been tested: ", failure,
         "; use the device cpu, and please send this message and the output of `tilemul info` to "
         "tilemul's maintainers");
  }
  passed.insert(kernels);
}

}  // namespace

bool has_run_on_hardware(const Description& device) { return device.arch == "sm_90"; }

verify::Case miniature(const Task& task, const Plan& plan) {
  const Problem& p = task.problem;
  // With a single block each way, a block scale would be an ordinary one.
  const int shortest = p.epilogue.has_block_scales() ? scale_block : 0;
  const Tile& tile = plan.config.tile;
  const int square = plan.config.triangular ? std::max(tile.m, tile.n) : 0;
  const std::int64_t m = shortened(p.m, std::max({tile.m, shortest, square}));
  const std::int64_t n = shortened(p.n, std::max({tile.n, shortest, square}));
  const auto k_for = [&](const Config& config) {
    return std::int64_t{std::max(config.tile.k * (config.stages + 1), shortest)} * config.splits;
  };
  const std::int64_t k = shortened(p.k,
                                   std::max({plan.shortest_k, k_for(plan.config),
                                             k_for(plan.inner_config.value_or(plan.config))}),
                                   p.quantized() ? QuantizedBlock::k : 16);
  const auto& terms = p.epilogue.operands;
  // Enough for matrices to share a block.
  const auto matrices = static_cast<int>(std::min<std::int64_t>(p.batch, 9));
  verify::Case test{.m = m,
                    .n = n,
                    .k = k,
                    .batch = p.grouped() ? 1 : matrices,
                    .input = p.a_type(),
                    .output = p.output,
                    .bits = p.quantized() ? p.b_format.bits() : 0,
                    .group = p.weight_format().group,
                    .format = p.weight_format().weight_format(),
                    .groups = p.grouped() ? matrices : 0,
                    .scale_a = scale_like(terms[term::scale_a]),
                    .scale_b = scale_like(terms[term::scale_b]),
                    .a = storage_like(p.a, p.a_type(), m, k),
                    .b = storage_like(p.b, p.b_type(), k, n),
                    .c = storage_like(p.c, p.output, m, n),
                    .options = {.beta = p.epilogue.beta == 0     ? 0.0
                                        : p.output == DType::i32 ? 1.0
                                                                 : 2.0,
                                .activation = p.epilogue.activation,
                                .precision = task.precision,
                                .batch_invariant = task.batch_invariant}};
  test.a.conjugate = p.a_format.conjugate;
  test.b.conjugate = p.b_format.conjugate;
  test.b_is_a_transposed = plan.config.triangular;
  test.options.alpha_imag = p.epilogue.alpha_imag;
  if (p.a_type() != p.b_type()) test.b_input = p.b_type();
  if (terms[term::bias].exists()) test.bias = terms[term::bias].dtype;
  if (const EpilogueOperand& x = terms[term::residual]; x.exists()) {
    test.residual = x.dtype;
    test.residual_storage = storage_like(x, x.dtype, m, n);
  }
  if (p.gated()) {
    test.gate = true;
    test.gate_storage =
        p.swapped ? storage_like(p.gate, p.a_type(), m, k) : storage_like(p.gate, p.b_type(), k, n);
  }
  return p.swapped && (test.bias || test.gate || p.epilogue.has_block_scales()) ? unswapped(test)
                                                                                : test;
}

void check_before_first_use(Driver& driver, const Task& task, const Plan& plan) {
  check_once(driver, plan.steps, "matmul: the kernel " + to_string(plan.config),
             [&](Stream stream) { return run_miniature(driver, task, plan, stream); });
}

void check_before_first_use(Driver& driver, const ConstView& packed, const View& values,
                            const Step& step) {
  check_once(driver, {&step, 1}, "unpack: the kernel",
             [&](Stream stream) { return unpack_miniature(driver, packed, values, stream); });
}

}  // namespace tilemul::gpu
