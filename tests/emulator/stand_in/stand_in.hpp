// What the stand-ins for the makers' runtimes share. Each is a library with its maker's name and
// entry points, which checks the calls that it gets and runs their kernels on the emulator.
#pragma once

#include <cstdio>
#include <cstdlib>

#define STAND_IN_EXPORT extern "C" __attribute__((visibility("default")))

namespace tilemul::emulator {

// A real runtime might crash on a call that breaks its rules, or carry on.
inline void require(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "stand-in runtime: the driver broke a rule: %s\n", rule);
  std::abort();
}

}  // namespace tilemul::emulator
