// Several products and the passes between them, in one block of scratch memory. A dry run measures
// the block, so nothing can fail once C has been written to.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/run/run.hpp"
#include "cpu/run/scratch.hpp"

namespace tilemul::cpu {

class Sequence {
 public:
  // `steps(sequence)` runs twice. `own_bytes` are for its passes.
  template <class Steps>
  static void run(const Planner& planner, std::int64_t own_bytes, const Workspace& workspace,
                  const Steps& steps) {
    const std::size_t bytes = scratch_bytes(planner, own_bytes, steps);
    const Scratch scratch(bytes, workspace);
    Sequence sequence(planner, scratch.data());
    const std::size_t own = whole_lines(own_bytes);
    if (bytes > own) sequence.rest_ = {scratch.data() + own, bytes - own};
    steps(sequence);
  }

  template <class Steps>
  static std::size_t scratch_bytes(const Planner& planner, std::int64_t own_bytes,
                                   const Steps& steps) {
    Sequence dry(planner, nullptr);
    steps(dry);
    return whole_lines(own_bytes) + dry.rest_.bytes;
  }

  bool is_dry() const { return own_ == nullptr; }
  std::byte* own() const { return own_; }

  // A dense row-major matrix in the passes' memory.
  Operand matrix(std::int64_t byte_offset, std::int64_t pitch) const {
    return {own_, byte_offset, pitch, 1};
  }

  void multiply(Problem product) {
    canonicalise(product);
    if (!is_dry()) return plan_and_run(planner_, product, rest_);
    rest_.bytes = std::max(rest_.bytes, workspace_for(planner_, product));
  }

 private:
  Sequence(const Planner& planner, std::byte* own) : planner_(planner), own_(own) {}

  const Planner& planner_;
  std::byte* own_;
  Workspace rest_;
};

}  // namespace tilemul::cpu
