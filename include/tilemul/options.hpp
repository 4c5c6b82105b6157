// The options of a product.
#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

#include "tilemul/device.hpp"
#include "tilemul/export.h"
#include "tilemul/view.hpp"

namespace tilemul {

/// How f32, f64 and complex operands may be multiplied. Other types ignore it.
enum class Precision {
  full,  ///< Any method that is as accurate as their own arithmetic.
  fma,   ///< Plain arithmetic only.
  tf32,  ///< f32 and c64 may lose all but 10 fraction bits, where that is faster.
};

/// A family of GPU kernels.
enum class Kernel {
  automatic,  ///< Whichever is expected to be fastest.
  portable,   ///< The kernel that every GPU runs.
  gemv,       ///< The matrix-vector kernel, for M = 1 or N = 1.
  hopper,     ///< The `wgmma` and TMA kernel, for sm_90.
};

/// What is applied to each element of the result, before the residual is added.
enum class Activation {
  none,
  relu,       ///< max(x, 0), which keeps a NaN.
  gelu,       ///< x (1 + erf(x / sqrt 2)) / 2.
  gelu_tanh,  ///< x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2.
  silu,       ///< x / (1 + exp(-x)).
};

TILEMUL_API std::string_view to_string(Precision precision);
TILEMUL_API std::string_view to_string(Kernel kernel);
TILEMUL_API std::string_view to_string(Activation activation);
TILEMUL_API Precision parse_precision(std::string_view name);
TILEMUL_API Kernel parse_kernel(std::string_view name);
TILEMUL_API Activation parse_activation(std::string_view name);

/// What one GPU thread block computes in a step, and with how many warps.
struct Tile {
  int m = 0;
  int n = 0;
  int k = 0;
  int warps = 0;
  friend constexpr bool operator==(const Tile&, const Tile&) = default;
};

/// Scratch memory on the product's device, of any alignment. See `workspace_size`.
struct Workspace {
  void* data = nullptr;
  std::size_t bytes = 0;

  /// Without `data`, a product of GPU operands that needs scratch memory asks this for it, once and
  /// on the calling thread. It may throw. The memory must last until the stream has done the
  /// product.
  void* (*allocate)(std::size_t bytes, void* context) = nullptr;
  void* context = nullptr;
};

/// With fp8 operands, a scale may be a block scale: `scale_a` of m x ceil(k / 128), `scale_b` of
/// ceil(k / 128) x ceil(n / 128). It then multiplies each partial sum of 128 terms.
inline constexpr int scale_block = 128;

/// Set fields by name, as in `{.alpha = 2, .threads = 1}`: releases may add fields between these.
struct Options {
  double alpha = 1;       ///< With 0, A and B are not read.
  double alpha_imag = 0;  ///< Its imaginary part, for complex operands.
  double beta = 0;        ///< With 0, C is not read.
  double beta_imag = 0;
  std::optional<ConstView> bias{};  ///< 1 x n, of C's type or f32: added to each row.
  Activation activation = Activation::none;
  std::optional<ConstView> scale_a{};   ///< f32: 1 x 1, m x 1 for A's rows, or by blocks.
  std::optional<ConstView> scale_b{};   ///< f32: 1 x 1, 1 x n for B's columns, or by blocks.
  std::optional<ConstView> residual{};  ///< m x n, of C's type or f32: added last. It may be C.
  std::optional<ConstView> gate{};      ///< A second B: gives activation(a * gate) * (a * b).
  Precision precision = Precision::full;
  bool batch_invariant = false;       ///< A row's bits do not depend on the call's other rows.
  std::optional<Tile> tile{};         ///< Forces the portable GPU kernel with this tile.
  Kernel kernel = Kernel::automatic;  ///< Forces a family of GPU kernels.
  std::optional<Device> device{};     ///< Runs host operands there and brings the result back.
  Stream stream = nullptr;            ///< Orders a GPU product. The call does not wait for it.
  Workspace workspace{};              ///< When given, the call allocates nothing.
  int threads = 0;                    ///< At most this many CPU threads; 0 is `get_num_threads()`.
};

}  // namespace tilemul
