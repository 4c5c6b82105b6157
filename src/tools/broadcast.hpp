// numpy.matmul's shape rules, and their reduction to tilemul's one batch axis.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "core/epilogue.hpp"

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
  std::int64_t byte_offset = 0;
  Quantization quantization{};  // With bits, the batch stride counts bytes.
  bool conjugate = false;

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

// The first matrix of a `b`. A vector is a column.
ConstView first_right_matrix(const Tensor& b);

// The array without its last axes, or without all if it has fewer.
Tensor without_last(Tensor x, int axes);

// The calls that make up a product. Batch axes that continue one another are merged, the longest
// becomes the views' batch, and each index of the others takes a call.
class Calls {
 public:
  static constexpr int most_terms = term::count + 1;

  // `c` has the `ResultShape` of the others. `terms` are the batch axes alone of the
  // epilogue's operands and of the gate, and broadcast to those of `c`.
  Calls(const Tensor& a, const Tensor& b, const Tensor& c, std::span<const Tensor> terms = {});

  std::int64_t count() const { return count_; }

  // Calls `function(a, b, c)` with the views of call `index`.
  template <class Function>
  auto with(std::int64_t index, const Function& function) const {
    if (index == 0) return function(a_, b_, c_);
    return function(moved(a_, 0, index), moved(b_, 1, index), moved(c_, 2, index));
  }

  // A term in call `index`, given its first matrix.
  ConstView term_in(int which, const ConstView& first, std::int64_t index) const {
    const std::int64_t stride = inner_.strides[3 + which];
    return moved(stride == 0 ? first : first.batched(inner_.length, stride), 3 + which, index);
  }

  // About how many multiply-adds and stores all the calls take.
  double work() const {
    return static_cast<double>(count_ * c_.batch * c_.rows * c_.cols) *
           static_cast<double>(a_.cols + 1);
  }

 private:
  struct Axis {
    std::int64_t length;
    std::array<std::int64_t, 3 + most_terms> strides;  // Of a, b, c and the terms.
  };

  void add(Axis axis);

  template <class Void>
  BasicView<Void> moved(BasicView<Void> view, int operand, std::int64_t index) const {
    const int stride_bytes = view.quantization.bits != 0 ? 1 : size_of(view.dtype);
    for (const Axis& axis : outer_) {
      view.byte_offset += index % axis.length * axis.strides[operand] * stride_bytes;
      index /= axis.length;
    }
    return view;
  }

  ConstView a_;
  ConstView b_;
  View c_;
  Axis inner_{1, {}};
  std::vector<Axis> outer_;
  std::int64_t count_ = 1;
};

// The addresses of an array's first byte, and of the one after its last. Both are 0 if it is empty.
std::pair<std::int64_t, std::int64_t> extent_of(const Tensor& x, int element_bytes);

// Whether two arrays may share a byte. Never false when they do.
bool may_overlap(const Tensor& x, const Tensor& y);

}  // namespace tilemul
