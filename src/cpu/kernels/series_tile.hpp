// The register tile of a series. It adds in the microkernel's order, and so gives the same bits.
//
// A tiny product is mostly edge, so this tile has no masks. It takes the narrowest vectors that
// hold a row, and fills them by computing some columns twice:
//
//   n = 6, one vector of 8 lanes, from two halves    | 0 1 2 3   2 3 4 5 |
//   n = 11, half a vector, moved back                | 0 1 2 3   4 5 6 7 | 7 8 9 10 |
//
// Every lane then holds one of the product's own sums, and raises no exception of its own.
#pragma once

#include "cpu/kernels/finish.hpp"
#include "cpu/kernels/series.hpp"
#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

// The primitives for vectors of `bytes`, whose partial loads and stores overlap as drawn above.
template <class Isa, int bytes, bool from_halves>
struct Overlapping {
  static constexpr int vector_bytes = bytes;
  static constexpr bool free_masks = false;
  static constexpr bool quiet_nan_sums = true;  // No lane is padded.

  template <class Vector>
  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return Isa::multiply_add(a, b, sum);
  }

  template <class Vector>
  TILEMUL_INLINE static Vector held(Vector vector) {
    if constexpr (requires { Isa::held(vector); }) return Isa::held(vector);
    return vector;
  }

  template <class T>
  TILEMUL_INLINE static auto load(const T* from, int count) {
    using Vector = typename VectorOf<T, bytes / sizeof(T)>::Type;
    const auto* end = reinterpret_cast<const std::byte*>(from + count);
    if constexpr (from_halves) {
      return reinterpret_cast<Vector>(
          join(read<Half>(from), read<Half>(end - sizeof(Half)), Words{}));
    } else {
      return read<Vector>(end - bytes);
    }
  }

  template <class T, class Vector>
  TILEMUL_INLINE static void store(T* to, Vector vector, int count) {
    auto* end = reinterpret_cast<std::byte*>(to + count);
    if constexpr (from_halves) {
      const Half low = half<0>(reinterpret_cast<Whole>(vector));
      const Half high = half<words / 2>(reinterpret_cast<Whole>(vector));
      __builtin_memcpy(to, &low, sizeof low);
      __builtin_memcpy(end - sizeof high, &high, sizeof high);
    } else {
      __builtin_memcpy(end - bytes, &vector, bytes);
    }
  }

 private:
  // Halves are moved as doubles, since compilers handle a vector of 8 bytes badly.
  static constexpr int words = bytes / sizeof(double);
  using Whole = typename VectorOf<double, words>::Type;
  using Half = std::conditional_t<words == 2, double, typename VectorOf<double, words / 2>::Type>;
  using Words = std::make_integer_sequence<int, words>;

  template <class Value>
  TILEMUL_INLINE static Value read(const void* from) {
    Value value;
    __builtin_memcpy(&value, from, sizeof value);
    return value;
  }

  // GCC 12 would keep a vector of 64 bytes in memory to read its half, and would take a shorter
  // one's by a slow permutation if it were shuffled.
  template <int first>
  TILEMUL_INLINE static Half half(Whole whole) {
    if constexpr (words == 8) {
      return __builtin_shufflevector(whole, whole, first, first + 1, first + 2, first + 3);
    } else {
      return read<Half>(reinterpret_cast<const double*>(&whole) + first);
    }
  }

  template <int... lane>
  TILEMUL_INLINE static Whole join(Half low, Half high,
                                   std::integer_sequence<int, lane...> /*all*/) {
    if constexpr (words == 2) {
      return Whole{low, high};
    } else {
      return __builtin_shufflevector(low, high, lane...);
    }
  }
};

// A row is `whole` vectors of `S` and then one of `Last`, which may be narrower: some processors
// take twice as long for a wide vector. `known_n` and `unrolled_k` are 0 if only the series knows
// them. A is contiguous along an unrolled K.
template <class S, class Last, int rows, int whole, int known_n, int unrolled_k>
class SeriesTile {
 public:
  static int run(const Series& series, const std::byte* a, const std::byte* b, std::byte* c,
                 int64_t tiles) noexcept {
    while (true) {
      run_one(series, a, b, c);
      if (--tiles == 0) [[likely]]
        return 0;
      a += series.step.a;
      b += series.step.b;
      c += series.step.c;
    }
  }

 private:
  using Sum = typename S::Sum;
  using Vector = typename S::Vector;
  static constexpr int vectors = whole + 1;
  static constexpr int whole_bytes = whole * sizeof(Vector);

  // Rows of two cache lines leave the load ports time to fetch a dense batch's later matrices. From
  // memory, f64 16 x 16 then takes three quarters of the time on Zen 5. Narrower tiles only lose.
  static constexpr bool prefetches =
      vectors == 2 && sizeof(typename Last::Vector) == cache_line_bytes;
  static constexpr int lead_bytes = 4096;

  struct Accumulators {
    Vector first[rows][vectors > 1 ? vectors - 1 : 1];  // C++ has no empty arrays.
    typename Last::Vector last[rows][1];
  };

  TILEMUL_INLINE static void run_one(const Series& series, const std::byte* a, const std::byte* b,
                                     std::byte* c) {
    const int last = (known_n != 0 ? known_n : static_cast<int>(series.n)) - whole * S::lanes;
    Accumulators tile;
    S::clear(tile.first);
    Last::clear(tile.last);
    if constexpr (unrolled_k != 0) {
      // With a pointer for each row, GCC needs no register that it would have to save.
      const std::byte* row[rows]{a};
      TILEMUL_UNROLL for (int i = 1; i < rows; ++i)
          S::advance(row[i] = row[i - 1], series.a_row_stride);
      TILEMUL_UNROLL for (int p = 0; p < unrolled_k; ++p) {
        const auto of_a = [&](int i) __attribute__((always_inline)) {
          return row[i] + p * sizeof(Sum);
        };
        step(tile, of_a, b + p * series.b_row_stride, last);
      }
    } else {
      loop_over_k(tile, series, a, b, last);
    }
    const int64_t row_stride = series.c_row_stride;
    if (!series.unscaled) [[unlikely]] {
      if constexpr (whole > 0)
        apply_scalars<S, Sum>(tile.first, series.scalars, c, row_stride, S::lanes);
      apply_scalars<Last, Sum>(tile.last, series.scalars, c + whole_bytes, row_stride, last);
    }
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      TILEMUL_UNROLL for (int v = 0; v < whole; ++v)
          S::store(c + v * sizeof(Vector), tile.first[i][v]);
      Last::store(c + whole_bytes, tile.last[i][0], last);
      S::advance(c, row_stride);
    }
  }

  TILEMUL_INLINE static void loop_over_k(Accumulators& tile, const Series& series,
                                         const std::byte* a, const std::byte* b, int last) {
    // A tall tile has more rows than there are registers for their offsets.
    constexpr int shared = rows <= max_tile_rows ? rows : 4;  // The rows of one pointer.
    const std::byte* first[(rows - 1) / shared + 1]{a};
    TILEMUL_UNROLL for (int i = 1; i * shared < rows; ++i)
        S::advance(first[i] = first[i - 1], shared * series.a_row_stride);
    const auto of_a = [&](int i) __attribute__((always_inline)) {
      return first[i / shared] + i % shared * series.a_row_stride;
    };
    const std::byte* later_a = a + lead_bytes;
    const auto next_step = [&]() __attribute__((always_inline)) {
      if constexpr (prefetches) {
        __builtin_prefetch(later_a);
        later_a += cache_line_bytes;
        __builtin_prefetch(b + lead_bytes);
        __builtin_prefetch(b + lead_bytes + cache_line_bytes);
      }
      step(tile, of_a, b, last);
      TILEMUL_UNROLL for (const std::byte*& row : first) S::advance(row, series.a_col_stride);
      S::advance(b, series.b_row_stride);
    };
    int64_t steps = series.k;
    if constexpr (vectors > 1) {
      // A first step of its own saves copying zeros: up to 5 % on Zen 1.
      next_step();
      while (--steps != 0) next_step();
    } else {
      do next_step();
      while (--steps != 0);
    }
  }

  // Whichever are fewer, A's broadcasts or B's vectors, stay in registers while the others pass.
  // `a(i)` is the address of row i's element.
  template <class RowOfA>
  TILEMUL_INLINE static void step(Accumulators& tile, const RowOfA& a, const std::byte* b,
                                  int last) {
    Vector of_a[rows];
    Vector of_b[vectors];
    typename Last::Vector last_of_b;
    static_assert(rows * vectors <= 32);  // That is more than TILEMUL_UNROLL unrolls.
    _Pragma("GCC unroll 32") for (int turn = 0; turn < rows * vectors; ++turn) {
      const int i = rows < vectors ? turn % rows : turn / vectors;
      const int v = rows < vectors ? turn / rows : turn % vectors;
      if (v == 0) of_a[i] = S::template held<vectors>(S::broadcast(a(i)));
      if (v < whole) {
        if (i == 0) of_b[v] = S::template held<rows>(S::load(b + v * sizeof(Vector)));
        tile.first[i][v] = S::multiply_add(of_a[i], of_b[v], tile.first[i][v]);
      } else {
        if (i == 0) last_of_b = Last::template held<rows>(Last::load(b + whole_bytes, last));
        tile.last[i][0] = Last::multiply_add(narrowed(of_a[i], typename Last::Lanes{}), last_of_b,
                                             tile.last[i][0]);
      }
    }
  }

  template <int... lane>
  TILEMUL_INLINE static auto narrowed(Vector x, std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(x, x, lane...);
  }
};

// Fills the table for one type of element.
template <class Isa, class T>
class SeriesTable {
  static constexpr int least_bytes = 16;
  static constexpr int size = sizeof(T);

  // Three doubles take two short vectors, since joining them would cost as much as it saves.
  static constexpr int vector_bytes(int n) {
    int bytes = least_bytes;
    while (n > 3 && bytes < n * size && bytes < Isa::vector_bytes) bytes *= 2;
    return bytes;
  }

  // Three quarters of the registers may accumulate.
  static constexpr int tallest(int n, int vectors) {
    const int rows = Isa::registers * 3 / 4 / vectors;
    const int most = n > max_tile_rows && Isa::registers > 16 ? max_series_rows : max_tile_rows;
    return rows < most ? rows : most;
  }

  // Tiles of several vectors serve every n that fits them, since moving the last back costs
  // nothing.
  template <int n>
  struct Row {
    static constexpr int bytes = vector_bytes(n);
    static constexpr int whole = (n * size - 1) / bytes;
    static constexpr bool from_halves = n * size < bytes;
    static constexpr int last_bytes = n * size - whole * bytes;
    static constexpr bool ends_in_half =
        whole > 0 && last_bytes <= bytes / 2 && bytes != least_bytes;
    using S = Simd<Overlapping<Isa, bytes, from_halves>, T>;
    using Last = std::conditional_t<ends_in_half, Simd<Overlapping<Isa, bytes / 2, false>, T>, S>;

    template <int unrolled_k, int rows>
    static constexpr void add_heights(SeriesKernel* by_rows) {
      constexpr bool knows_n = unrolled_k != 0 || (whole == 0 && !from_halves);
      by_rows[rows - 1] = SeriesTile < S, Last, rows, whole, knows_n ? n : 0, unrolled_k > ::run;
      if constexpr (rows > 1) add_heights<unrolled_k, rows - 1>(by_rows);
    }
  };

  template <int n, int k = max_unrolled_side>
  static constexpr void add_unrolled(SeriesKernels& all) {
    Row<n>::template add_heights<k, max_unrolled_side>(all.unrolled[n - 1][k - 1]);
    if constexpr (k > 1) add_unrolled<n, k - 1>(all);
  }

  template <int n>
  static constexpr void add_width(SeriesKernels& all) {
    constexpr int vectors = Row<n>::whole + 1;
    if constexpr (n > 1 && vectors <= max_tile_vectors) {
      all.by_cols[n - 1].rows = tallest(n, vectors);
      Row<n>::template add_heights<0, tallest(n, vectors)>(all.by_cols[n - 1].by_rows);
      if constexpr (n <= max_unrolled_side) add_unrolled<n>(all);
    }
  }

  template <int... col>
  static constexpr SeriesKernels widths(std::integer_sequence<int, col...> /*all*/) {
    SeriesKernels all{};
    (add_width<col + 1>(all), ...);
    return all;
  }

 public:
  static constexpr SeriesKernels kernels =
      widths(std::make_integer_sequence<int, max_series_cols>{});
};

}  // namespace tilemul::cpu
