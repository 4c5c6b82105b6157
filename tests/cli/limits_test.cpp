// A row's share of the measured limits.
#include <gtest/gtest.h>

#include "report/results.hpp"

namespace tilemul::cli {
namespace {

TEST(Limits, AShareIsNeverOverOne) {
  const Limits limits{.gb_s = 1000, .gflops = {{DType::f32, 2000}}};
  const auto share = [&](std::int64_t m, double us) {
    return limits.share({{"shapes", DType::f32, "NN", m, 1000, 1000}, {.library = "", .us = us}});
  };
  EXPECT_NEAR(share(1000, 2000).value_or(0), 0.5, 1e-9);  // Its operations take 1000 us,
  EXPECT_NEAR(share(1, 8.016).value_or(0), 0.5, 1e-9);    // and this one's bytes 4.008.
  EXPECT_EQ(share(1000, 999), std::nullopt);
  EXPECT_EQ(share(1, 4), std::nullopt);
}

}  // namespace
}  // namespace tilemul::cli
