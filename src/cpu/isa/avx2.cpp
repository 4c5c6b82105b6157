// AVX2 with FMA and F16C.
#if defined(__x86_64__)

#include <immintrin.h>

#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {
namespace {

struct Avx2 {
  static constexpr int vector_bytes = 32;
  static constexpr int registers = 16;
  static constexpr bool free_masks = false;
  using Halves = VectorOf<std::uint16_t, 8>::Type;

  // A mask of the first `count` 32-bit lanes.
  TILEMUL_INLINE static __m256i first(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  TILEMUL_INLINE static __m256 multiply_add(__m256 a, __m256 b, __m256 sum) {
    return _mm256_fmadd_ps(a, b, sum);
  }
  TILEMUL_INLINE static __m256d multiply_add(__m256d a, __m256d b, __m256d sum) {
    return _mm256_fmadd_pd(a, b, sum);
  }

  TILEMUL_INLINE static __m256 load(const float* from, int count) {
    return count == 8 ? _mm256_loadu_ps(from) : _mm256_maskload_ps(from, first(count));
  }
  TILEMUL_INLINE static __m256d load(const double* from, int count) {
    return count == 4 ? _mm256_loadu_pd(from) : _mm256_maskload_pd(from, first(2 * count));
  }
  TILEMUL_INLINE static __m128i load_halves(const void* from, int count) {
    return reinterpret_cast<__m128i>(
        Unmasked<Avx2>::load<8>(static_cast<const std::uint16_t*>(from), count));
  }
  TILEMUL_INLINE static __m256 load(const Float16* from, int count) {
    return _mm256_cvtph_ps(load_halves(from, count));
  }
  TILEMUL_INLINE static __m256 load(const BFloat16* from, int count) {
    return _mm256_castsi256_ps(
        _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(from, count)), 16));
  }

  TILEMUL_INLINE static void store(float* to, __m256 vector, int count) {
    if (count == 8) return _mm256_storeu_ps(to, vector);
    _mm256_maskstore_ps(to, first(count), vector);
  }
  TILEMUL_INLINE static void store(double* to, __m256d vector, int count) {
    if (count == 4) return _mm256_storeu_pd(to, vector);
    _mm256_maskstore_pd(to, first(2 * count), vector);
  }
  TILEMUL_INLINE static void store(std::uint16_t* to, Halves halves, int count) {
    Unmasked<Avx2>::store(to, halves, count);
  }
  TILEMUL_INLINE static void store(Float16* to, __m256 vector, int count) {
    store(&to->bits, reinterpret_cast<Halves>(_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT)),
          count);
  }
};

}  // namespace

constinit const InstructionSet avx2_kernels = Table<Avx2>::make("avx2");

}  // namespace tilemul::cpu

#endif
