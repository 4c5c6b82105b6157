// The dialect layer for Apple. It has run only on the emulator.
#pragma once

#define TM_FUNCTION inline __attribute__((always_inline))
#define TM_CONSTANT static constant constexpr
#define TM_GLOBAL device
#define TM_SHARED threadgroup
#define TM_LOCAL thread
#define TM_UNROLL _Pragma("clang loop unroll(full)")
#define TM_NO_UNROLL _Pragma("clang loop unroll(disable)")
#define TM_COPIES_ASYNCHRONOUSLY 0
#define TM_MULTIPLIES_PAIRS 0

// clang-format off
#define TM_KERNEL(name, threads, blocks_per_sm, ...)                    \
  [[max_total_threads_per_threadgroup(threads)]] kernel void name(        \
      __VA_ARGS__,                                                        \
      threadgroup uchar* tilemul_shared [[threadgroup(0)]],               \
      uint3 tilemul_thread [[thread_position_in_threadgroup]],            \
      uint3 tilemul_block [[threadgroup_position_in_grid]])
#define TM_BUFFER(index, Type, name) device Type* name [[buffer(index)]]
#define TM_PARAMS(index, Type, name) constant const Type& name [[buffer(index)]]
#define TM_PLACE                                                          \
  {int(tilemul_thread.x), tilemul_block.x, tilemul_block.y, tilemul_block.z, \
   tilemul_shared}
// clang-format on

namespace tilemul::gpu {

TM_CONSTANT int lanes = 32;

template <class To, class From>
TM_FUNCTION To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "the sizes differ");
  return *reinterpret_cast<thread const To*>(&from);
}

TM_FUNCTION f32 widen(f16 x) { return f32(x); }
TM_FUNCTION f32 widen(bf16 x) { return as_type<f32>(u32(x.bits) << 16); }
TM_FUNCTION f16 round_to_f16(f32 x) { return f16(x); }

TM_FUNCTION f32 multiply_add(f32 a, f32 b, f32 c) { return metal::fma(a, b, c); }

TM_FUNCTION u32 multiply_add_pairs(f16, u32 a, u32 b, u32 c) {
  u32 d = 0;
  TM_UNROLL
  for (int bit = 0; bit < 32; bit += 16) {
    const f16 result = metal::fma(as_type<f16>(u16(a >> bit)), as_type<f16>(u16(b >> bit)),
                                  as_type<f16>(u16(c >> bit)));
    d |= u32(as_type<u16>(result)) << bit;
  }
  return d;
}

TM_FUNCTION f32 magnitude(f32 x) { return metal::fabs(x); }
TM_FUNCTION f32 quick_exp2(f32 x) { return metal::exp2(x); }
TM_FUNCTION f32 quick_reciprocal(f32 x) { return 1 / x; }

TM_FUNCTION void read_scalar(Scalar scalar, thread f32& value) { value = scalar.f32; }

TM_FUNCTION void barrier() { metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup); }
TM_FUNCTION void warp_barrier() { metal::simdgroup_barrier(metal::mem_flags::mem_threadgroup); }

template <class T>
TM_FUNCTION T shuffle(T value, u32 source) {
  return metal::simd_shuffle(value, u16(source % lanes));
}

template <class T>
TM_FUNCTION T shuffle_xor(T value, int mask) {
  return metal::simd_shuffle_xor(value, u16(mask));
}

TM_FUNCTION bool any_lane(bool x) { return metal::simd_any(x); }
TM_FUNCTION u32 same_in_warp(u32 value) { return value; }

}  // namespace tilemul::gpu
