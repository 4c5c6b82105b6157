// Strided, batched matrices that do not own their memory.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tilemul/device.hpp"
#include "tilemul/dtype.hpp"
#include "tilemul/export.h"

namespace tilemul {

/// How quantised weights store their codes and scales. docs/formats.md describes each.
enum class WeightFormat : std::int16_t {
  by_bits,  ///< Integers of `bits` bits, with scales and zeros of the weights' own type.
  uint4_f16,
  uint4_bf16,
  uint4_f32,
  uint8_f16,
  uint8_bf16,
  uint8_f32,
  q4_0,
  q5_0,
  q5_1,
  q8_0,
  q4_k,
  q5_k,
  q6_k,
  mxfp4,
  nvfp4,
  nf4,
  fp8
};

/// "q4_k", "nf4" and so on.
TILEMUL_API std::string_view to_string(WeightFormat format);
TILEMUL_API WeightFormat parse_weight_format(std::string_view name);

/// What a product with quantised weights may make of `a`.
enum class ActivationFormat : std::int16_t {
  unchanged,
  int8,  ///< A CPU quantises it in blocks of 32, if the weights' codes stand for integers.
};

/// "unchanged" or "int8".
TILEMUL_API std::string_view to_string(ActivationFormat format);
TILEMUL_API ActivationFormat parse_activation_format(std::string_view name);

/// Marks a view of weights that `pack` has quantised. Such a view has no strides, and serves as
/// `b`.
struct Quantization {
  std::int16_t bits = 0;   ///< Of a code; 0 in any other view.
  std::int16_t group = 0;  ///< The rows over which a column keeps its scale.
  WeightFormat format = WeightFormat::by_bits;
  ActivationFormat activations = ActivationFormat::unchanged;  ///< The bytes do not depend on it.
  friend constexpr bool operator==(const Quantization&, const Quantization&) = default;
};

/// Element (i, r, c) lies `i * batch_stride + r * row_stride + c * col_stride` elements after
/// `data + byte_offset`. Strides may be negative, and zero in an input.
template <class Void>
struct BasicView {
  DType dtype = DType::f32;
  Device device{};
  Void* data = nullptr;  ///< An address, or a buffer handle on a device that has no addresses.
  std::int64_t byte_offset = 0;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 1;
  std::int64_t batch = 1;  ///< An input with a batch of 1 serves every matrix of the output.
  std::int64_t batch_stride = 0;
  Quantization quantization{};
  bool conjugate = false;  ///< A complex input stands for the conjugates of its elements.

  /// The same elements with rows and columns exchanged.
  constexpr BasicView transposed() const {
    BasicView view = *this;
    std::swap(view.rows, view.cols);
    std::swap(view.row_stride, view.col_stride);
    return view;
  }

  /// The conjugates of the same elements. `transposed().conjugated()` is the adjoint.
  constexpr BasicView conjugated() const {
    BasicView view = *this;
    view.conjugate = !conjugate;
    return view;
  }

  /// `count` such matrices, `stride` elements apart.
  constexpr BasicView batched(std::int64_t count, std::int64_t stride) const {
    BasicView view = *this;
    view.batch = count;
    view.batch_stride = stride;
    return view;
  }

  /// `count` dense matrices, one after the other.
  constexpr BasicView batched(std::int64_t count) const { return batched(count, rows * cols); }

  /// The same view, with `data` belonging to `where`.
  constexpr BasicView on(Device where) const {
    BasicView view = *this;
    view.device = where;
    return view;
  }

  /// A writable view is also a readable one.
  template <class Const,
            std::enable_if_t<std::is_same_v<Const, const void> && !std::is_const_v<Void>, int> = 0>
  constexpr operator BasicView<Const>() const {  // NOLINT(google-explicit-constructor)
    return {dtype,      device,     data,  byte_offset,  rows,         cols,
            row_stride, col_stride, batch, batch_stride, quantization, conjugate};
  }
};

using View = BasicView<void>;
using ConstView = BasicView<const void>;

/// A dense row-major matrix whose type is known at run time.
template <class T>
constexpr auto row_major(DType dtype, T* data, std::int64_t rows, std::int64_t cols) {
  using Result = std::conditional_t<std::is_const_v<T>, ConstView, View>;
  return Result{.dtype = dtype, .data = data, .rows = rows, .cols = cols, .row_stride = cols};
}

/// A dense row-major matrix.
template <class T>
constexpr auto row_major(T* data, std::int64_t rows, std::int64_t cols) {
  return row_major(dtype_of<T>(), data, rows, cols);
}

/// A dense column-major matrix whose type is known at run time.
template <class T>
constexpr auto col_major(DType dtype, T* data, std::int64_t rows, std::int64_t cols) {
  // NOLINTNEXTLINE(readability-suspicious-call-argument): the transpose is row-major
  return row_major(dtype, data, cols, rows).transposed();
}

/// A dense column-major matrix.
template <class T>
constexpr auto col_major(T* data, std::int64_t rows, std::int64_t cols) {
  return col_major(dtype_of<T>(), data, rows, cols);
}

}  // namespace tilemul
