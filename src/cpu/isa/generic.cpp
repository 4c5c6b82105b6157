// Any processor: 16-byte vectors, as the compiler can make them, and no fused multiply-add.
#include "cpu/isa/unmasked.hpp"
#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {
namespace {

struct Generic {
  static constexpr int vector_bytes = 16;
  static constexpr int registers = 16;
  static constexpr bool free_masks = false;
  static constexpr bool quiet_nan_sums = false;
  using Floats = VectorOf<float, 4>::Type;
  using Bits = VectorOf<std::int32_t, 4>::Type;
  using Memory = Unmasked<Generic>;

  template <class Vector>
  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return a * b + sum;
  }

  template <class T>
  TILEMUL_INLINE static auto load(const T* from, int count) {
    return Memory::load<vector_bytes / sizeof(T)>(from, count);
  }
  static Bits load_zero_extended(const std::uint16_t* from, int count) {
    return __builtin_convertvector(Memory::load<4>(from, count), Bits);
  }
  static Floats load(const BFloat16* from, int count) {
    return reinterpret_cast<Floats>(load_zero_extended(&from->bits, count) << 16);
  }
  static Floats load(const Float16* from, int count) {
    return widen_f16(Memory::load<4>(&from->bits, count));
  }
  template <int most, int width>
  static auto load_bytes(const std::byte* from, int count) {
    using Wide = typename VectorOf<std::conditional_t<width == 2, std::int16_t, int>, most>::Type;
    return __builtin_convertvector(Memory::load_bytes<most>(from, count), Wide);
  }
  TILEMUL_INLINE static Floats repeat_four(const float* from) { return load(from, 4); }
  static Floats widen_f16(VectorOf<std::uint16_t, 4>::Type halves) {
    const Bits half = __builtin_convertvector(halves, Bits);
    const Bits magnitude = half & 0x7fff;
    const Floats subnormal = __builtin_convertvector(magnitude, Floats) * 0x1p-24F;
    const Bits normal = (magnitude << 13) + ((127 - 15) << 23);
    const Bits special = normal | ((magnitude >= 0x7c00) & 0x7f800000);
    const Bits chosen = magnitude < 0x400 ? reinterpret_cast<Bits>(subnormal) : special;
    return reinterpret_cast<Floats>(chosen | (half ^ magnitude) << 16);
  }

  template <class T, class Vector>
  TILEMUL_INLINE static void store(T* to, Vector vector, int count) {
    Memory::store(to, vector, count);
  }
  static void store(Float16* to, Floats vector, int count) {
    for (int i = 0; i < count; ++i) to[i] = Float16::from(vector[i]);
  }
};

constexpr Kernels integers = Table<Generic>::kernels<Widened<Generic, std::int8_t>>();

}  // namespace

constinit const InstructionSet generic_kernels = Table<Generic>::make(
    "generic", integers, Table<Generic>::for_int8_activations<PairDots<Generic>>());

}  // namespace tilemul::cpu
