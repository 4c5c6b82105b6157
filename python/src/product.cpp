#include "product.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "gil.hpp"
#include "packed.hpp"
#include "tools/types.hpp"

namespace tilemul::python {
namespace {

// A microsecond or so of a core's work. Handing the GIL over would take a tenth as long again.
constexpr double most_work_under_gil = 1 << 16;

bool is_given(nb::handle term) { return term && !term.is_none(); }

// The type that both operands have, or are converted to.
DType input_type(const Array& a, const Array& b) {
  if (rule_for(a.dtype, b.dtype) != nullptr) return a.dtype;
  if (a.dtype == DType::i32) refuse_type("a", "int32");
  if (b.dtype == DType::i32) refuse_type("b", "int32");
  const auto refuse_mix = [&](const char* cure) {
    fail(ErrorCode::unsupported_type, "matmul: a is ", to_string(a.dtype), " but b is ",
         to_string(b.dtype), "; ", cure);
  };
  if (eight_bit_types.has(a.dtype) || eight_bit_types.has(b.dtype)) {
    refuse_mix("8-bit types are not promoted, so convert one, or pack b with its scales");
  }
  const DType wider = promoted(a.dtype, b.dtype);
  if (b.packed && wider != b.dtype) refuse_mix("packed weights keep their type, so convert a");
  return wider;
}

DType default_result_type(DType input, const Arguments& arguments, const Options& options) {
  return default_output(input, options.alpha != 1 || options.activation != Activation::none ||
                                   std::ranges::any_of(arguments.terms, is_given) ||
                                   is_given(arguments.gate));
}

DType checked_input_type(const Array& a, const Array& b, const Arguments& arguments) {
  const DType input = input_type(a, b);
  check_together(a, "b", b);
  if (arguments.out_dtype) validate_types(input, input, *arguments.out_dtype, "out_dtype");
  return input;
}

}  // namespace

Product::Product(Array& a, Array& b, Shape shape, const Arguments& arguments, Options& options)
    : a_(a),
      b_(b),
      options_(options),
      out_(arguments.out),
      input_(checked_input_type(a, b, arguments)),
      c_(out_.is_none() ? new_result(shape, arguments) : given_result(shape, arguments)) {
  if (is_given(arguments.gate)) add_gate(arguments.gate);
  if (rule_for(a.dtype, b.dtype) == nullptr) {
    if (a.dtype != input_) a = a.library->copy(a, input_);
    if (b.dtype != input_) b = b.library->copy(b, input_);
    if (gate_ && gate_->dtype != input_) gate_ = gate_->library->copy(*gate_, input_);
  }
  for (int i = 0; i < term::count; ++i) {
    if (is_given(arguments.terms[i]))
      add_term(epilogue_terms[i], arguments.terms[i], arguments.is_grouped);
  }
}

template <class Function>
auto Product::with(const Calls& calls, std::int64_t index, Function function) {
  int which = 0;
  for (const EpilogueArray& array : terms_) {
    options_.*array.term().option = calls.term_in(which++, array.first_matrix(), index);
  }
  if (gate_) options_.gate = calls.term_in(which, first_right_matrix(*gate_), index);
  return calls.with(index, [&](const auto&... views) { return function(views..., options_); });
}

nb::object Product::matmul() {
  Calls calls = plan_calls();
  if (calls.count() > 1 && copy_what_c_overlaps()) calls = plan_calls();
  join_stream();
  if (calls.count() > 1 && may_overflow_out()) {  // A late call's refusal must leave `out` whole.
    Array out = std::exchange(c_, c_.library->copy(c_, c_.dtype));
    run(plan_calls());
    c_ = std::move(out);
  }
  run(calls);
  return c_.library->finish(c_, out_);
}

void Product::run(const Calls& calls) {
  std::optional<WithoutGil> unlocked;
  const bool on_cpu = options_.device.value_or(c_.device).backend == Backend::cpu;
  if (!on_cpu || calls.work() > most_work_under_gil) unlocked.emplace();
  for (std::int64_t index = 0; index < calls.count(); ++index) with(calls, index, tilemul::matmul);
}

// On the host, where the call itself refuses an overflow.
bool Product::may_overflow_out() const {
  return c_.dtype == DType::i32 && c_.device == Device::cpu() && !out_.is_none() &&
         (options_.beta != 0 || a_.shape.back() >= overflowing_k);
}

nb::object Product::grouped_matmul(const Array& offsets) {
  join_stream();
  for (const EpilogueArray& array : terms_) {
    const ConstView first = array.first_matrix();
    const Tensor groups = array.batch();
    options_.*array.term().option =
        groups.axes() == 0 ? first : first.batched(groups.shape[0], groups.stride(0));
  }
  if (gate_) options_.gate = view_of(*gate_);
  {
    const WithoutGil unlocked;
    tilemul::grouped_matmul(view_of(a_), view_of(b_), view_of(offsets), view_of(c_), options_);
  }
  return c_.library->finish(c_, out_);
}

nb::object Product::explain() {
  const Calls calls = plan_calls();
  Explanation plan = with(calls, 0, tilemul::explain);
  if (calls.count() > 1) {
    plan.text +=
        concat("\nthe batch axes do not merge into one, so this runs ", calls.count(), " times");
  }
  return nb::make_tuple(plan.text, to_string(plan.device), plan.kernel, plan.workspace_bytes);
}

nb::object Product::tune() {
  options_.stream = stream_of(c_);
  const TuneResult found = with(plan_calls(), 0, [](const auto&... arguments) {
    const WithoutGil unlocked;
    return tilemul::tune(arguments...);
  });
  return nb::make_tuple(found.kernel, found.microseconds, found.default_kernel,
                        found.default_microseconds, found.candidates, found.file);
}

Array Product::new_result(Shape shape, const Arguments& arguments) const {
  if (reads_c(options_)) {
    refuse("matmul: beta is ", options_.beta,
           options_.beta_imag != 0 ? concat(" + ", options_.beta_imag, "j") : "",
           " but there is no out to scale; pass out, or beta=0");
  }
  const Array& like = a_.library == &numpy_library() && !b_.packed ? b_ : a_;
  return like.library->empty(
      like, shape, arguments.out_dtype.value_or(default_result_type(input_, arguments, options_)));
}

Array Product::given_result(Shape shape, const Arguments& arguments) const {
  Array c = library_of(out_).output(out_);
  check_together(a_, "out", c);
  if (!std::ranges::equal(shape, c.shape)) {
    refuse("matmul: out has shape ", to_string(c.shape), "; it must have the product's, ",
           to_string(shape));
  }
  if (const auto asked = arguments.out_dtype; asked && asked != c.dtype) {
    fail(ErrorCode::unsupported_type, "matmul: out is ", to_string(c.dtype), " but out_dtype is ",
         to_string(*asked), "; leave out_dtype out");
  }
  validate_types(input_, input_, c.dtype, "out");
  return c;
}

// A scale that is a number joins alpha, so that a GPU needs no copy of it. It is rounded as an
// array's would be.
void Product::add_term(const EpilogueTerm& term, nb::handle object, bool is_grouped) {
  if (term.is_scale && is_number(object)) {
    const auto value = static_cast<double>(nb::float_(object));
    const bool was_finite = std::isfinite(options_.alpha) && std::isfinite(value);
    const bool is_double = part_type(input_) == DType::f64;
    const auto rounded = [&](double x) { return is_double ? x : static_cast<float>(x); };
    options_.alpha *= rounded(value);
    if (options_.alpha_imag != 0) options_.alpha_imag *= rounded(value);
    if (was_finite && !std::isfinite(rounded(options_.alpha))) {
      refuse("matmul: ", term.name, " is ", value, ", so alpha and the scales overflow ",
             is_double ? "f64" : "f32", "; scale an operand instead");
    }
  } else {
    terms_.emplace_back(term, object, a_, b_, c_, is_grouped);
  }
}

void Product::add_gate(nb::handle object) {
  const Array& gate = gate_.emplace(right_operand(object, "gate"));
  check_together(a_, "gate", gate);
  if (!std::ranges::equal(gate.shape, b_.shape)) {
    refuse("matmul: gate has shape ", to_string(gate.shape), "; it must have b's, ",
           to_string(b_.shape));
  }
  if (gate.dtype != b_.dtype) {
    fail(ErrorCode::unsupported_type, "matmul: gate is ", to_string(gate.dtype), " but b is ",
         to_string(b_.dtype), "; give both one type");
  }
  if (gate.packed && gate.dtype != input_ && !fp8_types.has(input_)) {
    fail(ErrorCode::unsupported_type, "matmul: a is ", to_string(a_.dtype), " but gate is ",
         to_string(gate.dtype), "; packed weights keep their type, so convert a");
  }
}

// The workspace comes from the arrays' library. Its cache may hold all the free memory, and it
// knows which graph is being captured, and when that graph goes.
void Product::join_stream() {
  if (c_.device.backend == Backend::cpu) return;
  options_.stream = stream_of(c_);
  if (!c_.library->has_streams()) return;
  options_.workspace.context = this;
  options_.workspace.allocate = [](std::size_t bytes, void* context) -> void* {
    const WithGil locked;
    auto& self = *static_cast<Product*>(context);
    self.workspace_.reset();  // The previous call's, which is in the stream already.
    const std::array length{static_cast<std::int64_t>(bytes)};
    const Array memory = self.c_.library->empty(self.c_, length, DType::i8);
    self.workspace_ = memory.object;
    return static_cast<std::byte*>(memory.data) + memory.byte_offset;
  };
}

Calls Product::plan_calls() const {
  if (terms_.empty() && !gate_) return {a_, b_, c_};
  std::array<Tensor, Calls::most_terms> batches;
  Tensor* end = std::ranges::transform(terms_, batches.data(), &EpilogueArray::batch).out;
  if (gate_) *end++ = without_last(*gate_, 2);
  return {a_, b_, c_, {batches.data(), end}};
}

// One call sees to its own overlap, but may write what a later one reads.
bool Product::copy_what_c_overlaps() {
  bool copied = false;
  const auto protect = [&](Array& input) {
    if (input.packed || !may_overlap(input, c_)) return;
    input = input.library->copy(input, input.dtype);
    copied = true;
  };
  protect(a_);
  protect(b_);
  if (gate_) protect(*gate_);
  for (EpilogueArray& array : terms_) protect(array.array());
  return copied;
}

}  // namespace tilemul::python
