// The dot kernel for an A that has been quantised to int8. It decodes a block of B once for all its
// rows, so it needs no packed B at any M. A row's sums are the same however many rows there are.
#pragma once

#include "cpu/kernels/blocks_ahead.hpp"
#include "cpu/kernels/int8/amx_kernel.hpp"
#include "cpu/kernels/int8/pack_a.hpp"
#include "cpu/kernels/int8/tile.hpp"

namespace tilemul::cpu {

// The rows of a pass share the decoding, which costs as much as one or two of them.
inline constexpr int int8_dot_rows = 32;
static_assert(int8_dot_rows <= amx_side);

template <class Isa, class Dots, int bits, Int8Form form>
class Int8DotKernel {
 public:
  [[gnu::noinline]] static void run(const Skinny& shared, FieldReader read_fields) {
    const Skinny args = shared;  // No store can alias a copy, so it stays in registers.
    const int64_t blocks = (args.k + QuantizedBlock::k - 1) / QuantizedBlock::k;
    BlocksAhead<Isa> ahead(args);
    typename Tiles::Accumulators acc[int8_dot_rows];
    LaneFields fields[fields_at_once];
    for (int64_t j = 0; j < args.n; j += QuantizedBlock::n) {
      __builtin_memset(acc, 0, args.m * sizeof acc[0]);
      const std::byte* block = args.b.data + j * args.b.col_stride;
      for (int64_t r = 0; r < blocks; ++r, block += args.b.row_stride) {
        const int64_t turn = r & (fields_at_once - 1);
        if (turn == 0) read_fields(block, shared, S::fit(blocks - r, fields_at_once), fields);
        const Int8Operands x{args.a.data + r * sizeof(typename Tiles::Row), args.a.row_stride,
                             &fields[turn]};
        add_block(acc, args, x, block, ahead.next());
      }
      QuadSums<Isa>::store(acc, shared, j);
    }
  }

 private:
  static constexpr int fields_at_once = 4;  // The blocks that share the cost of a call.

  using S = Simd<Isa, float>;
  using Tiles = Int8Tiles<Isa, Dots, form>;
  using Decoder = ByteDecoder<Isa, bits, form>;

  TILEMUL_INLINE static void add_block(typename Tiles::Accumulators* acc, const Skinny& args,
                                       Int8Operands x, const std::byte* block,
                                       const std::byte* ahead) {
    // Each vector prefetches its share of a block, whose fields take about 2 bits a weight at most.
    const auto decoder = [&](int v) __attribute__((always_inline)) {
      const std::byte* share = ahead + v * (args.b.row_stride / Tiles::vectors);
      TILEMUL_UNROLL for (int at = 0; at < Decoder::cols * (bits + 2) * QuantizedBlock::k / 8;
                          at += cache_line_bytes) __builtin_prefetch(share + at);
      return Decoder(block, v * Decoder::cols);
    };
    if (!is_fallback<Isa> && args.m == 1) {  // The codes need not leave the registers.
      for (int first = 0; first < Tiles::vectors; first += Tiles::width) {
        const Decoder decoders[Tiles::width]{decoder(first), decoder(first + 1)};
        S::advance(x.a, 0);  // The compiler would rather copy A to the stack than read it anew.
        Tiles::template add_tile<1>(acc, x, first, decoders);
      }
      return;
    }
    typename Tiles::Decoded codes[Tiles::vectors];
    for (int v = 0; v < Tiles::vectors; ++v) {
      const Decoder steps = decoder(v);
      TILEMUL_UNROLL for (int p = 0; p < Int8Block::steps / 2; ++p) codes[v][p] = steps[p];
    }
    Tiles::add_block(acc, args.m, {x.a, x.a_row_stride, x.fields}, codes);
  }
};

// The kernels for one format. One that has groups of 16 and longer ones has two of each.
template <class Isa, class Dots, class Element, Codes codes>
class Int8Kernels {
  static constexpr CodeFormat format = OperandFormat{.codes = codes}.code_format();

  static constexpr Int8Form least = int8_form<Dots>(format, format.least_group);
  static constexpr Int8Form most = int8_form<Dots>(format, format.most_group);

 public:
  static constexpr int a_block_bytes = sizeof(PackedInt8Block<most.planes>);

  static void pack_a(const Packing& p) {
    constexpr PackKernel widen = Packer<Widened<Isa, Element>, true>::run;
    p.group < activation_group ? Int8Packer<Isa>::template run<for_a(least)>(p, widen)
                               : Int8Packer<Isa>::template run<for_a(most)>(p, widen);
  }

  template <template <class, class, int, Int8Form> class Kernel>
  static void dot(const Skinny& args) {
    args.group < activation_group ? Kernel<Isa, Dots, format.bits, least>::run(args, reader)
                                  : Kernel<Isa, Dots, format.bits, most>::run(args, reader);
  }

 private:
  // Without what A's layout does not depend on, so that formats share their packers.
  static consteval Int8Form for_a(Int8Form form) {
    return form.has_sub_scales ? form : Int8Form{form.order, form.halves, form.planes};
  }

  static constexpr FieldReader reader = [] {
    if constexpr (least.has_sub_scales) {
      return LaneFieldReader<Isa>::template read_sub_scales<codes>;
    } else if constexpr (format.is_compact()) {
      return LaneFieldReader<Isa>::template read_compact<codes>;
    } else {
      return LaneFieldReader<Isa>::template read_pairs<Element, codes>;
    }
  }();
};

}  // namespace tilemul::cpu
