// The order of the Hopper kernel's work, which its producer and its consumers each follow.
#pragma once

#include "gpu/device/divide.h"
#include "gpu/device/groups.h"
#include "gpu/hopper/device/pipeline.h"

namespace tilemul::gpu::hopper {

// A block's place in its multicast cluster. Ranks run down the columns.
struct ClusterRank {
  u32 row;
  u32 col;

  TM_FUNCTION explicit ClusterRank(const Params& p)
      : row(blockIdx.x & ((1 << p.cluster_m_log2) - 1)),
        col((blockIdx.x & (p.multicast_size - 1)) >> p.cluster_m_log2) {}
};

TM_FUNCTION int multicast_log2(const Params& p) { return p.cluster_m_log2 + p.cluster_n_log2; }

// One block's share of a work tile.
struct Job {
  int batch;
  int row;
  int col;
  int end_row;  // Of C, or of the job's group.
  int end_col;
  int slice;
  int first_k_tile;
  int k_tiles;
  bool is_empty;  // It lies after the last group, so its sums are to be dropped.
};

#if !GROUPED

// The work tiles of this block. The grid is persistent: it strides over them.
class Schedule {
 public:
  TM_FUNCTION Schedule(const Params& p, const i32* /*offsets*/)
      : p_(p), work_tile_(blockIdx.x >> multicast_log2(p)) {}

  TM_FUNCTION bool done() const { return work_tile_ >= p_.work_tiles; }
  TM_FUNCTION void advance() { work_tile_ += p_.work_tiles_at_once; }

  TM_FUNCTION Job job() const {
    const auto [tile, slice] = divide(work_tile_, p_.slices);
    const auto [batch, in_matrix] = divide(tile, p_.matrix_work_tiles);
    const auto [band, in_band] = divide(in_matrix, p_.band_work_tiles);
    auto [n, m] = divide(in_band, band == p_.last_band ? p_.last_band_height : p_.band_height);
    m += band * p_.band_height.value;
    if (band % 2 == 1) n = p_.work_tiles_n - 1 - n;  // Starts on the B that the last band ended on.
    if constexpr (TRIANGLE != 0) unfold(m, n);
    m = (m << p_.cluster_m_log2) + ClusterRank(p_).row;
    n = (n << p_.cluster_n_log2) + ClusterRank(p_).col;
    return {int(batch),
            int(m * block_m),
            int(n * block_n),
            int(p_.product.m),
            int(p_.product.n),
            int(slice),
            int(slice * p_.slice_tiles + least(slice, p_.longer_slices)),
            int(p_.slice_tiles + (slice < p_.longer_slices)),
            false};
  }

 private:
  // A lower triangle is folded into a rectangle: each of the upper rows of work tiles goes on with
  // the row that is as far from the bottom. TRIANGLE is the columns of an element.
  TM_FUNCTION void unfold(u32& m, u32& n) const {
    const auto tile_of_col = [&](u32 col) { return (col >> p_.cluster_n_log2) / block_n; };
    const u32 own = tile_of_col(((m + 1) * block_m * TRIANGLE << p_.cluster_m_log2) - 1) + 1;
    if (n >= own) {
      n -= own;
      m = (u32(p_.product.m - 1) >> p_.cluster_m_log2) / block_m - m;
    }
    n = least(n, tile_of_col(p_.product.n - 1));
  }

  const Params& p_;
  u32 work_tile_;
};

#else

// The same for groups, one after the other. They cut up the side of the caller's rows; a multicast
// cluster lies across it.
class Schedule {
  static constexpr u32 along = C_TRANSPOSED ? block_n : block_m;
  static constexpr u32 across = C_TRANSPOSED ? block_m : block_n;
  static constexpr u32 band_height = 2048 / along;

 public:
  // It reads the offsets, so the previous kernel must have finished. All lanes must make it.
  TM_FUNCTION Schedule(const Params& p, const i32* offsets)
      : p_(p),
        work_tile_(blockIdx.x >> multicast_log2(p)),
        groups_(offsets, p.groups, row_tile(), threadIdx.x % lanes) {
    find();
  }

  TM_FUNCTION bool done() const { return !tile_.exists(); }

  TM_FUNCTION void advance() {
    work_tile_ += p_.work_tiles_at_once;
    find();
  }

  TM_FUNCTION Job job() const {
    const u32 width = p_.matrix_work_tiles.value;
    const u32 tile = (tile_.first_row - tile_.group_row) / along;
    const u32 band_row = tile_.first_row - tile % band_height * along;
    const u32 height = least((tile_.end_row - band_row + along - 1) / along, u32{band_height});
    const u32 in_band =
        tile % band_height * width + divide(work_tile_, p_.matrix_work_tiles).remainder;
    const u32 rank = blockIdx.x & (p_.multicast_size - 1);
    const int row = band_row + in_band % height * along;
    const int col = (in_band / height * p_.multicast_size + rank) * across;
    const bool is_empty = tile_.group == p_.groups.count;
    const int matrix = is_empty ? 0 : tile_.group;
    const int k_tiles = is_empty ? 1 : p_.slice_tiles;
    const int end = tile_.end_row;
    if (C_TRANSPOSED) return {matrix, col, row, int(p_.product.m), end, 0, 0, k_tiles, is_empty};
    return {matrix, row, col, end, int(p_.product.n), 0, 0, k_tiles, is_empty};
  }

 private:
  TM_FUNCTION u32 row_tile() const { return divide(work_tile_, p_.matrix_work_tiles).quotient; }
  TM_FUNCTION void find() { tile_ = groups_.find(row_tile()); }

  const Params& p_;
  u32 work_tile_;
  Groups<along> groups_;
  RowTile tile_;
};

#endif

}  // namespace tilemul::gpu::hopper
