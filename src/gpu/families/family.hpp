// What each family of kernels gives the planner, and the parts that they share.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "gpu/kernels/params.h"
#include "gpu/plan.hpp"

namespace tilemul::gpu {

struct Family {
  // Why the family cannot take the task, with the limit that it breaks. Empty if it can.
  std::string (*obstacle)(const Task& task, const Description& device);

  // Appends at least one configuration, with its predicted time.
  void (*propose)(const Task& task, const Description& device, std::vector<Candidate>& out);

  // Appends the launches of `plan.config`.
  void (*add_steps)(const Task& task, const Description& device, Plan& plan);
};

extern const Family portable_family;
extern const Family gemv_family;
extern const Family hopper_family;

inline Pointer pointer_to(const Operand& operand) { return {operand.data, operand.byte_offset}; }

inline Strides strides_of(const Operand& x) { return {x.row_stride, x.col_stride, x.batch_stride}; }

ProductParams params_of(const Problem& problem);

// The largest power of two, up to 16 bytes, that every row of the operand starts on. 0 if the
// elements of a row are not adjacent. Transpose the operand to ask the same of its columns.
int row_alignment(const Operand& operand, DType dtype);

// Appends a launch that copies `batch` matrices of `rows` x `cols` between any two layouts.
void add_copy(const Operand& from, const Operand& to, DType dtype, std::int64_t batch,
              std::int64_t rows, std::int64_t cols, const Description& device, Plan& plan);

}  // namespace tilemul::gpu
