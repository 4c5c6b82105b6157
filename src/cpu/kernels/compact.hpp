// Kernels that read a B in one of the compact formats of core/format.hpp. There are many formats,
// so each has a single dot kernel for any number of rows, and all share the code that packs.
#pragma once

#include "cpu/kernels/blocks_ahead.hpp"
#include "cpu/kernels/compact_decoder.hpp"
#include "cpu/kernels/pack.hpp"

namespace tilemul::cpu {

// What the kernels of every compact format share.
template <class Isa>
class CompactSums {
 public:
  using S = Simd<Isa, float>;
  using Vector = typename S::Vector;

  // The accumulators are in memory, so B is decoded once for all rows.
  static constexpr int most_rows = 8;
  using Accumulators = Vector[most_rows][QuantizedBlock::n];

  // Adds the products of a vector of each place to a column's accumulators.
  TILEMUL_INLINE static void add(Accumulators& acc, int col, const Skinny& args, const std::byte* a,
                                 const Vector (&of_b)[8]) {
    int64_t i = 0;
    do {
      Vector terms[2];
      TILEMUL_UNROLL for (int place = 0; place < 8; ++place) {
        const Vector of_a = S::load(a + sizeof(float) * 16 * place);
        Vector& term = terms[place % 2];
        term = place < 2 ? of_a * of_b[place] : S::multiply_add(of_a, of_b[place], term);
      }
      acc[i][col] += terms[0] + terms[1];
      S::advance(a, args.a.row_stride);
    } while (++i < args.m);
  }

  // The accumulators of the columns from j on, by a decoder that does not round.
  template <class Element>
  [[gnu::noinline]] static void sum_carefully(Accumulators& acc, const Skinny& args, int64_t j,
                                              BlockDecoder decode) {
    __builtin_memset(acc, 0, sizeof acc);
    const std::byte* block = args.b.data + j * args.b.col_stride;
    for (int64_t k = 0; k < args.k; k += QuantizedBlock::k, block += args.b.row_stride) {
      DecodedColumn columns[QuantizedBlock::n];
      decode(block, args.group, columns);
      for (int i = 0; i < QuantizedBlock::n * 16; i += S::lanes) {
        Vector of_b[8];
        for (int place = 0; place < 8; ++place)
          of_b[place] = load_rounded<Element>(&columns[i / 16][16 * place + i % 16]);
        add(acc, i / 16, args, args.a.data + (k + i % 16) * sizeof(float), of_b);
      }
    }
  }

  // A whole dot kernel, and a slow one.
  template <class Element>
  [[gnu::noinline]] static void run_carefully(const Skinny& args, BlockDecoder decode) {
    for (int64_t j = 0; j < args.n; j += QuantizedBlock::n) {
      Accumulators acc;
      sum_carefully<Element>(acc, args, j, decode);
      store(acc, args, j);
    }
  }

  [[gnu::noinline]] static bool is_finite(const Vector (&row)[QuantizedBlock::n]) {
    using Bits = typename Simd<Isa, std::uint32_t>::Vector;
    Bits carries{};  // Only an exponent of all ones carries into the sign.
    for (const Vector& sums : row)
      carries |= (reinterpret_cast<Bits>(sums) & 0x7f800000) + 0x800000;
    std::uint32_t any = 0;
    for (int lane = 0; lane < S::lanes; ++lane) any |= carries[lane];
    return any >> 31 == 0;
  }

  template <class Element>
  TILEMUL_INLINE static Vector load_rounded(const float* from) {
    return round_weights<Isa, Element, true>(S::load(reinterpret_cast<const std::byte*>(from)));
  }

  [[gnu::noinline]] static void store(const Accumulators& acc, const Skinny& args, int64_t j) {
    for (int64_t i = 0; i < args.m; ++i) {
      for (int first = 0; first < QuantizedBlock::n; first += S::sums_at_once) {
        const Vector totals = S::sum_lanes(&acc[i][first]);
        for (int c = 0; c < S::sums_at_once && j + first + c < args.n; ++c) {
          auto& sum = *reinterpret_cast<float*>(args.c.data + i * args.c.row_stride +
                                                (j + first + c) * args.c.col_stride);
          sum = args.accumulate ? sum + totals[c] : totals[c];
        }
      }
    }
  }
};

// As `QuantizedDotKernel`.
template <class Isa, class Element, Codes codes>
class CompactDotKernel {
 public:
  static void run(const Skinny& shared) {
    if constexpr (is_fallback<Isa>) {
      Sums::template run_carefully<Element>(shared, Careful::decode_block);
    } else {
      const Skinny args = shared;  // No store can alias a copy, so it stays in registers.
      BlocksAhead<Isa> ahead(args);
      D decoder(args.group);
      for (int64_t j = 0; j < args.n; j += QuantizedBlock::n) {
        typename Sums::Accumulators acc;
        __builtin_memset(acc, 0, args.m * sizeof acc[0]);
        const std::byte* block = args.b.data + j * args.b.col_stride;
        for (int64_t k = 0; k < args.k; k += QuantizedBlock::k, block += args.b.row_stride) {
          decoder.open(block);
          const std::byte* a = args.a.data + k * sizeof(float);
          args.m == 1 && args.group >= D::least_group_of_one_row
              ? add_block<true>(acc, args, a, decoder, ahead.next())
              : add_block<false>(acc, args, a, decoder, ahead.next());
        }
        if (is_in_doubt(acc, args, decoder)) [[unlikely]]
          Sums::template sum_carefully<Element>(acc, shared, j, Careful::decode_block);
        Sums::store(acc, shared, j);
      }
    }
  }

 private:
  using D = CompactDecoder<Isa, Element, codes>;
  using Careful = CompactDecoder<Isa, float, codes, true>;
  using Sums = CompactSums<Isa>;
  using S = typename D::S;
  using Vector = typename S::Vector;

  template <bool one_row>
  TILEMUL_INLINE static void add_block(typename Sums::Accumulators& acc, const Skinny& args,
                                       const std::byte* a, const D& decoder,
                                       const std::byte* ahead) {
    constexpr int lines = OperandFormat{.codes = codes}.bits() == 8 ? 2 : 1;
    // Each column prefetches its eighth of a block.
    for (int col = 0; col < QuantizedBlock::n;
         ++col, ahead += args.b.row_stride / QuantizedBlock::n) {
      TILEMUL_UNROLL for (int64_t line = 0; line <= lines; ++line)
          __builtin_prefetch(ahead + line * cache_line_bytes);
      if constexpr (one_row) {
        // The compiler would rather copy an A that outnumbers the registers to the stack.
        if (S::lanes < D::place_values) S::advance(a, 0);
        add_column(acc[0][col], a, decoder, col);
      } else {
        for (int first = 0; first < D::place_values; first += S::lanes) {
          Vector of_b[D::places];
          decoder.decode(
              col, first, [&](int place, Vector weights) __attribute__((always_inline)) {
                of_b[place] = weights;
              });
          Sums::add(acc, col, args, a + first * sizeof(float), of_b);
        }
      }
    }
  }

  // With one row, each weight is multiplied as soon as it is decoded.
  TILEMUL_INLINE static void add_column(Vector& sum, const std::byte* a, const D& decoder,
                                        int col) {
    constexpr int chains = D::may_scale_last ? D::part_count : 2;
    Vector terms[chains]{};
    TILEMUL_UNROLL for (int first = 0; first < D::place_values; first += S::lanes) {
      decoder.template decode<true>(
          col, first, [&](int place, Vector of_b) __attribute__((always_inline)) {
            const Vector of_a = S::load(a + sizeof(float) * (D::place_values * place + first));
            Vector& term = terms[D::part_of(place) % chains];
            term = S::multiply_add(of_a, of_b, term);
          });
    }
    if constexpr (D::may_scale_last) {
      Vector total = terms[0] * decoder.scale(col, 0);
      TILEMUL_UNROLL for (int part = 1; part < chains; ++part) {
        total = S::multiply_add(terms[part], decoder.scale(col, part), total);
      }
      sum += total;
    } else {
      sum += terms[0] + terms[1];
    }
  }

  // Whether a short cut may have changed a sum. Terms that are scaled last may overflow before.
  TILEMUL_INLINE static bool is_in_doubt(const typename Sums::Accumulators& acc, const Skinny& args,
                                         D& decoder) {
    if constexpr (D::has_short_cuts) return decoder.met_extreme_scales();
    return D::may_scale_last && args.m == 1 && !Sums::is_finite(acc[0]);
  }
};

template <class Isa, class Element>
class CompactPacker {
 public:
  // Packs rows of A for `CompactDotKernel`: whole blocks of f32, in the order that B is decoded in.
  template <CodeOrder order>
  static void pack_a(const Packing& p) {
    Packer<Widened<Isa, Element>, true>::run(p);
    reorder(p, decoded_rows<order>);
  }

  // As `Packer` for B.
  template <Codes codes>
  static void pack_b(const Packing& p) {
    using D = CompactDecoder<Isa, float, codes, true>;
    decode_panels(p, D::decode_block, decoded_rows<D::order>);
  }

 private:
  using S = Simd<Isa, float>;
  static constexpr int cols = S::lanes > QuantizedBlock::n ? S::lanes : QuantizedBlock::n;

  [[gnu::noinline]] static void reorder(const Packing& p, const DecodedRows& rows) {
    const int64_t length = (p.k + QuantizedBlock::k - 1) & -QuantizedBlock::k;
    for (int64_t row = 0; row < p.rows; ++row) {
      auto* line = reinterpret_cast<float*>(p.to + row * p.line_stride);
      __builtin_memset(line + p.k, 0, (length - p.k) * sizeof(float));
      for (const float* end = line + length; line != end; line += QuantizedBlock::k) {
        DecodedColumn plain;
        __builtin_memcpy(plain, line, sizeof plain);
        for (int i = 0; i < QuantizedBlock::k; ++i) line[i] = plain[rows.k[i]];
      }
    }
  }

  [[gnu::noinline]] static void decode_panels(const Packing& arguments, BlockDecoder decode,
                                              const DecodedRows& rows) {
    const Packing p = arguments;  // No store can alias a copy, so it stays in registers.
    alignas(typename S::Vector) DecodedColumn values[cols];
    for (int64_t j = 0; j < p.rows; j += cols) {
      for (int64_t k = 0; k < p.k; k += QuantizedBlock::k) {
        for (int c = 0; c < cols; c += QuantizedBlock::n) {
          const std::byte* block = p.from.data + (j + c < p.rows ? j + c : j) * p.from.row_stride +
                                   k / QuantizedBlock::k * p.from.col_stride;
          for (int at = 0; at < p.from.col_stride; at += cache_line_bytes)
            __builtin_prefetch(block + cols * p.from.row_stride + at, 0, 2);
          decode(block, p.group, values + c);
        }
        for (int c = 0; c < cols && j + c < p.rows; c += S::lanes) {
          const int64_t panel = p.panel_words == one_panel ? 0 : (j + c) / p.panel_words;
          std::byte* to = p.to + panel * p.panel_stride + k * p.line_stride +
                          (j + c - panel * p.panel_words) * sizeof(float);
          transpose(values + c, rows, to, p.line_stride, p.k - k);
        }
      }
    }
  }

  TILEMUL_INLINE static void transpose(const DecodedColumn* values, const DecodedRows& rows,
                                       std::byte* to, int64_t line_stride, int64_t count) {
    for (int first = 0; first < QuantizedBlock::k; first += S::lanes) {
      typename S::Vector square[S::lanes];
      TILEMUL_UNROLL for (int c = 0; c < S::lanes; ++c) {
        square[c] = CompactSums<Isa>::template load_rounded<Element>(&values[c][first]);
      }
      S::transpose(square);
      TILEMUL_UNROLL for (int i = 0; i < S::lanes; ++i) {
        const int k = rows.k[first + i];
        if (k < count) S::store(to + k * line_stride, square[i]);
      }
    }
  }
};

}  // namespace tilemul::cpu
