// The dialect layer for AMD. It needs none of HIP's headers. It has run only on the emulator.
#pragma once

#ifndef __device__
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#endif

// A constant outside a function counts as the host's, and may call only its functions.
#define TM_FUNCTION __host__ __device__ inline __attribute__((always_inline))
#define TM_CONSTANT static constexpr
#define TM_GLOBAL
#define TM_SHARED
#define TM_LOCAL
#define TM_UNROLL _Pragma("unroll")
#define TM_NO_UNROLL _Pragma("nounroll")
#define TM_COPIES_ASYNCHRONOUSLY 0
#define TM_MULTIPLIES_PAIRS 0

#define TM_KERNEL(name, threads, blocks_per_sm, ...)                                        \
  extern "C" __global__ __attribute__((amdgpu_flat_work_group_size(1, threads))) void name( \
      __VA_ARGS__)
#define TM_BUFFER(index, Type, name) Type* name
#define TM_PARAMS(index, Type, name) const Type name

// clang-format off
#define TM_PLACE                                                                                \
  {int(__builtin_amdgcn_workitem_id_x()), __builtin_amdgcn_workgroup_id_x(),                    \
   __builtin_amdgcn_workgroup_id_y(), __builtin_amdgcn_workgroup_id_z(),                        \
   tilemul_shared}
// clang-format on

extern __shared__ __attribute__((aligned(16))) unsigned char tilemul_shared[];

// From the device library, which hipRTC links.
extern "C" __device__ double __ocml_exp_f64(double);
extern "C" __device__ double __ocml_erfc_f64(double);

namespace tilemul::gpu {

#if defined(__GFX9__)
TM_CONSTANT int lanes = 64;
#elif defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
TM_CONSTANT int lanes = 32;
#else
#error "this compiler does not name the GPU's generation; install ROCm 6 or later"
#endif

using uint2 = u32 __attribute__((vector_size(8)));
using uint4 = u32 __attribute__((vector_size(16)));

template <class To, class From>
TM_FUNCTION To bit_cast(From from) {
  return __builtin_bit_cast(To, from);
}

TM_FUNCTION f64 widen(f64 x) { return x; }
TM_FUNCTION f32 widen(f16 x) { return f32(bit_cast<_Float16>(x)); }
TM_FUNCTION f32 widen(bf16 x) { return bit_cast<f32>(u32(x.bits) << 16); }
TM_FUNCTION f16 round_to_f16(f32 x) { return bit_cast<f16>(_Float16(x)); }

TM_FUNCTION f32 multiply_add(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
TM_FUNCTION f64 multiply_add(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

TM_FUNCTION u32 multiply_add_pairs(f16, u32 a, u32 b, u32 c) {
  using Pair = _Float16 __attribute__((vector_size(4)));
  return bit_cast<u32>(
      __builtin_elementwise_fma(bit_cast<Pair>(a), bit_cast<Pair>(b), bit_cast<Pair>(c)));
}

TM_FUNCTION f32 magnitude(f32 x) { return __builtin_fabsf(x); }
TM_FUNCTION f32 quick_exp2(f32 x) { return __builtin_exp2f(x); }
TM_FUNCTION f32 quick_reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
TM_FUNCTION f64 exact_exp(f64 x) { return __ocml_exp_f64(x); }
TM_FUNCTION f64 exact_erfc(f64 x) { return __ocml_erfc_f64(x); }

TM_FUNCTION void read_scalar(const Scalar& scalar, f32& value) { value = scalar.f32; }
TM_FUNCTION void read_scalar(const Scalar& scalar, f64& value) {
  value = bit_cast<f64>(scalar.f64_bits);
}

TM_FUNCTION void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

TM_FUNCTION void warp_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <class T>
TM_FUNCTION T shuffle(T value, u32 source) {
  struct Parts {
    int at[sizeof(T) / 4];
  };
  Parts parts = bit_cast<Parts>(value);
  TM_UNROLL
  for (int& part : parts.at) part = __builtin_amdgcn_ds_bpermute(4 * (source % lanes), part);
  return bit_cast<T>(parts);
}

template <class T>
TM_FUNCTION T shuffle_xor(T value, int mask) {
  return shuffle(value, __builtin_amdgcn_workitem_id_x() ^ mask);
}

TM_FUNCTION bool any_lane(bool x) {
  int found = x;
  TM_UNROLL
  for (int apart = 1; apart < lanes; apart *= 2) found |= shuffle_xor(found, apart);
  return found != 0;
}

TM_FUNCTION u32 same_in_warp(u32 value) {
#if defined(__AMDGCN__)
  value = __builtin_amdgcn_readfirstlane(value);
#endif
  return value;
}

// Without this, Clang takes loaded words apart into bytes at once, and so waits for each load.
TM_FUNCTION uint4 opaque(uint4 words) {
  asm("" : "+v"(words));
  return words;
}

}  // namespace tilemul::gpu
