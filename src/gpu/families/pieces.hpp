// Splits K through the workspace: one kernel writes each piece's sums, and a second adds them up.
#pragma once

#include <cstdint>

#include "gpu/plan.hpp"

namespace tilemul::gpu {

class Pieces {
 public:
  Pieces(const Problem& problem, int count);

  std::int64_t workspace_bytes() const;

  // Elements from one piece's sums to the next one's.
  std::int64_t stride() const;

  // The problem that the first kernel solves, with the first piece's sums as its C. It fuses
  // nothing: the second pass does.
  Problem first_pass(Pointer workspace) const;

  void add_second_pass(Pointer workspace, Plan& plan) const;

  // What the second pass adds to the time, by the constants of the first kernel's model.
  template <class Costs>
  double predicted_us(const Costs& costs) const {
    return costs.second_pass + costs.second_pass_per_piece * count_ +
           costs.second_pass_per_mb * static_cast<double>(workspace_bytes()) / 1e6 +
           costs.second_pass_per_million_outputs * static_cast<double>(stride()) / 1e6;
  }

 private:
  Problem problem_;
  int count_;
  DType sum_type_;
  std::int64_t pitch_;
};

}  // namespace tilemul::gpu
