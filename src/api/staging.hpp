// Runs a product of host operands on dense copies in the workspace: of all three, to run it on a
// GPU, or of C alone, when C overlaps an input.
#pragma once

#include <array>
#include <cstddef>

#include "tilemul/tilemul.hpp"

namespace tilemul {

class Staging {
 public:
  Staging(const ConstView& a, const ConstView& b, const ConstView& c, Device device,
          const Options& options);

  // `c` is the constructor's.
  void matmul(const View& c) const;
  void prepare() const;
  Explanation explain() const;
  std::size_t workspace_size() const;

  // The operands as the device would get them, but in no memory.
  std::array<ConstView, 3> placeholders() const;

 private:
  bool is_copied(int operand) const;
  ConstView staged(int operand, void* base) const;

  std::array<ConstView, 3> host_;
  std::array<std::size_t, 4> offsets_{};  // Of each copy, and of their end.
  Device device_;
  Options options_;  // Without `device`.
};

}  // namespace tilemul
