// Runs a product of host operands on dense copies in the workspace: of them all, to run it on a
// GPU, or of C alone, when C overlaps an input. Metal needs no copy of an operand that it can
// share.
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
  bool may_share(const ConstView& view, bool is_c) const;

  // The host's call, in which `share(address, bytes)` has put operands on the device where they
  // lie.
  template <class Share>
  Call shared(Share share) const;

  // The call with copies of its other operands from `base` on. `visit(host, copy, is_read)` sees
  // each of them.
  template <class Visit>
  Call staged(Call call, void* base, Visit visit) const;

  // Of those copies, with room to align them.
  std::size_t copied_bytes(const Call& call) const;

  Call host_;  // Without `options.device`.
  Device device_;
};

}  // namespace tilemul
