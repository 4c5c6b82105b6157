// The dot kernel for int8 activations, with AMX's dot products in place of VNNI's. The sums are
// exact, and tile.hpp scales them, so every bit of the result is the same.
//
// A row of A has a word for each step and group. AMX adds up a whole row, so B gets a line for each
// of those words, in which the lanes of the other groups are zeros:
//
//   step 0, group 0   | column 0: b 0 0 0 | column 1: b 0 0 0 | ...
//   step 0, group 1   | column 0: 0 b 0 0 | column 1: 0 b 0 0 | ...
#pragma once

#include "cpu/kernels/blocks_ahead.hpp"
#include "cpu/kernels/int8/tile.hpp"

namespace tilemul::cpu {

template <class Isa, class Dots, int bits, Int8Form form>
class Int8AmxKernel {
 public:
  // For up to `amx_side` rows.
  [[gnu::noinline]] static void run(const Skinny& shared, FieldReader read_fields) {
    const Skinny args = shared;  // No store can alias a copy, so it stays in registers.
    const int64_t blocks = (args.k + QuantizedBlock::k - 1) / QuantizedBlock::k;
    BlocksAhead<Isa> ahead(args);
    typename Tiles::Accumulators acc[amx_side];
    LaneFields fields[2];
    Sums sums[2];
    amx_shape_for_codes(args.m);
    for (int64_t j = 0; j < args.n; j += QuantizedBlock::n) {
      __builtin_memset(acc, 0, args.m * sizeof acc[0]);
      const std::byte* block = args.b.data + j * args.b.col_stride;
      // The vector units scale each block's sums while AMX multiplies the next block.
      for (int64_t r = 0; r <= blocks; ++r, block += args.b.row_stride) {
        std::byte* a = args.a.data + r * sizeof(typename Tiles::Row);
        if (r < blocks) {
          read_fields(block, shared, 1, &fields[r & 1]);
          multiply(args, a, block, ahead.next(), sums[r & 1]);
        }
        if (r > 0) {
          const int64_t last = (r - 1) & 1;
          scale(acc, args.m, {a - sizeof(typename Tiles::Row), args.a.row_stride, &fields[last]},
                sums[last]);
        }
      }
      QuadSums<Isa>::store(acc, shared, j);
    }
    amx_release();
  }

 private:
  using Tiles = Int8Tiles<Isa, Dots, form>;
  using Decoder = ByteDecoder<Isa, bits, form>;
  using Words = Simd<Isa, std::uint32_t>;
  using Bits = typename Words::Vector;
  using Sums = Bits[form.halves][amx_side][Tiles::vectors];

  static_assert(Tiles::vectors * Words::lanes == amx_side && Tiles::vectors == Tiles::width);
  static_assert(form.planes == 1 && form.bias == 0 && !form.has_sub_scales);

  TILEMUL_INLINE static void multiply(const Skinny& args, std::byte* a, const std::byte* block,
                                      const std::byte* ahead, Sums& sums) {
    for (int at = 0; at < args.b.row_stride; at += cache_line_bytes) __builtin_prefetch(ahead + at);
    Bits lines[Int8Block::steps][Int8Block::groups][Tiles::vectors];
    for (int v = 0; v < Tiles::vectors; ++v) {
      const Decoder decoder(block, v * Decoder::cols);
      TILEMUL_UNROLL for (int step = 0; step < Int8Block::steps; ++step) {
        const Bits codes = decoder[step / 2].codes[step % 2];
        TILEMUL_UNROLL for (unsigned g = 0; g < Int8Block::groups; ++g) {
          lines[step][g][v] = Words::lane_numbers() % Int8Block::groups == g ? codes : Bits{};
        }
      }
    }
    constexpr int steps = Int8Block::steps / form.halves;
    constexpr int words = steps * Int8Block::groups;
    for (int half = 0; half < form.halves; ++half) {
      amx_multiply_codes(
          {args.m,
           amx_side,
           words,
           {a + half * words * sizeof(std::uint32_t), args.a.row_stride, 0},
           {reinterpret_cast<std::byte*>(lines[half * steps]), sizeof lines[0][0], 0},
           {reinterpret_cast<std::byte*>(sums[half]), sizeof sums[0][0], 0},
           {}});
    }
  }

  TILEMUL_INLINE static void scale(typename Tiles::Accumulators* acc, int64_t m, Int8Operands x,
                                   const Sums& sums) {
    for (int64_t i = 0; i < m; ++i, x.a += x.a_row_stride) {
      TILEMUL_UNROLL for (int half = 0; half < form.halves; ++half) {
        const Bits row[1][Tiles::width]{{sums[half][i][0], sums[half][i][1]}};
        Tiles::scale_and_add(acc + i, x, 0, half, row);
      }
    }
  }
};

}  // namespace tilemul::cpu
