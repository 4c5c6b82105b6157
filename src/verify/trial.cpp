#include "verify/trial.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <random>

#include "core/arithmetic.hpp"
#include "core/elements.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "verify/accuracy.hpp"

namespace tilemul::verify {
namespace {

using std::int64_t;

constexpr int64_t guard_bytes = 256;
constexpr int nan_byte = 0xff;  // All ones is a NaN in every floating-point type.

std::string describe(const char* name, const Storage& s) {
  const std::string traits = concat(s.padding != 0 ? concat(",pad", s.padding) : "",
                                    s.offset != 0 ? concat(",offset", s.offset) : "",
                                    s.step != 1 ? concat(",step", s.step) : "",
                                    s.reversed ? ",reversed" : "", s.broadcast ? ",broadcast" : "",
                                    s.shared ? ",shared" : "", s.conjugate ? ",conjugate" : "");
  return traits.empty() ? "" : concat(" ", name, ":", traits.substr(1));
}

std::string describe(const char* name, Scale scale) {
  if (scale == Scale::none) return "";
  return concat(" ", name, "=", scale_names.at(static_cast<int>(scale)));
}

Quantization quantization_of(const Case& test) {
  Quantization given = tilemul::quantization_of(test.format, test.bits, test.group);
  given.activations = test.activations;
  return given.bits != 0 ? given : Quantization{};
}

// What a case has beyond a plain product.
std::string describe_extras(const Case& t) {
  const Activation activation = t.options.activation;
  return concat(t.bits != 0 ? concat(" bits=", t.bits, "/", t.group) : "",
                t.format != WeightFormat::by_bits
                    ? concat(" ", to_string(t.format), "/", quantization_of(t).group)
                    : "",
                t.activations == ActivationFormat::int8 ? " activations=int8" : "",
                t.groups != 0 ? concat(" groups=", t.groups) : "",
                t.ends == Ends::at_m         ? " ends=at_m"
                : t.ends == Ends::disorderly ? " ends=disorderly"
                                             : "",
                describe("scale_a", t.scale_a), describe("scale_b", t.scale_b),
                t.bias ? concat(" bias=", to_string(*t.bias)) : "",
                activation != Activation::none ? concat(" ", to_string(activation)) : "",
                t.residual ? concat(" residual=", t.in_place ? "c" : to_string(*t.residual)) : "",
                t.residual_storage.transposed ? " residual:transposed" : "",
                describe("residual", t.residual_storage), t.gate ? " gate" : "",
                t.b_is_a_transposed ? " b=a'" : "",
                t.gate_storage ? (t.gate_storage->transposed ? " gate:T" : " gate:N") +
                                     describe("gate", *t.gate_storage)
                               : "",
                describe("vectors", t.vectors));
}

// B or the gate.
GuardedMatrix make_weights(const Case& test, Storage storage) {
  const Quantization quantization = quantization_of(test);
  storage.shared = test.b.shared && test.groups == 0;
  return {test.b_input.value_or(test.input),
          test.groups != 0 ? test.groups : test.batch,
          test.k,
          test.n,
          storage,
          quantization};
}

// The epilogue's operands take seeds far from those of the matrices.
void fill_term(const Case& test, const View& view, int which) {
  fill_random(view, ~(test.seed * 3 + which), test.values);
}

// With i8, a scale brings its operand to the size of a normal one.
void make_scale(const Case& test, Scale kind, term::Index which,
                std::optional<GuardedMatrix>& scale) {
  if (kind == Scale::none) return;
  const EpilogueTerm& term = epilogue_terms[which];
  const Per per = kind == Scale::tensor   ? Per::matrix
                  : kind == Scale::vector ? term.per
                                          : term.per_block();
  const auto [rows, cols] = shape_of(per, test.m, test.n, test.k);
  const int64_t matrices =
      test.groups != 0 && per == Per::col_block_and_k ? test.groups : test.batch;
  const View& view = scale.emplace(DType::f32, matrices, rows, cols, test.vectors).view();
  fill_term(test, view, 1 + which);
  const float factor = test.input == DType::i8 && test.values == Values::normal ? 0x1p-6F : 1;
  for (int64_t batch = 0; batch < view.batch; ++batch) {
    for (int64_t i = 0; i < rows * cols; ++i) {
      float& value = *static_cast<float*>(element_address(view, batch, i / cols, i % cols));
      value = value == 0 ? 3 : value * factor;  // A scale of 0 would hide the product.
    }
  }
}

void fill_offsets(const Case& test, const View& offsets) {
  std::mt19937_64 random(test.seed);
  const int64_t last = test.ends == Ends::at_m ? test.m : test.m - std::min<int64_t>(test.m / 4, 3);
  std::vector<int64_t> ends(test.groups, last);
  for (int g = 0; g + 1 < test.groups; ++g) ends[g] = static_cast<int64_t>(random() % (last + 1));
  std::sort(ends.begin(), ends.end());
  if (test.groups >= 3) ends[1] = ends[0];
  if (test.ends == Ends::disorderly) {
    ends.front() = -7;
    for (int g = 3; g < test.groups; g += 3) ends[g] = ends[g - 1] / 2;
    ends.back() = std::numeric_limits<std::int32_t>::max();
  }
  for (int g = 0; g < test.groups; ++g)
    store_element(DType::i32, element_address(offsets, 0, 0, g), static_cast<double>(ends[g]));
}

// Whether nothing on the way to C rounds. A 16-bit output rounds integers above 256, and a product
// of two sums may pass 2^24.
bool must_be_exact(const Case& test) {
  const Activation activation = test.options.activation;
  return test.values == Values::small_integers && size_of(test.output_type()) >= 4 && !test.gate &&
         test.activations == ActivationFormat::unchanged &&
         (activation == Activation::none || activation == Activation::relu);
}

}  // namespace

std::vector<WeightFormat> named_formats() {
  std::vector<WeightFormat> all;
  for (std::size_t i = 0; i < code_formats.size(); ++i) {
    if (code_formats.at(i).is_compact())
      all.push_back(OperandFormat{.codes = static_cast<Codes>(i)}.weight_format());
  }
  return all;
}

std::string describe(const Case& t) {
  const Options& o = t.options;
  return concat(
      to_string(t.input), t.b_input ? concat("*", to_string(*t.b_input)) : "",
      t.output_type() != t.input ? concat("->", to_string(t.output_type())) : "",
      t.a.transposed ? " T" : " N", t.b.transposed ? "T " : "N ", t.m, "x", t.n, "x", t.k,
      t.batch != 1 ? concat(" batch=", t.batch) : "", describe_extras(t), describe("a", t.a),
      describe("b", t.b), t.c.transposed ? " c:transposed" : "", describe("c", t.c),
      o.alpha != 1 ? concat(" alpha=", o.alpha) : "", o.beta != 0 ? concat(" beta=", o.beta) : "",
      o.alpha_imag != 0 ? concat(" alpha_imag=", o.alpha_imag) : "",
      o.beta_imag != 0 ? concat(" beta_imag=", o.beta_imag) : "",
      o.precision != Precision::full ? concat(" ", to_string(o.precision)) : "",
      o.batch_invariant ? " batch_invariant" : "",
      o.kernel != Kernel::automatic ? concat(" ", to_string(o.kernel)) : "",
      o.tile ? concat(" tile=", o.tile->m, ",", o.tile->n, ",", o.tile->k, ",", o.tile->warps) : "",
      t.values == Values::small_integers ? " integers"
      : t.values == Values::positive     ? " positive"
                                         : "");
}

GuardedMatrix::GuardedMatrix(DType dtype, int64_t batch, int64_t rows, int64_t cols,
                             const Storage& storage, Quantization quantization) {
  const auto allocate = [&](int64_t size) {
    lines_.resize(ceil_div(size + 2 * guard_bytes, sizeof(Line)));
    std::memset(lines_.data(), nan_byte, bytes());
  };
  if (storage.shared) batch = 1;
  if (quantization.bits != 0) {
    view_ = quantized_view(dtype, nullptr, batch, rows, cols, quantization);
    allocate(dense_bytes(view_));
    view_.data = lines_.data();
    view_.byte_offset = guard_bytes;
    return;
  }
  if (storage.transposed) std::swap(rows, cols);
  const int64_t line = cols * storage.step + storage.padding;
  const int64_t row_stride = storage.broadcast ? 0 : line;
  const int64_t batch_stride = storage.broadcast ? line : rows * line;
  allocate((storage.offset + batch * batch_stride) * size_of(dtype));

  int64_t first = storage.offset;
  const int sign = storage.reversed ? -1 : 1;
  if (storage.reversed && batch * rows * cols != 0) {
    first += (batch - 1) * batch_stride + (rows - 1) * row_stride + (cols - 1) * storage.step;
  }
  view_ = {.dtype = dtype,
           .data = lines_.data(),
           .byte_offset = guard_bytes + first * size_of(dtype),
           .rows = rows,
           .cols = cols,
           .row_stride = sign * row_stride,
           .col_stride = int64_t{sign} * storage.step,
           .batch = batch,
           .batch_stride = sign * batch_stride,
           .conjugate = storage.conjugate};
  if (storage.transposed) view_ = view_.transposed();
}

GuardedMatrix::GuardedMatrix(const GuardedMatrix& other)
    : lines_(other.lines_), view_(other.view_) {
  view_.data = lines_.data();
}

Trial::Trial(const Case& test)
    : test_(test),
      a_(test.input, test.batch, test.m, test.k, test.a),
      b_(make_weights(test, test.b)),
      c_(test.output_type(), test.batch, test.m, test.n, test.c),
      c_before_(c_) {
  if (test.gate) gate_.emplace(make_weights(test, test.gate_storage.value_or(test.b)));
  if (has_product(test.options)) {
    if (gate_) fill_term(test, gate_->view(), 4);
    fill_random(a_.view(), test.seed * 3, test.values);
    fill_random(b_.view(), test.seed * 3 + 1, test.values);
  }
  if (reads_c(test.options) || test.in_place) {
    fill_random(c_.view(), test.seed * 3 + 2, test.values);
    copy_elements(c_.view(), c_before_.view());
  }
  if (test.bias)
    fill_term(test, bias_.emplace(*test.bias, test.batch, 1, test.n, test.vectors).view(), 0);
  make_scale(test, test.scale_a, term::scale_a, scale_a_);
  make_scale(test, test.scale_b, term::scale_b, scale_b_);
  if (test.residual && !test.in_place) {
    residual_.emplace(*test.residual, test.batch, test.m, test.n, test.residual_storage);
    fill_term(test, residual_->view(), 3);
  }
  if (test.groups != 0)
    fill_offsets(test, offsets_.emplace(DType::i32, 1, 1, test.groups, test.vectors).view());
  test_.options = call().options;
}

Call Trial::call() const {
  return call([](const GuardedMatrix& matrix) { return matrix.view(); });
}

Call Trial::call(const std::function<View(const GuardedMatrix&)>& place) const {
  Call call{place(a_), place(b_), place(c_), test_.options};
  if (test_.b_is_a_transposed) {
    call.b = call.a.transposed();
    call.b.conjugate = test_.b.conjugate;
  }
  if (bias_) call.options.bias = place(*bias_);
  if (scale_a_) call.options.scale_a = place(*scale_a_);
  if (scale_b_) call.options.scale_b = place(*scale_b_);
  if (residual_) call.options.residual = place(*residual_);
  if (test_.in_place) call.options.residual = call.c;
  if (gate_) call.options.gate = place(*gate_);
  if (offsets_) call.offsets = place(*offsets_);
  return call;
}

std::string Trial::judge() const {
  Call finished = call();
  if (test_.in_place) finished.options.residual = c_before_.view();
  const Accuracy accuracy = measure_accuracy(finished, default_budget, c_before_.view());
  if (!accuracy.passed()) return accuracy.failure;
  if (must_be_exact(test_) && accuracy.largest_error != 0) {
    return concat("a sum of small integers is off by ", accuracy.largest_error);
  }
  const GuardedMatrix expected = c_before_;
  copy_elements(c_.view(), expected.view());
  if (std::memcmp(expected.view().data, c_.view().data, c_.bytes()) != 0) {
    return "a byte outside c's elements was written";
  }
  return "";
}

}  // namespace tilemul::verify
