#include "gpu/complex/complex.hpp"

#include "gpu/complex/device/params.h"
#include "gpu/plan/family.hpp"
#include "gpu/plan/passes.hpp"

namespace tilemul::gpu {
namespace {

using std::int64_t;

float sign_of(const OperandFormat& format) { return format.conjugate ? -1 : 1; }

Strides strides_in_parts(const Operand& x) {
  return {2 * x.row_stride, 2 * x.col_stride, 2 * x.batch_stride};
}

// A real matrix in which each complex element has two columns, and that many rows.
Strides strides_of_elements(const Operand& real, int rows) {
  return {rows * real.row_stride, 2, real.batch_stride};
}

// A lone column's stride is arbitrary.
Problem oriented(const Problem& call, bool transposes) {
  Problem p = transposes ? call.transposed() : call;
  if (p.k == 1 && p.a.row_stride != 1) p.a.col_stride = 1;
  if (p.n == 1) p.b.col_stride = p.c.col_stride = 1;
  return p;
}

}  // namespace

ComplexProduct::ComplexProduct(const Task& task, ComplexForm form, Pointer start)
    : task_(task),
      transposes_(form == ComplexForm::expanded_a || form == ComplexForm::parts_of_b),
      p_(oriented(task.problem, transposes_)),
      form_(p_, form <= ComplexForm::expanded_a ? ComplexMethod::expanded_b
                                                : ComplexMethod::parts_as_rows),
      start_(start) {
  if (p_.k != 0 && !form_.reads_a_in_place()) a_bytes_ = bytes_of(p_.a, form_.m(), form_.k());
  if (form_.expands_b() || p_.b.col_stride != 1) b_bytes_ = bytes_of(p_.b, form_.k(), form_.n());
  if (!form_.expands_b() || p_.c.col_stride != 1 || p_.epilogue.has_imaginary_scalars())
    sums_bytes_ = bytes_of(p_.c, form_.m(), form_.n());
}

// The order of a sum's terms depends on the form, so `batch_invariant` expands the caller's b.
bool ComplexProduct::applies() const {
  if (task_.batch_invariant) return form_.expands_b() && !p_.swapped;
  if (p_.epilogue.triangle || p_.k == 0) return form_.expands_b() && !transposes_;
  return form_.expands_b() || form_.reads_a_in_place();
}

// Rows start on cache lines, unless they are so short that padding would matter.
int64_t ComplexProduct::pitch_of(int64_t cols) const {
  const int part_bytes = size_of(part_type(p_.output));
  return round_up(cols, (cols * part_bytes > 1024 ? cache_line_bytes : 16) / part_bytes);
}

int64_t ComplexProduct::bytes_of(const Operand& x, int64_t rows, int64_t cols) const {
  const int64_t parts = (x.batch_stride == 0 ? 1 : p_.batch) * rows * pitch_of(cols);
  return round_up(parts * size_of(part_type(p_.output)), Plan::workspace_alignment);
}

Operand ComplexProduct::dense(const Operand& x, int64_t rows, int64_t cols, int64_t offset) const {
  return {start_.base, start_.byte_offset + offset, pitch_of(cols), 1,
          x.batch_stride == 0 ? 0 : rows * pitch_of(cols)};
}

Task ComplexProduct::real_task() const {
  Task task = task_;
  Problem& real = task.problem = form_.bare_product(
      a_bytes_ == 0 ? form_.a_in_place() : dense(p_.a, form_.m(), form_.k(), 0),
      b_bytes_ == 0 ? with_parts_as_columns(p_.b) : dense(p_.b, form_.k(), form_.n(), a_bytes_),
      is_direct() ? with_parts_as_columns(p_.c)
                  : dense(p_.c, form_.m(), form_.n(), a_bytes_ + b_bytes_));
  if (is_direct()) real.epilogue.beta = p_.epilogue.beta;
  if (p_.epilogue.triangle) real.epilogue.triangle = {Triangle::lower, 2};
  return task;
}

void ComplexProduct::add_first_passes(Plan& plan) const {
  const Problem real = real_task().problem;
  const auto add = [&](const Operand& from, const Operand& to, int64_t rows, int64_t cols,
                       bool expands, const char* summary) {
    Launch launch = launch_for_squares(rows, cols, from.batch_stride == 0 ? 1 : p_.batch);
    launch.buffers = {pointer_to(from), pointer_to(to)};
    launch.set_params(ExpandParams{
        squares_of(rows, cols), strides_in_parts(from), strides_of_elements(to, expands ? 2 : 1),
        expands ? to.row_stride : 0, expands ? sign_of(p_.b_format) : 1, sign_of(p_.a_format)});
    plan.steps.push_back(
        {instantiate("complex/device/expand.cu", {{"PART", to_string(real.output)}}), launch,
         summary});
  };
  if (a_bytes_ != 0) add(p_.a, real.a, p_.m, p_.k, false, "copy an operand into rows");
  if (b_bytes_ == 0) return;
  add(p_.b, real.b, p_.k, p_.n, form_.expands_b(),
      form_.expands_b() ? "expand an operand for the 1m method" : "copy an operand into rows");
}

void ComplexProduct::add_last_pass(Plan& plan) const {
  if (is_direct()) return;
  const Problem real = real_task().problem;
  ProductParams product = params_of(p_);
  product.a = strides_of_elements(real.c, form_.expands_b() ? 1 : 2);
  product.c = strides_in_parts(p_.c);
  Launch launch = launch_for_squares(p_.m, p_.n, p_.batch);
  launch.buffers = {pointer_to(real.c), pointer_to(p_.c)};
  launch.set_params(CombineParams{
      product, {}, squares_of(p_.m, p_.n), sign_of(p_.a_format), sign_of(p_.b_format)});
  launch.takes_imaginary_scalars = true;
  static_assert(offsetof(CombineParams, imaginary) == sizeof(ProductParams));
  plan.steps.push_back(
      {instantiate("complex/device/combine.cu",
                   {{"PART", to_string(real.output)}, {"PARTS_AS_ROWS", !form_.expands_b()}}),
       launch, "make complex elements of the sums"});
}

double ComplexProduct::passes_us(const Description& device) const {
  const auto pass = [&](int64_t real_bytes, bool is_doubled) {
    return real_bytes == 0 ? 0 : pass_us(device, real_bytes + real_bytes / (is_doubled ? 2 : 1));
  };
  return pass(a_bytes_, false) + pass(b_bytes_, form_.expands_b()) +
         pass(sums_bytes_, !form_.expands_b());
}

}  // namespace tilemul::gpu
