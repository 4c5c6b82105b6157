// The start of every kernel that is compiled for the emulator. It includes no standard header,
// which keeps a compilation short.
//
// Kernels are compiled with -fsanitize=thread but not linked with its library. The compiler then
// calls the functions below before each access to memory, and they pass it on to be checked.

#define TM_UNCHECKED __attribute__((no_sanitize("thread")))
#define TM_EXPORTED extern "C" __attribute__((visibility("default")))

alignas(128) unsigned char tilemul_shared[tilemul::emulator::most_shared_bytes];

namespace tilemul::emulator {

const Host* host;

TM_UNCHECKED __attribute__((always_inline)) inline void report(const void* address,
                                                               unsigned long bytes,
                                                               unsigned long alignment,
                                                               bool writes) {
  const auto offset = static_cast<unsigned long>(static_cast<const char*>(address) - host->stacks);
  if (offset >= host->stacks_bytes) host->access(address, bytes, alignment, writes);
}

template <bool is_bf16>
struct Narrow {
  unsigned short bits;
  Narrow() = default;
  TM_UNCHECKED Narrow(float value) : bits(host->narrow(value, is_bf16)) {}
  operator float() const { return host->widen(bits, is_bf16); }
};

// CUDA and HIP pass arguments in order: pointers, then one struct.
template <class T>
struct Argument {
  static constexpr int struct_bytes = sizeof(T);
  TM_UNCHECKED static const T& at(int index) {
    return *static_cast<const T*>(host->arguments[index]);
  }
};

template <class T>
struct Argument<T*> {
  static constexpr int struct_bytes = 0;
  TM_UNCHECKED static T* at(int index) { return static_cast<T*>(host->arguments[index]); }
};

template <class... Parameters>
struct Call {
  Call(void (*entry)(Parameters...), Parameters... arguments) { entry(arguments...); }
};

template <class... Parameters>
void call_in_order(void (*entry)(Parameters...)) {
  int index = 0;
  Call<Parameters...>{entry, Argument<Parameters>::at(index++)...};  // Braces fix the order.
}

template <class... Parameters>
constexpr Signature signature_of(void (*)(Parameters...)) {
  constexpr int params_bytes = (0 + ... + Argument<Parameters>::struct_bytes);
  return {int(sizeof...(Parameters)) - (params_bytes != 0 ? 1 : 0), params_bytes};
}

}  // namespace tilemul::emulator

TM_EXPORTED TM_UNCHECKED unsigned char* tilemul_attach(const tilemul::emulator::Host* host) {
  tilemul::emulator::host = host;
  return tilemul_shared;
}

#define TM_HOOK(name, bytes, alignment, writes)                   \
  extern "C" TM_UNCHECKED void __tsan_##name(void* address) {     \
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

TM_UNCHECKED void __tsan_init() {}
TM_UNCHECKED void __tsan_func_entry(void*) {}
TM_UNCHECKED void __tsan_func_exit(void*) {}

// GCC reports the copy of a struct through these.
TM_UNCHECKED void __tsan_read_range(void* address, long bytes) {
  tilemul::emulator::report(address, bytes, 1, false);
}

TM_UNCHECKED void __tsan_write_range(void* address, long bytes) {
  tilemul::emulator::report(address, bytes, 1, true);
}

// Clang calls these instead, and before version 16 by their plain names.
TM_UNCHECKED void* __tsan_memcpy(void* to, const void* from, unsigned long bytes) {
  tilemul::emulator::report(from, bytes, 1, false);
  tilemul::emulator::report(to, bytes, 1, true);
  for (unsigned long i = 0; i < bytes; ++i)
    static_cast<char*>(to)[i] = static_cast<const char*>(from)[i];
  return to;
}

TM_UNCHECKED void* __tsan_memset(void* to, int value, unsigned long bytes) {
  tilemul::emulator::report(to, bytes, 1, true);
  for (unsigned long i = 0; i < bytes; ++i) static_cast<char*>(to)[i] = char(value);
  return to;
}

#if defined(__clang__) && __clang_major__ < 16
TM_UNCHECKED void* memcpy(void* to, const void* from, unsigned long bytes) {
  return __tsan_memcpy(to, from, bytes);
}
#endif
}
