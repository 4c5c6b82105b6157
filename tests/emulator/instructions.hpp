// The instructions that the emulator carries out for a kernel. See `Host` for their meaning.
#pragma once

#include "emulator/device/host.h"

namespace tilemul::emulator {

void shuffle(void* value, int bytes, int source_lane);
void multiply(const char* instruction, const void* a, const void* b, void* c);
void run_ptx(const char* text, const AsmOperand* operands, int count);

}  // namespace tilemul::emulator
