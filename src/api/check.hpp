// Runs trials through the public interface.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "api/calls.hpp"
#include "verify/trial.hpp"

namespace tilemul {

using RunCall = std::function<void(const Call&)>;
using Multiply =
    std::function<void(const ConstView& a, const ConstView& b, const View& c, const Options&)>;

// Multiplies the trial's operands on the device, and judges the result. Empty if it is right.
std::string run_trial(const verify::Trial& trial, Device device, const RunCall& multiply = run);

// The same, for a trial that is not grouped.
std::string run_trial(const verify::Trial& trial, Device device, const Multiply& multiply);

// What `check` runs.
std::vector<verify::Case> conformance_cases(Device device);

}  // namespace tilemul
