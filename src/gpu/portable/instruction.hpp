// Which instruction the portable kernel multiplies with, for each architecture and type.
#pragma once

#include <string_view>

#include "gpu/plan/plan.hpp"

namespace tilemul::gpu::portable {

// Every instruction is dressed as 16 x 16, so a tile's sides are multiples of this.
constexpr int atom = 16;

// The default is plain multiply-adds.
struct Instruction {
  std::string_view type = "Fma<Input, TILE_ATOM_M>";  // In the device source.
  bool is_mma = false;                                // Whether it is a matrix instruction.
  // Whether it is one for operands narrower than f32. Those truncate their terms, so they gain
  // little from short blocks of a sum.
  bool truncates = false;
  // Whether it starts from zero, and other instructions add its results to the accumulators.
  bool promotes = false;
  // Whether it reads and writes subnormals as zeros, so that device/flush_guard.h must correct it.
  bool flushes = false;
};

Instruction instruction_of(const Task& task, const Description& device);

// What a tile's depth must be a multiple of.
int depth_multiple(const Task& task);

}  // namespace tilemul::gpu::portable
