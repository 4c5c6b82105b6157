#include "core/real_form.hpp"

namespace tilemul {

Problem with_complex_parts(const Problem& p) {
  Problem real = RealForm(p, ComplexMethod::expanded_b)
                     .bare_product(with_parts_as_columns(p.a), p.b, with_parts_as_columns(p.c));
  real.b.batch_stride *= 2;
  real.a_format.complex_parts = real.b_format.complex_parts = true;
  real.a_format.conjugate = p.a_format.conjugate;
  real.b_format.conjugate = p.b_format.conjugate;
  real.swapped = p.swapped;
  real.epilogue = p.epilogue;
  real.epilogue.triangle.parts = 2;
  return real;
}

Operand RealForm::a_in_place() const {
  return expands_b() ? with_parts_as_columns(p_.a)
                     : with_parts_as_columns(p_.a.transposed()).transposed();
}

Problem RealForm::bare_product(const Operand& a, const Operand& b, const Operand& sums) const {
  const DType type = part_type(p_.output);
  return {.m = m(),
          .n = n(),
          .k = k(),
          .batch = p_.batch,
          .a = a,
          .b = b,
          .c = sums,
          .a_format = {type},
          .b_format = {type},
          .output = type,
          .has_handles = p_.has_handles};
}

}  // namespace tilemul
