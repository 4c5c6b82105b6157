// Turns a finished accumulator into an element of C, as core/epilogue.hpp defines. Every kernel
// family stores through this, so equal sums give equal bits.
//
// A kernel ends its parameters with TM_EPILOGUE_STRIDES and its arguments with TM_EPILOGUE_PARAMS,
// and gets its `EpilogueOperands` from TM_EPILOGUE_OPERANDS. For a plain product all of them
// vanish; otherwise `add_epilogue`, in plan/family.hpp, defines the constants that start with
// EPILOGUE. A term with a value for each element has constants and an argument only if it exists.
#pragma once

#include "gpu/device/activation.h"
#include "gpu/device/dialect.h"

#if defined(EPILOGUE_residual_per)
#define TM_RESIDUAL_BUFFER(index) TM_BUFFER(index, const Residual, residual),
#define TM_RESIDUAL_OPERAND(params) \
  { residual, (params).terms[3] }
#else
#define TM_RESIDUAL_BUFFER(index)
#define TM_RESIDUAL_OPERAND(params) \
  {}
#define EPILOGUE_residual_per absent
#define EPILOGUE_residual_type f32
#define EPILOGUE_residual_row_vector 0
#define EPILOGUE_residual_is_col_major 0
#endif

#if defined(EPILOGUE_TERMS)
#define TM_EPILOGUE_PARAMS(index, Type, name)                                     \
  TM_BUFFER(index, const f32, scale_a), TM_BUFFER(index + 1, const f32, scale_b), \
      TM_BUFFER(index + 2, const Bias, bias),                                     \
      TM_RESIDUAL_BUFFER(index + 3) TM_PARAMS(index + EPILOGUE_TERMS, Type, name)
#define TM_EPILOGUE_OPERANDS(params)              \
  (EpilogueOperands{{scale_a, (params).terms[0]}, \
                    {scale_b, (params).terms[1]}, \
                    {bias, (params).terms[2]},    \
                    TM_RESIDUAL_OPERAND(params)})
#define TM_IS_FUSED true
#define TM_PER(term) Per::EPILOGUE_##term##_per
#define TM_TYPE(term) EPILOGUE_##term##_type
#else
#define TM_EPILOGUE_PARAMS TM_PARAMS
#define TM_EPILOGUE_OPERANDS(params) EpilogueOperands()
#define TM_IS_FUSED false
#define TM_PER(term) Per::absent
#define TM_TYPE(term) f32
#define EPILOGUE_ACTIVATION none
#endif

#if !defined(EPILOGUE_MODULAR)
#define EPILOGUE_MODULAR 0
#endif

namespace tilemul::gpu {

// What a term has one value for, in each matrix of the kernel's C. The last four are block scales,
// as in core/epilogue.hpp.
enum class Per {
  absent,
  matrix,
  row,
  col,
  element,
  row_and_k,
  row_block_and_k,
  col_and_k,
  col_block_and_k,
};

// A block scale has one value for so many steps of K, and may have one for as many rows or columns.
TM_CONSTANT int scale_block_size = 128;

using Bias = TM_TYPE(bias);
using Residual = TM_TYPE(residual);
// The main loop applies block scales, so to the epilogue they are absent.
TM_CONSTANT bool has_block_scale_a = TM_PER(scale_a) >= Per::row_and_k;
TM_CONSTANT bool has_block_scale_b = TM_PER(scale_b) >= Per::row_and_k;
TM_CONSTANT bool has_block_scales = has_block_scale_a || has_block_scale_b;
TM_CONSTANT Per scale_a_per = has_block_scale_a ? Per::absent : TM_PER(scale_a);
TM_CONSTANT Per scale_b_per = has_block_scale_b ? Per::absent : TM_PER(scale_b);
TM_CONSTANT Per bias_per = TM_PER(bias);
TM_CONSTANT bool has_element_terms = TM_PER(residual) == Per::element;
TM_CONSTANT bool is_fused = TM_IS_FUSED;

// C gets residues of the integer sums. The bits of the two scales are a `residues::Modulus`.
TM_CONSTANT bool is_modular = EPILOGUE_MODULAR;

// The terms of one element of C. What is absent is never used, and takes no register.
struct EpilogueTerms {
  f32 scale_a;
  f32 scale_b;
  AccumulatorOf<Bias> bias;
  Residual residual;

  // With `function(per, value)` in place of each value that a row or a column shares.
  template <class Function>
  TM_FUNCTION EpilogueTerms map(Function function) const {
    return {function(scale_a_per, scale_a), function(scale_b_per, scale_b),
            function(bias_per, bias), residual};
  }
};

// An element's terms, from those of its row and those of its column.
TM_FUNCTION EpilogueTerms join(EpilogueTerms row, EpilogueTerms col) {
  return {scale_a_per == Per::col ? col.scale_a : row.scale_a,
          scale_b_per == Per::col ? col.scale_b : row.scale_b,
          bias_per == Per::col ? col.bias : row.bias, Residual{}};
}

// The terms that differ from element to element, for `count` neighbours in a row. They
// stay as they were loaded, so that nothing waits for a load before its value is needed.
template <int count>
struct ElementTerms {
  Vector<Residual, count> residual;

  // All the terms of neighbour `i`, given those of its row and column.
  TM_FUNCTION EpilogueTerms complete(int i, EpilogueTerms terms) const {
    if constexpr (has_element_terms) terms.residual = residual.at[i];
    return terms;
  }
};

template <class T, Per per>
struct EpilogueOperand {
  TM_GLOBAL const T* data;
  Strides strides;

  TM_FUNCTION EpilogueOperand from(Index matrix, Index row, Index col) const {
    if constexpr (per == Per::absent) return *this;
    const Index within = per == Per::row   ? row * strides.row
                         : per == Per::col ? col * strides.col
                                           : 0;
    return {data + matrix * strides.batch + within, strides};
  }

  TM_FUNCTION AccumulatorOf<T> of_row(Index row) const {
    return per == Per::row || per == Per::matrix ? widen(*from(0, row, 0).data) : 0;
  }

  TM_FUNCTION AccumulatorOf<T> of_col(Index col) const {
    return per == Per::col ? widen(*from(0, 0, col).data) : 0;
  }
};

// The block scale of one matrix of A or of B. A line is a row of A or a column of B.
template <Per per>
struct BlockScale {
  TM_CONSTANT bool exists = per >= Per::row_and_k;
  TM_CONSTANT bool is_of_a = per == Per::row_and_k || per == Per::row_block_and_k;
  TM_CONSTANT int lines_per_value =
      per == Per::row_and_k || per == Per::col_and_k ? 1 : scale_block_size;

  TM_GLOBAL const f32* data;
  Strides strides;

  // Of the value for the steps of K from `k_block * scale_block_size` on.
  TM_FUNCTION TM_GLOBAL const f32* address(Index line, Index k_block) const {
    const Index index = u64(line) / lines_per_value;
    return data + (is_of_a ? index * strides.row + k_block * strides.col
                           : k_block * strides.row + index * strides.col);
  }

  // Loads that value. It is 1 if the scale is no block scale.
  TM_FUNCTION f32 at(Index line, Index k_block) const {
    if constexpr (!exists) return 1;
    return *address(line, k_block);
  }
};

using BlockScaleA = BlockScale<TM_PER(scale_a)>;
using BlockScaleB = BlockScale<TM_PER(scale_b)>;

// A term with a value for each element. Its rows are whole, aligned vectors of `row_vector`
// elements, or not contiguous if that is 0. With `is_col_major`, its columns are contiguous.
template <class T, bool exists, int row_vector, bool is_col_major>
struct ElementOperand {
  TM_GLOBAL const T* data;
  Strides strides;

  TM_FUNCTION Index row_stride() const { return is_col_major ? 1 : strides.row; }
  TM_FUNCTION Index col_stride() const { return row_vector != 0 ? 1 : strides.col; }

  TM_FUNCTION ElementOperand from(Index matrix, Index row, Index col) const {
    if constexpr (!exists) return *this;
    return {data + matrix * strides.batch + row * row_stride() + col * col_stride(), strides};
  }

  template <int count>
  TM_FUNCTION Vector<T, count> load(Index row, Index col, int inside) const {
    Vector<T, count> values = {};
    TM_GLOBAL const T* first = from(0, row, col).data;
    if constexpr (count <= row_vector) {
      if (inside > 0) values = load_global<count>(first);
    } else if constexpr (exists) {
      TM_UNROLL
      for (int i = 0; i < count; ++i) {
        if (i < inside) values.at[i] = first[i * col_stride()];
      }
    }
    return values;
  }
};

// The loads must follow `wait_for_previous_kernel`, and stay inside C's rows and columns.
struct EpilogueOperands {
  EpilogueOperand<f32, scale_a_per> scale_a;
  EpilogueOperand<f32, scale_b_per> scale_b;
  EpilogueOperand<Bias, bias_per> bias;
  ElementOperand<Residual, has_element_terms, EPILOGUE_residual_row_vector,
                 EPILOGUE_residual_is_col_major>
      residual;

  // Whether `of_elements` loads that many neighbours in a row as one vector.
  TM_FUNCTION static constexpr bool has_row_vectors(int count) {
    return count <= EPILOGUE_residual_row_vector;
  }

  // Whether the kernel should do nothing at all.
  TM_FUNCTION bool is_cancelled() const { return is_modular && bit_cast<u32>(*scale_a.data) == 0; }

  // The same, counted from that element. It loads nothing.
  TM_FUNCTION EpilogueOperands from(Index matrix, Index row, Index col) const {
    return {scale_a.from(matrix, row, col), scale_b.from(matrix, row, col),
            bias.from(matrix, row, col), residual.from(matrix, row, col)};
  }

  // These load nothing, and `from` does not move them. In a grouped product, the weights' `matrix`
  // is the group.
  TM_FUNCTION BlockScaleA block_scale_a(Index matrix) const {
    return {scale_a.data + matrix * scale_a.strides.batch, scale_a.strides};
  }
  TM_FUNCTION BlockScaleB block_scale_b(Index matrix) const {
    return {scale_b.data + matrix * scale_b.strides.batch, scale_b.strides};
  }

  // Loads the terms that a whole row shares.
  TM_FUNCTION EpilogueTerms of_row(Index row) const {
    return {scale_a.of_row(row), scale_b.of_row(row), bias.of_row(row), Residual{}};
  }

  // Loads the terms that differ from column to column.
  TM_FUNCTION EpilogueTerms of_col(Index col) const {
    return {scale_a.of_col(col), scale_b.of_col(col), bias.of_col(col), Residual{}};
  }

  // Loads the terms that differ from element to element, for `count` neighbours in a row, of which
  // the first `inside` are in C. The first one's column in C is a multiple of `count`. The residual
  // may be C itself, so only the value of an element that the warp has yet to store can be used.
  template <int count>
  TM_FUNCTION ElementTerms<count> of_elements(Index row, Index col, int inside) const {
    return {residual.template load<count>(row, col, inside)};
  }

  // Loads the terms of an element's row and column.
  TM_FUNCTION EpilogueTerms of_lines(Index row, Index col) const {
    return join(of_row(row), of_col(col));
  }

  // Loads all of an element's terms.
  TM_FUNCTION EpilogueTerms at(Index row, Index col) const {
    return of_elements<1>(row, col, 1).complete(0, of_lines(row, col));
  }
};

template <class Accumulator, class Output>
struct Epilogue {
  using Value = decltype(Accumulator{} * f32{});  // Integers go on in f32.

  Value alpha;
  Value beta;
  bool reads_c;

  TM_FUNCTION explicit Epilogue(ProductParams params) : reads_c(params.beta.is_zero == 0) {
    read_scalar(params.alpha, alpha);
    read_scalar(params.beta, beta);
  }

  // The value to be rounded, when C is not read.
  TM_FUNCTION Value finish(Accumulator sum, EpilogueTerms terms = {}) const {
    return conclude(alpha * scaled(sum, terms), terms);
  }

  // The value to be rounded, when C is read and holds `old`.
  TM_FUNCTION Value finish(Accumulator sum, Output old, EpilogueTerms terms = {}) const {
    return conclude(multiply_add(beta, widen(old), alpha * scaled(sum, terms)), terms);
  }

  // The value to be rounded, for a product with a gate. That has no beta and no bias.
  TM_FUNCTION Value finish_gated(Accumulator sum, Accumulator gate_sum, EpilogueTerms terms) const {
    const Value factor = activate<Activation::EPILOGUE_ACTIVATION>(alpha * scaled(gate_sum, terms));
    return with_residual(factor * (alpha * scaled(sum, terms)), terms);
  }

  TM_FUNCTION void store(TM_GLOBAL Output* c, Accumulator sum, EpilogueTerms terms = {}) const {
    *c = narrow<Output>(reads_c ? finish(sum, *c, terms) : finish(sum, terms));
  }

 private:
  // The steps before alpha, and those after beta.
  TM_FUNCTION static Value scaled(Accumulator sum, EpilogueTerms terms) {
#if EPILOGUE_MODULAR
    // From -1/4 to 5/4 of the modulus. Through the low bits of 1.5 * 2^23 it needs no conversion.
    const u32 quotient = u32(Index(sum) * bit_cast<i32>(terms.scale_b) >> 32);
    const u32 residue = u32(sum) - quotient * bit_cast<u32>(terms.scale_a);
    return bit_cast<f32>(0x4b400000 + residue) - 0x1.8p23f;
#else
    const Value a = scale_a_per == Per::absent ? 1 : terms.scale_a;
    const Value b = scale_b_per == Per::absent ? 1 : terms.scale_b;
    return scale_a_per == Per::absent && scale_b_per == Per::absent ? Value(sum)
                                                                    : Value(sum) * (a * b);
#endif
  }

  TM_FUNCTION static Value conclude(Value x, EpilogueTerms terms) {
    x = activate<Activation::EPILOGUE_ACTIVATION>(bias_per == Per::absent ? x : x + terms.bias);
    return with_residual(x, terms);
  }

  TM_FUNCTION static Value with_residual(Value x, EpilogueTerms terms) {
    return has_element_terms ? x + widen(terms.residual) : x;
  }
};

// The exact product of integers. Alpha is 1 and nothing is fused. A beta of 1 could overflow, so
// only reduce.cu applies it.
template <>
struct Epilogue<i32, i32> {
  using Value = i32;

  bool reads_c = false;

  TM_FUNCTION explicit Epilogue(ProductParams /*params*/) {}

  TM_FUNCTION i32 finish(i32 sum, EpilogueTerms /*terms*/ = {}) const { return sum; }
  TM_FUNCTION i32 finish(i32 sum, i32 /*old*/, EpilogueTerms /*terms*/ = {}) const { return sum; }
  TM_FUNCTION void store(TM_GLOBAL i32* c, i32 sum, EpilogueTerms /*terms*/ = {}) const {
    *c = sum;
  }
};

}  // namespace tilemul::gpu
