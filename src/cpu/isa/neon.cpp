// AArch64's Advanced SIMD, with or without the dot product of bytes.
// Tested under emulation, and not yet timed on an Arm processor.
#if defined(__aarch64__)

#include <arm_neon.h>

#include "cpu/isa/unmasked.hpp"
#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {
namespace {

struct Neon {
  static constexpr int vector_bytes = 16;
  static constexpr int registers = 32;
  static constexpr bool free_masks = false;
  static constexpr bool quiet_nan_sums = false;
  using Memory = Unmasked<Neon>;

  TILEMUL_INLINE static float32x4_t multiply_add(float32x4_t a, float32x4_t b, float32x4_t sum) {
    return vfmaq_f32(sum, a, b);
  }
  TILEMUL_INLINE static float64x2_t multiply_add(float64x2_t a, float64x2_t b, float64x2_t sum) {
    return vfmaq_f64(sum, a, b);
  }

  TILEMUL_INLINE static float32x4_t load(const float* from, int count) {
    return Memory::load<4>(from, count);
  }
  TILEMUL_INLINE static float64x2_t load(const double* from, int count) {
    return Memory::load<2>(from, count);
  }
  TILEMUL_INLINE static float32x4_t load(const Float16* from, int count) {
    return vcvt_f32_f16(vreinterpret_f16_u16(Memory::load<4>(&from->bits, count)));
  }
  TILEMUL_INLINE static float32x4_t load(const BFloat16* from, int count) {
    return vreinterpretq_f32_u32(vshll_n_u16(Memory::load<4>(&from->bits, count), 16));
  }

  template <int most, int width>
  TILEMUL_INLINE static auto load_bytes(const std::byte* from, int count) {
    const auto bytes = Memory::load_bytes<most>(from, count);
    if constexpr (width == 1) {
      return bytes;
    } else {
      const int32x2_t word = vdup_n_s32(__builtin_bit_cast(std::int32_t, bytes));
      const int16x4_t halves = vget_low_s16(vmovl_s8(vreinterpret_s8_s32(word)));
      if constexpr (width == 2) {
        return halves;
      } else {
        return vmovl_s16(halves);
      }
    }
  }
  TILEMUL_INLINE static float32x4_t widen_f16(uint16x4_t halves) {
    return vcvt_f32_f16(vreinterpret_f16_u16(halves));
  }
  TILEMUL_INLINE static float32x4_t repeat_four(const float* from) { return vld1q_f32(from); }

  template <class T, class Vector>
  TILEMUL_INLINE static void store(T* to, Vector vector, int count) {
    Memory::store(to, vector, count);
  }
  template <class Vector>
  TILEMUL_INLINE static void store(Float16* to, Vector vector, int count) {
    Memory::store(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(vector)), count);
  }
};

struct DotQuads : IntegerWords<Neon, 4> {
  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
#if defined(__ARM_FEATURE_DOTPROD)
    return vreinterpretq_u32_s32(
        vdotq_s32(vreinterpretq_s32_u32(sum), vreinterpretq_s8_u32(a), vreinterpretq_s8_u32(b)));
#elif defined(__clang__)
    // Clang 14 assembles only what its flags allow, so it gets the same sums by a longer way.
    const int8x16_t x = vreinterpretq_s8_u32(a);
    const int8x16_t y = vreinterpretq_s8_u32(b);
    const int32x4_t low = vpaddlq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    return sum + vreinterpretq_u32_s32(vpaddq_s32(low, vpaddlq_s16(vmull_high_s8(x, y))));
#else
    // Assembly, because the flag for the intrinsic would apply to this whole file.
    asm(".arch armv8.4-a\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
#endif
  }
};

constexpr Kernels widened = Table<Neon>::kernels<Widened<Neon, std::int8_t>>();
constexpr Kernels dot = Table<Neon>::kernels<DotQuads>();

}  // namespace

constinit const InstructionSet neon_kernels =
    Table<Neon>::make("neon", widened, Table<Neon>::for_int8_activations<PairDots<Neon>>());
constinit const InstructionSet neon_dot_kernels =
    Table<Neon>::make("neon", dot, Table<Neon>::for_int8_activations<QuadDots<DotQuads>>());

}  // namespace tilemul::cpu

#endif
