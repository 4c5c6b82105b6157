// numpy.matmul's shape rules, and their reduction to tilemul's one batch axis.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tilemul/view.hpp"

namespace tilemul {

using Shape = std::span<const std::int64_t>;

// An array with any number of axes. It owns neither its elements nor its shape and strides.
struct Tensor {
  DType dtype = DType::f32;
  Device device{};
  void* data = nullptr;
  Shape shape{};
  const std::int64_t* strides = nullptr;
  int stride_shift = 0;  // 0 if `strides` counts elements, log2 of their size if it counts bytes.

  int axes() const { return static_cast<int>(shape.size()); }
  std::int64_t stride(int axis) const { return strides[axis] >> stride_shift; }
};

// "(2, 3)", as Python prints it.
std::string to_string(Shape shape);

// The shape of `a @ b`. Refuses operands that do not fit.
class ResultShape {
 public:
  ResultShape(Shape a, Shape b);
  Shape shape() const { return {lengths_.data(), axes_}; }

 private:
  std::array<std::int64_t, 64> lengths_;  // NumPy's most axes.
  std::size_t axes_;
};

// The calls that make up a product. Batch axes that continue one another are merged, the longest
// becomes the views' batch, and each index of the others takes a call.
class Calls {
 public:
  // `c` has the `ResultShape` of the others.
  Calls(const Tensor& a, const Tensor& b, const Tensor& c);

  std::int64_t count() const { return count_; }

  // Calls `function(a, b, c)` with the views of call `index`.
  template <class Function>
  auto with(std::int64_t index, Function function) const {
    if (index == 0) return function(a_, b_, c_);
    ConstView a = a_;
    ConstView b = b_;
    View c = c_;
    for (const Axis& axis : outer_) {
      const std::int64_t position = index % axis.length;
      index /= axis.length;
      a.byte_offset += position * axis.a * size_of(a.dtype);
      b.byte_offset += position * axis.b * size_of(b.dtype);
      c.byte_offset += position * axis.c * size_of(c.dtype);
    }
    return function(a, b, c);
  }

  // About how many multiply-adds and stores all the calls take.
  double work() const {
    return static_cast<double>(count_ * c_.batch * c_.rows * c_.cols) *
           static_cast<double>(a_.cols + 1);
  }

 private:
  struct Axis {
    std::int64_t length;
    std::int64_t a, b, c;  // Strides.
  };

  void add(Axis axis);

  ConstView a_;
  ConstView b_;
  View c_;
  std::vector<Axis> outer_;
  std::int64_t count_ = 1;
};

// Whether two arrays may share a byte. Never false when they do.
bool may_overlap(const Tensor& x, const Tensor& y);

}  // namespace tilemul
