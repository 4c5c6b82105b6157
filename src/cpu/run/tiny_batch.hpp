// A batch of one or more tiny products without an epilogue, with all decided but its addresses.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernels/series.hpp"
#include "cpu/plan/plan.hpp"

namespace tilemul::cpu {

class TinyBatch {
 public:
  TinyBatch() = default;  // Cannot run.

  // The plan is tiny.
  TinyBatch(const Plan& plan, const Problem& problem);

  // Multiplies all matrices, on this thread. The addresses are those of the problem's A, B and C.
  // It returns 0, as a `SeriesKernel` does.
  [[gnu::always_inline]] int run(const std::byte* a, const std::byte* b,
                                 std::byte* c) const noexcept {
    if (only_series_ != 0) [[likely]]
      return tall_.kernel(tall_, a, b, c, only_series_);
    if (batch_ == 1) return multiply_one(a, b, c);
    return run(a, b, c, 0, batch_);
  }

  // The same for `count` of them, which is not 0, from the `first` on.
  int run(const std::byte* a, const std::byte* b, std::byte* c, std::int64_t first,
          std::int64_t count) const noexcept;

  // Whether all is one tile. That reads before it writes, so C may then overlap A and B.
  bool is_one_tile() const { return only_series_ == 1; }

 private:
  // The tiles of one height in a matrix.
  struct Band : Series {
    SeriesKernel kernel;
    std::int64_t tiles;
  };

  void choose_tiles(const SeriesKernels& kernels);
  int multiply_one(const std::byte* a, const std::byte* b, std::byte* c) const noexcept;
  int multiply_bands(const std::byte* a, const std::byte* b, std::byte* c) const noexcept;
  int multiply_copy_of_b(const std::byte* a, const std::byte* b, std::byte* c) const noexcept;
  int multiply_without_series(const std::byte* a, const std::byte* b, std::byte* c) const noexcept;

  // Tall tiles cover a matrix, perhaps above tiles of one row less. If one tile covers it, the
  // series runs across the batch. Where there are none, `run_tiny` takes each matrix.
  Band tall_{};
  std::int64_t only_series_ = 0;  // Its tiles, if one series is all that there is to do.
  Band low_{};
  bool copies_b_ = false;  // Its rows are not contiguous, so the tiles read a copy on the stack.

  std::int64_t batch_ = 0;
  Offsets batch_strides_{};
  Gemm gemm_{};
  Choice choice_;
  const Kernels* kernels_ = nullptr;
  int chain_steps_ = 0;
};

}  // namespace tilemul::cpu
