// Turns a finished sum into an element of C. Every kernel family stores through this, so equal sums
// give equal bits.
#pragma once

#include "dialect.h"

namespace tilemul::gpu {

template <class Sum, class Output>
struct Epilogue {
  Sum alpha;
  Sum beta;
  bool reads_c;

  TM_FUNCTION explicit Epilogue(ProductParams params) : reads_c(params.beta.is_zero == 0) {
    read_scalar(params.alpha, alpha);
    read_scalar(params.beta, beta);
  }

  // The value to be rounded, when C is not read.
  TM_FUNCTION Sum finish(Sum sum) const { return alpha * sum; }

  // The value to be rounded, when C is read and holds `old`.
  TM_FUNCTION Sum finish(Sum sum, Output old) const {
    return multiply_add(beta, widen(old), alpha * sum);
  }

  TM_FUNCTION void store(TM_GLOBAL Output* c, Sum sum) const {
    *c = narrow<Output>(reads_c ? finish(sum, *c) : finish(sum));
  }
};

}  // namespace tilemul::gpu
