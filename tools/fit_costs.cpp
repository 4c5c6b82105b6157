// Fits the constants of src/gpu/families/costs.hpp to measured times, and rewrites that file.
//
//   tilemul tune random random-aligned gemv --candidates 100 --times times.txt
//   fit_costs times.txt src/gpu/families/costs.hpp
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <fstream>
#include <iomanip>
#include <iostream>
#include <map>
#include <optional>
#include <sstream>
#include <vector>

#include "core/text.hpp"
#include "gpu/families/gemv_setup.hpp"
#include "gpu/families/hopper_setup.hpp"
#include "gpu/tasks.hpp"
#include "runtime/files.hpp"

namespace tilemul::gpu {
namespace {

constexpr std::size_t constant_count = sizeof(Costs) / sizeof(double);
using Constants = std::array<double, constant_count>;

struct Sample {
  Config config;
  std::optional<hopper::Setup> setup;
  double us;
};

struct Product {
  std::string name;
  Task task;
  std::vector<Sample> samples;
  double best_us = INFINITY;
};

const Description& h100() { return describe_architecture("sm_90"); }

Task parse_task(const std::string& name) {
  std::istringstream fields(name);
  std::string type;
  std::string layout;
  std::string precision;
  std::int64_t batch = 0;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  fields >> type >> layout >> batch >> m >> n >> k >> precision;
  return dense_task(parse_dtype(type), layout, m, n, k, {.precision = parse_precision(precision)},
                    batch);
}

// Each line is "type layout batch m n k precision configuration microseconds".
std::vector<Product> read_times(const char* path) {
  std::vector<Product> products;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    const std::size_t time = line.rfind(' ');
    const std::size_t name = line.rfind(' ', time - 1);
    const auto config = parse_config(line.substr(name + 1, time - name - 1));
    if (!config) refuse(path, ": cannot read '", line, "'");
    if (config->family == Kernel::portable) continue;
    if (products.empty() || products.back().name != line.substr(0, name)) {
      products.push_back({line.substr(0, name), parse_task(line), {}});
    }
    Product& product = products.back();
    Sample& sample =
        product.samples.emplace_back(Sample{*config, std::nullopt, std::stod(line.substr(time))});
    if (config->family == Kernel::hopper) sample.setup.emplace(product.task, h100(), *config);
    product.best_us = std::min(product.best_us, sample.us);
  }
  if (products.empty()) refuse(path, " has no times");
  return products;
}

double predict(const Product& product, const Sample& sample, const Constants& constants) {
  const auto costs = std::bit_cast<Costs>(constants);
  return sample.setup ? hopper::predict_us(*sample.setup, h100(), costs)
                      : gemv::predict_us(product.task.problem, sample.config, h100(), costs);
}

// Errors of the logarithm. What a product's errors have in common counts for less, since it changes
// no choice, and so do configurations that neither are nor seem fast.
std::vector<double> residuals(const std::vector<Product>& products, const Constants& constants) {
  std::vector<double> all;
  for (const Product& product : products) {
    std::vector<double> errors;
    double mean = 0;
    for (const Sample& sample : product.samples) {
      errors.push_back(std::log(predict(product, sample, constants) / sample.us));
      mean += errors.back() / static_cast<double>(product.samples.size());
    }
    for (std::size_t i = 0; i < errors.size(); ++i) {
      const double behind =
          std::log(product.samples[i].us / product.best_us) + std::min(0.0, errors[i] - mean);
      all.push_back((errors[i] - 0.6 * mean) / (1 + 6 * std::max(0.0, behind)));
    }
  }
  return all;
}

double dot(const std::vector<double>& x, const std::vector<double>& y) {
  double sum = 0;
  for (std::size_t i = 0; i < x.size(); ++i) sum += x[i] * y[i];
  return sum;
}

// One damped Gauss-Newton step on the constants' logarithms, which keeps them positive.
Constants improve(const std::vector<Product>& products, Constants constants) {
  constexpr double nudge = 0.01;
  constexpr double damping = 0.5;
  const std::vector<double> now = residuals(products, constants);
  std::vector<std::vector<double>> slopes;
  for (std::size_t i = 0; i < constant_count; ++i) {
    Constants nudged = constants;
    nudged[i] *= std::exp(nudge);
    std::vector<double>& slope = slopes.emplace_back(residuals(products, nudged));
    for (std::size_t j = 0; j < now.size(); ++j) slope[j] = (slope[j] - now[j]) / nudge;
  }
  std::array<Constants, constant_count> normal{};
  Constants gradient{};
  for (std::size_t i = 0; i < constant_count; ++i) {
    gradient[i] = dot(slopes[i], now);
    for (std::size_t j = 0; j <= i; ++j) normal[i][j] = normal[j][i] = dot(slopes[i], slopes[j]);
    normal[i][i] += damping;
  }
  Constants step{};
  for (std::size_t sweep = 0; sweep < 1000 * constant_count; ++sweep) {  // Gauss-Seidel.
    const std::size_t i = sweep % constant_count;
    double rest = gradient[i];
    for (std::size_t j = 0; j < constant_count; ++j) rest += normal[i][j] * step[j];
    step[i] -= rest / normal[i][i];
  }
  for (std::size_t i = 0; i < constant_count; ++i)
    constants[i] *= std::exp(std::clamp(0.7 * step[i], -0.4, 0.4));
  return constants;
}

// Prints how much slower than the fastest configuration the model's choices are.
void report(const std::vector<Product>& products, const Constants& constants) {
  std::multimap<double, std::string, std::greater<>> losses;
  double logs = 0;
  for (const Product& product : products) {
    const auto first_by = [&](const auto& key) {
      return *std::min_element(product.samples.begin(), product.samples.end(),
                               [&](const Sample& x, const Sample& y) { return key(x) < key(y); });
    };
    const auto predicted = [&](const Sample& sample) {
      return predict(product, sample, constants);
    };
    const auto text = [&](const Sample& sample) {
      return concat(std::setprecision(3), to_string(sample.config), " ", sample.us, " (predicted ",
                    predicted(sample), ")");
    };
    const Sample chosen = first_by(predicted);
    logs += std::log(chosen.us / product.best_us);
    losses.emplace(chosen.us / product.best_us,
                   concat(product.name, ": ", text(chosen), ", not ",
                          text(first_by([](const Sample& s) { return s.us; }))));
  }
  std::cout << "chosen over fastest: geometric mean "
            << std::exp(logs / static_cast<double>(products.size())) << "\n";
  int shown = 0;
  for (auto loss = losses.begin(); loss != losses.end() && shown++ < 30; ++loss) {
    std::cout << std::setprecision(3) << loss->first << " " << loss->second << "\n";
  }
}

// The constants stand in the header in their order, each after the first " = " of its line.
void rewrite(const char* path, const Constants& constants) {
  std::string text = read_file(path).value_or("");
  std::size_t position = text.find("struct Costs {");
  if (position == std::string::npos) refuse(path, " is not costs.hpp");
  for (const double constant : constants) {
    position = text.find(" = ", text.find("\n  double ", position));
    if (position == std::string::npos) refuse(path, " has a constant that is not on one line");
    position += 3;
    text.replace(position, text.find(';', position) - position,
                 concat(std::setprecision(3), constant));
  }
  replace_file(path, {text});
}

void fit(const char* times, const char* header) {
  const std::vector<Product> products = read_times(times);
  auto constants = std::bit_cast<Constants>(Costs{});
  for (int iteration = 0; iteration < 12; ++iteration) constants = improve(products, constants);
  report(products, constants);
  rewrite(header, constants);
}

}  // namespace
}  // namespace tilemul::gpu

int main(int argc, char** argv) try {
  if (argc != 3) tilemul::refuse("usage: fit_costs TIMES.txt src/gpu/families/costs.hpp");
  tilemul::gpu::fit(argv[1], argv[2]);
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
