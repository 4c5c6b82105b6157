// Grouped products. Each group is planned as a product of its own, once its rows are known.
#pragma once

#include <cstddef>

#include "core/problem.hpp"
#include "cpu/machine.hpp"

namespace tilemul::cpu {

// A batch of equal groups, which stands for the product wherever its offsets may not be read.
Problem typical_groups(const Problem& problem);

// Enough for any offsets.
std::size_t workspace_for_groups(int threads);

void run_groups(const Problem& problem, const Machine& machine, int threads, bool batch_invariant,
                const Workspace& workspace);

}  // namespace tilemul::cpu
