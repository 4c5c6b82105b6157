// What turns a finished accumulator into an element of C, in the accumulators' type (f32 for
// integers) and with one rounding to C's type at the end:
//
//   activation(fma(beta, c, alpha * (sum * (scale_a * scale_b))) + bias) + residual
//
// With `Problem::gate` there are two sums, and no beta or bias:
//
//   activation(alpha * (gate_sum * scales)) * (alpha * (sum * scales)) + residual
//
// A block scale is kept here with the other scales, but the main loop applies it: each partial sum
// of `scale_block` terms is multiplied by the product of the block scales, and added in f32. The
// formula above then takes it as absent.
//
// Validation, overlap checks, staging, keys, launches and Python's broadcasting all go by the table
// of terms. cpu/kernels/epilogue.hpp and gpu/device/epilogue.h apply each term, and
// verify/judge.cpp is their reference.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "core/arithmetic.hpp"
#include "core/operand.hpp"
#include "core/triangle.hpp"
#include "tilemul/options.hpp"

namespace tilemul {

// What a term has one value for. The names are also those of `Per` in gpu/device/epilogue.h.
enum class Per {
  matrix,
  row,
  col,
  element,

  // Block scales. The caller's are the first and the last, and transposition gives the other two.
  row_and_k,        // A's, indexed [row][k / 128].
  row_block_and_k,  // A's, indexed [row / 128][k / 128].
  col_and_k,        // B's, indexed [k / 128][col].
  col_block_and_k,  // B's, indexed [k / 128][col / 128].
};

constexpr const char* name_of(Per per) {
  return std::array{
      "matrix",         "row", "col", "element", "row_and_k", "row_block_and_k", "col_and_k",
      "col_block_and_k"}[static_cast<int>(per)];
}

constexpr Per transposed(Per per) {
  using enum Per;
  constexpr std::array mirrors{
      matrix, col, row, element, col_and_k, col_block_and_k, row_and_k, row_block_and_k};
  return mirrors[static_cast<int>(per)];
}

struct TermShape {
  std::int64_t rows;
  std::int64_t cols;
  friend constexpr bool operator==(TermShape, TermShape) = default;
};

// Of the values that a term has in an m x n x k product.
constexpr TermShape shape_of(Per per, std::int64_t m, std::int64_t n, std::int64_t k) {
  const auto blocks = [](std::int64_t side) { return ceil_div(side, scale_block); };
  switch (per) {
    case Per::matrix:
      return {1, 1};
    case Per::row:
      return {m, 1};
    case Per::col:
      return {1, n};
    case Per::element:
      return {m, n};
    case Per::row_and_k:
      return {m, blocks(k)};
    case Per::row_block_and_k:
      return {blocks(m), blocks(k)};
    case Per::col_and_k:
      return {blocks(k), n};
    default:
      return {blocks(k), blocks(n)};
  }
}

struct EpilogueTerm {
  const char* name;  // Of the option, in every interface.
  const char* noun;  // In `explain` and in tuning files.
  std::optional<ConstView> Options::*option;
  Per per;

  // A scale is f32, may be a single number, and has no effect where K is 0. Any other term is f32
  // or of C's type.
  bool is_scale;

  // What a scale has one value for if it does not fit.
  constexpr Per per_block() const {
    return per == Per::row ? Per::row_and_k : Per::col_block_and_k;
  }

  // Whether the epilogue itself can apply `x`. Where K is 128 or less, a block scale's shape may
  // fit too. It then means the same either way, and is no block scale.
  constexpr bool fits(const ConstView& x, const ConstView& c, bool is_grouped) const {
    if (is_scale && per == Per::col && is_grouped && x.batch != 1) return false;
    const TermShape shape{x.rows, x.cols};
    return shape == shape_of(per, c.rows, c.cols, 0) || (is_scale && shape == TermShape{1, 1});
  }
};

namespace term {
// Those with a value for each element come last.
enum Index { scale_a, scale_b, bias, residual, count };
}  // namespace term

inline constexpr std::array<EpilogueTerm, term::count> epilogue_terms{{
    {"scale_a", "scale", &Options::scale_a, Per::row, true},
    {"scale_b", "scale", &Options::scale_b, Per::col, true},
    {"bias", "bias", &Options::bias, Per::col, false},
    {"residual", "residual", &Options::residual, Per::element, false},
}};

// Has the shape of C, with a stride of 0 along each side that it does not vary with. A block scale
// is instead indexed as its `Per` says. B's has a matrix for each group, `batch_stride` apart.
struct EpilogueOperand : Operand {
  DType dtype = DType::f32;
  Per belongs_to = Per::matrix;  // Its term's, even if it repeats one number.

  bool exists() const { return data != nullptr; }

  bool is_block_scale() const { return belongs_to >= Per::row_and_k; }

  // How many rows of A, or columns of B, share a value of a block scale: 1 or `scale_block`.
  int lines_per_value() const {
    return belongs_to == Per::row_block_and_k || belongs_to == Per::col_block_and_k ? scale_block
                                                                                    : 1;
  }

  // Within a C of that shape.
  Per per(std::int64_t m, std::int64_t n) const {
    if (belongs_to == Per::element || is_block_scale()) return belongs_to;
    return col_stride != 0 && n > 1 ? Per::col : row_stride != 0 && m > 1 ? Per::row : Per::matrix;
  }

  friend auto operator<=>(const EpilogueOperand&, const EpilogueOperand&) = default;
};

struct Epilogue {
  double alpha = 1;
  double beta = 0;
  Activation activation = Activation::none;
  std::array<EpilogueOperand, term::count> operands{};
  double alpha_imag = 0;
  double beta_imag = 0;

  // Only this part of C is wanted. The CPU neither reads nor writes the rest. A GPU may write it.
  Triangle triangle{};

  // The scales of an i8 product hold a modulus for each matrix, and C gets residues. See
  // gpu/residues/residues.hpp.
  bool modular = false;

  bool reads_c() const { return beta != 0 || beta_imag != 0; }
  bool has_imaginary_scalars() const { return alpha_imag != 0 || beta_imag != 0; }

  // Whether C may hold what the epilogue needs, as it does if it is the residual.
  bool may_read_c() const { return reads_c() || operands[term::residual].exists(); }

  bool has_block_scales() const {
    return operands[term::scale_a].is_block_scale() || operands[term::scale_b].is_block_scale();
  }

  // Whether it has more than BLAS's alpha and beta. Block scales count, but a gate is not in here.
  bool is_fused() const {
    bool any = activation != Activation::none;
#pragma GCC unroll 16
    for (const EpilogueOperand& x : operands) any |= x.exists();
    return any;
  }

  // For C' = B' A'.
  Epilogue transposed() const {
    Epilogue result = *this;
#pragma GCC unroll 16
    for (int i = 0; i < term::count; ++i) {
      const int other = i == term::scale_a ? term::scale_b : i == term::scale_b ? term::scale_a : i;
      const EpilogueOperand& x = operands[other];
      result.operands[i] = {x.transposed(), x.dtype, tilemul::transposed(x.belongs_to)};
    }
    result.triangle = triangle.transposed();
    return result;
  }

  // For a K of 0. An infinite alpha or scale times an empty sum is still nothing.
  void drop_product() {
    alpha = alpha_imag = 0;
    for (int i = 0; i < term::count; ++i) {
      if (epilogue_terms[i].is_scale) operands[i] = {};
    }
  }

  friend auto operator<=>(const Epilogue&, const Epilogue&) = default;
};

// Whether A and B are read, and whether C is.
inline bool has_product(const Options& options) {
  return options.alpha != 0 || options.alpha_imag != 0;
}
inline bool reads_c(const Options& options) { return options.beta != 0 || options.beta_imag != 0; }

// Whether the options ask for more than alpha and beta.
inline bool is_fused(const Options& options) {
  bool any = options.activation != Activation::none || options.gate.has_value();
#pragma GCC unroll 16
  for (const EpilogueTerm& term : epilogue_terms) any |= (options.*term.option).has_value();
  return any;
}

}  // namespace tilemul
