// Linked into each kernel in place of ThreadSanitizer's library. Passes its accesses on to be
// checked.
#include "device/host.h"

namespace tilemul::emulator {

[[gnu::visibility("hidden")]] extern const Host* host;

namespace {

void report(const void* address, unsigned long bytes, unsigned long alignment, bool writes) {
  const auto offset = static_cast<unsigned long>(static_cast<const char*>(address) - host->stacks);
  if (offset >= host->stacks_bytes) host->access(address, bytes, alignment, writes);
}

}  // namespace
}  // namespace tilemul::emulator

#define TM_HOOK(name, bytes, alignment, writes)                   \
  extern "C" void __tsan_##name(void* address) {                  \
    tilemul::emulator::report(address, bytes, alignment, writes); \
  }
#define TM_HOOKS(bytes)                           \
  TM_HOOK(read##bytes, bytes, bytes, false)       \
  TM_HOOK(write##bytes, bytes, bytes, true)       \
  TM_HOOK(unaligned_read##bytes, bytes, 1, false) \
  TM_HOOK(unaligned_write##bytes, bytes, 1, true)

TM_HOOKS(1)
TM_HOOKS(2)
TM_HOOKS(4)
TM_HOOKS(8)
TM_HOOKS(16)

extern "C" {

void __tsan_init() {}
void __tsan_func_entry(void* /*caller*/) {}
void __tsan_func_exit(void* /*caller*/) {}

// GCC reports the copy of a struct through these.
void __tsan_read_range(void* address, long bytes) {
  tilemul::emulator::report(address, bytes, 1, false);
}

void __tsan_write_range(void* address, long bytes) {
  tilemul::emulator::report(address, bytes, 1, true);
}

// Clang calls these instead, and before version 16 by their plain names.
void* __tsan_memcpy(void* to, const void* from, unsigned long bytes) {
  tilemul::emulator::report(from, bytes, 1, false);
  tilemul::emulator::report(to, bytes, 1, true);
  for (unsigned long i = 0; i < bytes; ++i)
    static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}

void* __tsan_memset(void* to, int value, unsigned long bytes) {
  tilemul::emulator::report(to, bytes, 1, true);
  for (unsigned long i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = static_cast<char>(value);
  return to;
}

#if defined(__clang__) && __clang_major__ < 16
void* memcpy(void* to, const void* from, unsigned long bytes) {
  return __tsan_memcpy(to, from, bytes);
}
#endif
}
