#pragma once

#include "gpu/device/params.h"

namespace tilemul::gpu {

struct MirrorParams {
  Squares squares;
  Strides c;  // In parts.
};

}  // namespace tilemul::gpu
