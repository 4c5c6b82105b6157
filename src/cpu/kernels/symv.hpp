// A symmetric or Hermitian matrix times a vector. Each stored element is read once, for a dot
// product along its row and an axpy along its mirror image.
#pragma once

#include "cpu/kernels/pairs.hpp"

namespace tilemul::cpu {

template <class S, bool complex>
class SymvKernel {
 public:
  static void run(const SymmetricRows& arguments) {
    const SymmetricRows p = arguments;
    int64_t row = p.begin;
    for (; row + symv_rows <= p.end; row += symv_rows) run_strip<symv_rows>(p, row);
    for (; row < p.end; ++row) run_strip<1>(p, row);
  }

 private:
  using Sum = typename S::Sum;
  using Vector = typename S::Vector;
  using Z = Pairs<S>;
  static constexpr int parts = complex ? 2 : 1;

  TILEMUL_INLINE static const std::byte* address(const SymmetricRows& p, int64_t row, int64_t j) {
    return p.a + row * p.row_stride + j * sizeof(Sum);
  }

  template <int rows>  // NOLINTNEXTLINE(readability-function-cognitive-complexity)
  TILEMUL_INLINE static void run_strip(const SymmetricRows& p, int64_t row) {
    Vector dots[(rows * parts + 3) & -4] = {};
    Vector of_x[rows * parts];
    TILEMUL_UNROLL for (int e = 0; e < rows * parts; ++e) of_x[e] =
        S::broadcast(p.x + (row * parts + e) * sizeof(Sum));
    const auto of_first = Z::conjugating(p.conjugates_mirror);
    const auto of_second = p.conjugates_mirror ? typename Z::Signs{} : Z::of_real();

    // y has room for whole vectors, and keeps its other lanes.
    const auto step = [&](int64_t j, int count) __attribute__((always_inline)) {
      const Vector x = S::load(p.x + j * sizeof(Sum), count);
      std::byte* y = p.y + j * sizeof(Sum);
      const Vector old = S::load(y);
      Vector axpy[2] = {S::pad(complex ? Vector{} : old, count), S::pad(Vector{}, count)};
      TILEMUL_UNROLL for (int r = 0; r < rows; ++r) {
        const Vector a = S::template held<2>(S::load(address(p, row + r, j), count));
        TILEMUL_UNROLL for (int e = 0; e < parts; ++e) {
          dots[r * parts + e] = S::multiply_add(a, e == 0 ? x : Z::swapped(x), dots[r * parts + e]);
          axpy[e] = S::multiply_add(a, of_x[r * parts + e], axpy[e]);
        }
      }
      if (complex)
        axpy[0] =
            old + (Z::negated(axpy[0], of_first) + Z::negated(Z::swapped(axpy[1]), of_second));
      S::store(y, count == S::lanes                             ? axpy[0]
                  : S::lane_numbers() < static_cast<Sum>(count) ? axpy[0]
                                                                : old);
    };
    int64_t j = p.lower ? 0 : (row + rows) * parts;
    const int64_t end = (p.lower ? row : p.n) * parts;
    if (const int unaligned = S::fit(end - j, -j & (S::lanes - 1)); unaligned != 0) {
      step(j, unaligned);
      j += unaligned;
    }
    for (; j + S::lanes <= end; j += S::lanes) step(j, S::lanes);
    if (j < end) step(j, static_cast<int>(end - j));

    // The lanes of a complex row hold ar xr and ai xi, and then ar xi and ai xr.
    TILEMUL_UNROLL for (int r = 0; complex && r < rows; ++r) {
      dots[r * parts] = Z::negated(dots[r * parts], Z::conjugating(!p.conjugates));
      dots[r * parts + 1] = Z::negated(dots[r * parts + 1], Z::conjugating(p.conjugates));
    }
    Sum totals[rows * parts];
    TILEMUL_UNROLL for (int e = 0; e < rows * parts; ++e) totals[e] =
        S::sum_lanes(&dots[e - e % S::sums_at_once])[e % S::sums_at_once];
    add_diagonal_block<rows>(p, row, totals);
    __builtin_memcpy(p.dots + row * parts * sizeof(Sum), totals, sizeof totals);
  }

  template <int rows>
  TILEMUL_INLINE static void add_diagonal_block(const SymmetricRows& p, int64_t row, Sum* totals) {
    const Sum* x = reinterpret_cast<const Sum*>(p.x) + row * parts;
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      TILEMUL_UNROLL for (int j = 0; j < rows; ++j) {
        const bool is_stored = i == j || p.lower == (j < i);
        const auto* a = reinterpret_cast<const Sum*>(
            address(p, row + (is_stored ? i : j), (row + (is_stored ? j : i)) * parts));
        TILEMUL_UNROLL for (int e = 0; e < parts; ++e) totals[i * parts + e] +=
            a[0] * x[j * parts + e];
        // A Hermitian matrix's diagonal is real, whatever is stored.
        if (!complex || (i == j && p.conjugates != p.conjugates_mirror)) continue;
        const Sum imaginary = (is_stored ? p.conjugates : p.conjugates_mirror) ? -a[1] : a[1];
        totals[i * parts] -= imaginary * x[j * parts + 1];
        totals[i * parts + 1] += imaginary * x[j * parts];
      }
    }
  }
};

}  // namespace tilemul::cpu
