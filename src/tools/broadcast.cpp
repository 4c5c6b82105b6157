#include "tools/broadcast.hpp"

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

int64_t stride_from_end(const Tensor& x, int back) {
  const int axis = x.axes() - 1 - back;
  return axis < 0 || x.shape[axis] == 1 ? 0 : x.stride(axis);
}

// The last axes as a matrix. A vector is a row or a column, and their product has neither axis.
View matrix_of(const Tensor& x, bool has_rows, bool has_cols) {
  View view{.dtype = x.dtype,
            .device = x.device,
            .data = x.data,
            .byte_offset = x.byte_offset,
            .rows = 1,
            .cols = 1,
            .quantization = x.quantization,
            .conjugate = x.conjugate};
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

// Whether each axis steps over all that those with smaller strides span, as in any slice of a dense
// array. Then no two elements share a place.
bool axes_nest(const Tensor& x) {
  std::vector<std::pair<int64_t, int64_t>> axes;  // Stride and length.
  for (int axis = 0; axis < x.axes(); ++axis) {
    if (x.shape[axis] > 1) axes.emplace_back(std::abs(x.stride(axis)), x.shape[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t span = 0;
  for (const auto& [stride, length] : axes) {
    if (stride <= span) return false;
    span += (length - 1) * stride;
  }
  return true;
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

ConstView first_right_matrix(const Tensor& b) { return matrix_of(b, true, b.axes() > 1); }

Tensor without_last(Tensor x, int axes) {
  x.shape = x.shape.first(std::max(x.axes() - axes, 0));
  return x;
}

Calls::Calls(const Tensor& a, const Tensor& b, const Tensor& c, std::span<const Tensor> terms)
    : a_(matrix_of(a, a.axes() > 1, true)),
      b_(matrix_of(b, true, b.axes() > 1)),
      c_(matrix_of(c, a.axes() > 1, b.axes() > 1)) {
  const int batch_axes = std::max(a.axes(), b.axes()) - 2;
  if (batch_axes <= 0) return;
  if (std::find(c.shape.begin(), c.shape.end(), 0) != c.shape.end()) {
    c_.batch = 0;
    return;
  }
  Axis merged{1, {}};
  for (int back = 0; back < batch_axes; ++back) {
    const int axis = batch_axes - 1 - back;
    if (c.shape[axis] == 1) continue;
    if (c.stride(axis) == 0)
      refuse("matmul: out repeats along axis ", axis, "; pass a dense array");
    Axis next{c.shape[axis],
              {stride_from_end(a, 2 + back), stride_from_end(b, 2 + back), c.stride(axis)}};
    for (std::size_t i = 0; i < terms.size(); ++i) {
      next.strides[3 + i] = stride_from_end(terms[i], back);
    }
    const auto continues = [&](int64_t outer, int64_t inner) {
      return outer == inner * merged.length;
    };
    if (std::equal(next.strides.begin(), next.strides.end(), merged.strides.begin(), continues)) {
      merged.length *= next.length;
    } else {
      add(std::exchange(merged, next));
    }
  }
  add(merged);
  // Each call checks only its own part.
  if (count_ > 1 && !axes_nest(c))
    refuse("matmul: out's axes interleave, so it may overlap itself; pass a dense array");
  if (inner_.strides[1] != 0) b_ = b_.batched(inner_.length, inner_.strides[1]);
  a_ = a_.batched(inner_.length, inner_.strides[0]);
  c_ = c_.batched(inner_.length, inner_.strides[2]);
}

void Calls::add(Axis axis) {
  if (axis.length > inner_.length) std::swap(axis, inner_);
  if (axis.length > 1) outer_.push_back(axis);
  count_ *= axis.length;
}

std::pair<int64_t, int64_t> extent_of(const Tensor& x, int element_bytes) {
  int64_t begin = reinterpret_cast<std::intptr_t>(x.data) + x.byte_offset;
  int64_t end = begin + element_bytes;
  for (int axis = 0; axis < x.axes(); ++axis) {
    if (x.shape[axis] == 0) return {0, 0};
    const int64_t reach = (x.shape[axis] - 1) * x.stride(axis) * element_bytes;
    (reach < 0 ? begin : end) += reach;
  }
  return {begin, end};
}

bool may_overlap(const Tensor& x, const Tensor& y) {
  if (x.device.backend == Backend::metal && x.data != y.data) return false;
  const auto [x_begin, x_end] = extent_of(x, size_of(x.dtype));
  const auto [y_begin, y_end] = extent_of(y, size_of(y.dtype));
  return x_begin < y_end && y_begin < x_end;
}

}  // namespace tilemul
