#include "verify/judge.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/call_kind.hpp"
#include "core/elements.hpp"
#include "core/quantized_column.hpp"
#include "core/text.hpp"
#include "core/views.hpp"

namespace tilemul::verify {
namespace {

using std::int64_t;

FloatLimits limits_of(DType dtype) {
  switch (part_type(dtype)) {
    case DType::f64:
      return {0x1p-53, 0x1p-1074, std::numeric_limits<double>::max()};
    case DType::f16:
      return {0x1p-11, 0x1p-24, 65504};
    case DType::bf16:
      return {0x1p-8, 0x1p-133, 0x1.fep127};
    default:
      return {0x1p-24, 0x1p-149, std::numeric_limits<float>::max()};
  }
}

template <class Wide>
Dot reference_dot(const double* x, const double* y, int64_t k) {
  Wide sum = 0;
  double squares = 0;
  double peak = 0;
  for (int64_t i = 0; i < k; ++i) {
    const Wide term = static_cast<Wide>(x[i]) * y[i];
    sum += term;
    squares += static_cast<double>(term * term);
    peak = std::max(peak, std::abs(static_cast<double>(sum)));
  }
  return {static_cast<double>(sum), std::max(std::sqrt(squares), peak)};
}

// The error allowed in a sum of k terms, over `Dot::scale`. Errors of rounding to nearest add up as
// a random walk along the longest chain of additions, and 3 sqrt(chain) is about ten deviations.
// sqrt(k) / 8 is for adding up the blocks. Tensor cores truncate, up to two units in the last place
// for every 16 terms, and those errors add up linearly, as do the roundings of equal terms. The
// textbook bound, k units times the sum of magnitudes, would let a dropped term pass from k = 4096
// on.
//
// Hopper cuts fp8's terms and sums to 14 bits within each 128 of K. A cut costs up to 2^-13 of that
// stretch's largest sum and has its term's sign, so the cuts too are a random walk, which ends
// within a few times 2^-13 of the scale whatever k is.
double sum_tolerance(const Call& call, int64_t k, Summation summation) {
  const DType input = part_type(call.a.dtype);
  if (input == DType::i8) return 0;
  const double unit = limits_of(input == DType::f64 ? DType::f64 : DType::f32).unit;
  const bool tf32 = input == DType::f32 && call.options.precision == Precision::tf32;
  const bool fp8 = fp8_types.has(input);
  const auto terms = static_cast<double>(k);
  const auto chain = [&](double longest) {
    return summation == Summation::in_order ? terms : std::min(terms, longest);
  };
  const double rounded =
      8 + 3 * std::sqrt(chain(input == DType::f64 ? 8192 : 2048)) + std::sqrt(terms) / 8;
  const bool has_equal_terms = call.a.col_stride == 0 && call.b.row_stride == 0;
  const bool is_biased =
      size_of(input) < 4 || tf32 || has_equal_terms || summation == Summation::in_order;
  const double biased = is_biased ? chain(call.options.batch_invariant ? terms : 0x1p17) / 4 : 0;
  return unit * (rounded + biased) + (tf32 ? 0x1p-7 : fp8 ? 0x1p-8 : 0);
}

double activate(Activation activation, double x) {
  const auto logistic = [](double y) { return 1 / (1 + std::exp(-y)); };
  switch (activation) {
    case Activation::relu:
      return x < 0 ? 0 : x;
    case Activation::gelu:
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case Activation::gelu_tanh:
      return x * logistic(std::sqrt(8 / std::numbers::pi) * (x + 0.044715 * x * x * x));
    case Activation::silu:
      return x * logistic(x);
    default:
      return x;
  }
}

// The chosen rows of one matrix, as dense doubles.
std::vector<double> gather(const ConstView& view, int64_t batch, const std::vector<int64_t>& rows,
                           int64_t k) {
  std::vector<double> values(rows.size() * k);
  constexpr int64_t block = 16;  // Keeps a transposed operand's lines in cache between rows.
  for (int64_t first = 0; first < k; first += block) {
    for (std::size_t r = 0; r < rows.size(); ++r) {
      for (int64_t i = first; i < std::min(first + block, k); ++i) {
        values[r * k + i] = element(view, batch, rows[r], i);
      }
    }
  }
  return values;
}

// The same for a complex matrix's real and imaginary parts.
std::array<std::vector<double>, 2> gather_parts(const ConstView& view, int64_t batch,
                                                const std::vector<int64_t>& rows, int64_t k) {
  std::array parts{gather(part_of(view, 0), batch, rows, k),
                   gather(part_of(view, 1), batch, rows, k)};
  for (double& imaginary : parts[1]) imaginary = view.conjugate ? -imaginary : imaginary;
  return parts;
}

// The same for the chosen columns of B.
std::vector<double> gather_columns(const ConstView& b, int64_t batch,
                                   const std::vector<int64_t>& cols, int64_t k) {
  if (!is_quantized(b)) return gather(b.transposed(), batch, cols, k);
  std::vector<double> values(cols.size() * k);
  std::vector<std::byte> column(k * size_of(b.dtype));
  const View view = col_major(b.dtype, column.data(), k, 1);
  for (std::size_t c = 0; c < cols.size(); ++c) {
    for (int64_t row = 0; row < k; row += QuantizedBlock::k)
      dequantize_column(b, {batch, row, cols[c]}, element_address(view, 0, row, 0), 1);
    for (int64_t row = 0; row < k; ++row) values[c * k + row] = element(view, 0, row, 0);
  }
  return values;
}

// Multiplies gathered rows by block scales, of which `lines_per_value` rows share a row.
void apply_block_scales(std::vector<double>& values, const ConstView& scales, int64_t batch,
                        const std::vector<int64_t>& rows, int64_t k, int lines_per_value) {
  for (std::size_t r = 0; r < rows.size(); ++r) {
    for (int64_t first = 0; first < k; first += scale_block) {
      const double scale = element(scales, batch, rows[r] / lines_per_value, first / scale_block);
      for (int64_t i = first; i < std::min(first + scale_block, k); ++i) values[r * k + i] *= scale;
    }
  }
}

// For each element of gathered rows, the distance between the int8 that it may be rounded to.
std::vector<double> int8_steps(const std::vector<double>& values, int64_t k) {
  std::vector<double> steps(values.size());
  for (int64_t first = 0; first < std::ssize(values);) {
    const int64_t count = std::min<int64_t>(activation_group, k - first % k);
    double largest = 0;
    for (int64_t i = 0; i < count; ++i) largest = std::max(largest, std::abs(values[first + i]));
    std::fill_n(&steps[first], count, largest / 127);
    first += count;
  }
  return steps;
}

bool acceptable(double value, double expected, double bound, const FloatLimits& output) {
  if (std::isnan(expected)) return std::isnan(value);
  if (std::isinf(value) && std::abs(expected) + bound > output.largest) return value * expected > 0;
  return std::isfinite(expected) ? std::abs(value - expected) <= bound : value == expected;
}

}  // namespace

Judge::Judge(const Call& call, const std::optional<ConstView>& c_before, Summation summation)
    : call_(call),
      c_before_(c_before),
      summation_(summation),
      output_(limits_of(call.c.dtype)),
      sums_(limits_of(part_type(call.a.dtype) == DType::f64 ? DType::f64 : DType::f32)) {
  if (scale_of(call, term::scale_a) == Scale::block) blocks_a_.swap(call_.options.scale_a);
  if (scale_of(call, term::scale_b) == Scale::block) blocks_b_.swap(call_.options.scale_b);
}

void Judge::add(const Part& part, const std::vector<int64_t>& rows,
                const std::vector<int64_t>& cols) {
  if (is_complex(call_.c.dtype)) return add_complex(part, rows, cols);
  const int64_t k = part.k;
  std::vector<double> a = gather(call_.a, part.batch, rows, k);
  std::vector<double> b = gather_columns(call_.b, part.b_batch, cols, k);
  if (blocks_a_) apply_block_scales(a, *blocks_a_, part.batch, rows, k, 1);
  if (blocks_b_) apply_block_scales(b, blocks_b_->transposed(), part.b_batch, cols, k, scale_block);
  std::vector<double> gate;
  if (call_.options.gate) gate = gather_columns(*call_.options.gate, part.b_batch, cols, k);
  const double tolerance = sum_tolerance(call_, k, summation_);
  const bool rounds_a = format_of(call_.b).int8_activations;
  const std::vector<double> steps = rounds_a ? int8_steps(a, k) : std::vector<double>{};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < cols.size(); ++j) {
      const Place place{part.batch, rows[i], cols[j]};
      const auto product = [&](const std::vector<double>& weights) {
        const Dot exact = dot(a.data() + i * k, weights.data() + j * k, k);
        double bound = exact.scale * tolerance + sums_.smallest * static_cast<double>(k);
        // Rounding A moves a term by up to half a step times its weight, and not rounding that
        // weight to bf16 by as much. These are random walks, and 3 is about ten deviations.
        if (rounds_a) bound += 3 * dot(steps.data() + i * k, weights.data() + j * k, k).scale;
        return scaled(place, {exact.sum, bound}, k != 0);
      };
      hold(call_.c, place,
           concluded(place, call_.options.gate ? times(activated(product(gate)), product(b))
                                               : activated(product(b))));
    }
  }
}

Accuracy Judge::verdict() {
  if (error_squares_ != 0) accuracy_.relative_error = std::sqrt(error_squares_ / expected_squares_);
  return accuracy_;
}

Dot Judge::dot(const double* x, const double* y, int64_t k) const {
  return part_type(call_.a.dtype) == DType::f64 ? reference_dot<long double>(x, y, k)
                                                : reference_dot<double>(x, y, k);
}

// Each part is a real sum of 2k terms. A method may also add up the products by A's real and
// imaginary parts apart, so their partial sums count too.
void Judge::add_complex(const Part& part, const std::vector<int64_t>& rows,
                        const std::vector<int64_t>& cols) {
  const int64_t k = part.k;
  const auto a = gather_parts(call_.a, part.batch, rows, k);
  const auto b = gather_parts(call_.b.transposed(), part.b_batch, cols, k);
  const double tolerance = sum_tolerance(call_, 2 * k, summation_);
  const Options& o = call_.options;
  for (std::size_t i = 0; i < rows.size(); ++i) {
    for (std::size_t j = 0; j < cols.size(); ++j) {
      const auto sum = [&](int of_b, double sign) {
        const Dot x = dot(a[0].data() + i * k, b.at(of_b).data() + j * k, k);
        const Dot y = dot(a[1].data() + i * k, b.at(1 - of_b).data() + j * k, k);
        return Range{x.sum + sign * y.sum,
                     (x.scale + y.scale) * tolerance + sums_.smallest * static_cast<double>(2 * k)};
      };
      const Place place{part.batch, rows[i], cols[j]};
      const std::array sums{sum(0, -1), sum(1, 1)};
      std::array<Range, 2> old{};
      for (int e = 0; e < 2 && reads_c(o); ++e)
        old.at(e).value = at(part_of(c_before_.value(), e), place, 0);
      for (const int e : {0, 1}) {
        const double turn = e == 0 ? -1 : 1;
        Range total{};
        if (k != 0) add_multiple(total, o.alpha, sums.at(e));
        if (k != 0) add_multiple(total, turn * o.alpha_imag, sums.at(1 - e));
        add_multiple(total, o.beta, old.at(e));
        add_multiple(total, turn * o.beta_imag, old.at(1 - e));
        hold(part_of(call_.c, e), place, concluded(place, total));
      }
    }
  }
}

void Judge::add_multiple(Range& total, double factor, Range x) const {
  if (factor == 0) return;
  total.value += factor * x.value;
  total.bound += std::abs(factor) * (x.bound + 5 * sums_.unit * std::abs(x.value));
}

double Judge::at(const std::optional<ConstView>& view, Place place, double if_absent) {
  if (!view) return if_absent;
  return element(*view, place.batch, view->rows == 1 ? 0 : place.row,
                 view->cols == 1 ? 0 : place.col);
}

Judge::Range Judge::scaled(Place place, Range sum, bool has_terms) const {
  const Options& o = call_.options;
  const double old = o.beta == 0 ? 0 : o.beta * at(c_before_, place, 0);
  if (call_.c.dtype == DType::i32) return {sum.value + old, 0};

  const double factor = has_terms ? o.alpha * at(o.scale_a, place, 1) * at(o.scale_b, place, 1) : 0;
  const double product = factor * sum.value;
  const double bias = at(o.bias, place, 0);
  const int roundings = 4 + (o.scale_a ? 1 : 0) + (o.scale_b ? 1 : 0) + (o.bias ? 1 : 0);
  return {product + old + bias,
          std::abs(factor) * sum.bound +
              roundings * sums_.unit * (std::abs(product) + std::abs(old) + std::abs(bias))};
}

// The smooth activations are x times a factor from 0 to 1, which may be off by 8 units in the
// last place of 1. Their slopes stay under 1.13.
Judge::Range Judge::activated(Range x) const {
  const Activation activation = call_.options.activation;
  const bool is_smooth = activation != Activation::none && activation != Activation::relu;
  return {activate(activation, x.value),
          is_smooth ? 1.13 * x.bound + 16 * sums_.unit * std::abs(x.value) : x.bound};
}

Judge::Range Judge::times(Range x, Range y) const {
  const double value = x.value * y.value;
  const double bound =
      std::abs(x.value) * y.bound + std::abs(y.value) * x.bound + x.bound * y.bound;
  return {value, bound + sums_.unit * (std::abs(value) + bound)};
}

Judge::Range Judge::concluded(Place place, Range x) const {
  if (call_.c.dtype == DType::i32) return x;
  const std::optional<ConstView>& residual = call_.options.residual;
  const double value = x.value + at(residual, place, 0);
  const double bound = x.bound + (residual ? sums_.unit * (std::abs(value) + x.bound) : 0);
  return {value, bound + output_.unit * (std::abs(value) + bound) + output_.smallest};
}

void Judge::hold(const ConstView& c, Place place, Range range) {
  const auto [expected, bound] = range;
  const double value = element(c, place.batch, place.row, place.col);
  if (accuracy_.passed() && !acceptable(value, expected, bound, output_)) {
    accuracy_.failure = concat("c[", place.batch, "][", place.row, "][", place.col, "] is ", value,
                               " but should be ", expected, " within ", bound);
  }
  if (!std::isfinite(expected)) return;
  accuracy_.largest_error = std::max(accuracy_.largest_error, std::abs(value - expected));
  error_squares_ += (value - expected) * (value - expected);
  expected_squares_ += expected * expected;
}

}  // namespace tilemul::verify
