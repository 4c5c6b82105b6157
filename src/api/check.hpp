// Runs trials through the public interface.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tilemul/tilemul.hpp"
#include "verify/trial.hpp"

namespace tilemul {

using Multiply =
    std::function<void(const ConstView& a, const ConstView& b, const View& c, const Options&)>;

// Multiplies the trial's operands on the device, and judges the result. Empty if it is right.
std::string run_trial(const verify::Trial& trial, Device device, const Multiply& multiply = matmul);

// What `check` runs.
std::vector<verify::Case> conformance_cases(Device device);

}  // namespace tilemul
