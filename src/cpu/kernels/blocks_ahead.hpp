// The quantised blocks that a dot kernel should prefetch, one for each that it multiplies. They may
// be several panels on if K is short.
#pragma once

#include "core/quantized_block.hpp"
#include "cpu/kernels/simd.hpp"

namespace tilemul::cpu {

template <class Isa>
class BlocksAhead {
 public:
  TILEMUL_INLINE explicit BlocksAhead(const Skinny& args)
      : block_bytes_(args.b.row_stride),
        panel_bytes_(QuantizedBlock::n * args.b.col_stride),
        length_((args.k + QuantizedBlock::k - 1) / QuantizedBlock::k * block_bytes_) {
    const int64_t lead = lead_bytes / block_bytes_ * block_bytes_;
    panel_ = args.b.data + lead / length_ * panel_bytes_;
    offset_ = lead % length_;
  }

  TILEMUL_INLINE const std::byte* next() {
    const std::byte* block = panel_ + offset_;
    if ((offset_ += block_bytes_) == length_) {
      offset_ = 0;
      panel_ += panel_bytes_;
    }
    return block;
  }

 private:
  // One stream must be prefetched from afar: with 2 KiB, 4 bits take half as long again on Zen 5.
  static constexpr int64_t lead_bytes = 8192;

  int64_t block_bytes_;
  int64_t panel_bytes_;
  int64_t length_;  // Of a panel's blocks in this stretch of K.
  const std::byte* panel_;
  int64_t offset_;
};

}  // namespace tilemul::cpu
