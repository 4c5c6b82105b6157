// Kernel arguments, as both the host and the device see them.
#pragma once

namespace tilemul::gpu {

#if defined(__METAL_VERSION__)
using Index = long;
#else
using Index = long long;
#endif

// In elements.
struct Strides {
  Index row;
  Index col;
  Index batch;
};

// A number in the type of either kind of sum. Metal has no `double`, so that one travels as bits.
struct Scalar {
  Index f64_bits;
  float f32;
  int is_zero;
};

// C (m x n) = alpha * A (m x k) * B (k x n) + beta * C.
struct ProductParams {
  Index m;
  Index n;
  Index k;
  Index batch;
  Strides a;
  Strides b;
  Strides c;
  Scalar alpha;
  Scalar beta;
};

}  // namespace tilemul::gpu
