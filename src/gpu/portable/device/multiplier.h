// Keeps one warp's part of a tile of C in registers, and adds products to it.
//
// `Instruction` multiplies one atom, m x k by k x n, with all lanes of a warp. It has
//   A, B, Accumulators                a lane's share of each matrix
//   load_a(panel, row, k, lane)       and load_b, from the atom that starts there
//   multiply(a, b, accum)             the new sums
//   row(lane, i), col(lane, i)        where a lane's sum i lies in the atom
//   run                               how many consecutive sums lie side by side in a row
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/device/totals.h"

namespace tilemul::gpu {

// The power of two by which an instruction's sums fall short of the product's.
template <class Instruction>
struct AccumulatorScale {
  enum { value = 1 };
};

// Warps take turns with the atoms, so that one row of atoms from each makes a slab of adjacent
// rows. With 2 x 2 warps:
//
//   slab 0   | 0 1 0 1 |
//            | 2 3 2 3 |
//   slab 1   | 0 1 0 1 |
//            | 2 3 2 3 |
template <class Instruction, int block_m, int block_n, int warps_m, int warps_n,
          bool has_totals_in_memory>
class Multiplier {
 public:
  using Accumulator = typename Instruction::Accumulator;
  TM_CONSTANT int slab_rows = warps_m * Instruction::m;
  TM_CONSTANT int slabs = block_m / slab_rows;
  TM_CONSTANT int turn_cols = warps_n * Instruction::n;
  TM_CONSTANT int atom_sums = Instruction::m * Instruction::n / lanes;  // Of a lane.
  TM_CONSTANT int atoms_n = block_n / turn_cols;
  static_assert(slabs * slab_rows == block_m && atoms_n * turn_cols == block_n,
                "the warps must divide the tile into whole atoms");

  TM_FUNCTION Multiplier(u32 warp, int lane)
      : lane_(lane),
        first_row_(warp / warps_n * Instruction::m),
        first_col_(warp % warps_n * Instruction::n) {}

  TM_FUNCTION int lane() const { return lane_; }
  TM_FUNCTION int first_col() const { return first_col_; }

  struct Fragments {
    typename Instruction::A a[slabs];
    typename Instruction::B b[atoms_n];
  };

  template <class PanelA, class PanelB>
  TM_FUNCTION Fragments load(PanelA a, PanelB b, int k) const {
    Fragments loaded;
    TM_UNROLL
    for (int i = 0; i < slabs; ++i) {
      loaded.a[i] = Instruction::load_a(a.from(first_row_, 0), i * slab_rows, k, lane_);
    }
    TM_UNROLL
    for (int j = 0; j < atoms_n; ++j) {
      loaded.b[j] = Instruction::load_b(b.from(first_col_, 0), j * turn_cols, k, lane_);
    }
    return loaded;
  }

  TM_FUNCTION void multiply(TM_LOCAL const Fragments& operands) {
    TM_UNROLL
    for (int i = 0; i < slabs; ++i) {
      TM_UNROLL
      for (int step = 0; step < atoms_n; ++step) {
        const int j = i % 2 == 0 ? step : atoms_n - 1 - step;  // Turning back reuses an operand.
        accum_[i][j] = Instruction::multiply(operands.a[i], operands.b[j], accum_[i][j]);
      }
    }
  }

  using TileTotals = Totals<Accumulator, slabs * atoms_n, atom_sums, has_totals_in_memory>;

  TM_FUNCTION void fold_into(TM_LOCAL TileTotals& totals) {
    TM_UNROLL
    for (int i = 0; i < slabs * atoms_n; ++i) totals.fold(i, accum_[i / atoms_n][i % atoms_n].at);
  }

  TM_FUNCTION void add(TM_LOCAL const TileTotals& totals) {
    TM_UNROLL
    for (int i = 0; i < slabs * atoms_n; ++i) totals.add_to(i, accum_[i / atoms_n][i % atoms_n].at);
  }

  // A block scale for the row and the column of each of a lane's sums. Sums that share a row or a
  // column share the load and its register.
  struct Scales {
    f32 of_row[slabs][atom_sums];
    f32 of_col[atoms_n][atom_sums];
  };

  // `a` and `b` are `TileScale`s, of tile_scale.h.
  template <class ScaleA, class ScaleB>
  TM_FUNCTION Scales load_scales(ScaleA a, ScaleB b, Index k_block) const {
    Scales scales;
    TM_UNROLL
    for (int s = 0; s < atom_sums; ++s) {
      TM_UNROLL
      for (int i = 0; i < slabs; ++i)
        scales.of_row[i][s] = a.at(first_row_ + i * slab_rows, Instruction::row(lane_, s), k_block);
      TM_UNROLL
      for (int j = 0; j < atoms_n; ++j)
        scales.of_col[j][s] = b.at(first_col_ + j * turn_cols, Instruction::col(lane_, s), k_block);
    }
    return scales;
  }

  // Adds the sums, times their scales, to those of `totals`, and starts again from zero.
  TM_FUNCTION void promote(TM_LOCAL const Scales& scales, TM_LOCAL Multiplier& totals) {
    TM_UNROLL
    for (int atom = 0; atom < slabs * atoms_n; ++atom) {
      const int i = atom / atoms_n;
      const int j = atom % atoms_n;
      TM_UNROLL
      for (int s = 0; s < atom_sums; ++s) {
        const Accumulator scale = scales.of_row[i][s] * scales.of_col[j][s];
        totals.accum_[i][j].at[s] =
            multiply_add(accum_[i][j].at[s], scale, totals.accum_[i][j].at[s]);
        accum_[i][j].at[s] = 0;
      }
    }
  }

  // Writes this warp's part of a slab to a row-major array.
  TM_FUNCTION void write_slab(int slab, TM_SHARED Accumulator* to, int pitch) const {
    TM_UNROLL
    for (int j = 0; j < atoms_n; ++j) {
      TM_UNROLL
      for (int i = 0; i < atom_sums; i += run)
        store_shared(to + row_in_slab(i) * pitch + col_of(j, i), run_of(slab, j, i));
    }
  }

  // Gives each of this lane's runs to a `Storer`, row by row.
  template <class Target>
  TM_FUNCTION void store_runs(Target storer) const {
    constexpr int runs_down = 2;  // In an atom, whose runs alternate between two rows.
    TM_UNROLL
    for (int row = 0; row < slabs * runs_down; ++row) {
      const int slab = row / runs_down;
      TM_UNROLL
      for (int j = 0; j < atoms_n; ++j) {
        TM_UNROLL
        for (int i = row % runs_down * run; i < atom_sums; i += runs_down * run)
          storer.store_run(slab * slab_rows + row_in_slab(i), col_of(j, i), run_of(slab, j, i));
      }
    }
  }

 private:
  TM_CONSTANT int run = Instruction::run;

  TM_FUNCTION int row_in_slab(int i) const { return first_row_ + Instruction::row(lane_, i); }
  TM_FUNCTION int col_of(int j, int i) const {
    return first_col_ + j * turn_cols + Instruction::col(lane_, i);
  }

  // The sums from `i` on of atom `j`.
  TM_FUNCTION Vector<Accumulator, run> run_of(int slab, int j, int i) const {
    constexpr Accumulator scale = int(AccumulatorScale<Instruction>::value);
    Vector<Accumulator, run> accum;
    // The zeros that fill a tile turn a sum of -0 into +0. So does this, whatever the tile.
    TM_UNROLL
    for (int r = 0; r < run; ++r) accum.at[r] = accum_[slab][j].at[i + r] * scale + Accumulator(0);
    return accum;
  }

  int lane_;
  int first_row_;
  int first_col_;
  typename Instruction::Accumulators accum_[slabs][atoms_n] = {};
};

}  // namespace tilemul::gpu
