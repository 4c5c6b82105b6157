// One row of A times a B that runs along n: B's rows are scaled and added to the sums.
#pragma once

#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class S, class BElement>
class RowsOf {
 public:
  static void run(const Sweep& arguments) {
    const Sweep sweep = arguments;  // Stores of sums cannot change a copy.
    for (int64_t j = 0; j < sweep.n && !sweep.accumulate; j += S::lanes) {
      S::store(sweep.sums.data + j * sizeof(Sum), Vector{});
    }
    // Each stream goes through its own stretch of k, so that it reads one long run of memory.
    const int64_t stretch = sweep.k / streams;
    for (int64_t p = 0; p < stretch; ++p) add_rows<streams>(sweep, p, stretch);
    for (int64_t p = stretch * streams; p < sweep.k; ++p) add_rows<1>(sweep, p, 0);
  }

 private:
  using Sum = typename S::Sum;
  using Vector = typename S::Vector;

  // On Zen 5, 2 streams read memory at 20 GB/s, 4 at 28, 8 at 31 and 16 at 25.
  static constexpr int streams = 8;

  template <int count>
  TILEMUL_INLINE static void add_rows(const Sweep& sweep, int64_t first, int64_t apart) {
    Vector scales[count];
    TILEMUL_UNROLL for (int i = 0; i < count; ++i) {
      scales[i] = S::broadcast(sweep.a.data + (first + i * apart) * sweep.a.col_stride);
    }
    const std::byte* b = sweep.b.data + first * sweep.b.row_stride;
    const int64_t b_apart = apart * sweep.b.row_stride;
    std::byte* sums = sweep.sums.data;
    int64_t left = sweep.n;
    for (; left >= S::lanes; left -= S::lanes) {
      add_vectors(scales, b, b_apart, sums, S::lanes);
      b += S::lanes * sizeof(BElement);
      sums += sizeof(Vector);
    }
    if (left > 0) add_vectors(scales, b, b_apart, sums, static_cast<int>(left));
  }

  // The old sums come last, so that short rows do not wait for one another.
  template <int count>
  TILEMUL_INLINE static void add_vectors(const Vector (&scales)[count], const std::byte* b,
                                         int64_t b_apart, std::byte* sums, int elements) {
    Vector terms = scales[0] * S::template load<BElement>(b, elements);
    TILEMUL_UNROLL for (int i = 1; i < count; ++i) {
      terms =
          S::multiply_add(scales[i], S::template load<BElement>(b + i * b_apart, elements), terms);
    }
    S::store(sums, S::load(sums) + terms);
  }
};

}  // namespace tilemul::cpu
