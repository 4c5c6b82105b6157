// Fills an instruction set's tables at compile time, with tiles that fit its registers.
#pragma once

#include "cpu/kernels/dots.hpp"
#include "cpu/kernels/finish.hpp"
#include "cpu/kernels/pack.hpp"
#include "cpu/kernels/rows.hpp"
#include "cpu/kernels/strip.hpp"

namespace tilemul::cpu {

template <class Isa>
class Table {
 public:
  // `Bf16Words` may bring an instruction that multiplies bf16 without widening it.
  template <class Bf16Words = Widened<Isa, BFloat16>>
  static constexpr InstructionSet make(const char* name) {
    return {name,
            {kernels<Widened<Isa, double>>(), kernels<Widened<Isa, float>>(),
             kernels<Widened<Isa, Float16>>(), kernels<Bf16Words>()}};
  }

 private:
  // 32 registers hold 6 x 4 sums, 4 vectors of B and a broadcast of A; 16 hold 6 x 2, 2 and 1.
  // Narrower tiles are taller: two multipliers with a latency of 4 need 8 sums in flight.
  static constexpr int tile_vectors = Isa::registers / 8;
  static constexpr int tile_rows(int vectors) { return vectors == tile_vectors ? 6 : 8; }

  // Tiles that widen B as they go serve products with few rows, and each costs time to compile.
  static constexpr int widening_rows = 4;

  // Three quarters of the registers hold sums: 6 x 4 or 8 x 3 of 32, and 3 x 4 or 4 x 3 of 16.
  static constexpr int dot_rows = Isa::registers / 4;
  static constexpr int dot_cols(int rows) { return rows * 4 <= dot_rows * 3 ? 4 : 3; }

  // Each stream of B takes a register for each row. On Zen 5, 2 streams read memory at 20 GB/s,
  // 4 at 28, 8 at 31 and 16 at 25.
  static constexpr int streams(int rows) {
    const int fit = (Isa::registers - 2) / rows - 1;
    return fit < 8 ? fit : 8;
  }

  template <class Words, class BElement, int vectors = tile_vectors, int rows = max_tile_rows>
  static constexpr void add_strips(TileKernels& tiles) {
    constexpr bool widening = sizeof(BElement) < sizeof(typename Words::S::Sum);
    constexpr int tallest = widening ? widening_rows : tile_rows(vectors);
    tiles.rows[vectors - 1] = tallest;
    if constexpr (rows <= tallest) {
      tiles.strip[vectors - 1][rows - 1] = StripOf<Words, BElement, rows, vectors>::run;
      if constexpr (!widening && Words::depth == 1) {
        tiles.tile[vectors - 1][rows - 1] = StripOf<Words, BElement, rows, vectors>::run_one;
      }
    }
    if constexpr (rows > 1) {
      add_strips<Words, BElement, vectors, rows - 1>(tiles);
    } else if constexpr (vectors > 1) {
      add_strips<Words, BElement, vectors - 1>(tiles);
    }
  }

  template <class Words, class BElement>
  static constexpr TileKernels tile_kernels() {
    using Sum = typename Words::S::Sum;
    TileKernels tiles{};
    tiles.depth = Words::depth;
    tiles.a_is_words = Words::depth * sizeof(typename Words::Input) == sizeof(Sum);
    tiles.vectors = tile_vectors;
    tiles.pack_a = Packer<Words, true>::run;
    tiles.pack_b = Packer<Words, false>::run;
    // Once widened, every type is multiplied by the kernels of its sums' type.
    add_strips<std::conditional_t<Words::depth == 1, Widened<Isa, Sum>, Words>, BElement>(tiles);
    return tiles;
  }

  template <class S, class Input, int rows = dot_rows>
  static constexpr void add_sweeps(Kernels& all) {
    all.dots[rows - 1] = DotsOf<S, Input, rows, dot_cols(rows)>::run;
    if constexpr (rows <= max_scaled_rows)
      all.rows[rows - 1] = RowsOf<S, Input, rows, streams(rows)>::run;
    if constexpr (rows > 1) add_sweeps<S, Input, rows - 1>(all);
  }

  template <class Words>
  static constexpr Kernels kernels() {
    using S = typename Words::S;
    using Input = typename Words::Input;
    Kernels all{};
    all.lanes = S::lanes;
    all.log2_lanes = __builtin_ctz(S::lanes);
    all.sum_bytes = sizeof(typename S::Sum);
    all.packed = tile_kernels<Words, typename S::Sum>();
    all.in_place = tile_kernels<Widened<Isa, Input>, Input>();
    all.dot_rows = dot_rows;
    add_sweeps<S, Input>(all);

    all.finish_as_input = Finisher<S, Input>::run;
    all.finish_as_sum = Finisher<S, typename S::Sum>::run;
    return all;
  }
};

}  // namespace tilemul::cpu
