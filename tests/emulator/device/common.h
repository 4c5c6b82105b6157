// The start of every kernel that is compiled for the emulator. It includes no standard header,
// which keeps a compilation short.
//
// Kernels are compiled with -fsanitize=thread but not linked with its library. The compiler then
// calls the functions of hooks.cpp before each access to memory.

#define TM_UNCHECKED __attribute__((no_sanitize("thread")))
#define TM_EXPORTED extern "C" __attribute__((visibility("default")))

alignas(128) unsigned char tilemul_shared[tilemul::emulator::most_shared_bytes];

namespace tilemul::emulator {

const Host* host;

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
