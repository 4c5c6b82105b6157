// Stands in for what NVRTC has built in. Each `asm` statement has become a call of `ptx`.

#define __device__
#define __global__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy
#define __fmaf_rn __builtin_fmaf
#define __fma_rn __builtin_fma
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf
#define exp __builtin_exp
#define erfc __builtin_erfc
#define __uint_as_float(bits) __builtin_bit_cast(float, bits)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
#define __syncthreads tilemul::emulator::host->barrier
#define __syncwarp tilemul::emulator::host->warp_barrier
#define threadIdx (uint3{tilemul::emulator::host->thread, 0, 0})
#define blockIdx (uint3::of(tilemul::emulator::host->block))

using uint2 = unsigned __attribute__((vector_size(8)));
using uint4 = unsigned __attribute__((vector_size(16)));

struct uint3 {
  unsigned x, y, z;
  static uint3 of(const unsigned* values) { return {values[0], values[1], values[2]}; }
};

inline unsigned long __cvta_generic_to_shared(const void* pointer) {
  return static_cast<const unsigned char*>(pointer) - tilemul_shared;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned choice) {
  const unsigned long bytes = static_cast<unsigned long>(high) << 32 | low;
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= (bytes >> 8 * (choice >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}

template <class T>
T __shfl_xor_sync(unsigned /*lanes*/, T value, int mask) {
  using tilemul::emulator::host;
  host->shuffle(&value, sizeof(T), host->thread % 32 ^ mask);
  return value;
}

template <class T>
T __shfl_sync(unsigned /*lanes*/, T value, unsigned source) {
  using tilemul::emulator::host;
  host->shuffle(&value, sizeof(T), source % 32);
  return value;
}

inline int __any_sync(unsigned lanes, int x) {
  for (int apart = 1; apart < 32; apart *= 2) x |= __shfl_xor_sync(lanes, x, apart);
  return x;
}

template <class... Types>
TM_UNCHECKED void ptx(const char* text, const Types&... values) {
  const tilemul::emulator::AsmOperand operands[] = {{&values, sizeof(Types)}..., {}};
  tilemul::emulator::host->ptx(text, operands, sizeof...(Types));
}

#define TM_START(entry) tilemul::emulator::call_in_order(entry)
