#include "api/broadcast.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "core/text.hpp"

namespace tilemul {
namespace {

using std::int64_t;

Shape batch_of(Shape shape) { return shape.first(shape.size() < 2 ? 0 : shape.size() - 2); }

// Batch axes line up at their ends, so they are counted from there.
int64_t length_from_end(Shape batch, std::size_t back) {
  return back < batch.size() ? batch[batch.size() - 1 - back] : 1;
}

int64_t batch_stride_from_end(const Tensor& x, int back) {
  const int axis = x.axes() - 3 - back;
  return axis < 0 || x.shape[axis] == 1 ? 0 : x.stride(axis);
}

// The last axes as a matrix. A vector is a row or a column, and their product has neither axis.
View matrix_of(const Tensor& x, bool has_rows, bool has_cols) {
  View view{.dtype = x.dtype, .device = x.device, .data = x.data, .rows = 1, .cols = 1};
  int axis = x.axes();
  if (has_cols) {
    view.cols = x.shape[--axis];
    view.col_stride = x.stride(axis);
  }
  if (has_rows) view.rows = x.shape[--axis];
  view.row_stride = has_rows ? x.stride(axis) : std::abs(view.col_stride);
  return view;
}

[[noreturn]] void refuse_shapes(Shape a, Shape b, const std::string& cure) {
  refuse("matmul: a has shape ", to_string(a), " and b has shape ", to_string(b), "; ", cure);
}

std::pair<const char*, const char*> extent_of(const Tensor& x) {
  const auto* begin = static_cast<const char*>(x.data);
  const char* end = begin + size_of(x.dtype);
  for (int axis = 0; axis < x.axes(); ++axis) {
    const int64_t reach = (x.shape[axis] - 1) * x.stride(axis) * size_of(x.dtype);
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

}  // namespace

std::string to_string(Shape shape) {
  std::string lengths;
  for (const int64_t length : shape) lengths += concat(lengths.empty() ? "" : ", ", length);
  return concat("(", lengths, shape.size() == 1 ? ",)" : ")");
}

ResultShape::ResultShape(Shape a, Shape b) {
  if (a.empty() || b.empty()) refuse_shapes(a, b, "each needs an axis, so scale with * instead");
  if (std::max(a.size(), b.size()) > lengths_.size()) {
    refuse_shapes(a, b, concat("reshape them to ", lengths_.size(), " axes or fewer"));
  }
  if (a.back() != b[batch_of(b).size()]) refuse_shapes(a, b, "a's columns must equal b's rows");

  axes_ = std::max(batch_of(a).size(), batch_of(b).size());
  for (std::size_t back = 0; back < axes_; ++back) {
    const int64_t in_a = length_from_end(batch_of(a), back);
    const int64_t in_b = length_from_end(batch_of(b), back);
    if (in_a != in_b && in_a != 1 && in_b != 1) {
      refuse_shapes(a, b,
                    concat("batch axes of ", in_a, " and ", in_b, " must be equal, or one 1"));
    }
    lengths_[axes_ - 1 - back] = in_a == 1 ? in_b : in_a;
  }
  if (a.size() > 1) lengths_[axes_++] = a[a.size() - 2];
  if (b.size() > 1) lengths_[axes_++] = b.back();
}

Calls::Calls(const Tensor& a, const Tensor& b, const Tensor& c)
    : a_(matrix_of(a, a.axes() > 1, true)),
      b_(matrix_of(b, true, b.axes() > 1)),
      c_(matrix_of(c, a.axes() > 1, b.axes() > 1)) {
  const int batch_axes = std::max(a.axes(), b.axes()) - 2;
  if (batch_axes <= 0) return;
  if (std::find(c.shape.begin(), c.shape.end(), 0) != c.shape.end()) {
    c_.batch = 0;
    return;
  }
  Axis merged{1, 0, 0, 0};
  for (int back = 0; back < batch_axes; ++back) {
    const int axis = batch_axes - 1 - back;
    const Axis next{c.shape[axis], batch_stride_from_end(a, back), batch_stride_from_end(b, back),
                    c.stride(axis)};
    if (next.length == 1) continue;
    if (next.c == 0) refuse("matmul: out repeats along axis ", axis, "; pass a dense array");
    if (next.a == merged.a * merged.length && next.b == merged.b * merged.length &&
        next.c == merged.c * merged.length) {
      merged.length *= next.length;
    } else {
      add(std::exchange(merged, next));
    }
  }
  add(merged);
}

void Calls::add(Axis axis) {
  if (axis.length > c_.batch) {
    const Axis shorter{c_.batch, a_.batch_stride, b_.batch_stride, c_.batch_stride};
    a_ = a_.batched(axis.length, axis.a);
    b_ = b_.batched(axis.length, axis.b);
    c_ = c_.batched(axis.length, axis.c);
    axis = shorter;
  }
  if (axis.length > 1) outer_.push_back(axis);
  count_ *= axis.length;
}

bool may_overlap(const Tensor& x, const Tensor& y) {
  const auto [x_begin, x_end] = extent_of(x);
  const auto [y_begin, y_end] = extent_of(y);
  return x_begin < y_end && y_begin < x_end;
}

}  // namespace tilemul
