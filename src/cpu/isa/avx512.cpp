// AVX-512 F, BW, DQ and VL, with or without the VNNI and BF16 extensions, and beside AMX.
#if defined(__x86_64__)

#include <immintrin.h>

#include "cpu/kernels/table.hpp"

namespace tilemul::cpu {
namespace {

struct Avx512 {
  static constexpr int vector_bytes = 64;
  static constexpr int registers = 32;
  static constexpr bool free_masks = true;
  static constexpr bool quiet_nan_sums = true;
  using Halves = VectorOf<std::uint16_t, 16>::Type;

  TILEMUL_INLINE static __mmask32 first(int count) { return (std::uint64_t{1} << count) - 1; }

  TILEMUL_INLINE static __m512 multiply_add(__m512 a, __m512 b, __m512 sum) {
    return _mm512_fmadd_ps(a, b, sum);
  }
  TILEMUL_INLINE static __m512d multiply_add(__m512d a, __m512d b, __m512d sum) {
    return _mm512_fmadd_pd(a, b, sum);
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
    asm("" : "+v"(vector));
    return vector;
  }

  // Whether the count is known at compile time to fill the vector. The compiler would not drop a
  // mask of all ones by itself.
  TILEMUL_INLINE static bool whole(int count, int lanes) {
    return __builtin_constant_p(count) != 0 && count == lanes;
  }

  // Sets every bit of the lanes from `count` on, which makes them quiet NaNs.
  TILEMUL_INLINE static __m512 pad(__m512 vector, int count) {
    const __m512 nans = _mm512_castsi512_ps(_mm512_set1_epi32(-1));
    return whole(count, 16) ? vector : _mm512_mask_mov_ps(nans, first(count), vector);
  }
  TILEMUL_INLINE static __m512d pad(__m512d vector, int count) {
    const __m512d nans = _mm512_castsi512_pd(_mm512_set1_epi32(-1));
    return whole(count, 8) ? vector : _mm512_mask_mov_pd(nans, first(count), vector);
  }

  TILEMUL_INLINE static __m512 load(const float* from, int count) {
    // A short load seldom crosses a cache line.
    if (__builtin_constant_p(count <= 4) != 0 && count <= 4)
      return _mm512_zextps128_ps512(_mm_maskz_loadu_ps(first(count), from));
    if (__builtin_constant_p(count <= 8) != 0 && count <= 8)
      return _mm512_insertf32x8(__m512{}, _mm256_maskz_loadu_ps(first(count), from), 0);
    return whole(count, 16) ? _mm512_loadu_ps(from) : _mm512_maskz_loadu_ps(first(count), from);
  }
  TILEMUL_INLINE static __m512d load(const double* from, int count) {
    return whole(count, 8) ? _mm512_loadu_pd(from) : _mm512_maskz_loadu_pd(first(count), from);
  }
  TILEMUL_INLINE static __m256i load_halves(const void* from, int count) {
    return whole(count, 16) ? _mm256_loadu_si256(static_cast<const __m256i*>(from))
                            : _mm256_maskz_loadu_epi16(first(count), from);
  }
  TILEMUL_INLINE static __m512i load_zero_extended(const void* from, int count) {
    return _mm512_maskz_cvtepu16_epi32(first(16), load_halves(from, count));
  }
  TILEMUL_INLINE static __m512 load(const Float16* from, int count) {
    return _mm512_maskz_cvtph_ps(first(16), load_halves(from, count));
  }
  TILEMUL_INLINE static __m512 load(const BFloat16* from, int count) {
    // One permutation puts each element in the upper half of its lane, and zeros in the lower.
    constexpr __mmask32 upper_halves = 0xaaaaaaaa;
    const auto sources =
        VectorOf<int, 16>::Type{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} << 16;
    return _mm512_castsi512_ps(
        _mm512_maskz_permutexvar_epi16(upper_halves, reinterpret_cast<__m512i>(sources),
                                       _mm512_castsi256_si512(load_halves(from, count))));
  }

  template <int most, int width>
  TILEMUL_INLINE static auto load_bytes(const std::byte* from, int count) {
    if constexpr (most == 64) {
      return _mm512_maskz_loadu_epi8(count == 64 ? ~0ULL : (1ULL << count) - 1, from);
    } else {
      const __m128i bytes = whole(count, 16)
                                ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(from))
                                : _mm_maskz_loadu_epi8(first(count), from);
      if constexpr (width == 2) {
        return _mm256_cvtepi8_epi16(bytes);
      } else {
        return _mm512_maskz_cvtepi8_epi32(first(16), bytes);
      }
    }
  }
  TILEMUL_INLINE static __m512 widen_f16(Halves halves) {
    return _mm512_maskz_cvtph_ps(first(16), reinterpret_cast<__m256i>(halves));
  }
  TILEMUL_INLINE static __m512 look_up(__m512 table, VectorOf<std::uint32_t, 16>::Type indices) {
    return _mm512_maskz_permutexvar_ps(first(16), reinterpret_cast<__m512i>(indices), table);
  }
  TILEMUL_INLINE static __m512 look_up(const __m512 (&table)[2],
                                       VectorOf<std::uint32_t, 16>::Type indices) {
    return _mm512_permutex2var_ps(table[0], reinterpret_cast<__m512i>(indices), table[1]);
  }
  TILEMUL_INLINE static __m512 repeat_four(const float* from, int count = 4) {
    return _mm512_maskz_broadcast_f32x4(
        first(16), whole(count, 4) ? _mm_loadu_ps(from) : _mm_maskz_loadu_ps(first(count), from));
  }

  TILEMUL_INLINE static void store(float* to, __m512 vector, int count) {
    if (whole(count, 16)) return _mm512_storeu_ps(to, vector);
    _mm512_mask_storeu_ps(to, first(count), vector);
  }
  TILEMUL_INLINE static void store(double* to, __m512d vector, int count) {
    if (whole(count, 8)) return _mm512_storeu_pd(to, vector);
    _mm512_mask_storeu_pd(to, first(count), vector);
  }
  // Without the barrier, GCC 12 stores with a masked `vextract`, whose mask suppresses no faults.
  template <int... lane, class Vector>
  TILEMUL_INLINE static auto low_lanes(Vector vector) {
    auto low = __builtin_shufflevector(vector, vector, lane...);
    asm("" : "+v"(low));
    return low;
  }
  template <int fraction>
  TILEMUL_INLINE static void store_low(float* to, __m512 vector, int count) {
    if (fraction == 4 && whole(count, 4)) return _mm_storeu_ps(to, low_lanes<0, 1, 2, 3>(vector));
    if (fraction == 4) return _mm_mask_storeu_ps(to, first(count), low_lanes<0, 1, 2, 3>(vector));
    _mm256_mask_storeu_ps(to, first(count), low_lanes<0, 1, 2, 3, 4, 5, 6, 7>(vector));
  }
  template <int fraction>
  TILEMUL_INLINE static void store_low(double* to, __m512d vector, int count) {
    if (fraction == 4) return _mm_mask_storeu_pd(to, first(count), low_lanes<0, 1>(vector));
    _mm256_mask_storeu_pd(to, first(count), low_lanes<0, 1, 2, 3>(vector));
  }
  TILEMUL_INLINE static void store(std::uint16_t* to, Halves halves, int count) {
    _mm256_mask_storeu_epi16(to, first(count), reinterpret_cast<__m256i>(halves));
  }
  TILEMUL_INLINE static void store(Float16* to, __m512 vector, int count) {
    _mm256_mask_storeu_epi16(to, first(count),
                             _mm512_maskz_cvtps_ph(first(16), vector, _MM_FROUND_TO_NEAREST_INT));
  }
};

// Words of two bf16 that are neighbours in k. `vdpbf16ps` multiplies twice as many as an FMA, and
// takes every subnormal, whether an input or a sum, for zero.
struct Bf16Pairs {
  using Input = BFloat16;
  using S = Simd<Avx512, float>;
  static constexpr int depth = 2;
  static constexpr bool flushes = true;

  TILEMUL_INLINE static __m512 load_along_k(const std::byte* from, int count) {
    return _mm512_castsi512_ps(_mm512_maskz_loadu_epi16(Avx512::first(count), from));
  }

  TILEMUL_INLINE static __m512 load_across_k(const std::byte* from, int count, int64_t k_stride,
                                             int places) {
    const __m512 low = _mm512_castsi512_ps(Avx512::load_zero_extended(from, count));
    return places == 1 ? low : _mm512_or_ps(low, S::load<BFloat16>(from + k_stride, count));
  }

  // Assembly, because the flag for the intrinsic would apply to this whole file.
  TILEMUL_INLINE static __m512 multiply_add(__m512 a, __m512 b, __m512 sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

// Rounds two vectors with one instruction. That would flush a subnormal, so rows that have one, and
// all but the plainest cases, are left to the usual finisher.
void finish_bf16(const Finishing& arguments) {
  using S = Simd<Avx512, float>;
  constexpr auto usual = Finisher<S, BFloat16>::run;
  const Finishing f = arguments;  // No store can alias a copy, so it stays in registers.
  if (f.c.col_stride != 2 || f.sums.col_stride != 4 || f.slices != 1 || f.scalars.alpha != 1 ||
      f.scalars.beta != 0)
    return usual(f);
  const int64_t n = f.n;
  const std::byte* sums = f.sums.data;
  std::byte* c = f.c.data;
  for (int64_t i = 0; i < f.m; ++i, sums += f.sums.row_stride, c += f.c.row_stride) {
    __mmask16 subnormals = 0;
    const auto round = [&](int64_t j, int count) __attribute__((always_inline)) {
      constexpr int subnormal = 0x20;
      const __m512 low = S::load(sums + 4 * j, S::fit(count));
      const __m512 high = S::load(sums + 4 * j + sizeof low, count - S::fit(count));
      subnormals = _kor_mask16(subnormals, _kor_mask16(_mm512_fpclass_ps_mask(low, subnormal),
                                                       _mm512_fpclass_ps_mask(high, subnormal)));
      __m512i rounded;
      asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(rounded) : "v"(low), "v"(high));
      _mm512_mask_storeu_epi16(c + 2 * j, Avx512::first(count), rounded);
    };
    int64_t j = 0;
    for (; j + 2 * S::lanes <= n; j += 2 * S::lanes) round(j, 2 * S::lanes);
    if (j < n) round(j, static_cast<int>(n - j));
    if (subnormals != 0) usual({1, n, {const_cast<std::byte*>(sums), 0, 4}, {c, 0, 2}, f.scalars});
  }
}

struct VnniQuads : OffsetQuads<Avx512> {
  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    asm("vpdpbusd %1, %2, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
};

constexpr Kernels vnni = Table<Avx512>::kernels<VnniQuads>();
constexpr FormatKernels vnni_int8 = Table<Avx512>::for_int8_activations<QuadDots<VnniQuads>>();
constexpr InstructionSet with_bf16 = Table<Avx512>::make<Bf16Pairs>("avx512", vnni, vnni_int8);

// AMX takes over the packed tiles.
constexpr Kernels on_amx(Kernels all, AmxKernel amx) {
  all.packed = {.depth = all.packed.depth,
                .a_is_words = true,
                .vectors = amx_side / all.lanes,
                .rows = {amx_side, amx_side},
                .strip = {},
                .tile = {},
                .pack_a = all.packed.pack_a,
                .pack_b = all.packed.pack_b,
                .amx = amx,
                .steps_at_once = amx_steps,
                .flushes = all.packed.flushes};
  all.finish[static_cast<int>(DType::bf16)] = finish_bf16;
  all.needs_amx = true;
  return all;
}

constexpr int bf16 = static_cast<int>(DType::bf16);
constexpr Kernels amx_bf16 = on_amx(*with_bf16.by_type[bf16], amx_bf16_block);

constexpr Kernels amx_i8 = [] {
  Kernels all = on_amx(vnni, amx_i8_block);
  all.packed.pack_b = Packer<IntegerWords<Avx512, 4>, false>::run;  // B keeps its sign.
  return all;
}();

constexpr auto amx_quantized_bf16 = [] {
  std::array<Kernels, code_formats.size()> all{};
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = on_amx(*(*with_bf16.quantized)[i][bf16], amx_bf16_block);
  return all;
}();

constexpr FormatKernels amx_quantized = [] {
  FormatKernels all = *with_bf16.quantized;
  for (std::size_t i = 0; i < all.size(); ++i) all[i][bf16] = &amx_quantized_bf16[i];
  return all;
}();

constexpr InstructionSet with_amx() {
  InstructionSet all = with_bf16;
  all.name = "amx";
  all.by_type[bf16] = &amx_bf16;
  all.by_type[static_cast<int>(DType::i8)] = &amx_i8;
  all.quantized = &amx_quantized;
  all.with_int8_activations = &Table<Avx512>::for_int8_activations<QuadDots<VnniQuads>, true>();
  all.without_amx = &avx512_bf16_kernels;
  return all;
}

}  // namespace

constinit const InstructionSet avx512_kernels =
    Table<Avx512>::make("avx512", avx2_integer_kernels, avx2_int8_activation_kernels);
constinit const InstructionSet avx512_vnni_kernels = Table<Avx512>::make("avx512", vnni, vnni_int8);
constinit const InstructionSet avx512_bf16_kernels = with_bf16;
constinit const InstructionSet amx_kernels = with_amx();

}  // namespace tilemul::cpu

#endif
