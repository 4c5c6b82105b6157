#include "verify/accuracy.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/elements.hpp"
#include "core/text.hpp"

namespace tilemul::verify {
namespace {

using std::int64_t;

struct Format {
  double unit;      // The largest relative error of one rounding.
  double smallest;  // The spacing of subnormals.
  double largest;
};

Format format_of(DType dtype) {
  switch (dtype) {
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
// a random walk, and 8 sqrt(k) is over ten deviations. Tensor cores truncate, up to two units in
// the last place for every 16 terms, and those errors add up linearly. The textbook bound, k units
// times the sum of magnitudes, would let a dropped term pass from k = 4096 on.
double sum_tolerance(const Product& p, int64_t k) {
  const double unit = format_of(p.a.dtype == DType::f64 ? DType::f64 : DType::f32).unit;
  const auto terms = static_cast<double>(k);
  const bool tf32 = p.a.dtype == DType::f32 && p.precision == Precision::tf32;
  return unit * (8 * std::sqrt(terms) + terms / 4) + (tf32 ? 0x1p-7 : 0);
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

bool acceptable(double value, double expected, double bound, const Format& output) {
  if (std::isnan(expected)) return std::isnan(value);
  if (std::isinf(value) && std::abs(expected) + bound > output.largest) return value * expected > 0;
  return std::isfinite(expected) ? std::abs(value - expected) <= bound : value == expected;
}

struct Sample {
  int64_t batches;
  int64_t rows;
  int64_t cols;
};

// Halves the longest side until the work fits the budget.
Sample choose_sample(const ConstView& c, int64_t k, int64_t budget) {
  Sample sample{c.batch, c.rows, c.cols};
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

// Holds elements against their bounds, one at a time.
class Judge {
 public:
  Judge(const Product& product, int64_t k)
      : p_(product),
        output_(format_of(product.c.dtype)),
        sums_(format_of(product.a.dtype == DType::f64 ? DType::f64 : DType::f32)),
        alpha_(k == 0 ? 0 : product.alpha),
        tolerance_(sum_tolerance(product, k)),
        underflow_(output_.smallest + sums_.smallest * static_cast<double>(k)) {}

  void add(int64_t batch, int64_t row, int64_t col, Dot exact) {
    const double product = alpha_ * exact.sum;
    const double old = p_.beta == 0 ? 0 : p_.beta * element(p_.c_before.value(), batch, row, col);
    const double expected = product + old;
    const double before_rounding = std::abs(alpha_) * exact.scale * tolerance_ +
                                   4 * sums_.unit * (std::abs(product) + std::abs(old));
    const double bound =
        before_rounding + output_.unit * (std::abs(expected) + before_rounding) + underflow_;
    const double value = element(p_.c, batch, row, col);
    if (accuracy_.passed() && !acceptable(value, expected, bound, output_)) {
      accuracy_.failure = concat("c[", batch, "][", row, "][", col, "] is ", value,
                                 " but should be ", expected, " within ", bound);
    }
    if (!std::isfinite(expected)) return;
    accuracy_.largest_error = std::max(accuracy_.largest_error, std::abs(value - expected));
    error_squares_ += (value - expected) * (value - expected);
    expected_squares_ += expected * expected;
  }

  Accuracy verdict() {
    if (error_squares_ != 0)
      accuracy_.relative_error = std::sqrt(error_squares_ / expected_squares_);
    return accuracy_;
  }

 private:
  const Product& p_;
  Format output_;
  Format sums_;
  double alpha_;
  double tolerance_;
  double underflow_;
  double error_squares_ = 0;
  double expected_squares_ = 0;
  Accuracy accuracy_;
};

}  // namespace

Accuracy measure_accuracy(const Product& p, int64_t budget) {
  if (p.c.rows == 0 || p.c.cols == 0 || p.c.batch == 0) return {};
  const int64_t k = p.alpha == 0 ? 0 : p.a.cols;
  const Sample sample = choose_sample(p.c, k, budget);
  const std::vector<int64_t> rows = spread(p.c.rows, sample.rows);
  const std::vector<int64_t> cols = spread(p.c.cols, sample.cols);
  const auto dot = p.a.dtype == DType::f64 ? reference_dot<long double> : reference_dot<double>;
  Judge judge(p, k);
  for (const int64_t batch : spread(p.c.batch, sample.batches)) {
    const std::vector<double> a = gather(p.a, batch, rows, k);
    const std::vector<double> b = gather(p.b.transposed(), batch, cols, k);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      for (std::size_t j = 0; j < cols.size(); ++j)
        judge.add(batch, rows[i], cols[j], dot(a.data() + i * k, b.data() + j * k, k));
    }
  }
  Accuracy accuracy = judge.verdict();
  const bool sampled =
      sample.batches < p.c.batch || sample.rows < p.c.rows || sample.cols < p.c.cols;
  if (sampled && accuracy.passed()) accuracy.failure = find_nan(p.c);
  return accuracy;
}

}  // namespace tilemul::verify
