// What the producer and the consumers of the Hopper kernel agree on: the order of the work, and the
// ring of stages between them.
#pragma once

#include "divide.h"
#include "hopper/layout.h"
#include "hopper/ptx.h"

extern __shared__ __align__(1024) unsigned char swizzled_shared[];

namespace tilemul::gpu::hopper {

using Input = INPUT;
using Output = OUTPUT;

constexpr Shape shape{{BLOCK_M, sizeof(Input), A_K_MAJOR, A_REALIGNED},
                      {BLOCK_N, sizeof(Input), B_K_MAJOR, B_REALIGNED},
                      sizeof(Output),
                      C_TRANSPOSED,
                      PLANES};
constexpr int block_m = BLOCK_M;
constexpr int block_n = BLOCK_N;
constexpr int block_k = shape.a.block_k();
constexpr int planes = PLANES;
constexpr bool realigns = shape.realigns();
constexpr int consumer_threads = shape.consumer_threads();
constexpr int stage_bytes = shape.stage_bytes();
constexpr int stages_offset = shape.stages_offset();

template <class T = u8>
TM_FUNCTION T* shared_at(int offset) {
  return reinterpret_cast<T*>(swizzled_shared + offset);
}

TM_FUNCTION u32 shared_address(int offset) {
  return u32(__cvta_generic_to_shared(swizzled_shared)) + offset;
}

// A block's place in its team. Ranks run down the columns.
struct Seat {
  u32 row;
  u32 col;

  TM_FUNCTION explicit Seat(const Params& p)
      : row(blockIdx.x & ((1 << p.team_m_log2) - 1)),
        col((blockIdx.x & (p.team_size - 1)) >> p.team_m_log2) {}
};

TM_FUNCTION int team_log2(const Params& p) { return p.team_m_log2 + p.team_n_log2; }

// One block's share of a unit.
struct Job {
  int batch;
  int row;
  int col;
  int piece;
  int first_k_tile;
  int k_tiles;
};

// The units of this block. The grid is persistent: it strides over them.
class Schedule {
 public:
  TM_FUNCTION explicit Schedule(const Params& p) : p_(p), unit_(blockIdx.x >> team_log2(p)) {}

  TM_FUNCTION bool done() const { return unit_ >= p_.units; }
  TM_FUNCTION void advance() { unit_ += gridDim.x >> team_log2(p_); }

  TM_FUNCTION Job job() const {
    const auto [tile, piece] = divide(unit_, p_.pieces);
    const auto [batch, in_matrix] = divide(tile, p_.matrix_units);
    const auto [band, in_band] = divide(in_matrix, p_.band_units);
    auto [n, m] = divide(in_band, band == p_.last_band ? p_.last_band_height : p_.band_height);
    m += band * p_.band_height.value;
    if (band % 2 == 1) n = p_.units_n - 1 - n;  // Starts on the B that the last band ended on.
    m = (m << p_.team_m_log2) + Seat(p_).row;
    n = (n << p_.team_n_log2) + Seat(p_).col;
    return {int(batch),
            int(m * block_m),
            int(n * block_n),
            int(piece),
            int(piece * p_.piece_tiles + least(piece, p_.longer_pieces)),
            int(p_.piece_tiles + (piece < p_.longer_pieces))};
  }

 private:
  const Params& p_;
  u32 unit_;
};

// A place in the ring. `full` ends a phase when the stage's operands have arrived, and `empty` when
// every warp that reads them, in any block of the team, is done.
struct Stage {
  int index = 0;
  u32 parity = 0;

  TM_FUNCTION Barrier full() const { return {shared_address(16 * index)}; }
  TM_FUNCTION Barrier empty() const { return {shared_address(16 * index + 8)}; }
  TM_FUNCTION int offset() const { return stages_offset + index * stage_bytes; }

  TM_FUNCTION void advance(const Params& p) {
    if (++index == p.stages) {
      index = 0;
      parity ^= 1;
    }
  }

  // Each consumer warp calls this once it has waited for its instructions on the stage.
  TM_FUNCTION void release(const Params& p) const {
    if (p.team_size == 1) {
      if (elect_one()) empty().arrive();
    } else if (threadIdx.x % lanes < p.team_size) {
      empty().arrive_in_block(threadIdx.x % lanes);
    }
  }
};
static_assert(16 * max_stages <= shape.staging_offset());

// All threads call this first.
TM_FUNCTION void init_barriers(const Params& p, int warp) {
  if (elect_one()) {
#pragma unroll 1
    for (Stage stage{warp}; stage.index < p.stages; stage.index += shape.threads() / lanes) {
      stage.full().init((A_REALIGNED ? warpgroup_threads : 1) +
                        (B_REALIGNED ? warpgroup_threads : 1));
      stage.empty().init(block_m / warp_m * p.team_size);
    }
    publish_barriers();
  }
  __syncthreads();
  if (p.team_size > 1) cluster_sync();
}

}  // namespace tilemul::gpu::hopper
