// A complex product as one real product of core/real_form.hpp, which any family may take, and the
// passes before and after it.
#pragma once

#include <cstdint>

#include "core/real_form.hpp"
#include "gpu/plan/plan.hpp"

namespace tilemul::gpu {

class ComplexProduct {
 public:
  // The passes use the workspace from `start` on.
  ComplexProduct(const Task& task, ComplexForm form,
                 Pointer start = {slot_base(Slot::workspace), 0});

  bool applies() const;
  std::int64_t workspace_bytes() const { return a_bytes_ + b_bytes_ + sums_bytes_; }

  // It is not canonical.
  Task real_task() const;

  // Whether that writes C itself, with alpha and beta.
  bool is_direct() const { return sums_bytes_ == 0; }

  void add_first_passes(Plan& plan) const;
  void add_last_pass(Plan& plan) const;
  double passes_us(const Description& device) const;

 private:
  // A real matrix for each of x's, with contiguous rows, so many bytes into the workspace.
  Operand dense(const Operand& x, std::int64_t rows, std::int64_t cols, std::int64_t offset) const;
  std::int64_t bytes_of(const Operand& x, std::int64_t rows, std::int64_t cols) const;
  std::int64_t pitch_of(std::int64_t cols) const;

  Task task_;
  bool transposes_;
  Problem p_;  // Transposed, if the form is.
  RealForm form_;
  Pointer start_;
  std::int64_t a_bytes_ = 0;
  std::int64_t b_bytes_ = 0;
  std::int64_t sums_bytes_ = 0;
};

}  // namespace tilemul::gpu
