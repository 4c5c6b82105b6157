#include "verify/accuracy.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <numbers>
#include <vector>

#include "core/call_kind.hpp"
#include "core/elements.hpp"
#include "core/quantized_column.hpp"
#include "core/text.hpp"
#include "core/views.hpp"

namespace tilemul::verify {
namespace {

using std::int64_t;

struct Format {
  double unit;      // The largest relative error of one rounding.
  double smallest;  // The spacing of subnormals.
  double largest;
};

Format format_of(DType dtype) {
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

struct Dot {
  double sum;
  double scale;  // The size of the partial sums: the terms' 2-norm, or the largest one in order.
};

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
  const double unit = format_of(input == DType::f64 ? DType::f64 : DType::f32).unit;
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

// `count` of the indices below `length`: the first, the last, and one from each stretch between.
std::vector<int64_t> spread(int64_t length, int64_t count) {
  std::vector<int64_t> indices(static_cast<std::size_t>(count));
  for (int64_t i = 0; i < count; ++i) {
    const int64_t begin = i * length / count;
    indices[i] = begin + i * 37 % ((i + 1) * length / count - begin);
  }
  indices.back() = length - 1;
  return indices;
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

// A NaN's magnitude, read as an integer, is above infinity's.
template <class Bits>
bool line_has_nan(const void* line, int64_t length, int64_t stride, Bits infinity) {
  constexpr Bits magnitude = std::numeric_limits<Bits>::max() >> 1;
  Bits largest = 0;
  for (int64_t i = 0; i < length; ++i) {
    Bits bits;
    std::memcpy(&bits, static_cast<const Bits*>(line) + i * stride, sizeof bits);
    largest = std::max<Bits>(largest, bits & magnitude);
  }
  return largest > infinity;
}

bool row_has_nan(const ConstView& c, int64_t batch, int64_t row) {
  const void* line = element_address(c, batch, row, 0);
  switch (c.dtype) {
    case DType::f64:
      return line_has_nan(line, c.cols, c.col_stride, std::uint64_t{0x7ff} << 52);
    case DType::f32:
      return line_has_nan(line, c.cols, c.col_stride, std::uint32_t{0xff} << 23);
    default:
      return line_has_nan<std::uint16_t>(line, c.cols, c.col_stride,
                                         c.dtype == DType::f16 ? 0x7c00 : 0x7f80);
  }
}

std::string find_nan(const ConstView& c) {
  if (is_complex(c.dtype)) {
    const std::string in_real_parts = find_nan(part_of(c, 0));
    return in_real_parts.empty() ? find_nan(part_of(c, 1)) : in_real_parts;
  }
  const bool by_columns = std::abs(c.row_stride) < std::abs(c.col_stride);
  const ConstView lines = by_columns ? c.transposed() : c;
  for (int64_t batch = 0; batch < c.batch; ++batch) {
    for (int64_t line = 0; line < lines.rows; ++line) {
      if (row_has_nan(lines, batch, line)) {
        return concat(by_columns ? "column " : "row ", line, " of matrix ", batch, " has a NaN");
      }
    }
  }
  return "";
}

std::string find_number(const ConstView& c) {
  for (int64_t i = 0; i < c.rows * c.cols; ++i) {
    if (!std::isnan(element(c, 0, i / c.cols, i % c.cols)))
      return concat("the offsets are bad, but row ", i / c.cols, " has a number");
  }
  return "";
}

bool acceptable(double value, double expected, double bound, const Format& output) {
  if (std::isnan(expected)) return std::isnan(value);
  if (std::isinf(value) && std::abs(expected) + bound > output.largest) return value * expected > 0;
  return std::isfinite(expected) ? std::abs(value - expected) <= bound : value == expected;
}

struct Sample {
  int64_t batches;
  int64_t rows;
  int64_t cols;
  friend bool operator==(const Sample&, const Sample&) = default;
};

// Halves the longest side until the work fits the budget.
Sample choose_sample(Sample sample, int64_t k, int64_t budget) {
  const auto work = [&] {
    const auto gathered = static_cast<double>(4 * (sample.rows + sample.cols));
    const double outputs = static_cast<double>(sample.rows) * static_cast<double>(sample.cols);
    return (outputs + gathered) * static_cast<double>(sample.batches) * static_cast<double>(k + 8);
  };
  while (work() > static_cast<double>(budget)) {
    int64_t& longest = sample.batches > std::max(sample.rows, sample.cols) ? sample.batches
                       : sample.rows > sample.cols                         ? sample.rows
                                                                           : sample.cols;
    if (longest <= 8) break;
    longest = (longest + 1) / 2;
  }
  return sample;
}

// Rows of C that share one matrix of B: a matrix of the batch, or a group.
struct Part {
  int64_t batch;  // Of every operand but B, its block scales and the gate.
  int64_t b_batch;
  int64_t first_row;
  int64_t rows;
  int64_t k;
};

class Parts {
 public:
  explicit Parts(const Call& call) : c_(call.c), k_(has_product(call.options) ? call.a.cols : 0) {
    if (!call.offsets) return;
    int64_t first = 0;
    for (int64_t g = 0; g < call.b.batch; ++g) {
      const auto end = static_cast<int64_t>(element(*call.offsets, 0, 0, g));
      if (end < first || end > c_.rows) has_bad_offsets_ = true;
      if (end > first) groups_.push_back({0, g, first, end - first, k_});
      first = end;
    }
    if (first < c_.rows) groups_.push_back({0, 0, first, c_.rows - first, 0});
  }

  int64_t k() const { return k_; }
  bool has_bad_offsets() const { return has_bad_offsets_; }
  int64_t count() const { return groups_.empty() ? c_.batch : std::ssize(groups_); }
  Part operator[](int64_t i) const {
    return groups_.empty() ? Part{i, i, 0, c_.rows, k_} : groups_[i];
  }

  int64_t most_rows() const {
    return groups_.empty() ? c_.rows : std::ranges::max(groups_, {}, &Part::rows).rows;
  }

 private:
  ConstView c_;
  int64_t k_;
  std::vector<Part> groups_;
  bool has_bad_offsets_ = false;
};

// Holds elements against their bounds.
class Judge {
 public:
  Judge(const Call& call, const std::optional<ConstView>& c_before, Summation summation)
      : call_(call),
        c_before_(c_before),
        summation_(summation),
        output_(format_of(call.c.dtype)),
        sums_(format_of(part_type(call.a.dtype) == DType::f64 ? DType::f64 : DType::f32)) {
    if (scale_of(call, term::scale_a) == Scale::block) blocks_a_.swap(call_.options.scale_a);
    if (scale_of(call, term::scale_b) == Scale::block) blocks_b_.swap(call_.options.scale_b);
  }

  // Where those rows and columns cross.
  void add(const Part& part, const std::vector<int64_t>& rows, const std::vector<int64_t>& cols) {
    if (is_complex(call_.c.dtype)) return add_complex(part, rows, cols);
    const int64_t k = part.k;
    std::vector<double> a = gather(call_.a, part.batch, rows, k);
    std::vector<double> b = gather_columns(call_.b, part.b_batch, cols, k);
    if (blocks_a_) apply_block_scales(a, *blocks_a_, part.batch, rows, k, 1);
    if (blocks_b_)
      apply_block_scales(b, blocks_b_->transposed(), part.b_batch, cols, k, scale_block);
    std::vector<double> gate;
    if (call_.options.gate) gate = gather_columns(*call_.options.gate, part.b_batch, cols, k);
    const double tolerance = sum_tolerance(call_, k, summation_);
    const bool rounds_a = tilemul::format_of(call_.b).int8_activations;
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

  Accuracy verdict() {
    if (error_squares_ != 0)
      accuracy_.relative_error = std::sqrt(error_squares_ / expected_squares_);
    return accuracy_;
  }

 private:
  struct Place {
    int64_t batch;
    int64_t row;
    int64_t col;
  };

  struct Range {
    double value;
    double bound;
  };

  Dot dot(const double* x, const double* y, int64_t k) const {
    return part_type(call_.a.dtype) == DType::f64 ? reference_dot<long double>(x, y, k)
                                                  : reference_dot<double>(x, y, k);
  }

  // Each part is a real sum of 2k terms. A method may also add up the products by A's real and
  // imaginary parts apart, so their partial sums count too.
  void add_complex(const Part& part, const std::vector<int64_t>& rows,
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
          return Range{x.sum + sign * y.sum, (x.scale + y.scale) * tolerance +
                                                 sums_.smallest * static_cast<double>(2 * k)};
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

  void add_multiple(Range& total, double factor, Range x) const {
    if (factor == 0) return;
    total.value += factor * x.value;
    total.bound += std::abs(factor) * (x.bound + 5 * sums_.unit * std::abs(x.value));
  }

  static double at(const std::optional<ConstView>& view, Place place, double if_absent) {
    if (!view) return if_absent;
    return element(*view, place.batch, view->rows == 1 ? 0 : place.row,
                   view->cols == 1 ? 0 : place.col);
  }

  // A sum with the scales, alpha, beta and the bias.
  Range scaled(Place place, Range sum, bool has_terms) const {
    const Options& o = call_.options;
    const double old = o.beta == 0 ? 0 : o.beta * at(c_before_, place, 0);
    if (call_.c.dtype == DType::i32) return {sum.value + old, 0};

    const double factor =
        has_terms ? o.alpha * at(o.scale_a, place, 1) * at(o.scale_b, place, 1) : 0;
    const double product = factor * sum.value;
    const double bias = at(o.bias, place, 0);
    const int roundings = 4 + (o.scale_a ? 1 : 0) + (o.scale_b ? 1 : 0) + (o.bias ? 1 : 0);
    return {product + old + bias,
            std::abs(factor) * sum.bound +
                roundings * sums_.unit * (std::abs(product) + std::abs(old) + std::abs(bias))};
  }

  // The smooth activations are x times a factor from 0 to 1, which may be off by 8 units in the
  // last place of 1. Their slopes stay under 1.13.
  Range activated(Range x) const {
    const Activation activation = call_.options.activation;
    const bool is_smooth = activation != Activation::none && activation != Activation::relu;
    return {activate(activation, x.value),
            is_smooth ? 1.13 * x.bound + 16 * sums_.unit * std::abs(x.value) : x.bound};
  }

  Range times(Range x, Range y) const {
    const double value = x.value * y.value;
    const double bound =
        std::abs(x.value) * y.bound + std::abs(y.value) * x.bound + x.bound * y.bound;
    return {value, bound + sums_.unit * (std::abs(value) + bound)};
  }

  // With the residual, and rounded to C's type.
  Range concluded(Place place, Range x) const {
    if (call_.c.dtype == DType::i32) return x;
    const std::optional<ConstView>& residual = call_.options.residual;
    const double value = x.value + at(residual, place, 0);
    const double bound = x.bound + (residual ? sums_.unit * (std::abs(value) + x.bound) : 0);
    return {value, bound + output_.unit * (std::abs(value) + bound) + output_.smallest};
  }

  void hold(const ConstView& c, Place place, Range range) {
    const auto [expected, bound] = range;
    const double value = element(c, place.batch, place.row, place.col);
    if (accuracy_.passed() && !acceptable(value, expected, bound, output_)) {
      accuracy_.failure = concat("c[", place.batch, "][", place.row, "][", place.col, "] is ",
                                 value, " but should be ", expected, " within ", bound);
    }
    if (!std::isfinite(expected)) return;
    accuracy_.largest_error = std::max(accuracy_.largest_error, std::abs(value - expected));
    error_squares_ += (value - expected) * (value - expected);
    expected_squares_ += expected * expected;
  }

  Call call_;  // Without its block scales, which are the next two.
  std::optional<ConstView> blocks_a_;
  std::optional<ConstView> blocks_b_;
  const std::optional<ConstView>& c_before_;
  Summation summation_;
  Format output_;
  Format sums_;
  double error_squares_ = 0;
  double expected_squares_ = 0;
  Accuracy accuracy_;
};

// i32 has no NaN, so the first elements that are still all ones are computed.
void add_unwritten_integers(const ConstView& c, const Parts& parts, Judge& judge) {
  int left = 256;
  for (int64_t i = 0; i < parts.count(); ++i) {
    const Part part = parts[i];
    for (int64_t row = part.first_row; row < part.first_row + part.rows; ++row) {
      const auto* line = static_cast<const std::int32_t*>(element_address(c, part.batch, row, 0));
      for (int64_t col = 0; col < c.cols; ++col) {
        if (line[col * c.col_stride] != -1) continue;
        judge.add(part, {row}, {col});
        if (--left == 0) return;
      }
    }
  }
}

}  // namespace

Accuracy measure_accuracy(const Call& call, int64_t budget,
                          const std::optional<ConstView>& c_before, Summation summation) {
  const ConstView& c = call.c;
  if (!has_elements(c)) return {};
  const Parts parts(call);
  if (parts.has_bad_offsets()) return {.failure = find_number(c)};
  const Sample whole{parts.count(), parts.most_rows(), c.cols};
  const Sample sample = choose_sample(whole, parts.k(), budget);
  const std::vector<int64_t> cols = spread(c.cols, sample.cols);
  Judge judge(call, c_before, summation);
  for (const int64_t index : spread(parts.count(), sample.batches)) {
    const Part part = parts[index];
    std::vector<int64_t> rows = spread(part.rows, std::min(part.rows, sample.rows));
    for (int64_t& row : rows) row += part.first_row;
    judge.add(part, rows, cols);
  }
  if (sample == whole) return judge.verdict();
  if (c.dtype == DType::i32) add_unwritten_integers(c, parts, judge);
  Accuracy accuracy = judge.verdict();
  if (accuracy.passed() && c.dtype != DType::i32) accuracy.failure = find_nan(c);
  return accuracy;
}

}  // namespace tilemul::verify
