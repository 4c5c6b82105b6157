// Chooses the elements of C that judge.hpp holds against their bounds, and scans the rest for NaN.
#include "verify/accuracy.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <vector>

#include "core/elements.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "verify/judge.hpp"

namespace tilemul::verify {
namespace {

using std::int64_t;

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
