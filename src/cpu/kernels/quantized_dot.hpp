// Dot products that decode a quantised B in registers.
#pragma once

#include "cpu/kernels/pack.hpp"
#include "cpu/kernels/quantized_decoder.hpp"

namespace tilemul::cpu {

// Packs rows of A for `QuantizedDotKernel`: whole blocks of f32, by line, then place, then word.
template <class Isa, class Element, Codes format>
void pack_in_code_order(const Packing& p) {
  using D = Decoder<Isa, Element, format>;
  Packer<Widened<Isa, Element>, true>::run(p);
  for (int64_t row = 0; row < p.rows; ++row) {
    auto* line = reinterpret_cast<float*>(p.to + row * p.line_stride);
    const int64_t length = (p.k + QuantizedBlock::k - 1) & -QuantizedBlock::k;
    __builtin_memset(line + p.k, 0, (length - p.k) * sizeof(float));
    for (const float* end = line + length; line != end; line += D::line_k) {
      float plain[D::line_k];
      __builtin_memcpy(plain, line, sizeof plain);
      for (int word = 0; word < D::line_words; ++word) {
        const float* first = plain + D::order.k[word][0];
        TILEMUL_UNROLL for (int place = 0; place < D::places; ++place) {
          line[place * D::line_words + word] = first[D::order.k[0][place]];
        }
      }
    }
  }
}

// As `DotKernel`. Each lane accumulates its own words.
template <class Isa, class Element, Codes format, int rows>
class QuantizedDotKernel {
 public:
  static void run(const Skinny& shared) {
    const Skinny args = shared;  // No store can alias a copy, so it stays in registers.
    const int64_t block_bytes = args.b.row_stride;
    const int64_t blocks = (args.k + QuantizedBlock::k - 1) / QuantizedBlock::k;
    for (int64_t j = 0; j < args.n; j += QuantizedBlock::n) {
      Accumulators acc;
      S::clear(acc);
      const std::byte* block = args.b.data + j * args.b.col_stride;
      for (int64_t r = 0; r < blocks; ++r, block += block_bytes) {
        const std::byte* ahead = block + blocks_ahead * block_bytes;
        if (r + blocks_ahead >= blocks)
          ahead += QuantizedBlock::n * args.b.col_stride - blocks * block_bytes;
        add_block(acc, args, args.a.data + r * QuantizedBlock::k * sizeof(float), block, ahead);
      }
      store(acc, args, j);
    }
  }

  // One sum again, where a value that only the quick way forms may have overflowed.
  [[gnu::noinline]] static float careful_dot(const Skinny& args, int64_t row, int64_t col) {
    Accumulators acc;
    S::clear(acc);
    const int64_t inside = col % QuantizedBlock::n;
    const std::byte* block = args.b.data + (col - inside) * args.b.col_stride;
    std::byte* a = args.a.data + row * args.a.row_stride;
    for (int64_t k = 0; k < args.k; k += QuantizedBlock::k, block += args.b.row_stride) {
      for (int line = 0; line < D::lines; ++line, a += D::line_k * sizeof(float)) {
        add_line<true>(acc, inside, {a, 0, 0},
                       block + line * D::line_stride + inside * QuantizedBlock::line_bytes,
                       LineScales(block, line, args.group), D::exponents());
      }
    }
    return S::sum_lanes(&acc[0][inside - inside % S::sums_at_once])[inside % S::sums_at_once];
  }

 private:
  using D = Decoder<Isa, Element, format>;
  using S = typename D::S;
  using Vector = typename S::Vector;
  using Bits = typename D::Bits;
  using Accumulators = Vector[rows][QuantizedBlock::n];

  // One stream must be prefetched from afar: with 2 KiB, 4 bits take half as long again on Zen 5.
  static constexpr int blocks_ahead = 8192 / D::code_bytes;
  static constexpr int line_vectors = D::line_words / S::lanes;

  // The scales and zeros of one line of each column. Word 4t + j lies in quarter j of its line, so
  // every four lanes want the same four of each.
  class LineScales {
   public:
    TILEMUL_INLINE LineScales(const std::byte* block, int line, int group) {
      TILEMUL_UNROLL for (int e = 0; e < count; e += S::lanes) {
        Vector quarters[4];
        TILEMUL_UNROLL for (int j = 0; j < 4; ++j) {
          const int at = D::scales_at(line * D::line_k + j * D::line_k / 4, group);
          quarters[j] = S::template load<Element>(block + at + e * sizeof(Element));
        }
        S::transpose(quarters);
        TILEMUL_UNROLL for (int i = 0; i < 4; ++i) {
          S::store(reinterpret_cast<std::byte*>(&numbers_[i * count + e]), quarters[i]);
        }
      }
    }

    TILEMUL_INLINE Vector scale(int64_t col) const { return Isa::repeat_four(scales_of(col)); }
    TILEMUL_INLINE Vector zero(int64_t col) const {
      return Isa::repeat_four(scales_of(col) + count);
    }

   private:
    static constexpr int count = 2 * QuantizedBlock::n;

    TILEMUL_INLINE const float* scales_of(int64_t col) const {
      return &numbers_[(col & 1) * 2 * count + (col & ~1) * 2];
    }

    alignas(Vector) float numbers_[4 * count];
  };

  TILEMUL_INLINE static void add_block(Accumulators& acc, const Skinny& args, const std::byte* a,
                                       const std::byte* block, const std::byte* ahead) {
    for (int at = D::code_bytes; at < args.b.row_stride; at += cache_line_bytes)
      __builtin_prefetch(ahead + at);
    if constexpr (S::lanes == 1 << D::bits) {
      if (args.group == D::line_k) return look_up_block(acc, a, args.a.row_stride, block, ahead);
    }
    const Bits exponents = D::exponents();
    for (int line = 0; line < D::lines; ++line, a += D::line_k * sizeof(float)) {
      const LineScales scales(block, line, args.group);
      for (int64_t col = 0; col < QuantizedBlock::n; ++col) {
        const int64_t at = line * D::line_stride + col * QuantizedBlock::line_bytes;
        __builtin_prefetch(ahead + at);
        // A is read anew for each column. The compiler would rather copy it all to the stack.
        S::advance(a, 0);
        add_line(acc, col, {const_cast<std::byte*>(a), args.a.row_stride, 0}, block + at, scales,
                 exponents);
      }
    }
  }

  // Where a line has one scale and a vector holds every code's value, a permutation decodes.
  TILEMUL_INLINE static void look_up_block(Accumulators& acc, const std::byte* a,
                                           int64_t a_row_stride, const std::byte* block,
                                           const std::byte* ahead) {
    constexpr int cols = 4;
    constexpr Vector every_code{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    alignas(Vector) float numbers[QuantizedBlock::n][2];
    S::store(reinterpret_cast<std::byte*>(numbers),
             S::template load<Element>(block + D::code_bytes));
    for (int first = 0; first < QuantizedBlock::n; first += cols) {
      const std::byte* lines = block + first * QuantizedBlock::line_bytes;
      Vector tables[cols];
      Vector tile[rows][cols];
      TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
        __builtin_prefetch(ahead + (first + c) * QuantizedBlock::line_bytes);
        const Vector scale = S::template held<2>(S::broadcast(numbers[first + c][0]));
        tables[c] = D::scaled(every_code - numbers[first + c][1], scale);
        TILEMUL_UNROLL for (int i = 0; i < rows; ++i) tile[i][c] = acc[i][first + c];
      }
      Bits codes[cols];
      TILEMUL_UNROLL for (int place = 0; place < D::places; ++place) {
        Vector of_a[rows];
        TILEMUL_UNROLL for (int i = 0; i < rows; ++i) of_a[i] =
            S::template held<cols>(S::load(a + i * a_row_stride + place * sizeof(Vector)));
        TILEMUL_UNROLL for (int c = 0; c < cols; ++c) {
          move_to_place(codes[c], lines + c * QuantizedBlock::line_bytes, place);
          const Vector of_b = Isa::look_up(tables[c], codes[c]);
          TILEMUL_UNROLL for (int i = 0; i < rows; ++i) tile[i][c] =
              S::multiply_add(of_a[i], of_b, tile[i][c]);
        }
      }
      TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
        TILEMUL_UNROLL for (int c = 0; c < cols; ++c) acc[i][first + c] = tile[i][c];
      }
    }
  }

  // From the place before. The upper half of a word is loaded anew, as in `add_line`.
  TILEMUL_INLINE static void move_to_place(Bits& codes, const std::byte* line, int place) {
    codes = place % D::half != 0 ? codes >> D::bits
                                 : D::Words::template held<2>(D::Words::load(line + place / 2));
  }

  template <bool careful = false>
  TILEMUL_INLINE static void add_line(Accumulators& acc, int64_t col, const Matrix& a,
                                      const std::byte* line, const LineScales& scales,
                                      Bits exponents) {
    // In f32 the sums are scaled, which is less work than scaling the weights.
    constexpr bool scales_last = std::is_same_v<Element, float> && !careful;
    const D decoder(scales_last ? Vector{} : scales.scale(col), scales.zero(col));
    // Four accumulators are in flight, unless the line is too short to repay adding them.
    constexpr int chains = rows == 1 && D::places * line_vectors <= 8 ? 2 : 4 / rows;
    Vector terms[rows][chains];
    TILEMUL_UNROLL for (int part = 0; part < 2 * line_vectors; ++part) {
      // Loading the upper halves from two bytes on beats shifting them, by a tenth on
      // Zen 3. Scales follow the last line, so there are always two more bytes.
      const int v = part / 2;
      const Bits codes = D::Words::load(line + v * sizeof(Vector) + part % 2 * 2) | exponents;
      TILEMUL_UNROLL for (int place = 0; place < D::half; ++place) {
        const Vector of_b = scales_last ? decoder.centered(codes, place)
                                        : decoder.template value<careful>(codes, place);
        const int index = (part % 2 * D::half + place) * line_vectors + v;
        const int step = part * D::half + place;
        TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
          const Vector of_a = S::load(a.data + i * a.row_stride + index * sizeof(Vector));
          Vector& term = terms[i][step % chains];
          term = step < chains ? of_a * of_b : S::multiply_add(of_a, of_b, term);
        }
      }
    }
    TILEMUL_UNROLL for (int i = 0; i < rows; ++i) {
      TILEMUL_UNROLL for (int left = chains / 2; left > 0; left /= 2) {
        TILEMUL_UNROLL for (int c = 0; c < left; ++c) terms[i][c] += terms[i][c + left];
      }
      const Vector term = terms[i][0];
      acc[i][col] =
          scales_last ? S::multiply_add(term, scales.scale(col), acc[i][col]) : acc[i][col] + term;
    }
  }

  TILEMUL_INLINE static void store(const Accumulators& acc, const Skinny& args, int64_t j) {
    for (int i = 0; i < rows; ++i) {
      for (int first = 0; first < QuantizedBlock::n; first += S::sums_at_once) {
        const Vector totals = S::sum_lanes(&acc[i][first]);
        TILEMUL_UNROLL for (int c = 0; c < S::sums_at_once; ++c) {
          const int64_t col = j + first + c;
          if (col >= args.n) break;
          auto& sum = *reinterpret_cast<float*>(args.c.data + i * args.c.row_stride +
                                                col * args.c.col_stride);
          float total = totals[c];
          if constexpr (!std::is_same_v<Element, Float16>) {
            if (!__builtin_isfinite(total)) [[unlikely]]
              total = QuantizedDotKernel<Isa, Element, format, 1>::careful_dot(args, i, col);
          }
          sum = args.accumulate ? sum + total : total;
        }
      }
    }
  }
};

}  // namespace tilemul::cpu
