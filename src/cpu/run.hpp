// Runs a plan: hands its pieces to threads, and adds the parts of k.
#pragma once

#include "core/problem.hpp"
#include "cpu/plan.hpp"

namespace tilemul::cpu {

void run(const Plan& plan, const Problem& problem, const Workspace& workspace);

}  // namespace tilemul::cpu
