// Levenberg-Marquardt, for one kernel family at a time. It works on the logarithms of the times, so
// that errors are relative, and on those of the constants, so that they stay positive.
#include "gpu/fit/fit.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/thread_pool.hpp"

namespace tilemul::gpu {
namespace {

using Numbers = std::vector<double>;

// What a product's errors have in common changes no choice within the family, so this share of it
// is forgiven.
constexpr double forgiven_share = 0.6;

// An error counts half for a configuration that both is and seems this far behind the fastest.
constexpr double half_weight_behind = 1.0 / 6;

// Each constant has a residual of its own, this times the logarithm of its change, so that a few
// timings cannot move it far.
constexpr double pull_to_start = 0.03;

double dot(const Numbers& x, const Numbers& y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
}

// Solves (matrix + damping * I) x = right by Gaussian elimination, which needs no pivoting since
// the matrix is positive definite.
Numbers solve(std::vector<Numbers> matrix, double damping, Numbers right) {
  const std::size_t size = right.size();
  for (std::size_t i = 0; i < size; ++i) matrix[i][i] += damping;
  for (std::size_t i = 0; i < size; ++i) {
    for (std::size_t row = 0; row < size; ++row) {
      if (row == i) continue;
      const double factor = matrix[row][i] / matrix[i][i];
      for (std::size_t col = i; col < size; ++col) matrix[row][col] -= factor * matrix[i][col];
      right[row] -= factor * right[i];
    }
  }
  for (std::size_t i = 0; i < size; ++i) right[i] /= matrix[i][i];
  return right;
}

class FamilyFit {
 public:
  FamilyFit(Kernel family, const std::vector<TimedProduct>& products, const Costs& start)
      : family_(family),
        products_(of_family(products, family)),
        start_(start),
        only_f64_(std::ranges::all_of(products_, is_f64)),
        count_(std::ranges::count_if(start_.constants(), [&](const auto& x) { return moves(x); })) {
  }

  Costs run(Deadline deadline) const {
    constexpr int most_steps = 30;
    constexpr double least_gain = 0.002;  // Of the loss, in a step.
    Point best = point_at(Numbers(count_));
    double damping = 1;
    for (int step = 0; step < most_steps && !products_.empty(); ++step) {
      if (std::chrono::steady_clock::now() > deadline) break;
      const double before = best.loss;
      best = improved(best, damping);
      if (best.loss >= before * (1 - least_gain)) break;
    }
    return costs_at(best.logs);
  }

 private:
  struct Point {
    Numbers logs;  // Of each of the family's constants over its value at the start.
    Numbers residuals;
    double loss;
  };

  static bool is_f64(const TimedProduct& x) { return x.task.problem.a_type() == DType::f64; }

  // Products that are all f64 say nothing of the constants that other types share.
  bool moves(const Costs::Constant& constant) const {
    return constant.family == family_ && (!only_f64_ || constant.name.starts_with("f64_"));
  }

  Costs costs_at(const Numbers& logs) const {
    Costs costs = start_;
    auto log = logs.begin();
    for (const Costs::Constant& constant : costs.constants()) {
      if (!moves(constant)) continue;
      constant.value = std::clamp(constant.value * std::exp(*log++), Costs::least, Costs::most);
    }
    return costs;
  }

  // One for each timing.
  static void add_residuals(const TimedProduct& product, const Costs& costs, Numbers& out) {
    const Description device = product.device.with(costs);
    Numbers errors;
    for (const Timing& timing : product.timings)
      errors.push_back(std::log(predict_us(product.task, device, timing.config) / timing.us));
    const double mean =
        std::reduce(errors.begin(), errors.end()) / static_cast<double>(errors.size());
    const double least_us = product.fastest().us;
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const double behind =
          std::log(product.timings[i].us / least_us) + std::min(0.0, errors[i] - mean);
      out.push_back((errors[i] - forgiven_share * mean) /
                    (1 + std::max(0.0, behind) / half_weight_behind));
    }
  }

  Point point_at(const Numbers& logs) const {
    const Costs costs = costs_at(logs);
    Numbers residuals;
    for (const TimedProduct& product : products_) add_residuals(product, costs, residuals);
    for (const double log : logs) residuals.push_back(pull_to_start * log);
    return {logs, residuals, dot(residuals, residuals)};
  }

  // The derivatives of the residuals by each constant.
  std::vector<Numbers> slopes_at(const Point& point) const {
    constexpr double nudge = 0.01;
    std::vector<Numbers> slopes(count_);
    parallel_for(count_, {default_threads()}, [&](std::int64_t i, int /*thread*/) {
      Numbers logs = point.logs;
      logs[i] += nudge;
      slopes[i] = point_at(logs).residuals;
      for (std::size_t j = 0; j < slopes[i].size(); ++j)
        slopes[i][j] = (slopes[i][j] - point.residuals[j]) / nudge;
    });
    return slopes;
  }

  // One step, or the same point if none lowers the loss.
  Point improved(const Point& from, double& damping) const {
    constexpr double longest_step = 1;
    constexpr double most_damping = 1e4;
    const std::vector<Numbers> slopes = slopes_at(from);
    std::vector<Numbers> normal(count_, Numbers(count_));
    Numbers gradient(count_);
    for (int i = 0; i < count_; ++i) {
      gradient[i] = dot(slopes[i], from.residuals);
      for (int j = 0; j <= i; ++j) normal[i][j] = normal[j][i] = dot(slopes[i], slopes[j]);
    }
    for (; damping < most_damping; damping *= 4) {
      const Numbers step = solve(normal, damping, gradient);
      Numbers logs = from.logs;
      for (int i = 0; i < count_; ++i) logs[i] -= std::clamp(step[i], -longest_step, longest_step);
      Point next = point_at(logs);
      if (next.loss < from.loss) {
        damping /= 3;
        return next;
      }
    }
    return from;
  }

  Kernel family_;
  std::vector<TimedProduct> products_;
  Costs start_;
  bool only_f64_;
  int count_;  // Of the constants that move.
};

}  // namespace

Costs fit_costs(const std::vector<TimedProduct>& products, Costs costs, Deadline deadline) {
  // The quickest fit is first, so that an early deadline stops as few as it can.
  for (const Kernel family : {Kernel::gemv, Kernel::portable, Kernel::hopper})
    costs = FamilyFit(family, products, costs).run(deadline);
  return costs;
}

}  // namespace tilemul::gpu
