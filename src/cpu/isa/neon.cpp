// AArch64's Advanced SIMD. Tested under emulation, and not yet timed on an Arm processor.
#if defined(__aarch64__)

#include <arm_neon.h>

#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {
namespace {

struct Neon {
  static constexpr int vector_bytes = 16;
  static constexpr int registers = 32;
  static constexpr bool free_masks = false;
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

  template <class T, class Vector>
  TILEMUL_INLINE static void store(T* to, Vector vector, int count) {
    Memory::store(to, vector, count);
  }
  template <class Vector>
  TILEMUL_INLINE static void store(Float16* to, Vector vector, int count) {
    Memory::store(&to->bits, vreinterpret_u16_f16(vcvt_f16_f32(vector)), count);
  }
};

}  // namespace

constinit const InstructionSet neon_kernels = Table<Neon>::make("neon");

}  // namespace tilemul::cpu

#endif
