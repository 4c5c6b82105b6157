#include "epilogue_array.hpp"

#include <algorithm>
#include <cmath>
#include <string>

#include "tools/types.hpp"

namespace tilemul::python {
namespace {

bool broadcasts(Shape from, Shape to) {
  return from.size() <= to.size() &&
         std::equal(from.rbegin(), from.rend(), to.rbegin(),
                    [](std::int64_t have, std::int64_t want) { return have == 1 || have == want; });
}

// Checks the f64 values on the axes from `axis` on, starting `first` elements into the host array.
void check_fits_f32(const char* name, const Tensor& x, int axis = 0, std::int64_t first = 0) {
  if (axis < x.axes()) {
    for (std::int64_t i = 0; i < x.shape[axis]; ++i)
      check_fits_f32(name, x, axis + 1, first + i * x.stride(axis));
    return;
  }
  const double value = static_cast<const double*>(x.data)[x.byte_offset / 8 + first];
  if (std::isfinite(value) && std::isinf(static_cast<float>(value)))
    refuse("matmul: ", name, " has the value ", value,
           ", which overflows f32; scale an operand instead");
}

// A GPU's values are not checked, since that would wait for it.
Array converted(const char* name, const Array& array, DType dtype) {
  if (array.dtype == DType::f64 && array.device == Device::cpu()) check_fits_f32(name, array);
  return array.library->copy(array, dtype);
}

}  // namespace

EpilogueArray::EpilogueArray(const EpilogueTerm& term, nb::handle object, const Array& a,
                             const Array& b, const Array& c, bool is_grouped)
    : term_(&term), array_(library_of(object).input(object, term.name)) {
  check_together(a, term.name, array_);
  if (is_complex(array_.dtype) && !is_complex(c.dtype)) {
    fail(ErrorCode::unsupported_type, "matmul: ", term.name, " is ", to_string(array_.dtype),
         " but the product is ", to_string(c.dtype), "; apply it to the result instead");
  }
  if (term.per == Per::element) {
    take_as_matrix(a, b, c);
  } else {
    take_as_line_or_blocks(a, b, c, is_grouped);
  }
  const bool follows_c = !term.is_scale && c.dtype != DType::i32;
  if (is_complex(c.dtype) || (follows_c && array_.dtype == c.dtype))
    return;  // The first is refused.
  const DType dtype = follows_c && c.dtype == DType::f64 ? DType::f64 : DType::f32;
  if (array_.dtype != dtype) array_ = converted(term.name, array_, dtype);
}

void EpilogueArray::take_as_line_or_blocks(const Array& a, const Array& b, const Array& c,
                                           bool is_grouped) {
  const std::int64_t m = a.axes() > 1 ? a.shape[a.axes() - 2] : 1;
  const std::int64_t n = b.axes() > 1 ? b.shape.back() : 1;
  const Shape product_batch = c.shape.first(is_grouped ? 0 : std::max({a.axes(), b.axes(), 2}) - 2);
  if (take_as_line(a, {m, n}, product_batch)) return;

  const bool follows_rows = term_->per == Per::row;
  const bool follows_groups = is_grouped && !follows_rows;
  const bool takes_blocks = term_->is_scale && fp8_types.has(a.dtype);
  const TermShape blocks = shape_of(term_->per_block(), m, n, a.shape.back());
  const bool has_blocks =
      term_->is_scale && take_as_blocks(blocks, follows_groups ? b.shape.first(1) : product_batch);
  if (has_blocks && takes_blocks) return;
  const std::string leading = follows_groups ? concat(b.shape[0], ", ") : is_grouped ? "" : "..., ";
  const char* axes = is_grouped ? "" : "..., ";
  refuse("matmul: ", term_->name, " has shape ", to_string(array_.shape),
         " but the product has shape ", to_string(c.shape), "; pass one value, or one for each ",
         follows_rows ? concat("row, with shape (", m, ",) or (", axes, m, ", 1)")
                      : concat("column, with shape (", n, ",) or (", axes, "1, ", n, ")"),
         takes_blocks ? concat(", or block scales, with shape (", leading, blocks.rows, ", ",
                               blocks.cols, ")")
         : has_blocks ? ", since only float8 operands take block scales"
                      : "");
}

bool EpilogueArray::take_as_line(const Array& a, TermShape sides, Shape product_batch) {
  const bool follows_rows = term_->per == Per::row;
  const std::int64_t wanted = follows_rows ? sides.rows : sides.cols;

  // The last two axes are a column or a row, as in NumPy. Failing that, one axis has the values.
  const Shape shape = array_.shape;
  const int axes = array_.axes();
  int value_axis = 0;
  const auto fits = [&](int matrix_axes) {
    batch_axes_ = axes - matrix_axes;
    value_axis = matrix_axes == 2 && follows_rows ? axes - 2 : axes - 1;
    const bool is_line = matrix_axes < 2 || shape[axes - (follows_rows ? 1 : 2)] == 1;
    const std::int64_t length = axes == 0 ? 1 : shape[value_axis];
    return is_line && (length == 1 || length == wanted) && broadcasts(batch().shape, product_batch);
  };
  if (!fits(std::min(axes, 2)) &&
      !(follows_rows && std::ranges::equal(shape, without_last(a, 1).shape) && fits(1)))
    return false;
  const bool varies = axes != 0 && shape[value_axis] != 1;
  if (varies) (follows_rows ? row_axis_ : col_axis_) = value_axis;
  if (varies || !term_->is_scale) (follows_rows ? rows_ : cols_) = wanted;
  return true;
}

bool EpilogueArray::take_as_blocks(TermShape blocks, Shape product_batch) {
  if (array_.axes() < 2) return false;
  batch_axes_ = array_.axes() - 2;
  rows_ = array_.shape[row_axis_ = batch_axes_];
  cols_ = array_.shape[col_axis_ = batch_axes_ + 1];
  return TermShape{rows_, cols_} == blocks && broadcasts(batch().shape, product_batch);
}

// Where an operand is a vector, the result lacks its axis.
void EpilogueArray::take_as_matrix(const Array& a, const Array& b, const Array& c) {
  if (!std::ranges::equal(array_.shape, c.shape)) {
    refuse("matmul: ", term_->name, " has shape ", to_string(array_.shape),
           "; it must have the product's, ", to_string(c.shape));
  }
  batch_axes_ = c.axes();
  if (b.axes() > 1) cols_ = c.shape[col_axis_ = --batch_axes_];
  if (a.axes() > 1) rows_ = c.shape[row_axis_ = --batch_axes_];
}

Tensor EpilogueArray::batch() const { return without_last(array_, array_.axes() - batch_axes_); }

ConstView EpilogueArray::first_matrix() const {
  return {.dtype = array_.dtype,
          .device = array_.device,
          .data = array_.data,
          .byte_offset = array_.byte_offset,
          .rows = rows_,
          .cols = cols_,
          .row_stride = row_axis_ < 0 ? 0 : array_.stride(row_axis_),
          .col_stride = col_axis_ < 0 ? 0 : array_.stride(col_axis_)};
}

}  // namespace tilemul::python
