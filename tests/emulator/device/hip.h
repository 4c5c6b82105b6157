// Stands in for Clang's built-ins for AMD.

#define __host__
#define __device__
#define __global__
#define __shared__
#define _Float16 tilemul::emulator::Narrow<false>
#define __bf16 short  // The kernels only pass it on.

#define __builtin_amdgcn_workitem_id_x() tilemul::emulator::host->thread
#define __builtin_amdgcn_workgroup_id_x() tilemul::emulator::host->block[0]
#define __builtin_amdgcn_workgroup_id_y() tilemul::emulator::host->block[1]
#define __builtin_amdgcn_workgroup_id_z() tilemul::emulator::host->block[2]
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_s_barrier tilemul::emulator::host->barrier
#define __builtin_amdgcn_wave_barrier tilemul::emulator::host->warp_barrier
#define __builtin_amdgcn_rcpf(x) (1 / (x))
#define __ocml_exp_f64 exp
#define __ocml_erfc_f64 erfc

namespace tilemul::emulator {

struct HalfPair {
  _Float16 low;
  _Float16 high;
};

}  // namespace tilemul::emulator

inline int __builtin_amdgcn_ds_bpermute(int byte_address, int value) {
  tilemul::emulator::host->shuffle(&value, sizeof(value), byte_address / 4);
  return value;
}

template <class Pair>
Pair __builtin_elementwise_fma(Pair a, Pair b, Pair c) {
  return {__builtin_fmaf(a.low, b.low, c.low), __builtin_fmaf(a.high, b.high, c.high)};
}

// MFMA's three modifiers follow the operands, and the kernels leave them 0.
#define TM_BUILTIN(builtin, instruction)                                                 \
  template <class Input, class Sums>                                                     \
  Sums __builtin_amdgcn_##builtin(Input a, Input b, Sums c, int = 0, int = 0, int = 0) { \
    tilemul::emulator::host->multiply(instruction, &a, &b, &c);                          \
    return c;                                                                            \
  }

TM_BUILTIN(wmma_f32_16x16x16_f16_w32, "v_wmma_f32_16x16x16_f16")
TM_BUILTIN(wmma_f32_16x16x16_bf16_w32, "v_wmma_f32_16x16x16_bf16")
TM_BUILTIN(wmma_f32_16x16x16_f16_w32_gfx12, "v_wmma_f32_16x16x16_f16")
TM_BUILTIN(wmma_f32_16x16x16_bf16_w32_gfx12, "v_wmma_f32_16x16x16_bf16")
TM_BUILTIN(mfma_f32_16x16x16f16, "v_mfma_f32_16x16x16_f16")
TM_BUILTIN(mfma_f32_16x16x16bf16_1k, "v_mfma_f32_16x16x16_bf16")
TM_BUILTIN(mfma_f32_16x16x4f32, "v_mfma_f32_16x16x4_f32")
TM_BUILTIN(mfma_f64_16x16x4f64, "v_mfma_f64_16x16x4_f64")
TM_BUILTIN(mfma_f32_16x16x32_f16, "v_mfma_f32_16x16x32_f16")
TM_BUILTIN(mfma_f32_16x16x32_bf16, "v_mfma_f32_16x16x32_bf16")
TM_BUILTIN(mfma_i32_16x16x16i8, "v_mfma_i32_16x16x16i8")
TM_BUILTIN(mfma_i32_16x16x32_i8, "v_mfma_i32_16x16x32_i8")
TM_BUILTIN(mfma_i32_16x16x64_i8, "v_mfma_i32_16x16x64_i8")
TM_BUILTIN(mfma_f32_16x16x32_fp8_fp8, "v_mfma_f32_16x16x32_fp8_fp8")
TM_BUILTIN(mfma_f32_16x16x32_fp8_bf8, "v_mfma_f32_16x16x32_fp8_bf8")
TM_BUILTIN(mfma_f32_16x16x32_bf8_fp8, "v_mfma_f32_16x16x32_bf8_fp8")
TM_BUILTIN(mfma_f32_16x16x32_bf8_bf8, "v_mfma_f32_16x16x32_bf8_bf8")
TM_BUILTIN(wmma_f32_16x16x16_fp8_fp8_w32_gfx12, "v_wmma_f32_16x16x16_fp8_fp8")
TM_BUILTIN(wmma_f32_16x16x16_fp8_bf8_w32_gfx12, "v_wmma_f32_16x16x16_fp8_bf8")
TM_BUILTIN(wmma_f32_16x16x16_bf8_fp8_w32_gfx12, "v_wmma_f32_16x16x16_bf8_fp8")
TM_BUILTIN(wmma_f32_16x16x16_bf8_bf8_w32_gfx12, "v_wmma_f32_16x16x16_bf8_bf8")

// The kernels do not clamp.
template <class Input, class Sums>
Sums __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(bool a_signed, Input a, bool b_signed, Input b,
                                                Sums c, bool /*clamps*/) {
  constexpr const char* names[2][2] = {
      {"v_wmma_i32_16x16x16_iu8 neg_lo:[0,0,0]", "v_wmma_i32_16x16x16_iu8 neg_lo:[0,1,0]"},
      {"v_wmma_i32_16x16x16_iu8 neg_lo:[1,0,0]", "v_wmma_i32_16x16x16_iu8"}};
  tilemul::emulator::host->multiply(names[a_signed][b_signed], &a, &b, &c);
  return c;
}
#define __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12 __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32

// A format is 0 for e4m3 and 1 for e5m2. The kernels use no scales.
template <class Input, class Sums>
Sums __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(Input a, Input b, Sums c, int a_format,
                                                      int b_format, int, int, int, int) {
  constexpr const char* names[2][2] = {
      {"v_mfma_f32_16x16x128_f8f6f4", "v_mfma_f32_16x16x128_f8f6f4 blgp:1"},
      {"v_mfma_f32_16x16x128_f8f6f4 cbsz:1", "v_mfma_f32_16x16x128_f8f6f4 cbsz:1 blgp:1"}};
  tilemul::emulator::host->multiply(names[a_format][b_format], &a, &b, &c);
  return c;
}

#define TM_START(entry) tilemul::emulator::call_in_order(entry)
