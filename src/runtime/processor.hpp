// What the host's processor has, and how much of it this process may use.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace tilemul {

// Instructions that both the processor and the operating system support.
struct ProcessorFeatures {
  bool avx2 = false;    // With FMA and F16C.
  bool avx512 = false;  // F, BW, DQ and VL.
  bool avx512_bf16 = false;
  bool avx512_vnni = false;
  bool avx_vnni = false;
  bool amx = false;  // For bf16 and 8-bit integers, with both of AVX-512's extensions for them.
  bool neon = false;
  bool neon_dot = false;
  bool neon_bf16 = false;
};

ProcessorFeatures processor_features();

// Asks the system, once, to let this process use AMX. Linux refuses if a thread's signal stack is
// too small for the registers, and from then on refuses such stacks. So ask only before a use.
bool allow_amx();

// The maker's name for it.
std::string processor_name();

bool is_intel_processor();

// One core's second-level cache, or a modest guess where the system does not tell.
std::int64_t l2_cache_bytes();

std::int64_t installed_memory_bytes();

// The cores in this thread's affinity mask, or fewer under a control group's quota.
int usable_cores();

// The tightest processor quota of this process's control groups and their parents, in whole cores.
// `root` is where `proc` and `sys` are found.
std::optional<int> cgroup_cores(const std::filesystem::path& root);

// This thread's rounding mode, treatment of subnormals and exception masks.
using FloatMode = std::uint64_t;
FloatMode float_mode();
void set_float_mode(FloatMode mode);

// Tells the core that this thread is spinning.
void relax();

}  // namespace tilemul
