// The rules for a product's arguments, but for the epilogue's operands, the gate and the groups,
// which problem.cpp checks as it takes them. They are inline, so that a caller that knows a call to
// be small and plain pays only for the rules that it could break. `c` is a `View` or a `ConstView`,
// since converting it would take as long as checking it.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "core/epilogue.hpp"
#include "core/text.hpp"
#include "core/type_rules.hpp"
#include "core/views.hpp"

namespace tilemul {

// Nearly every view is so small and plain that a glance shows its sides to be valid.
inline bool is_modest(const ConstView& view) {
  constexpr int bits = 28;
  const std::int64_t all =
      view.rows | view.cols | view.batch | view.row_stride | view.col_stride | view.batch_stride;
  return (all >> bits | view.quantization.bits) == 0;
}

inline void validate_shapes(const ConstView& a, const ConstView& b, const auto& c) {
  if (a.cols != b.rows) {
    refuse("matmul: a is ", shape_of(a), " but b is ", shape_of(b),
           "; a's columns must equal b's rows");
  }
  if (c.rows != a.rows || c.cols != b.cols) {
    refuse("matmul: a is ", shape_of(a), " and b is ", shape_of(b), " but c is ", shape_of(c),
           "; c must have ", a.rows, " rows and ", b.cols, " columns");
  }
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_scalar(const char* name, double value) {
  refuse("matmul: ", name, " is ", value,
         ", which overflows f32; scale an operand instead, or use f64");
}

// The epilogue of every type but f64 and c128 is in f32.
inline void validate_scalar(const char* name, double value, DType c) {
  if (part_type(c) == DType::f64 || std::abs(value) <= std::numeric_limits<float>::max()) [[likely]]
    return;
  if (std::isfinite(value)) refuse_scalar(name, value);
}

inline void validate_options(const Options& options) {
  if (options.threads < 0) {
    refuse("matmul: threads is ", options.threads, "; use 1 or more, or 0 for the default");
  }
  if (options.workspace.bytes != 0 && options.workspace.data == nullptr) {
    refuse("matmul: workspace has ", options.workspace.bytes, " bytes but its data is null");
  }
}

// Of options that are `is_fused`.
inline const char* name_of_fused_option(const Options& options) {
  const char* name = options.gate ? "gate" : "activation";
  for (const EpilogueTerm& term : epilogue_terms) {
    if (options.*term.option) name = term.name;
  }
  return name;
}

[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_imaginary(const Options& options,
                                                                    DType c) {
  refuse("matmul: ", options.alpha_imag != 0 ? "alpha" : "beta",
         " has an imaginary part, but c is ", to_string(c), "; make the operands complex");
}

inline void validate_complex(const auto& c, const Options& options) {
  if (!is_complex(c.dtype)) [[likely]] {
    const auto bits = [](double x) { return std::bit_cast<std::uint64_t>(x); };
    if ((bits(options.alpha_imag) | bits(options.beta_imag)) << 1 != 0)
      refuse_imaginary(options, c.dtype);
    return;
  }
  validate_scalar("alpha's imaginary part", options.alpha_imag, c.dtype);
  validate_scalar("beta's imaginary part", options.beta_imag, c.dtype);
  if (c.conjugate) refuse("matmul: c is conjugated; conjugate a, b, alpha and beta instead");
}

inline void validate_exact(const Options& options) {
  if (options.alpha != 1 || (options.beta != 0 && options.beta != 1)) {
    refuse("matmul: c is i32, with alpha ", options.alpha, " and beta ", options.beta,
           "; use alpha 1 and beta 0 or 1, or make c f32, f16 or bf16");
  }
  if (!is_fused(options)) return;
  refuse("matmul: c is i32, which takes no ", name_of_fused_option(options),
         "; make c f32, f16 or bf16");
}

// All that does not depend on what the batch means.
inline void validate_call(const ConstView& a, const ConstView& b, const auto& c,
                          const Options& options) {
  validate_types(a.dtype, b.dtype, c.dtype);
  if (!is_modest(a)) validate_sides("matmul: a", a);
  if (!is_modest(b)) validate_weights("matmul: b", b);
  if (!is_modest(c)) validate_sides("matmul: c", c);
  validate_shapes(a, b, c);
  validate_options(options);
  validate_scalar("alpha", options.alpha, c.dtype);
  validate_scalar("beta", options.beta, c.dtype);
  validate_complex(c, options);
  if (c.dtype == DType::i32) validate_exact(options);
  if (a.device != c.device || b.device != c.device) {
    refuse("matmul: a, b and c are on ", to_string(a.device), ", ", to_string(b.device), " and ",
           to_string(c.device), "; move them to one device");
  }
}

// An operand that is never read or written may be anywhere.
inline void validate_addresses(const ConstView& a, const ConstView& b, const auto& c,
                               bool has_product) {
  if (!has_elements(c)) [[unlikely]]
    return;
  validate_output("matmul: c", c);
  if (!has_product || a.cols == 0) [[unlikely]]
    return;
  validate_address("matmul: a", a);
  validate_address("matmul: b", b);
}

inline void validate_matmul(const ConstView& a, const ConstView& b, const auto& c,
                            const Options& options) {
  validate_call(a, b, c, options);
  if ((a.batch != c.batch && a.batch != 1) || (b.batch != c.batch && b.batch != 1)) {
    refuse("matmul: the batches of a, b and c are ", a.batch, ", ", b.batch, " and ", c.batch,
           "; an input's batch must be c's, or 1");
  }
  validate_addresses(a, b, c, has_product(options));
}

}  // namespace tilemul
