// Runs a product of host operands on dense copies in the workspace: of them all, to run it on a
// GPU, or of C alone, when C overlaps an input.
#pragma once

#include <cstddef>

#include "api/calls.hpp"

namespace tilemul {

class Staging {
 public:
  Staging(const Call& call, Device device);

  void run() const;
  Explanation explain() const;
  std::size_t workspace_size() const;

  // The call as the device would get it, but with its copies in no memory.
  Call placeholder() const;

 private:
  // The call with its copies from `base` on. `visit(host, copy, is_read)` sees each of them.
  template <class Visit>
  Call staged(void* base, Visit visit) const;

  Call host_;  // Without `options.device`.
  Device device_;
  std::size_t bytes_ = 0;  // Of the copies, with room to align them.
};

}  // namespace tilemul
