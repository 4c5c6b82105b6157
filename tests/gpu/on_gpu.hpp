// The fixture of tests that need a GPU.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <vector>

#include "gpu/plan/plan.hpp"
#include "gpu/support.hpp"
#include "tilemul/tilemul.hpp"
#include "verify/trial.hpp"

namespace tilemul {

// Runs on the first GPU, and skips if there is none.
class OnGpu : public testing::Test {
 protected:
  void SetUp() override;

  Device device() const { return device_; }
  gpu::Driver& driver() const { return gpu::driver_for(device_); }

  // Runs the cases on all cores, so that their kernels compile side by side.
  void expect_right(const std::vector<verify::Case>& cases) const;

  // The same, with every configuration that the planner considers and `wanted` accepts.
  void expect_right_in_each_config(const std::vector<verify::Case>& cases,
                                   const std::function<bool(const gpu::Config&)>& wanted) const;

 private:
  Device device_;
};

// Also skips unless that GPU is sm_90.
class OnHopper : public OnGpu {
 protected:
  void SetUp() override;
};

// Calls `work` with each index below `count`, on all cores.
void in_parallel(std::size_t count, const std::function<void(std::size_t)>& work);

}  // namespace tilemul
