// The arguments of the passes around a complex product. Strides count parts.
#pragma once

#include "gpu/device/params.h"

namespace tilemul::gpu {

struct ExpandParams {
  Squares squares;
  Strides from;
  Strides to;
  Index turned_offset;  // From an element's copy to i times that, or 0 for a plain copy.
  float imaginary_sign;
  float turn_sign;  // -1 for a conjugated A, which makes it -i.
};

// The sums have the place of A.
struct CombineParams {
  ProductParams product;
  ImaginaryScalars imaginary;
  Squares squares;
  float sign_a;  // -1 if the operand is conjugated, and its sums are not.
  float sign_b;
};

}  // namespace tilemul::gpu
