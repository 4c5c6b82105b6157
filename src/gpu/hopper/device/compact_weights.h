// The counterpart of weights.h for compact formats.
#pragma once

#include "gpu/device/compact_pairs.h"
#include "gpu/hopper/device/operand.h"

namespace tilemul::gpu::hopper {

// It has the interface of `Weights`.
template <class Block>
class CompactWeights {
 public:
  using Fragment = u32[4];

  struct Place {
    int blocks = threadIdx.x / lanes % slice_warps * 2 * Block::bytes;
    CompactPairDecoder<Block> decoder{threadIdx.x};
  };

  TM_FUNCTION CompactWeights(int tile, Place place) : decoder_(place.decoder) {
    static_assert(Block::bytes == OperandA::weight_block_bytes && Block::k == block_k);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      columns_[i].load(shared_at(tile + place.blocks + i * Block::bytes), threadIdx.x % lanes / 4,
                       threadIdx.x % 4);
    }
  }

  TM_FUNCTION void decode(int first_k, Fragment& fragment) const {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      fragment[i] = decoder_.pair(columns_[i % 2], first_k / 8 + i / 2);
      asm volatile("" : "+r"(fragment[i]));  // Not after the fence.
    }
  }

 private:
  CompactColumn<Block> columns_[2];
  CompactPairDecoder<Block> decoder_;
};

}  // namespace tilemul::gpu::hopper
