// The cost models, against times that were measured on products which they were not fitted to.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "core/text.hpp"
#include "gpu/fit/fit.hpp"
#include "gpu/profiles/profile_file.hpp"
#include "timings.hpp"

namespace tilemul::gpu {
namespace {

struct Sample {
  const char* family;
  Regret limit;
};

constexpr Sample samples[] = {
    {"hopper", {1.04, 1.25}}, {"gemv", {1.04, 1.2}}, {"portable", {1.04, 1.35}}};

std::vector<TimedProduct> timings_of(const Sample& sample) {
  return read_timings(concat(TILEMUL_TIMINGS "/", sample.family, ".txt"));
}

// Each constant is wrong by a factor of its own, from 1/16 to 16. That follows from its name, so a
// new constant changes no other's.
Costs spoilt_costs(unsigned seed) {
  Costs costs;
  for (const Costs::Constant& constant : costs.constants()) {
    const std::string name = concat(constant.name, seed);
    std::seed_seq letters(name.begin(), name.end());
    constant.value *= std::exp2(static_cast<double>(std::mt19937(letters)() % 801) / 100 - 4);
  }
  return costs;
}

TEST(Costs, ThePlannersChoiceIsNearTheFastest) {
  for (const Sample& sample : samples) {
    const std::vector<TimedProduct> products = timings_of(sample);
    ASSERT_GE(products.size(), 30U) << sample.family;
    const Regret regret = regret_of(products, products.front().device.profile.costs);
    EXPECT_LE(regret.mean, sample.limit.mean) << sample.family;
    EXPECT_LE(regret.worst, sample.limit.worst) << sample.family;
  }
}

// Where memory sets the time, the families are within a few percent of each other, so one that
// seems faster than it is takes the others' products.
TEST(Costs, NoFamilyIsFavouredOnACardWithSlowerMemory) {
  const std::vector<TimedProduct> products = read_timings(TILEMUL_TIMINGS "/few_rows.txt");
  for (const Kernel family : {Kernel::hopper, Kernel::portable}) {
    std::vector<double> ratios;
    for (const TimedProduct& x : of_family(products, family))
      ratios.push_back(predict_us(x.task, x.device, x.fastest().config) / x.fastest().us);
    ASSERT_GE(ratios.size(), 30U) << to_string(family);
    std::ranges::sort(ratios);
    EXPECT_NEAR(ratios[ratios.size() / 2], 1, 0.05) << to_string(family);
  }
}

TEST(Costs, SpoiltConstantsMostlyBreakThoseLimits) {
  for (const Sample& sample : samples) {
    const std::vector<TimedProduct> products = timings_of(sample);
    const auto breaks = [&](unsigned seed) {
      const Regret regret = regret_of(products, spoilt_costs(seed));
      return regret.mean > sample.limit.mean || regret.worst > sample.limit.worst;
    };
    EXPECT_GE(std::ranges::count_if(std::array{1, 2, 3}, breaks), 2) << sample.family;
  }
}

// Each third of the products in turn is held out of a fit, which starts from the most harmful of
// three sets of spoilt constants.
TEST(Costs, AFitRecoversFromSpoiltConstantsToWithinThreePercent) {
  constexpr std::size_t parts = 3;
  for (const Sample& sample : samples) {
    const std::vector<TimedProduct> products = timings_of(sample);
    double spoilt_over_shipped = 1;
    double fitted_over_shipped = 1;
    for (std::size_t part = 0; part < parts; ++part) {
      std::vector<TimedProduct> training;
      std::vector<TimedProduct> held_out;
      for (std::size_t i = 0; i < products.size(); ++i)
        (i % parts == part ? held_out : training).push_back(products[i]);
      const std::vector draws{spoilt_costs(part + 1), spoilt_costs(part + 4),
                              spoilt_costs(part + 7)};
      const Costs spoilt = *std::ranges::max_element(
          draws, {}, [&](const Costs& costs) { return regret_of(training, costs).mean; });
      const double shipped = regret_of(held_out, {}).mean;
      spoilt_over_shipped *= regret_of(held_out, spoilt).mean / shipped;
      fitted_over_shipped *= regret_of(held_out, fit_costs(training, spoilt)).mean / shipped;
    }
    EXPECT_GT(std::pow(spoilt_over_shipped, 1.0 / parts), 1.03) << sample.family;
    EXPECT_LE(std::pow(fitted_over_shipped, 1.0 / parts), 1.03) << sample.family;
  }
}

TEST(Costs, AFitPastItsDeadlineChangesNothing) {
  const Costs costs = fit_costs(timings_of(samples[0]), spoilt_costs(1), Deadline::min());
  EXPECT_EQ(profile_text(describe_architecture("sm_90"), costs),
            profile_text(describe_architecture("sm_90"), spoilt_costs(1)));
}

}  // namespace
}  // namespace tilemul::gpu
