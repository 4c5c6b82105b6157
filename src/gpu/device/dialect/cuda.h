// The dialect layer for NVIDIA.
#pragma once

#define TM_FUNCTION __device__ __forceinline__
#define TM_CONSTANT static constexpr
#define TM_GLOBAL
#define TM_SHARED
#define TM_LOCAL
#define TM_UNROLL _Pragma("unroll")
#define TM_NO_UNROLL _Pragma("unroll 1")

// TM_BASELINE keeps a kernel to what AMD's and Apple's GPUs have too, so that their code can be
// timed.
#if !defined(TM_BASELINE)
#define TM_BASELINE 0
#endif
#define TM_COPIES_ASYNCHRONOUSLY (__CUDA_ARCH__ >= 800 && !TM_BASELINE)
#define TM_MULTIPLIES_PAIRS (__CUDA_ARCH__ >= 800)
#define TM_OVERLAPS_LAUNCHES (__CUDA_ARCH__ >= 900 && !TM_BASELINE)

#define TM_KERNEL(name, threads, blocks_per_sm, ...) \
  extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm) name(__VA_ARGS__)
#define TM_BUFFER(index, Type, name) Type* name
#define TM_PARAMS(index, Type, name) const Type name
#define TM_PLACE \
  { int(threadIdx.x), blockIdx.x, blockIdx.y, blockIdx.z, tilemul_shared }

extern __shared__ __align__(128) unsigned char tilemul_shared[];

namespace tilemul::gpu {

TM_CONSTANT int lanes = 32;

template <class To, class From>
TM_FUNCTION To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

TM_FUNCTION f64 widen(f64 x) { return x; }
TM_FUNCTION f32 widen(bf16 x) { return __uint_as_float(u32{x.bits} << 16); }
TM_FUNCTION f32 widen(f16 x) {
  f32 wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}

TM_FUNCTION f16 round_to_f16(f32 x) {
  f16 rounded;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
  return rounded;
}

TM_FUNCTION f32 multiply_add(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
TM_FUNCTION f64 multiply_add(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }

// For two f16, or two bf16, in each word.
TM_FUNCTION u32 multiply_add_pairs(f16, u32 a, u32 b, u32 c) {
  u32 d;
  asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

#if TM_MULTIPLIES_PAIRS
TM_FUNCTION u32 multiply_add_pairs(bf16, u32 a, u32 b, u32 c) {
  u32 d;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

TM_FUNCTION bf16 round_to_bf16(f32 x) {
  bf16 rounded;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(x));
  return rounded;
}

// Rounds two values to nearest even in one instruction. `low` takes the lower address.
TM_FUNCTION u32 narrow_pair(f16 /*type*/, f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

TM_FUNCTION u32 narrow_pair(bf16 /*type*/, f32 low, f32 high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Adds the products of four i8 in each word.
TM_FUNCTION i32 multiply_add_quads(u32 a, u32 b, i32 c) {
  i32 d;
  asm("dp4a.s32.s32 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
  return d;
}

// (x & mask) ^ flips. Given two constants, the compiler would spend two instructions on it.
TM_FUNCTION u32 mask_and_flip(u32 x, u32 mask, u32 flips) {
  u32 y;
  asm("lop3.b32 %0, %1, %2, %3, 106;" : "=r"(y) : "r"(x), "r"(mask), "r"(flips));
  return y;
}

// Each hexadecimal digit of `choice` names a byte: 0 to 3 of `low`, 4 to 7 of `high`.
TM_FUNCTION u32 permute_bytes(u32 low, u32 high, u32 choice) {
  return __byte_perm(low, high, choice);
}

// Half `half_index` of the word, two fp8, as two f16.
TM_FUNCTION u32 widen_pair(e5m2, u32 word, int half_index) {
  return permute_bytes(word, 0, 0x1404 + 0x2020 * half_index);
}

TM_FUNCTION u32 widen_pair(e4m3, u32 word, int half_index) {
#if __CUDA_ARCH__ >= 890
  u32 pair;
  u16 halves[2];  // Unpacked so, a half needs no shift.
  asm("mov.b32 {%0, %1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(word));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(halves[half_index]));
  return pair;
#else
  // As in `widen`. A NaN alone carries into the top bit, which then fills the exponent.
  const u32 bytes = widen_pair(e5m2{}, word, half_index);
  const u32 sizes = bytes & 0x7f007f00;
  const u32 nans = (sizes + 0x01000100) & 0x80008000;
  return multiply_add_pairs(f16{}, (bytes ^ sizes) | (sizes | nans) >> 1, 0x5c005c00, 0x80008000);
#endif
}
#endif

TM_FUNCTION f32 magnitude(f32 x) { return fabsf(x); }
// The general form's difference would take two more registers.
TM_FUNCTION bool is_finite(f64 x) { return fabs(x) <= 0x1.fffffffffffffp1023; }

TM_FUNCTION f32 quick_exp2(f32 x) {
  f32 power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(x));
  return power;
}

TM_FUNCTION f32 quick_reciprocal(f32 x) {
  f32 reciprocal;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
  return reciprocal;
}

TM_FUNCTION f64 exact_exp(f64 x) { return exp(x); }
TM_FUNCTION f64 exact_erfc(f64 x) { return erfc(x); }

TM_FUNCTION void read_scalar(const Scalar& scalar, f32& value) { value = scalar.f32; }
TM_FUNCTION void read_scalar(const Scalar& scalar, f64& value) {
  value = __longlong_as_double(scalar.f64_bits);
}

TM_FUNCTION void barrier() { __syncthreads(); }
TM_FUNCTION void warp_barrier() { __syncwarp(); }

template <class T>
TM_FUNCTION T shuffle(T value, u32 source) {
  return __shfl_sync(0xffffffff, value, source);
}

template <class T>
TM_FUNCTION T shuffle_xor(T value, int mask) {
  return __shfl_xor_sync(0xffffffff, value, mask);
}

TM_FUNCTION bool any_lane(bool x) { return __any_sync(0xffffffff, x) != 0; }

// A branch on any other value would keep a loop's counters out of uniform registers.
TM_FUNCTION u32 same_in_warp(u32 value) { return shuffle(value, 0); }

// Hides what the optimiser knows of a value, where it would use that to spend registers.
TM_FUNCTION int opaque(int value) {
  asm("" : "+r"(value));
  return value;
}

TM_FUNCTION uint4 opaque(uint4 words) { return words; }

TM_FUNCTION const u8* opaque(const u8* pointer) {
  asm("" : "+l"(pointer));
#if defined(__CUDACC_RTC__)
  __builtin_assume(__isGlobal(pointer));  // Else loads from it would be generic ones.
#endif
  return pointer;
}

// Makes the compiler work a value out by here, where the thread would only wait, and not later.
TM_FUNCTION void pin(int& value) { asm volatile("" : "+r"(value)); }

template <class T>
TM_FUNCTION void pin(T*& pointer) {
#if defined(__CUDACC_RTC__)
  // This keeps it known as global. `__isGlobal` of a pointer to fp8 breaks NVRTC 13.0.
  u64 address = __cvta_generic_to_global(pointer);
  asm volatile("" : "+l"(address));
  pointer = static_cast<T*>(__cvta_global_to_generic(address));
#endif
}

TM_FUNCTION u32 shared_address(const void* pointer) {
  return u32(__cvta_generic_to_shared(pointer));
}

TM_FUNCTION u8* opaque_shared(u8* pointer) {
#if defined(__CUDACC_RTC__)
  pointer = static_cast<u8*>(__cvta_shared_to_generic(u32(opaque(int(shared_address(pointer))))));
#endif
  return pointer;
}

#if TM_COPIES_ASYNCHRONOUSLY
// Starts to copy 4, 8 or 16 aligned bytes to shared memory. Only the first `valid_bytes` are read;
// the others become zeros. Only a copy of 16 can bypass the L1 cache.
template <int bytes, bool through_l1>
TM_FUNCTION void start_partial_copy(void* to, const void* from, int valid_bytes) {
#define TM_COPY(cache)                                                                           \
  asm volatile("cp.async." cache ".shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)), \
               "l"(from), "n"(bytes), "r"(valid_bytes)                                           \
               : "memory")
  if constexpr (through_l1 || bytes < 16) {
    TM_COPY("ca");
  } else {
    TM_COPY("cg");
  }
#undef TM_COPY
}

// The same for all of the bytes or none, which takes a quarter of the instructions.
template <int bytes, bool through_l1>
TM_FUNCTION void start_copy(void* to, const void* from, bool is_valid) {
#define TM_COPY(cache)                                                             \
  asm volatile("{ .reg .pred skip; setp.eq.s32 skip, %3, 0; cp.async." cache       \
               ".shared.global [%0], [%1], %2, skip; }" ::"r"(shared_address(to)), \
               "l"(from), "n"(bytes), "r"(int(is_valid))                           \
               : "memory")
  if constexpr (through_l1 || bytes < 16) {
    TM_COPY("ca");
  } else {
    TM_COPY("cg");
  }
#undef TM_COPY
}

// Closes a group of this thread's copies.
TM_FUNCTION void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Returns when all but the last `pending` of this thread's groups have arrived.
template <int pending>
TM_FUNCTION void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
}
#endif

// Returns once the stream's previous kernel has finished and its writes are visible. Call it before
// the first access to device memory.
TM_FUNCTION void wait_for_previous_kernel() {
#if TM_OVERLAPS_LAUNCHES
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A hint. It may come before `wait_for_previous_kernel`, since that kernel's writes go to L2 too.
TM_FUNCTION void prefetch_to_l2(const void* address) {
#if TM_OVERLAPS_LAUNCHES
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// Lets the stream's next kernel be scheduled, up to its own `wait_for_previous_kernel`.
TM_FUNCTION void allow_next_kernel() {
#if TM_OVERLAPS_LAUNCHES
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

}  // namespace tilemul::gpu
