// Stands in for Metal's language and <metal_stdlib>. Each attribute of a kernel's parameter has
// become a default argument, so the kernel is called with none.

using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using ulong = unsigned long;
using size_t = unsigned long;
using half = tilemul::emulator::Narrow<false>;
using bfloat = tilemul::emulator::Narrow<true>;
using uint2 = uint __attribute__((vector_size(8)));
using uint4 = uint __attribute__((vector_size(16)));

template <class To, class From>
To as_type(From from) {
  return __builtin_bit_cast(To, from);
}

struct uint3 {
  uint x, y, z;
  constexpr uint3(uint first, uint second, uint third) : x(first), y(second), z(third) {}
};

namespace tilemul::emulator {

template <class T>
struct alignas(2 * sizeof(T)) Pair {
  T x, y;
  Pair() = default;
  Pair(T both) : x(both), y(both) {}
  Pair(T first, T second) : x(first), y(second) {}
  template <class Other>
  explicit Pair(Pair<Other> other) : x(float(other.x)), y(float(other.y)) {}
  T& operator[](int i) { return i == 0 ? x : y; }
  const T& operator[](int i) const { return i == 0 ? x : y; }
  Pair operator+(Pair other) const { return {x + other.x, y + other.y}; }
  void operator+=(Pair other) { *this = *this + other; }
};

// Binds to a `uint` or a `uint3`.
struct Position {
  uint x, y, z;
  operator uint() const { return x; }
  operator uint3() const { return {x, y, z}; }
};

inline Position thread_position_in_threadgroup() { return {host->thread, 0, 0}; }
inline Position threadgroup_position_in_grid() {
  return {host->block[0], host->block[1], host->block[2]};
}
inline Position thread_position_in_grid() {
  return {host->block[0] * host->threads + host->thread, host->block[1], host->block[2]};
}
inline uint thread_index_in_threadgroup() { return host->thread; }
inline uint thread_index_in_simdgroup() { return host->thread % 32; }
inline uint simdgroup_index_in_threadgroup() { return host->thread / 32; }

struct AsPointer {
  int index;
  template <class T>
  operator T*() const {
    return Argument<T*>::at(index);
  }
};

struct AsReference {
  int index;
  template <class T>
  operator T&() const {
    return *Argument<T*>::at(index);
  }
};

constexpr const char* instruction_for(float, float) {
  return "simdgroup_multiply_accumulate.f32.f32";
}
constexpr const char* instruction_for(float, half) {
  return "simdgroup_multiply_accumulate.f32.f16";
}
constexpr const char* instruction_for(float, bfloat) {
  return "simdgroup_multiply_accumulate.f32.bf16";
}
constexpr const char* instruction_for(half, half) {
  return "simdgroup_multiply_accumulate.f16.f16";
}
constexpr const char* instruction_for(bfloat, bfloat) {
  return "simdgroup_multiply_accumulate.bf16.bf16";
}

}  // namespace tilemul::emulator

using half2 = tilemul::emulator::Pair<half>;
using bfloat2 = tilemul::emulator::Pair<bfloat>;
using float2 = tilemul::emulator::Pair<float>;
using ulong2 = tilemul::emulator::Pair<ulong>;

namespace metal {

enum class mem_flags { mem_none = 0, mem_device = 1, mem_threadgroup = 2, mem_texture = 4 };
constexpr mem_flags operator|(mem_flags x, mem_flags y) { return mem_flags(int(x) | int(y)); }

// Without this flag a barrier does not order threadgroup memory.
inline void threadgroup_barrier(mem_flags flags) {
  if ((int(flags) & int(mem_flags::mem_threadgroup)) != 0) tilemul::emulator::host->barrier();
}

inline void simdgroup_barrier(mem_flags flags) {
  if ((int(flags) & int(mem_flags::mem_threadgroup)) != 0) tilemul::emulator::host->warp_barrier();
}

inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fabs(float x) { return __builtin_fabsf(x); }
inline float exp2(float x) { return __builtin_exp2f(x); }
inline bool isnan(float x) { return x != x; }

template <class T>
T simd_shuffle(T value, ushort source) {
  tilemul::emulator::host->shuffle(&value, sizeof(T), source);
  return value;
}

template <class T>
T simd_shuffle_xor(T value, ushort mask) {
  return simd_shuffle(value, tilemul::emulator::thread_index_in_simdgroup() ^ mask);
}

inline bool simd_any(bool x) {
  int found = x;
  for (ushort apart = 1; apart < 32; apart *= 2) found |= simd_shuffle_xor(found, apart);
  return found != 0;
}

template <class T, int rows = 8, int cols = 8>
struct simdgroup_matrix {
  tilemul::emulator::Pair<T> elements;
  tilemul::emulator::Pair<T>& thread_elements() { return elements; }

  // Where this lane's element `i` lies in an array.
  static ulong offset(int i, ulong elements_per_row, ulong2 origin, bool transpose) {
    const uint lane = tilemul::emulator::thread_index_in_simdgroup();
    const ulong row = lane / 16 * 4 + lane / 2 % 4;
    const ulong col = lane / 8 % 2 * 4 + lane % 2 * 2 + i;
    return (origin.y + (transpose ? col : row)) * elements_per_row + origin.x +
           (transpose ? row : col);
  }
};

using simdgroup_half8x8 = simdgroup_matrix<half>;
using simdgroup_bfloat8x8 = simdgroup_matrix<bfloat>;
using simdgroup_float8x8 = simdgroup_matrix<float>;

template <class T>
void simdgroup_load(simdgroup_matrix<T>& to, const T* from, ulong elements_per_row = 8,
                    ulong2 origin = 0, bool transpose = false) {
  for (int i = 0; i < 2; ++i)
    to.elements[i] = from[to.offset(i, elements_per_row, origin, transpose)];
}

template <class T>
void simdgroup_store(simdgroup_matrix<T> from, T* to, ulong elements_per_row = 8, ulong2 origin = 0,
                     bool transpose = false) {
  for (int i = 0; i < 2; ++i)
    to[from.offset(i, elements_per_row, origin, transpose)] = from.elements[i];
}

template <class Sum, class Input>
void simdgroup_multiply_accumulate(simdgroup_matrix<Sum>& d, simdgroup_matrix<Input> a,
                                   simdgroup_matrix<Input> b, simdgroup_matrix<Sum> c) {
  tilemul::emulator::host->multiply(tilemul::emulator::instruction_for(Sum{}, Input{}), &a, &b, &c);
  d = c;
}

}  // namespace metal

#define kernel
#define device
#define constant
#define thread
#define threadgroup

#define TM_START(entry) entry()
