// Holds chosen elements of a finished product against a plain reference in higher precision, and
// the bound on their error.
#pragma once

#include <optional>
#include <vector>

#include "verify/accuracy.hpp"

namespace tilemul::verify {

// Rows of C that share one matrix of B: a matrix of the batch, or a group.
struct Part {
  std::int64_t batch;  // Of every operand but B, its block scales and the gate.
  std::int64_t b_batch;
  std::int64_t first_row;
  std::int64_t rows;
  std::int64_t k;
};

struct FloatLimits {
  double unit;      // The largest relative error of one rounding.
  double smallest;  // The spacing of subnormals.
  double largest;
};

struct Dot {
  double sum;
  double scale;  // The size of the partial sums: the terms' 2-norm, or the largest one in order.
};

class Judge {
 public:
  Judge(const Call& call, const std::optional<ConstView>& c_before, Summation summation);
  // Where those rows and columns cross.
  void add(const Part& part, const std::vector<std::int64_t>& rows,
           const std::vector<std::int64_t>& cols);
  Accuracy verdict();

 private:
  struct Place {
    std::int64_t batch;
    std::int64_t row;
    std::int64_t col;
  };

  struct Range {
    double value;
    double bound;
  };

  Dot dot(const double* x, const double* y, std::int64_t k) const;
  void add_complex(const Part& part, const std::vector<std::int64_t>& rows,
                   const std::vector<std::int64_t>& cols);
  void add_multiple(Range& total, double factor, Range x) const;
  static double at(const std::optional<ConstView>& view, Place place, double if_absent);
  // A sum with the scales, alpha, beta and the bias.
  Range scaled(Place place, Range sum, bool has_terms) const;
  Range activated(Range x) const;
  Range times(Range x, Range y) const;
  // With the residual, and rounded to C's type.
  Range concluded(Place place, Range x) const;
  void hold(const ConstView& c, Place place, Range range);

  Call call_;  // Without its block scales, which are the next two.
  std::optional<ConstView> blocks_a_;
  std::optional<ConstView> blocks_b_;
  const std::optional<ConstView>& c_before_;
  Summation summation_;
  FloatLimits output_;
  FloatLimits sums_;
  double error_squares_ = 0;
  double expected_squares_ = 0;
  Accuracy accuracy_;
};

}  // namespace tilemul::verify
