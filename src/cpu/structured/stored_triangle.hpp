// The stored triangle of a square matrix, and the ways into and out of dense rows for the tiles.
#pragma once

#include <cstdint>

#include "cpu/gemm.hpp"
#include "cpu/plan/plan.hpp"

namespace tilemul::cpu {

struct StoredTriangle {
  Matrix matrix;
  DType dtype;
  bool lower;
  bool conjugate;

  StoredTriangle transposed() const { return {cpu::transposed(matrix), dtype, !lower, conjugate}; }

  // Copies what it has of these rows and columns to `to`, which begins at their corner. Real
  // elements may be followed by up to a vector of zeros, so the rows have `padded_row_bytes`.
  // A unit diagonal may hold any bits, so the diagonal is only moved, which raises no exception.
  void copy(const Kernels& kernels, Range rows, Range cols, const Matrix& to) const;
};

// Copies elements of that type into contiguous rows.
inline PackKernel row_packer(const Kernels& kernels, DType dtype) {
  return is_complex(dtype) ? kernels.complex->pack_a : kernels.in_place.pack_a;
}

// Stores sums as elements of that type. Only a complex one reads the scalars' imaginary parts.
inline void finish_as(const Kernels& kernels, DType dtype, const Finishing& sums,
                      const Scalars& imaginary_parts) {
  if (is_complex(dtype)) return kernels.complex->finish(sums, imaginary_parts);
  kernels.finish[static_cast<int>(dtype)](sums);
}

inline std::int64_t padded_row_bytes(std::int64_t bytes) {
  return padded_stride(bytes + cache_line_bytes);
}

// The rows to copy at a time. Where they cross the diagonal they go element by element, but a
// large matrix needs whole cache lines of each column.
inline std::int64_t strip_height(std::int64_t side) { return side <= 256 ? 8 : 32; }

}  // namespace tilemul::cpu
