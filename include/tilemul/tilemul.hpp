// tilemul's C++ interface. Every function may be called from any thread, and throws
// `tilemul::Error`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "tilemul/buffer.hpp"
#include "tilemul/device.hpp"
#include "tilemul/dtype.hpp"
#include "tilemul/error.hpp"
#include "tilemul/export.h"
#include "tilemul/options.hpp"
#include "tilemul/packed.hpp"
#include "tilemul/plan.hpp"
#include "tilemul/view.hpp"

namespace tilemul {

/// `c = activation(alpha * (scale_a * a) * (scale_b * b) + beta * c + bias) + residual`, on the
/// device that holds the operands. `c` may overlap an input, but not itself.
///
///     a and b         c
///     f64, f32        the same
///     c128, c64       the same, with nothing fused
///     f16, bf16       the same, or f32
///     e4m3, e5m2      f32, f16 or bf16; a and b may differ
///     i8              f32, f16 or bf16; or i32, with alpha 1, beta 0 or 1 and nothing fused
///
/// With a gate, `c = activation(p(gate)) * p(b) + residual`, where `p(x)` is
/// `alpha * (scale_a * a) * (scale_b * x)`. A gate takes no bias, beta or block scales.
TILEMUL_API void matmul(const ConstView& a, const ConstView& b, const View& c,
                        const Options& options = {});

/// A product for each of the `b.batch` groups of `a`'s rows, as in a mixture of experts.
///
/// `offsets` is i32, 1 x `b.batch`, on the operands' device: the rows of group g end at
/// `offsets[g]`, and are multiplied by matrix g of `b`. The rows after the last group have a
/// product of zero. Offsets that are negative, decrease or pass `a.rows` are refused on the CPU. A
/// GPU call never reads them on the host: it fills `c` with NaN, or for i32 a later call fails.
/// A gate, and a block scale of `b`, have a matrix for each group too.
TILEMUL_API void grouped_matmul(const ConstView& a, const ConstView& b, const ConstView& offsets,
                                const View& c, const Options& options = {});

/// The `Options::workspace` with which this call allocates nothing.
TILEMUL_API std::size_t workspace_size(const ConstView& a, const ConstView& b, const ConstView& c,
                                       const Options& options = {});

/// Plans this call and compiles its kernels, so that the first real one does not stall.
TILEMUL_API void prepare(const ConstView& a, const ConstView& b, const ConstView& c,
                         const Options& options = {});

struct Explanation {
  Device device;
  std::string kernel;  ///< One word, such as "hopper_128x256x64". Its form may change.
  std::string text;    ///< The plan and its reasons, for people.
  std::size_t workspace_bytes = 0;
};

/// What `matmul` would do with these arguments. Reads no element and compiles nothing.
TILEMUL_API Explanation explain(const ConstView& a, const ConstView& b, const ConstView& c,
                                const Options& options = {});

/// The three above, for `grouped_matmul`. None reads the offsets.
TILEMUL_API std::size_t grouped_workspace_size(const ConstView& a, const ConstView& b,
                                               const ConstView& offsets, const ConstView& c,
                                               const Options& options = {});
TILEMUL_API void grouped_prepare(const ConstView& a, const ConstView& b, const ConstView& offsets,
                                 const ConstView& c, const Options& options = {});
TILEMUL_API Explanation grouped_explain(const ConstView& a, const ConstView& b,
                                        const ConstView& offsets, const ConstView& c,
                                        const Options& options = {});

struct TuneResult {
  std::string kernel;  ///< The one that was saved, named as in `Explanation`.
  double microseconds = 0;
  std::string default_kernel;  ///< The one that runs without tuning.
  double default_microseconds = 0;
  int candidates = 0;  ///< How many were checked and timed.
  std::string file;
};

/// Times the most promising GPU kernels for this call, and saves the fastest for all later calls
/// like it, in every process. Works on random copies, and touches no element of the operands.
TILEMUL_API TuneResult tune(const ConstView& a, const ConstView& b, const ConstView& c,
                            const Options& options = {});

struct DeviceInfo {
  Device device;
  std::string name;               ///< The maker's name for it.
  std::string arch;               ///< "avx512", "sm_90" and so on.
  int compute_units = 0;          ///< Cores that this process may use, or multiprocessors.
  std::int64_t memory_bytes = 0;  ///< Installed memory.
};

/// The CPU, then every GPU whose driver loads.
TILEMUL_API std::vector<DeviceInfo> devices();

/// Waits for the work in a GPU's stream. Returns at once for the CPU.
TILEMUL_API void synchronize(Device device, Stream stream = nullptr);

struct CheckResult {
  std::string name;
  bool passed = false;
  std::string detail;  ///< What was wrong, when the case failed.
};

/// A quick conformance run: products of every type and layout against a plain reference.
TILEMUL_API std::vector<CheckResult> check(Device device);

/// Sets the most threads that a CPU product uses. 0 restores the default: `TILEMUL_NUM_THREADS`,
/// else the cores that this process may use.
TILEMUL_API void set_num_threads(int threads);
TILEMUL_API int get_num_threads();

/// The library's version, such as "0.2.0".
TILEMUL_API std::string_view version();

}  // namespace tilemul
