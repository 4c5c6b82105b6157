// Rebuilds each exact sum from its residues by the Chinese remainder theorem, rounds it once,
// undoes the scales, and stores it. Marked tiles are left alone. Constants: PARTS of an element,
// and IN_VECTORS, if C's rows are contiguous and start on 16 bytes.
#include "gpu/device/divide.h"
#include "gpu/device/epilogue.h"
#include "gpu/residues/device/params.h"

namespace tilemul::gpu::residues {

constexpr int moduli = moduli_for(PARTS);

// Only the last two additions round. The first of them is exact unless its sum is above 2^92, where
// the second's error is far below the last place.
TM_FUNCTION f64 rebuilt(f64 (&sums)[limbs], const RebuildParams& p) {
  constexpr f64 rounder = 0x1.8p52;
  const f64 quotient = multiply_add(sums[2], p.reciprocal, rounder) - rounder;
  TM_UNROLL
  for (int limb = 0; limb < limbs; ++limb)
    sums[limb] = multiply_add(-quotient, p.whole[limb], sums[limb]);
  const f64 high = sums[2] + sums[1];
  return high + ((sums[1] - (high - sums[2])) + sums[0]);
}

TM_FUNCTION f64 inverse_of_power(f64 x) {
  return bit_cast<f64>((2046ULL << 52) - bit_cast<u64>(x));
}

}  // namespace tilemul::gpu::residues

using namespace tilemul::gpu;
using namespace tilemul::gpu::residues;

TM_KERNEL(tilemul_rebuild, threads, 4 / PARTS, TM_BUFFER(0, const f16, planes),
          TM_BUFFER(1, const LineScale, of_rows), TM_BUFFER(2, const LineScale, of_cols),
          TM_BUFFER(3, const u8, marks), TM_BUFFER(4, f64, c),
          TM_EPILOGUE_PARAMS(5, RebuildParams, p)) {
  const Place place = TM_PLACE;
  const Division block = divide(place.block_x, p.blocks_n);
  const Index row = Index(block.quotient) * rebuilt_rows + u32(place.thread_index) / 32;
  const Index col = Index(block.remainder) * rebuilt_cols + u32(place.thread_index) % 32 * 2;
  wait_for_previous_kernel();
  allow_next_kernel();
  if (row >= p.sums.m || col >= p.sums.n || (p.sums.lower_triangle != 0 && col > row)) return;
  if (marks[(row >> p.marks.rows_log2) * p.marks.pitch + (col >> p.marks.cols_log2)] != 0) return;

  Vector<f16, 2> loaded[PARTS * moduli];
  planes += row * p.sums.pitch + col;
  TM_UNROLL
  for (int i = 0; i < PARTS * moduli; ++i) loaded[i] = load_global<2>(planes + i * p.plane_stride);
  const int count = int(least<Index>(p.sums.n - col, 2));
  const f64 of_row = inverse_of_power(of_rows[row].scale);
  const Epilogue<f64, f64> epilogue(p.product);
  const EpilogueOperands operands = TM_EPILOGUE_OPERANDS(p);
  c += row * p.product.c.row + col * PARTS * p.product.c.col;

  Vector<f64, 2> results[PARTS] = {};
  TM_UNROLL
  for (int index = 0; index < 2 * PARTS; ++index) {
    const int j = index / PARTS;
    const int part = index % PARTS;
    if (j == count) break;
    f64 sums[limbs] = {};
    TM_UNROLL
    for (int i = 0; i < moduli; ++i) {
      f32 residue = widen(loaded[i].at[j]);
      if constexpr (PARTS == 2) {
        const f32 other = widen(loaded[(PARTS - 1) * moduli + i].at[j]);
        residue = part == 0 ? residue + other : residue - other;
      }
      TM_UNROLL
      for (int limb = 0; limb < limbs; ++limb)
        sums[limb] = multiply_add(f64(residue), p.weights[part][i][limb], sums[limb]);
    }
    const f64 sum = rebuilt(sums, p) * (of_row * inverse_of_power(of_cols[col + j].scale));
    const EpilogueTerms terms = operands.at(row, col + j);
    results[index / 2].at[index % 2] = epilogue.reads_c
                                           ? epilogue.finish(sum, c[index * p.product.c.col], terms)
                                           : epilogue.finish(sum, terms);
  }
  TM_UNROLL
  for (int index = 0; index < 2 * PARTS; ++index) {
    if (index == count * PARTS) break;
    if (!IN_VECTORS || count * PARTS == 1) {
      c[index * p.product.c.col] = results[index / 2].at[index % 2];
    } else if (index % 2 == 0) {
      store_global(c + index, results[index / 2]);
    }
  }
}
