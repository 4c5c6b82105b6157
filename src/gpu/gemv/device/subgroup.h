// What a subgroup of 32 threads does with a step: 128 of K, for PANELS quantised blocks of 8
// columns.
//
//   ROWS        of A, or more: then its last row is repeated
//   ALIGNED_A   whether A's rows can be read four elements at a time
//   USES_MMA    whether NVIDIA's tensor cores multiply, in place of FMA
#pragma once

#include "gpu/device/dialect.h"
#include "gpu/gemv/device/weights.h"
#if USES_MMA
#include "gpu/device/dialect/cuda_mma.h"
#endif

namespace tilemul::gpu::gemv {

TM_CONSTANT int subgroup_size = 32;
TM_CONSTANT int block_n = PANELS * Format::n;

using Pair = Vector<u32, sizeof(Input) / 2>;  // Of elements.

// Four adjacent elements of a row of A, from `k` on. Beyond the row's `length` it reads the last
// ones again, so that no load has a branch, and drops them only once all loads are under way.
struct Quad {
#if ALIGNED_A
  Vector<u32, sizeof(Input)> words;

  TM_FUNCTION void read(TM_GLOBAL const Input* row, Index /*stride*/, int k, int length) {
    const u32 first = least(k, length - 4);
    words = load_global<sizeof(Input)>(reinterpret_cast<TM_GLOBAL const u32*>(row + first));
  }

  TM_FUNCTION Array<Pair, 2> pairs(int k, int length) const {
    Vector<u32, sizeof(Input)> kept;
    TM_UNROLL
    for (int i = 0; i < int(sizeof(Input)); ++i) kept.at[i] = words.at[i] & -u32(k < length);
    return bit_cast<Array<Pair, 2>>(kept);
  }
#else
  using Bits = Words<sizeof(Input)>;

  Bits elements[4];

  TM_FUNCTION void read(TM_GLOBAL const Input* row, Index stride, int k, int length) {
    TM_UNROLL
    for (int i = 0; i < 4; ++i)
      elements[i] = bit_cast<Bits>(row[least(k + i, length - 1) * stride]);
  }

  TM_FUNCTION Array<Pair, 2> pairs(int k, int length) const {
    Vector<Bits, 4> kept;
    TM_UNROLL
    for (int i = 0; i < 4; ++i) kept.at[i] = elements[i] & -u32(k + i < length);
    return bit_cast<Array<Pair, 2>>(kept);
  }
#endif
};

// A step of A in shared memory, in chunks of 16 bytes of one lane's pairs. In f16:
//
//   | t = 0: q = 0 1 2 3 | t = 1: q = 0 1 2 3 | t = 2 | t = 3 | t = 0: q = 4 5 6 7 | ...
struct StagedRows {
  TM_CONSTANT int chunk_pairs = 16 / sizeof(Pair);
  TM_CONSTANT int pitch = Format::k * sizeof(Input) + 64;  // Adjacent rows lie in other banks.
  TM_CONSTANT int bytes = ROWS * pitch;

  TM_SHARED u8* data;

  // The lane has elements 4 * lane to 4 * lane + 3.
  TM_FUNCTION void store(int row, u32 lane, Array<Pair, 2> pairs) const {
    TM_UNROLL
    for (int i = 0; i < 2; ++i) store_shared(at(row, lane / 2, lane % 2 * 2 + i), pairs.at[i]);
  }

  // The chunk that starts with the lane's pair q.
  TM_FUNCTION Word load(int row, int q, u32 lane) const {
    return load_shared<4>(at(row, q, lane % 4));
  }

 private:
  TM_FUNCTION TM_SHARED u32* at(int row, u32 q, u32 t) const {
    return reinterpret_cast<TM_SHARED u32*>(data + row * pitch + (q / chunk_pairs * 4 + t) * 16 +
                                            q % chunk_pairs * sizeof(Pair));
  }
};

#if USES_MMA
// Two panels make the 16 rows of the instruction's A, and our rows are the columns of its B.
struct Multiplier {
  TM_CONSTANT int parts = PANELS / 2;
  TM_CONSTANT int count = 4;

  f32 accum[parts][count];

  TM_FUNCTION void add(Weights* weights, StagedRows rows, u32 lane) {
    TM_UNROLL
    for (int q = 0; q < Format::k / 8; q += 2) {
      const Word a = rows.load(lane / 4 % ROWS, q / 4 * 4, lane);
      TM_UNROLL
      for (int part = 0; part < parts; ++part) {
        u32 fragment[4];
        TM_UNROLL
        for (int i = 0; i < 4; ++i) fragment[i] = weights[2 * part + i % 2].pair(q + i / 2, lane);
        mma(Input{}, accum[part], fragment, a.at + q % 4);
      }
    }
  }

  // Writes the subgroup's sums, as [row][column].
  TM_FUNCTION void store(f32* to, u32 lane) const {
    TM_UNROLL
    for (int i = 0; i < parts * count; ++i) {
      const int row = lane % 4 * 2 + i % 2;
      if (row < ROWS) to[row * block_n + i / 2 * Format::n + lane / 4] = accum[i / 4][i % 4];
    }
  }
};
#else
struct Multiplier {
  TM_CONSTANT int parts = ROWS;
  TM_CONSTANT int count = PANELS;

  f32 accum[parts][count];

  TM_FUNCTION void add(TM_LOCAL Weights* weights, StagedRows rows, u32 lane) {
    TM_UNROLL
    for (int q = 0; q < Format::k / 8; q += pairs) add_group(q, weights, rows, lane);
  }

  // Writes the subgroup's sums, as [row][column].
  TM_FUNCTION void store(TM_SHARED f32* to, u32 lane) const {
    TM_UNROLL
    for (int i = 0; i < ROWS * PANELS; ++i) {
      f32 sum = accum[i / PANELS][i % PANELS];
      sum += shuffle_xor(sum, 1);
      sum += shuffle_xor(sum, 2);
      if (lane % 4 == 0) to[i * Format::n + lane / 4] = sum;
    }
  }

 private:
  // Of a group, or of two that share a chunk.
  TM_CONSTANT int pairs = greatest(Format::group / 8, StagedRows::chunk_pairs);

  TM_FUNCTION void add_group(int start, TM_LOCAL Weights* weights, StagedRows rows, u32 lane) {
    using Chunk = Array<Input, 2 * StagedRows::chunk_pairs>;
    f32 dots[PANELS][ROWS] = {};
    TM_UNROLL
    for (int first = start; first < start + pairs; first += StagedRows::chunk_pairs) {
      Chunk a[ROWS];
      TM_UNROLL
      for (int row = 0; row < ROWS; ++row) a[row] = bit_cast<Chunk>(rows.load(row, first, lane));
      TM_UNROLL
      for (int j = 0; j < PANELS; ++j) {
        TM_UNROLL
        for (int i = 0; i < StagedRows::chunk_pairs; ++i) {
          const Array<f32, 2> pair = weights[j].wide_pair(first + i, lane);
          TM_UNROLL
          for (int row = 0; row < ROWS; ++row) {
            dots[j][row] = multiply_add(widen(a[row].at[2 * i]), pair.at[0], dots[j][row]);
            dots[j][row] = multiply_add(widen(a[row].at[2 * i + 1]), pair.at[1], dots[j][row]);
          }
        }
      }
      TM_UNROLL
      for (int i = 0; i < PANELS * ROWS; ++i)
        dots[i / ROWS][i % ROWS] = in_order(dots[i / ROWS][i % ROWS]);
    }
    TM_UNROLL
    for (int j = 0; j < PANELS; ++j) {
      const f32 unit = weights[j].unit(start);
      TM_UNROLL
      for (int row = 0; row < ROWS; ++row)
        accum[row][j] = multiply_add(dots[j][row], unit, accum[row][j]);
    }
  }
};
#endif

}  // namespace tilemul::gpu::gemv
