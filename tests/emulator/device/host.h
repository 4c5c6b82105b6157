// What a kernel that was compiled for the emulator may ask of it. Both sides include this.
#pragma once

namespace tilemul::emulator {

constexpr int most_shared_bytes = 256 * 1024;

// A variable or a value of an `asm` statement.
struct AsmOperand {
  const void* address;
  int bytes;
};

// What a CUDA or HIP kernel takes: pointers, then at most one struct.
struct Signature {
  int buffers;
  int params_bytes;
};

struct Host {
  unsigned thread;  // The one that is running.
  unsigned threads;
  unsigned block[3];
  void* const* arguments;  // The address of each buffer, then of the parameters.
  const char* stacks;      // Accesses to the threads' own variables need no check.
  unsigned long stacks_bytes;

  void (*access)(const void* address, unsigned long bytes, unsigned long alignment, bool writes);
  void (*declare_shared)(void* address, unsigned long bytes);
  void (*barrier)();
  void (*warp_barrier)();
  void (*shuffle)(void* value, int bytes, int source_lane);
  // An instruction of the catalogue, on this lane's registers. The result replaces `c`.
  void (*multiply)(const char* instruction, const void* a, const void* b, void* c);
  void (*ptx)(const char* text, const AsmOperand* operands, int count);
  unsigned short (*narrow)(float value, bool to_bf16);
  float (*widen)(unsigned short bits, bool from_bf16);
};

}  // namespace tilemul::emulator
