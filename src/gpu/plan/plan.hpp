// Plans for a GPU: pure functions from a problem and a device's description to a list of launches.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/problem_key.hpp"
#include "gpu/drivers/driver.hpp"
#include "gpu/plan/config.hpp"
#include "gpu/profiles/description.hpp"

namespace tilemul::gpu {

// What is to be planned. Its problem is not empty.
struct Task : ProblemKey {
  bool any_kernel = false;  // Even one that a default call passes over, to keep its compiles few.
};

inline Task make_task(const Problem& problem, const Options& options) {
  return {key_of(problem, options)};
}

struct Step {
  KernelSource kernel;
  Launch launch;
  std::string summary;  // One line for `explain`.
};

// When the host learns of what a plan's kernels write to `Slot::fault`.
enum class Report {
  never,    // They write nothing.
  later,    // In a later call.
  at_once,  // The call waits for them, unless it is being captured.
};

struct Plan {
  Config config;
  std::string reason;  // Why this configuration.
  std::vector<Step> steps;
  std::int64_t workspace_bytes = 0;
  Report report = Report::never;
  std::int64_t shortest_k = 0;  // With a shorter K, the configuration has other kernels.
  // Of the gate's own product, where no kernel fuses it, or of the int8 products of residues.
  std::optional<Config> inner_config{};

  // Sets aside part of the workspace. Whole cache lines keep TMA at full speed.
  static constexpr std::int64_t workspace_alignment = 128;
  Pointer reserve(std::int64_t bytes);
};

struct Candidate {
  Config config;
  double predicted_us = 0;
};

// Every configuration that can run the task, the default first, and then fastest first by the cost
// model. Throws if the task forces a kernel or a tile that cannot, with the limit that it breaks.
std::vector<Candidate> candidates(const Task& task, const Description& device);

// Whether the configuration is one of the task's candidates, or can run it all the same.
bool can_run(const Task& task, const Description& device, const Config& config);

// In these two, `config` can run the task.
double predict_us(const Task& task, const Description& device, const Config& config);
// With `inner_config`, a gate is a product of its own, and takes that. Without, a gate that cannot
// be fused takes `config` if it is stored like b, else its own default.
Plan make_plan(const Task& task, const Description& device, const Config& config,
               const std::optional<Config>& inner_config = {});

// With the first candidate.
Plan make_plan(const Task& task, const Description& device);

// The last step of making a plan: adapts it to a baseline device, and refuses too large a grid.
Plan ready_to_launch(Plan plan, const Description& device);

std::string describe(const Plan& plan);

}  // namespace tilemul::gpu
