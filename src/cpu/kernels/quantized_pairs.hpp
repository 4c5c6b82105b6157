// Packs a quantised B of bf16 for the instructions that multiply pairs of neighbours in K.
#pragma once

#include "core/quantized_block.hpp"
#include "cpu/kernels/magnitudes.hpp"

namespace tilemul::cpu {

template <class Words>
class QuantizedPairPacker {
 public:
  // As `Packer` for B. `decode` is the format's packer for tiles of f32, whose values are bf16.
  template <PackKernel decode>
  static void run(const Packing& p) {
    pack(p, decode);
  }

 private:
  using S = typename Words::S;
  using Vector = typename S::Vector;
  using Bits = typename VectorOf<std::uint32_t, S::lanes>::Type;

  // One block of K at a time, so that the f32 stay in the L1 cache.
  [[gnu::noinline]] static void pack(const Packing& arguments, PackKernel decode) {
    const Packing p = arguments;  // No store can alias a copy, so it stays in registers.
    MagnitudeFinder<Words> finder;
    Bits lines[QuantizedBlock::k];
    for (int64_t j = 0; j < p.rows; j += S::lanes) {
      const int64_t panel = p.panel_words == one_panel ? 0 : j / p.panel_words;
      std::byte* to = p.to + panel * p.panel_stride + (j - panel * p.panel_words) * sizeof(float);
      Matrix from{p.from.data + j * p.from.row_stride, p.from.row_stride, p.from.col_stride};
      for (int64_t k = 0; k < p.k; k += QuantizedBlock::k, from.data += from.col_stride) {
        const int count = S::fit(p.k - k, QuantizedBlock::k);
        decode({from, S::fit(p.rows - j), count, reinterpret_cast<std::byte*>(lines), sizeof(Bits),
                one_panel, 0, p.group});
        if (count % 2 != 0) lines[count] = Bits{};
        for (int i = 0; i < count; i += 2, to += p.line_stride) {
          const auto pairs = reinterpret_cast<Vector>(lines[i] >> 16 | (lines[i + 1] & 0xffff0000));
          finder.see(pairs);
          S::store(to, pairs);
        }
      }
    }
    *p.seen = finder.result();
  }
};

}  // namespace tilemul::cpu
