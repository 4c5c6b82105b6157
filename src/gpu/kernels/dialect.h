// The few things that differ between the makers' languages. Portable kernels use nothing else.
#pragma once

#include "params.h"

#include "dialect/cuda.h"
