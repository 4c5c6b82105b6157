// The few things that differ between the makers' languages. Portable kernels use nothing else.
//
// A kernel stands outside any namespace, and numbers its arguments in the order of a `Launch`:
//
//   TM_KERNEL(tilemul_scale, /*threads=*/128, /*blocks_per_sm=*/1,
//             TM_BUFFER(0, const f16, from), TM_BUFFER(1, f16, to), TM_PARAMS(2, Sizes, sizes)) {
//     const Place place = TM_PLACE;
//     ...
//   }
//
// Metal sets the rules for the rest:
// - Every pointer and reference names its memory: TM_GLOBAL, TM_SHARED, or TM_LOCAL for a thread's
//   own variables. Constants outside functions, in a class too, are TM_CONSTANT.
// - No lambdas and no standard library. `thread`, `device`, `constant`, `kernel`, `fragment`,
//   `vertex` and `half` are keywords.
//
// Each dialect defines, beside those macros and TM_FUNCTION, TM_UNROLL and TM_NO_UNROLL:
//   lanes                          threads per warp, wave or SIMD-group
//   widen(x), round_to_f16(x), multiply_add(a, b, c), read_scalar(scalar, value)
//   magnitude(x), quick_exp2(x), quick_reciprocal(x)
//                                  in f32, within 2 ulps; they may flush subnormals
//   exact_exp(x), exact_erfc(x)    in f64, where there is one
//   bit_cast<T>(x), and the types uint2 and uint4
//   barrier(), warp_barrier()      order the block's, or the warp's, accesses to shared memory
//   shuffle(value, source)         the value of lane `source % lanes`; all lanes must call it
//   shuffle_xor(value, mask)       the same for lane `lane ^ mask`
//   any_lane(x)                    whether x is true in any lane; all lanes must call it
//   same_in_warp(x)                x, which all lanes have, so that it can leave their registers
//   opaque(x), opaque_shared(x)    x, of which the optimiser should assume nothing
//   pin(x, ...)                    has ints and global pointers worked out by here
//   prefetch_to_l2(address)        a hint to the cache, which counts as no access
//   wait_for_previous_kernel(), allow_next_kernel()
//   start_copy, start_partial_copy, commit_copies, wait_for_copies
//                                  only where TM_COPIES_ASYNCHRONOUSLY is 1
//   multiply_add_pairs             for two f16 in a word
//   the same for bf16, round_to_bf16, multiply_add_quads, mask_and_flip, permute_bytes, widen_pair,
//   narrow_pair                    only where TM_MULTIPLIES_PAIRS is 1
#pragma once

#include "gpu/device/params.h"
#include "gpu/device/types.h"

#if defined(__METAL_VERSION__)
#include "gpu/device/dialect/metal.h"
#elif defined(__HIP__)
#include "gpu/device/dialect/hip.h"
#else
#include "gpu/device/dialect/cuda.h"
#endif

namespace tilemul::gpu {

// Where a thread stands in its launch.
struct Place {
  int thread_index;  // In the block.
  u32 block_x;
  u32 block_y;
  u32 block_z;
  TM_SHARED u8* shared;  // `Launch::shared_bytes` of them, aligned to 16.

  TM_FUNCTION int lane() const { return u32(thread_index) % lanes; }
  TM_FUNCTION int warp() const { return u32(thread_index) / lanes; }

  template <class T>
  TM_FUNCTION TM_SHARED T* shared_as(int byte_offset = 0) const {
    return reinterpret_cast<TM_SHARED T*>(shared + byte_offset);
  }
};

// To the type in which sums are kept.
TM_FUNCTION f32 widen(f32 x) { return x; }
TM_FUNCTION i32 widen(i8 x) { return x; }
TM_FUNCTION i32 widen(i32 x) { return x; }
TM_FUNCTION f32 widen(e5m2 x) { return widen(bit_cast<f16>(u16(x.bits << 8))); }

// Its bits, moved to their places in an f16, stand for 1/256 of it.
TM_FUNCTION f32 widen(e4m3 x) {
  const int size = x.bits & 0x7f;
  const int moved = size == 0x7f ? 0x7fff : (x.bits & 0x80) << 8 | size << 7;
  return widen(bit_cast<f16>(u16(moved))) * 256;
}

// Rounds a sum to nearest even.
template <class T, class Accumulator>
TM_FUNCTION T narrow(Accumulator x) {
  return x;
}

template <>
TM_FUNCTION f16 narrow<f16>(f32 x) {
  return round_to_f16(x);
}

template <>
TM_FUNCTION bf16 narrow<bf16>(f32 x) {
#if TM_MULTIPLIES_PAIRS
  return round_to_bf16(x);
#else
  const u32 bits = bit_cast<u32>(x);
  return {u16(x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#endif
}

TM_FUNCTION i32 multiply_add(i32 a, i32 b, i32 c) { return i32(u32(a) * u32(b) + u32(c)); }

template <class T>
TM_FUNCTION bool is_finite(T x) {
  return x - x == 0;
}

// The type in which products of T are summed.
template <class T>
using AccumulatorOf = decltype(widen(T{}));

template <class T>
TM_FUNCTION constexpr T least(T x, T y) {
  return y < x ? y : x;
}

template <class T>
TM_FUNCTION constexpr T greatest(T x, T y) {
  return x < y ? y : x;
}

// Only NVIDIA's compiler needs these hints, and only its launches overlap.
#if defined(__METAL_VERSION__) || defined(__HIP__)
template <class T>
TM_FUNCTION T opaque(T value) {
  return value;
}

template <class T>
TM_FUNCTION void pin(T /*value*/) {}

TM_FUNCTION TM_SHARED u8* opaque_shared(TM_SHARED u8* pointer) { return pointer; }
TM_FUNCTION void prefetch_to_l2(TM_GLOBAL const void* /*address*/) {}
TM_FUNCTION void wait_for_previous_kernel() {}
TM_FUNCTION void allow_next_kernel() {}
#endif

template <class First, class Second, class... Others>
TM_FUNCTION void pin(TM_LOCAL First& first, TM_LOCAL Second& second, TM_LOCAL Others&... others) {
  pin(first);
  pin(second, others...);
}

#if !TM_COPIES_ASYNCHRONOUSLY
TM_FUNCTION void commit_copies() {}

template <int pending>
TM_FUNCTION void wait_for_copies() {}
#endif

// Values in registers. Index it only with what is constant once loops are unrolled.
template <class T, int count>
struct Array {
  T at[count];
};

TM_FUNCTION u8 words_of(Array<u8, 1>) { return u8{}; }
TM_FUNCTION u16 words_of(Array<u8, 2>) { return u16{}; }
TM_FUNCTION u32 words_of(Array<u8, 4>) { return u32{}; }
TM_FUNCTION uint2 words_of(Array<u8, 8>) { return uint2{}; }
TM_FUNCTION uint4 words_of(Array<u8, 16>) { return uint4{}; }

// The unsigned type that fills one access.
template <int bytes>
using Words = decltype(words_of(Array<u8, bytes>{}));

// Adjacent elements that move in one access, of 16 bytes at most. Their address in memory must be a
// multiple of their size.
template <class T, int count>
struct alignas(sizeof(T) * count) Vector {
  T at[count];
};

template <int count, class T>
TM_FUNCTION Vector<T, count> load_global(TM_GLOBAL const T* from) {
  const auto words = *reinterpret_cast<TM_GLOBAL const Words<sizeof(T) * count>*>(from);
  return bit_cast<Vector<T, count>>(words);
}

template <int count, class T>
TM_FUNCTION Vector<T, count> load_shared(TM_SHARED const T* from) {
  const auto words = *reinterpret_cast<TM_SHARED const Words<sizeof(T) * count>*>(from);
  return bit_cast<Vector<T, count>>(words);
}

template <int count, class T>
TM_FUNCTION void store_global(TM_GLOBAL T* to, Vector<T, count> values) {
  using Access = Words<sizeof(T) * count>;
#if defined(__CUDACC_RTC__)
  // Given a plain assignment, NVRTC often stores the words one by one.
  __stwb(reinterpret_cast<Access*>(to), bit_cast<Access>(values));
#else
  *reinterpret_cast<TM_GLOBAL Access*>(to) = bit_cast<Access>(values);
#endif
}

// The same for lines that the caches should give up first, so that they keep the operands.
template <int count, class T>
TM_FUNCTION void stream_global(TM_GLOBAL T* to, Vector<T, count> values) {
#if defined(__CUDACC_RTC__)
  using Access = Words<sizeof(T) * count>;
  __stcs(reinterpret_cast<Access*>(to), bit_cast<Access>(values));
#else
  store_global(to, values);
#endif
}

template <int count, class T>
TM_FUNCTION void store_shared(TM_SHARED T* to, Vector<T, count> values) {
  using Access = Words<sizeof(T) * count>;
  *reinterpret_cast<TM_SHARED Access*>(to) = bit_cast<Access>(values);
}

}  // namespace tilemul::gpu
