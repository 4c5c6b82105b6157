#include "api/check.hpp"

#include <gtest/gtest.h>

namespace tilemul {
namespace {

TEST(Check, PassesOnTheCpu) {
  const std::vector<CheckResult> results = check(Device::cpu());
  ASSERT_FALSE(results.empty());
  for (const CheckResult& result : results) {
    EXPECT_TRUE(result.passed) << result.name << ": " << result.detail;
  }
}

}  // namespace
}  // namespace tilemul
