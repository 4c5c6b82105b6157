// What each family of kernels gives the planner, and the parts that they share.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include "gpu/device/params.h"
#include "gpu/plan/plan.hpp"

namespace tilemul::gpu {

struct Family {
  // Why the family cannot take the task, with the limit that it breaks. Empty if it can.
  std::string (*obstacle)(const Task& task, const Description& device);

  // Appends the configurations that stay within `workspace_limit`, with their predicted times.
  void (*propose)(const Task& task, const Description& device, std::vector<Candidate>& out);

  // The cost model: the microseconds of a configuration that `propose` might give.
  double (*predict_us)(const Task& task, const Description& device, const Config& config);

  // Appends the launches of `plan.config`.
  void (*add_steps)(const Task& task, const Description& device, Plan& plan);

  // Whether it can also run this configuration, which it does not propose. Null if it never can.
  bool (*accepts)(const Task& task, const Description& device, const Config& config) = nullptr;

  // Whether its kernel computes this task's gate too. Only then do the functions above get a task
  // with a gate, and no other family is considered. Null if it never does.
  bool (*fuses_gate)(const Task& task, const Description& device) = nullptr;
};

extern const Family portable_family;
extern const Family gemv_family;
extern const Family hopper_family;

// Appends a launch that computes some tiles of a product in plain arithmetic: those whose byte in
// `marks`, [batch][tile row][tile column], is not zero.
void add_marked_portable_step(const Task& task, const Description& device, const Config& config,
                              Pointer marks, Plan& plan);

inline Pointer pointer_to(const Operand& operand) { return {operand.data, operand.byte_offset}; }

inline Strides strides_of(const Operand& x) { return {x.row_stride, x.col_stride, x.batch_stride}; }

inline const char* name_of(Access access) {
  return access == Access::aligned ? "aligned" : access == Access::shifted ? "shifted" : "elements";
}

// The `QuantizedBlock` or `CompactBlock` that decodes a format, as device source.
std::string block_type(const OperandFormat& format);

ProductParams params_of(const Problem& problem);
ImaginaryScalars imaginary_scalars_of(const Problem& problem);

// The tiles of that size, in one row of them, that hold any of C's lower triangle.
inline std::int64_t tiles_in_triangle(const Problem& p, std::int64_t tile_row, std::int64_t height,
                                      std::int64_t width) {
  return ceil_div(p.epilogue.triangle.end((tile_row + 1) * height - 1, p.n), width);
}

// The groups of a grouped product share one.
inline std::int64_t matrices_of_c(const Problem& p) { return p.grouped() ? 1 : p.batch; }

// A row-major C for the problem at `place`, with `pitch` elements from one row to the next.
inline Operand dense_c(const Problem& p, Pointer place, std::int64_t pitch) {
  return {place.base, place.byte_offset, pitch, 1, matrices_of_c(p) == 1 ? 0 : p.m * pitch};
}

// Only the block scales of an epilogue, which the kernel that multiplies must apply.
Epilogue block_scales_of(const Epilogue& epilogue);

// Gives a finished step, whose kernel follows device/epilogue.h, what the epilogue fuses:
// constants, buffers and parameters. `problem` is as the kernel sees it, and so transposed if that
// swaps.
void add_epilogue(const Problem& problem, Step& step);

// For device/groups.h. Refuses a product with too many rows or groups.
GroupParams groups_of(const Problem& problem);

// The most tiles of `block_m` rows that any offsets can cut a grouped product into.
std::int64_t most_row_tiles(const Problem& problem, int block_m);

// Whether a row's elements are closer together than a column's.
inline bool has_lines_along_rows(const Operand& x) {
  return x.col_stride == 1 ||
         (x.row_stride != 1 && std::abs(x.col_stride) <= std::abs(x.row_stride));
}

// The largest power of two, up to `limit` bytes, that every row of the operand starts on. 0 if the
// elements of a row are not adjacent. Transpose the operand to ask the same of its columns.
int row_alignment(const Operand& x, DType dtype, int limit = 16);

// A count of blocks along x. Refuses one that no grid can have.
std::uint32_t grid_size(std::int64_t blocks);

// `value` is from 1 to 2^31 - 1.
Divisor divisor_of(std::int64_t value);

// An operand as the kernels' `LineReader` takes it.
struct Readable {
  Pointer buffer;
  Span span;
};

Readable readable(const Operand& operand, DType dtype, std::int64_t batch, std::int64_t rows,
                  std::int64_t cols);

// The most workspace that a plan may use: as much as the operands and the output together.
std::int64_t workspace_limit(const Problem& problem);

}  // namespace tilemul::gpu
