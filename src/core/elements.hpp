// Reads and writes single elements of host views. For set-up and checking, not for kernels.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilemul/view.hpp"

namespace tilemul {

// The element at `address`, which may be unaligned. These two take real types.
double load_element(DType dtype, const void* address);

// Rounds once, to nearest even. Integers saturate; e4m3, which has no infinity, overflows to NaN.
void store_element(DType dtype, void* address, double value);

template <class Void>
Void* element_address(const BasicView<Void>& view, std::int64_t batch, std::int64_t row,
                      std::int64_t col) {
  using Byte = std::conditional_t<std::is_const_v<Void>, const std::byte, std::byte>;
  const std::int64_t index = (view.batch == 1 ? 0 : batch * view.batch_stride) +
                             row * view.row_stride + col * view.col_stride;
  return static_cast<Byte*>(view.data) + (view.byte_offset + index * size_of(view.dtype));
}

inline double element(const ConstView& view, std::int64_t batch, std::int64_t row,
                      std::int64_t col) {
  return load_element(view.dtype, element_address(view, batch, row, col));
}

// The real parts of a complex view's stored elements, or with 1 the imaginary ones.
template <class Void>
BasicView<Void> part_of(BasicView<Void> view, int part) {
  view.dtype = part_type(view.dtype);
  view.byte_offset += part * size_of(view.dtype);
  view.row_stride *= 2;
  view.col_stride *= 2;
  view.batch_stride *= 2;
  view.conjugate = false;
  return view;
}

// Copies the stored elements between host views of one shape and type.
void copy_elements(const ConstView& from, const View& to);

}  // namespace tilemul
