// AVX2 with FMA and F16C, with or without AVX-VNNI.
#if defined(__x86_64__)

#include <immintrin.h>

#include "cpu/isa/unmasked.hpp"
#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {
namespace {

struct Avx2 {
  static constexpr int vector_bytes = 32;
  static constexpr int registers = 16;
  static constexpr bool free_masks = false;
  static constexpr bool quiet_nan_sums = true;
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
  TILEMUL_INLINE static __m128 multiply_add(__m128 a, __m128 b, __m128 sum) {
    return _mm_fmadd_ps(a, b, sum);
  }
  TILEMUL_INLINE static __m128d multiply_add(__m128d a, __m128d b, __m128d sum) {
    return _mm_fmadd_pd(a, b, sum);
  }

  template <class Vector>
  TILEMUL_INLINE static Vector held(Vector vector) {
    asm("" : "+x"(vector));
    return vector;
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
    // The load fills both halves of the vector, so one shuffle within them places every element.
    const auto sources = (VectorOf<int, 8>::Type{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000) + 0x01008080;
    return _mm256_castsi256_ps(_mm256_shuffle_epi8(
        _mm256_broadcastsi128_si256(load_halves(from, count)), reinterpret_cast<__m256i>(sources)));
  }

  template <int most, int width>
  TILEMUL_INLINE static auto load_bytes(const std::byte* from, int count) {
    const auto bytes = Unmasked<Avx2>::load_bytes<most>(from, count);
    if constexpr (most == 32) {
      return bytes;
    } else if constexpr (most == 16) {
      return _mm256_cvtepi8_epi16(reinterpret_cast<__m128i>(bytes));
    } else if constexpr (width == 2) {
      return _mm_cvtepi8_epi16(_mm_cvtsi64_si128(reinterpret_cast<int64_t>(bytes)));
    } else {
      return _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(reinterpret_cast<int64_t>(bytes)));
    }
  }
  TILEMUL_INLINE static __m256 widen_f16(Halves halves) {
    return _mm256_cvtph_ps(reinterpret_cast<__m128i>(halves));
  }
  TILEMUL_INLINE static __m256 look_up(__m256 table, VectorOf<std::uint32_t, 8>::Type indices) {
    return _mm256_permutevar8x32_ps(table, reinterpret_cast<__m256i>(indices));
  }
  template <class Bytes>
  TILEMUL_INLINE static Bytes look_up_bytes(const std::uint8_t (&table)[16], Bytes indices) {
    const __m128i entries = _mm_loadu_si128(reinterpret_cast<const __m128i*>(table));
    return reinterpret_cast<Bytes>(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(entries),
                                                       reinterpret_cast<__m256i>(indices)));
  }
  TILEMUL_INLINE static __m256 repeat_four(const float* from) {
    return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(from));
  }

  template <class T, class Vector>
  TILEMUL_INLINE static void store(T* to, Vector vector, int count) {
    Unmasked<Avx2>::store(to, vector, count);
  }
  TILEMUL_INLINE static void store(Float16* to, __m256 vector, int count) {
    store(&to->bits, reinterpret_cast<Halves>(_mm256_cvtps_ph(vector, _MM_FROUND_TO_NEAREST_INT)),
          count);
  }
};

// `vpmaddubsw` would take four bytes, but it saturates.
struct IntegerPairs : IntegerWords<Avx2, 2> {
  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    sum += reinterpret_cast<Vector>(
        _mm256_madd_epi16(reinterpret_cast<__m256i>(a), reinterpret_cast<__m256i>(b)));
    asm("" : "+x"(sum));  // One product at a time: there is one register to spare.
    return sum;
  }
};

// `vpmaddubsw` saturates, but int8/form.hpp keeps its products small enough.
struct CodePairs {
  using Vector = Simd<Avx2, std::uint32_t>::Vector;
  static constexpr bool signed_codes = false;
  static constexpr bool takes_sub_scales = true;
  static constexpr int partial_bits = 16;

  TILEMUL_INLINE static Vector multiply(Vector codes, Vector a) {
    return Avx2::held(reinterpret_cast<Vector>(
        _mm256_maddubs_epi16(reinterpret_cast<__m256i>(codes), reinterpret_cast<__m256i>(a))));
  }
  // `held` keeps GCC from making all products first, which takes more registers than there are.
  TILEMUL_INLINE static Vector multiply_add(Vector codes, Vector a, Vector partial) {
    return Avx2::held(reinterpret_cast<Vector>(_mm256_add_epi16(
        reinterpret_cast<__m256i>(partial), reinterpret_cast<__m256i>(multiply(codes, a)))));
  }
  TILEMUL_INLINE static Vector widen(Vector partial, Vector factors) {
    return reinterpret_cast<Vector>(
        _mm256_madd_epi16(reinterpret_cast<__m256i>(partial), reinterpret_cast<__m256i>(factors)));
  }
  TILEMUL_INLINE static Vector widen(Vector partial, int shift) {
    return widen(partial, Vector{} + (0x00010001U << shift));
  }
};

// Assembly, because the flag for the intrinsic would apply to this whole file.
struct VnniQuads : OffsetQuads<Avx2> {
  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm("%{vex%} vpdpbusd %1, %2, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
  }
};

constexpr Kernels vnni = Table<Avx2>::kernels<VnniQuads>();

}  // namespace

constinit const Kernels avx2_integer_kernels = Table<Avx2>::kernels<IntegerPairs>();
constinit const FormatKernels avx2_int8_activation_kernels =
    Table<Avx2>::for_int8_activations<CodePairs>();
constinit const InstructionSet avx2_kernels =
    Table<Avx2>::make("avx2", avx2_integer_kernels, avx2_int8_activation_kernels);
constinit const InstructionSet avx2_vnni_kernels =
    Table<Avx2>::make("avx2", vnni, Table<Avx2>::for_int8_activations<QuadDots<VnniQuads>>());

}  // namespace tilemul::cpu

#endif
