// What follows from one configuration of the matrix-vector kernel. In these, `tile.n` is a block's
// outputs, `tile.k` the part of K that it takes in a step, and `stages` the steps in flight.
#pragma once

#include <cstdint>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "gpu/families/family.hpp"
#include "gpu/families/gemv_costs.hpp"

namespace tilemul::gpu::gemv {

enum class Access { aligned, shifted, elements };

inline const char* name_of(Access access) {
  return access == Access::aligned ? "aligned" : access == Access::shifted ? "shifted" : "elements";
}

// How the operands are read. Unaligned lines go by the element. Rows of a 16-bit B may go as
// shifted words instead, if `shifts`.
struct Reading {
  int width;  // Elements in 16 bytes.
  bool along_k;
  bool contiguous;
  Access access = Access::elements;

  Reading(const Problem& p, bool shifts)
      : width(16 / size_of(p.input)),
        along_k(p.n == 1 || std::abs(p.b.row_stride) < std::abs(p.b.col_stride)),
        contiguous(along_k ? p.b.row_stride == 1 && p.a.col_stride == 1 : p.b.col_stride == 1) {
    const auto in_words = [&](const Operand& lines) {
      return (along_k ? p.k : p.n) % width == 0 && row_alignment(lines, p.input) == 16;
    };
    Operand vector = p.a;
    vector.row_stride = 0;
    if (along_k ? in_words(p.b.transposed()) && in_words(vector) : in_words(p.b)) {
      access = Access::aligned;
    } else if (shifts && contiguous && !along_k && width == 8) {
      access = Access::shifted;
    }
  }

  // Reads that a thread has in flight, in 32 registers.
  int loads() const { return access != Access::aligned && width == 8 ? 4 : 8; }

  // Per compute unit. Aligned loads leave a thread content with 64 registers; others need more.
  int resident_threads() const { return access == Access::aligned ? 1024 : contiguous ? 768 : 512; }
};

// A configuration as the kernel sees it.
struct Block {
  int threads;
  int threads_x;
  int outputs;  // Per thread, when x runs along K.

  Block(const Config& config, const Reading& reading, const Description& device)
      : threads(config.tile.warps * device.lanes),
        threads_x((reading.along_k ? config.tile.k : config.tile.n) / reading.width),
        outputs(reading.along_k ? config.tile.n * threads_x / threads : 1) {}
};

inline std::int64_t piece_length(const Problem& p, const Config& config) {
  return round_up(ceil_div(p.k, config.splits), config.tile.k);
}

double predict_us(const Problem& p, const Config& config, const Description& device,
                  const Costs& costs = {});

}  // namespace tilemul::gpu::gemv
