// Where the elements of a batch of matrices are. Its shape and format are kept by what holds it.
#pragma once

#include <compare>
#include <cstdint>

namespace tilemul {

// Strides count elements.
struct Operand {
  void* data = nullptr;
  std::int64_t byte_offset = 0;
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 0;
  std::int64_t batch_stride = 0;

  // Element (0, 0) of the first matrix, on a device that has addresses.
  void* address() const { return static_cast<char*>(data) + byte_offset; }

  // From that element on.
  Operand from(std::int64_t batch, std::int64_t row, std::int64_t col,
               std::int64_t element_bytes) const {
    const std::int64_t skipped = batch * batch_stride + row * row_stride + col * col_stride;
    return {data, byte_offset + skipped * element_bytes, row_stride, col_stride, batch_stride};
  }

  Operand transposed() const { return {data, byte_offset, col_stride, row_stride, batch_stride}; }

  friend auto operator<=>(const Operand&, const Operand&) = default;
};

}  // namespace tilemul
