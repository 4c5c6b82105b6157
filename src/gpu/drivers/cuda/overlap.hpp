// Decides which launches overlap the kernel before them, by programmatic dependent launch (PDL).
#pragma once

#include "gpu/drivers/common_api.hpp"

namespace tilemul::gpu::cuda {

// One launch of a kernel that waits for the one before it, and lets the one after it start early.
// It may prefetch before it waits, even what the one before writes, because those writes go to L2.
//
// In a plain stream, overlap hides 1 us of launching after any kernel. A graph has no such cost,
// and there an overlapping launch is 0.3 us slower unless the kernel before it takes part. Both
// figures are an H200's.
class Overlap {
 public:
  explicit Overlap(Handle stream);

  bool pays() const { return pays_; }

  // Call this after the launch.
  void remember() const;

 private:
  Handle stream_;
  Capture capture_;
  bool pays_ = false;
};

}  // namespace tilemul::gpu::cuda
