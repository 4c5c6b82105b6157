// Multiplies quantised rows of A by one decoded block of B, with integer dot products.
//
// A vector's quads are neighbouring columns of the block, and a quad's lanes are its four groups:
//
//   | column 0: group 0, 1, 2, 3 | column 1: group 0, 1, 2, 3 | ...
//
// That is close to how the codes are stored, and needs the same quad of A for every column. Eight
// steps give each lane its group's exact sum, which is then scaled and added to an f32.
#pragma once

#include "cpu/kernels/int8/codes.hpp"
#include "cpu/kernels/int8/dots.hpp"
#include "cpu/kernels/int8/fields.hpp"

namespace tilemul::cpu {

inline constexpr int int8_tile_rows = 4;  // Each plane of a row counts as one.

// What a tile reads beside B's codes.
struct Int8Operands {
  const std::byte* a;  // The first row's `PackedInt8Block`.
  int64_t a_row_stride;
  const LaneFields* fields;
};

template <class Isa, class Dots, Int8Form form>
class Int8Tiles {
  using S = Simd<Isa, float>;
  using Words = Simd<Isa, std::uint32_t>;
  using Vector = typename S::Vector;
  using Bits = typename Words::Vector;

 public:
  static constexpr int vectors = QuantizedBlock::n * Int8Block::groups / S::lanes;  // In a block.
  static constexpr int width = 2;  // The vectors of a tile, which keeps 8 partial sums in flight.
  using Accumulators = Vector[vectors];
  using Decoded = StepPair<Isa>[Int8Block::steps / 2];
  using Row = PackedInt8Block<form.planes>;

  // For m rows and the whole block.
  [[gnu::noinline]] static void add_block(Accumulators* acc, int64_t m, const Int8Operands& first,
                                          const Decoded* codes) {
    Int8Operands x{first.a, first.a_row_stride, first.fields};
    if constexpr (!is_fallback<Isa>) {
      constexpr int rows = int8_tile_rows / form.planes;
      for (; m >= rows; m -= rows) add_rows<rows>(acc, x, codes);
    }
    for (; m > 0; --m) add_rows<1>(acc, x, codes);
  }

  // For the vectors from `first` on. Each has its `Decoded` or its `ByteDecoder` in `codes`.
  template <int rows, class Source>
  TILEMUL_INLINE static void add_tile(Accumulators* acc, const Int8Operands& x, int first,
                                      const Source* codes) {
    constexpr int chains = Int8Block::steps / form.halves / form.chain;
    TILEMUL_UNROLL for (int half = 0; half < form.halves; ++half) {
      Bits sums[rows][width];
      TILEMUL_UNROLL for (int chain = 0; chain < chains; ++chain) {
        Bits partial[rows][form.planes][width];
        multiply(partial, x, codes, half * chains + chain);
        TILEMUL_UNROLL for (int v = 0; v < width; ++v) {
          TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
            Bits wide = widen(partial[i][0][v], x, first + v);
            if constexpr (form.planes == 2) wide += Dots::widen(partial[i][1][v], 4);
            sums[i][v] = chain == 0 ? wide : sums[i][v] + wide;
          }
        }
      }
      scale_and_add(acc, x, first, half, sums);
    }
  }

  // Taking a zero's share off a sum is exact, since both are integers below 2^24.
  template <int rows>
  TILEMUL_INLINE static void scale_and_add(Accumulators* acc, const Int8Operands& x, int first,
                                           int half, const Bits (&sums)[rows][width]) {
    Vector scales[width];
    Vector shifts[width];
    TILEMUL_UNROLL for (int v = 0; v < width; ++v) {
      const int at = (first + v) * S::lanes;
      scales[v] = S::load(reinterpret_cast<const std::byte*>(x.fields->scales[half] + at));
      if constexpr (!form.has_sub_scales)
        shifts[v] = S::load(reinterpret_cast<const std::byte*>(x.fields->shifts[half] + at));
    }
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      const Row& row = row_of(x, i);
      const Vector scale_of_a = Isa::repeat_four(row.scales);
      TILEMUL_UNROLL for (int v = 0; v < width; ++v) {
        Vector term = Words::to_real(sums[i][v]);
        if constexpr (form.has_sub_scales) {
          term *= scales[v];
        } else {
          const Vector sum_of_a = Isa::repeat_four(row.sums[half]);
          if constexpr (form.bias != 0)  // The shifts are for the codes as they are stored.
            term = S::multiply_add(S::broadcast(form.bias), sum_of_a, term);
          term = form.has_offsets ? S::multiply_add(shifts[v], sum_of_a, term * scales[v])
                                  : S::multiply_add(shifts[v], sum_of_a, term) * scales[v];
        }
        acc[i][first + v] = S::multiply_add(term, scale_of_a, acc[i][first + v]);
      }
    }
  }

 private:
  TILEMUL_INLINE static const Row& row_of(const Int8Operands& x, int i) {
    return *reinterpret_cast<const Row*>(x.a + i * x.a_row_stride);
  }

  TILEMUL_INLINE static Bits repeat(const typename Row::Quad& quad) {
    return reinterpret_cast<Bits>(Isa::repeat_four(reinterpret_cast<const float*>(quad)));
  }

  // Moves on to the next rows.
  template <int rows>
  TILEMUL_INLINE static void add_rows(Accumulators*& acc, Int8Operands& x, const Decoded* codes) {
    // A pass has more rows than the processor has streams, so each fetches its next block.
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      TILEMUL_UNROLL for (unsigned at = 0; at < sizeof(Row); at += cache_line_bytes) {
        __builtin_prefetch(x.a + i * x.a_row_stride + sizeof(Row) + at);
      }
    }
    for (int v = 0; v < vectors; v += width) {
      // These are read anew. The compiler would rather copy them to the stack.
      asm volatile("" : "+r"(codes), "+r"(x.fields), "+r"(x.a));
      add_tile<rows>(acc, x, v, codes + v);
    }
    acc += rows;
    x.a += rows * x.a_row_stride;
  }

  template <int rows, class Source>
  TILEMUL_INLINE static void multiply(Bits (&partial)[rows][form.planes][width],
                                      const Int8Operands& x, const Source* codes, int chain) {
    static_assert(form.chain % 2 == 0);
    const int first = chain * form.chain;
    TILEMUL_UNROLL for (int p = first / 2; p < (first + form.chain) / 2; ++p) {
      static_assert(width == 2);
      const StepPair<Isa>& left = codes[0][p];
      const StepPair<Isa>& right = codes[1][p];
      TILEMUL_UNROLL for (int step = 2 * p; step < 2 * p + 2; ++step) {
        const Bits of_b[width]{Words::template held<rows * form.planes>(left.codes[step % 2]),
                               Words::template held<rows * form.planes>(right.codes[step % 2])};
        TILEMUL_UNROLL for (int turn = 0; turn < rows * form.planes; ++turn) {
          const Row& row = row_of(x, turn / form.planes);
          const Bits of_a = repeat(row.codes[turn % form.planes][step]);
          TILEMUL_UNROLL for (int v = 0; v < width; ++v) {
            Bits& sum = partial[turn / form.planes][turn % form.planes][v];
            if (step == first && !form.has_sub_scales) {
              sum = Dots::multiply(of_b[v], of_a);
            } else {
              sum = Dots::multiply_add(of_b[v], of_a,
                                       step == first ? repeat(row.first_partials[chain]) : sum);
            }
          }
        }
      }
    }
  }

  TILEMUL_INLINE static Bits widen(Bits partial, const Int8Operands& x, int vector) {
    if constexpr (form.has_sub_scales) {
      const auto* factors = x.fields->sub_scales[vector * S::lanes];
      return Dots::widen(partial, Words::load(reinterpret_cast<const std::byte*>(factors)));
    } else {
      return Dots::widen(partial, 0);
    }
  }
};

// Adds up each column's quad of accumulators.
template <class Isa>
class QuadSums {
  using S = Simd<Isa, float>;
  using Vector = typename S::Vector;
  static constexpr int cols = S::lanes / Int8Block::groups;
  static constexpr int vectors = QuantizedBlock::n / cols;

 public:
  // For the columns from j on.
  [[gnu::noinline]] static void store(const Vector (*acc)[vectors], const Skinny& args, int64_t j) {
    constexpr int whole = S::lanes < QuantizedBlock::n ? S::lanes : QuantizedBlock::n;
    const Matrix c = args.c;
    const int count = S::fit(args.n - j, QuantizedBlock::n);
    for (int64_t i = 0; i < args.m; ++i) {
      for (int first = 0; first < count; first += S::lanes) {
        Vector four[4];
        TILEMUL_UNROLL for (int v = 0; v < 4; ++v) four[v] = acc[i][(first / cols + v) % vectors];
        const Vector totals = by_column(S::template sum_blocks<4>(four), typename S::Lanes{});
        std::byte* to = c.data + i * c.row_stride + (j + first) * c.col_stride;
        if (count - first >= whole && c.col_stride == sizeof(float)) {
          S::store(to, args.accumulate ? S::load(to, whole) + totals : totals, whole);
          continue;
        }
        for (int col = 0; col < S::fit(count - first); ++col, to += c.col_stride) {
          auto& sum = *reinterpret_cast<float*>(to);
          sum = args.accumulate ? sum + totals[col] : totals[col];
        }
      }
    }
  }

 private:
  // `S::sum_blocks` leaves the sum of quad c of vector v in lane v of quad c.
  template <int... lane>
  TILEMUL_INLINE static Vector by_column(Vector x, std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(x, x, (lane % cols * 4 + lane / cols)...);
  }
};

}  // namespace tilemul::cpu
