// Packers that decode a quantised B for the tiles.
#pragma once

#include "cpu/kernels/magnitudes.hpp"
#include "cpu/kernels/quantized_decoder.hpp"

namespace tilemul::cpu {

// As `Packer` for B. It transposes the words before it decodes them, while they are still few.
template <class Isa, class Element, Codes format>
class QuantizedPacker {
 public:
  static void run(const Packing& arguments) {
    const Packing p = arguments;  // No store can alias a copy, so it stays in registers.
    std::byte* panel = p.to;
    for (int64_t j = 0, inside = 0; j < p.rows; j += S::lanes, inside += S::lanes) {
      if (inside == p.panel_words) {
        inside = 0;
        panel += p.panel_stride;
      }
      std::byte* to = panel + inside * sizeof(float);
      [[maybe_unused]] const auto huge = decode_columns<false>(p, j, to);
      if constexpr (std::is_same_v<Element, BFloat16>) {
        std::uint32_t any = 0;
        for (int lane = 0; lane < S::lanes; ++lane) any |= huge[lane];
        if (any >> 31 != 0) [[unlikely]]
          decode_columns<true>(p, j, to);
      }
    }
  }

 private:
  using D = Decoder<Isa, Element, format>;
  using S = typename D::S;
  using Vector = typename S::Vector;

  // The columns of half a vector lie in one block.
  static constexpr int half_lanes = S::lanes / 2;
  struct Half {
    const std::byte* block;
    int64_t first_col;
  };

  // A vector's worth, from column j on. Returns their `huge_scales`.
  template <bool any_scale>
  TILEMUL_INLINE static auto decode_columns(const Packing& p, int64_t j, std::byte* to) {
    typename D::Bits huge{};
    Half halves[2] = {half_at(p, j), half_at(p, j + half_lanes < p.rows ? j + half_lanes : j)};
    for (int64_t k = 0; k < p.k; k += QuantizedBlock::k, to += QuantizedBlock::k * p.line_stride) {
      prefetch(p, halves);
      if (!any_scale && p.k - k >= QuantizedBlock::k) {
        decode_block<any_scale>(p, halves, to, QuantizedBlock::k, huge);
      } else {
        decode_block<any_scale>(p, halves, to, S::fit(p.k - k, QuantizedBlock::k), huge);
      }
      for (Half& half : halves) half.block += p.from.col_stride;
    }
    return huge;
  }

  TILEMUL_INLINE static Half half_at(const Packing& p, int64_t col) {
    return {p.from.data + (col & -QuantizedBlock::n) * p.from.row_stride, col % QuantizedBlock::n};
  }

  // The same k of the next columns.
  TILEMUL_INLINE static void prefetch(const Packing& p, const Half (&halves)[2]) {
    constexpr int blocks = S::lanes > QuantizedBlock::n ? 2 : 1;
    for (int i = 0; i < blocks; ++i) {
      const std::byte* ahead = halves[i].block + blocks * QuantizedBlock::n * p.from.row_stride;
      for (int at = 0; at < p.from.col_stride; at += cache_line_bytes) {
        __builtin_prefetch(ahead + at, 0, 2);
      }
    }
  }

  TILEMUL_INLINE static D decoder_at(const Packing& p, const Half (&halves)[2], int k) {
    const auto numbers = [&](const Half& half) __attribute__((always_inline)) {
      return S::template load<Element>(half.block + D::scales_at(k, p.group) +
                                       half.first_col * D::column_bytes);
    };
    const Vector pairs[2] = {numbers(halves[0]), numbers(halves[1])};
    return D(S::template every<0>(pairs), S::template every<1>(pairs));
  }

  template <bool any_scale>
  TILEMUL_INLINE static void decode_block(const Packing& p, const Half (&halves)[2], std::byte* to,
                                          int count, typename D::Bits& huge) {
    const auto exponents = D::exponents();
    for (int line = 0; line < D::lines; ++line) {
      typename D::Bits words[D::line_words];
      for (int word = 0; word < D::line_words; word += S::lanes) {
        typename D::Bits square[S::lanes];
        TILEMUL_UNROLL for (int c = 0; c < S::lanes; ++c) {
          const Half& half = halves[c / half_lanes];
          square[c] =
              D::Words::load(half.block + line * D::line_stride + word * 4 +
                             (half.first_col + c % half_lanes) * QuantizedBlock::line_bytes);
        }
        D::Words::transpose(square);
        TILEMUL_UNROLL for (int c = 0; c < S::lanes; ++c) words[word + c] = square[c];
      }
      for (int quarter = 0; quarter < 4; ++quarter) {
        const D decoder = decoder_at(p, halves, line * D::line_k + quarter * D::line_k / 4);
        huge |= decoder.huge_scales();
        for (int word = quarter; word < D::line_words; word += 4) {
          const int first = line * D::line_k + D::order.k[word][0];
          const typename D::Bits codes[2] = {words[word] | exponents,
                                             words[word] >> 16 | exponents};
          TILEMUL_UNROLL for (int place = 0; place < D::places; ++place) {
            const int k = first + D::order.k[0][place];
            if (count == QuantizedBlock::k || k < count)
              S::store(to + k * p.line_stride,
                       decoder.template value<any_scale>(codes[place / D::half], place % D::half));
          }
        }
      }
    }
  }
};

// For bf16, and the instructions that multiply pairs of neighbours in K.
template <class Words>
class QuantizedPairPacker {
 public:
  // As `Packer` for B. `decode` is the format's packer for tiles of f32, whose values are bf16.
  template <PackKernel decode>
  static void run(const Packing& p) {
    pack(p, decode);
  }

 private:
  using S = typename Words::S;
  using Vector = typename S::Vector;
  using Bits = typename VectorOf<std::uint32_t, S::lanes>::Type;

  static_assert(S::lanes % QuantizedBlock::n == 0);  // `decode` must begin at a block.

  // One block of K at a time, so that the f32 stay in the L1 cache.
  [[gnu::noinline]] static void pack(const Packing& arguments, PackKernel decode) {
    const Packing p = arguments;  // No store can alias a copy, so it stays in registers.
    MagnitudeFinder<Words> finder;
    Bits lines[QuantizedBlock::k];
    for (int64_t j = 0; j < p.rows; j += S::lanes) {
      const int64_t panel = p.panel_words == one_panel ? 0 : j / p.panel_words;
      std::byte* to = p.to + panel * p.panel_stride + (j - panel * p.panel_words) * sizeof(float);
      Matrix from{p.from.data + j * p.from.row_stride, p.from.row_stride, p.from.col_stride};
      for (int64_t k = 0; k < p.k; k += QuantizedBlock::k, from.data += from.col_stride) {
        const int count = S::fit(p.k - k, QuantizedBlock::k);
        decode({from, S::fit(p.rows - j), count, reinterpret_cast<std::byte*>(lines), sizeof(Bits),
                one_panel, 0, p.group});
        if (count % 2 != 0) lines[count] = Bits{};
        for (int i = 0; i < count; i += 2, to += p.line_stride) {
          const auto pairs = reinterpret_cast<Vector>(lines[i] >> 16 | (lines[i + 1] & 0xffff0000));
          finder.see(pairs);
          S::store(to, pairs);
        }
      }
    }
    *p.seen = finder.result();
  }
};

}  // namespace tilemul::cpu
