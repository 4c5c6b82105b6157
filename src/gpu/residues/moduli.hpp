// The moduli of a product by residues, and the constants that its passes derive from them.
#pragma once

#include <span>

#include "gpu/residues/device/params.h"

namespace tilemul::gpu::residues {

class Moduli {
 public:
  // For elements of one part, or of two.
  explicit Moduli(int parts);

  // If no line's squared 2-norm is above this, every sum lies within half the moduli's product.
  double squared_limit() const;

  void fill(ConvertParams& params, bool conjugate) const;
  void fill(VerdictParams& params) const;
  void fill(RebuildParams& params) const;

 private:
  int parts_;
  std::span<const int> all_;
};

}  // namespace tilemul::gpu::residues
