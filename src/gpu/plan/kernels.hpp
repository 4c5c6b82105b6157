// The part of planning that the kernel families do: a real product whose C overlaps no input.
#pragma once

#include <string>
#include <vector>

#include "gpu/plan/plan.hpp"

namespace tilemul::gpu {

// Fastest first. Throws as `candidates` does.
std::vector<Candidate> ranked_kernels(const Task& task, const Description& device);

double predict_kernel_us(const Task& task, const Description& device, const Config& config);

// Whether a configuration that is no candidate can run the task all the same.
bool accepts_kernel(const Task& task, const Description& device, const Config& config);

// Appends the launches of `plan.config`.
void add_kernel(const Task& task, const Description& device, Plan& plan);

// The same for a product that is one part of a plan, and takes no alpha or beta. Returns the
// workspace that the plan needs while it runs: it uses what lies beyond the plan's.
std::int64_t add_part(const Task& task, const Description& device, const Config& config,
                      const std::string& label, Plan& plan);

}  // namespace tilemul::gpu
