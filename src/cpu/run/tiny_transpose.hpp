// Copies a tiny B into dense rows for the series tiles. Like them it has no masks, which take most
// of the packing kernels' time at this size: its squares are the 16 bytes wide that any processor
// has, and those at an edge move back to overlap their neighbours.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class T>
class TinyTranspose {
 public:
  TILEMUL_INLINE static void run(const Matrix& b, int64_t k, int64_t n, std::byte* to) {
    if (b.row_stride != size || k < side || n < side) return by_elements(b, k, n, to);
    for (int64_t j = 0; j < n - side; j += side) copy_columns(b, k, n, j, to);
    copy_columns(b, k, n, n - side, to);
  }

 private:
  static constexpr int64_t size = sizeof(T);
  static constexpr int side = 16 / size;
  using Vector = typename VectorOf<T, side>::Type;

  TILEMUL_INLINE static void by_elements(const Matrix& b, int64_t k, int64_t n, std::byte* to) {
    for (int64_t p = 0; p < k; ++p) {
      for (int64_t j = 0; j < n; ++j, to += size)
        std::memcpy(to, b.data + p * b.row_stride + j * b.col_stride, size);
    }
  }

  // The `side` from j on.
  TILEMUL_INLINE static void copy_columns(const Matrix& b, int64_t k, int64_t n, int64_t j,
                                          std::byte* to) {
    const auto square_at = [&](int64_t p) __attribute__((always_inline)) {
      Vector square[side];
      TILEMUL_UNROLL for (int i = 0; i < side; ++i) {
        std::memcpy(&square[i], b.data + (j + i) * b.col_stride + p * size, sizeof(Vector));
      }
      transpose(square);
      TILEMUL_UNROLL for (int i = 0; i < side; ++i) {
        std::memcpy(to + ((p + i) * n + j) * size, &square[i], sizeof(Vector));
      }
    };
    for (int64_t p = 0; p < k - side; p += side) square_at(p);
    square_at(k - side);
  }

  TILEMUL_INLINE static void transpose(Vector (&x)[side]) {
    if constexpr (side == 2) {
      const Vector first = x[0];
      x[0] = __builtin_shufflevector(first, x[1], 0, 2);
      x[1] = __builtin_shufflevector(first, x[1], 1, 3);
    } else {
      TILEMUL_UNROLL for (int round = 0; round < 2; ++round) {
        const Vector old[]{x[0], x[1], x[2], x[3]};
        TILEMUL_UNROLL for (int i = 0; i < 2; ++i) {
          x[2 * i] = __builtin_shufflevector(old[i], old[i + 2], 0, 4, 1, 5);
          x[2 * i + 1] = __builtin_shufflevector(old[i], old[i + 2], 2, 6, 3, 7);
        }
      }
    }
  }
};

}  // namespace tilemul::cpu
