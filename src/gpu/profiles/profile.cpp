// The profile of each architecture. Only sm_90's is measured, on an H100. The others' sources:
// - NVIDIA: `cuda_occupancy.h` and the CUDA guides' tables by compute capability, and the data
//   sheets of the cards in description.cpp for the tensor cores.
// - AMD: ROCm's "GPU hardware specifications" for register files and caches, LLVM's AMDGPU back end
//   for waves and barriers, and the same cards' data sheets for the matrix instructions.
// - Apple: the occupancy table of Mesa's AGX compiler, and Philip Turner's metal-benchmarks.
//
// To add an architecture of a maker that tilemul knows:
// 1. Describe a typical card in description.cpp, and its instructions in mma/catalogue.cpp.
// 2. Give it a row here, above any shorter prefix that matches, and rows in
//    portable/instruction.cpp and tests/gpu/instruction_cases.hpp. Types without a row there run
//    on FMA. A new matrix instruction goes in device/dialect/.
// 3. Add it to the lists in tests/emulator/tile_test.cpp and gemv_test.cpp, and in
//    tests/gpu/compile_test.cpp or amd_compiler_test.cpp.
// 4. Once the GPU tests pass on the hardware, add it to `has_run_on_hardware` in
//    run/self_check.cpp.
#include "gpu/profiles/profile.hpp"

#include <algorithm>

namespace tilemul::gpu {
namespace {

constexpr Features turing{.early_loads = true};
constexpr Features ampere{.cp_async = true, .ldmatrix = true};
constexpr Features hopper{
    .cp_async = true, .ldmatrix = true, .clusters = true, .wgmma = true, .spare_registers = true};
constexpr Features blackwell{
    .cp_async = true, .ldmatrix = true, .clusters = true, .spare_registers = true};
constexpr Features amd{.k_major_panels = true, .grids_of_32_bits = true};

constexpr std::int64_t mib = 1 << 20;

constexpr SmLimits turing_sm{.threads = 1024, .reserved_shared_bytes = 0};
constexpr SmLimits data_centre_sm{.threads = 2048, .blocks = 32};
constexpr SmLimits ada_sm{.blocks = 24};

// A CU of CDNA has four SIMDs, each with room for 8 waves of 64 lanes, and 512 registers a lane.
constexpr SmLimits cdna_cu{
    .registers = 4 * 512 * 64, .threads = 4 * 8 * 64, .blocks = 16, .reserved_shared_bytes = 0};
constexpr SmLimits gcn_cu{.threads = 4 * 10 * 64, .blocks = 16, .reserved_shared_bytes = 0};

// A work-group processor of RDNA has four SIMDs, each with room for 16 waves of 32 lanes.
constexpr SmLimits rdna_wgp(int registers_per_lane) {
  return {.registers = 4 * registers_per_lane * 32,
          .threads = 4 * 16 * 32,
          .blocks = 32,
          .reserved_shared_bytes = 0};
}

// An M1's core holds 1,024 threads of 52 registers. No limit on its threadgroups is published.
constexpr SmLimits apple_core{.registers = 1024 * 52, .threads = 1024, .reserved_shared_bytes = 0};

// fp8 is widened to f16, or its products are promoted by additions that take as long.
constexpr Rates mma_sync(double f16, double i8, double f64, double fma_f32 = 128) {
  return {.fma_f32 = fma_f32,
          .fma_f64 = f64,
          .mma_f64 = f64,
          .mma_tf32 = f16 / 2,
          .mma_f16 = f16,
          .mma_fp8 = f16,
          .mma_i8 = i8};
}

// A GeForce card multiplies floats at half rate when the accumulators are f32.
constexpr Rates geforce = mma_sync(256, 1024, 2);

// CDNA 2 multiplies f16 as f32. CDNA 3's fp8 has the rate of f16, as which it takes e5m2.
constexpr Rates cdna(double f64, double f16, double fp8, double i8) {
  return {
      .fma_f64 = 64, .mma_f64 = f64, .mma_f32 = 128, .mma_f16 = f16, .mma_fp8 = fp8, .mma_i8 = i8};
}
constexpr Rates rdna3{.mma_f16 = 512, .mma_i8 = 512};
constexpr Rates rdna4{.mma_f16 = 1024, .mma_fp8 = 2048, .mma_i8 = 2048};

// Apple's matrix instructions run on the FMA units, and only spare them loads.
constexpr Rates apple{.fma_f64 = 0, .mma_f32 = 128, .mma_f16 = 128, .mma_fp8 = 128};

struct Row {
  std::string_view prefix;  // Of the architectures' names. The first row that matches counts.
  Profile profile;
};

// Where an architecture's cards differ in their L3, it has the largest.
constexpr Row rows[] = {
    // Prefix, then features, limits, rates and L3.
    {"sm_75", {turing, turing_sm, {.fma_f32 = 64, .mma_f16 = 512, .mma_i8 = 1024}}},
    {"sm_80", {ampere, data_centre_sm, mma_sync(1024, 2048, 64, 64)}},
    {"sm_89", {ampere, ada_sm, geforce}},
    {"sm_8", {ampere, {}, geforce}},
    {"sm_90", {hopper, data_centre_sm, mma_sync(1300, 2600, 128)}},
    {"sm_100", {blackwell, data_centre_sm, mma_sync(1024, 2048, 64)}},
    {"sm_1", {blackwell, ada_sm, geforce}},

    {"gfx90a", {amd, cdna_cu, cdna(128, 512, 512, 512)}},
    {"gfx942", {amd, cdna_cu, cdna(128, 1024, 1024, 2048), 256 * mib}},
    {"gfx950", {amd, cdna_cu, cdna(64, 2048, 4096, 4096), 256 * mib}},
    {"gfx9", {amd, gcn_cu, {.fma_f32 = 64, .fma_f64 = 32}}},
    {"gfx103", {amd, rdna_wgp(1024), {}, 128 * mib}},
    {"gfx1100", {amd, rdna_wgp(1536), rdna3, 96 * mib}},
    {"gfx1101", {amd, rdna_wgp(1536), rdna3, 64 * mib}},
    {"gfx1102", {amd, rdna_wgp(1024), rdna3, 32 * mib}},
    {"gfx1151", {amd, rdna_wgp(1536), rdna3, 32 * mib}},
    {"gfx11", {amd, rdna_wgp(1024), rdna3}},
    {"gfx120", {amd, rdna_wgp(1536), rdna4, 64 * mib}},
    {"gfx", {amd, rdna_wgp(1024)}},

    {"metal", {{}, apple_core, apple}},
    {"", {}},
};

}  // namespace

const Profile& profile_for(std::string_view arch) {
  const auto matches = [&](const Row& row) { return arch.starts_with(row.prefix); };
  return std::ranges::find_if(rows, matches)->profile;
}

std::vector<Costs::Constant> Costs::constants() {
  return {
#define COST(name, value) {Kernel::hopper, #name, hopper.name},
#include "gpu/profiles/hopper_costs.inc"
#undef COST
#define COST(name, value) {Kernel::gemv, #name, gemv.name},
#include "gpu/profiles/gemv_costs.inc"
#undef COST
#define COST(name, value) {Kernel::portable, #name, portable.name},
#include "gpu/profiles/portable_costs.inc"
#undef COST
  };
}

}  // namespace tilemul::gpu
