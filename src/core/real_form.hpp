// A complex product as one real product with four times the multiplications, in one of two ways.
//
// By Van Zee's 1m method, each element of A is two terms, and each of B is expanded into a square.
// The sums are then the parts of C, side by side:
//
//   | ar ai | | br  bi |  =  | cr ci |
//             |-bi  br |
//
// Where A's columns are contiguous, each element is two rows instead. Nothing is expanded, but a
// last pass must combine the four sums:
//
//   | ar | | br bi |  =  | ar br   ar bi |
//   | ai |               | ai br   ai bi |
#pragma once

#include <cstdint>

#include "core/problem.hpp"

namespace tilemul {

// Complex elements as twice as many real columns. Unless the rows are contiguous, only the even
// columns are where the strides say, and each odd one follows its neighbour.
inline Operand with_parts_as_columns(const Operand& x) {
  return {x.data, x.byte_offset, 2 * x.row_stride, x.col_stride, 2 * x.batch_stride};
}

// The 1m product of `p`'s own operands, for a back end that expands B as it reads it. The formats
// say so. B's strides along both sides are those of `with_parts_as_columns`.
Problem with_complex_parts(const Problem& p);

enum class ComplexMethod { expanded_b, parts_as_rows };

// The sizes of a real product whose operands, all but perhaps A, are in a workspace.
class RealForm {
 public:
  RealForm(const Problem& complex, ComplexMethod method) : p_(complex), method_(method) {}

  bool expands_b() const { return method_ == ComplexMethod::expanded_b; }

  std::int64_t m() const { return expands_b() ? p_.m : 2 * p_.m; }
  std::int64_t n() const { return 2 * p_.n; }
  std::int64_t k() const { return expands_b() ? 2 * p_.k : p_.k; }

  bool reads_a_in_place() const { return (expands_b() ? p_.a.col_stride : p_.a.row_stride) == 1; }
  Operand a_in_place() const;

  // The product of these real operands, with no epilogue. It is not canonical.
  Problem bare_product(const Operand& a, const Operand& b, const Operand& sums) const;

 private:
  Problem p_;
  ComplexMethod method_;
};

}  // namespace tilemul
