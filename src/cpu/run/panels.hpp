// Goes through C in panels whose bare sums wait in scratch memory, for products whose elements
// need more than one plain product: those with a long K, or with a gate.
#pragma once

#include <algorithm>
#include <cstdint>

#include "cpu/gemm.hpp"
#include "cpu/plan/plan.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {

// The matrices, rows and columns of C, and the terms, of one product.
struct Box {
  std::int64_t batch;
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
};

class Panels {
 public:
  using int64_t = std::int64_t;

  // A panel of 1024 x 1024 f32 repays its packing.
  static constexpr int64_t usual_bytes = 4 << 20;

  Panels(const Problem& p, DType sum_type, int64_t longest_side, int64_t segment_k)
      : all_{p.batch, p.m, p.n, p.k}, sum_type_(sum_type) {
    const int64_t most = usual_bytes / size_of(sum_type);
    const int64_t m = even_block(p.m, std::clamp<int64_t>(most / p.n, 1024, longest_side), 16);
    const int64_t n = even_block(p.n, std::min(most / m, longest_side), 64);
    panel_ = {std::clamp<int64_t>(most / (m * n), 1, p.batch), m, n, segment_k};
  }

  // Of the largest panel, in whole cache lines of any type.
  int64_t elements() const {
    return round_up(panel_.batch * panel_.m * panel_.n, cache_line_bytes);
  }

  Box size_at(const Box& at) const {
    return {std::min(panel_.batch, all_.batch - at.batch), std::min(panel_.m, all_.m - at.m),
            std::min(panel_.n, all_.n - at.n), std::min(panel_.k, all_.k - at.k)};
  }

  // The part of `p` that leaves the bare sums of this box, dense, in `sums`.
  Problem bare_product(Problem p, const Box& at, std::byte* sums) const {
    const Box size = size_at(at);
    p.batch = size.batch;
    p.m = size.m;
    p.n = size.n;
    p.k = size.k;
    p.a = p.a.from(at.batch, at.m, at.k, size_of(p.a_type()));
    if (p.quantized()) {
      const QuantizedBlock block{p.b_format};
      p.b.col_stride = block.panel_bytes(all_.k) / QuantizedBlock::n;
      p.b = p.b.from(at.batch, 0, at.n, 1);
      p.b.byte_offset += block.panel_bytes(at.k);
    } else {
      p.b = p.b.from(at.batch, at.k, at.n, size_of(p.b_type()));
    }
    p.c = {sums, 0, size.n, 1, size.m * size.n};
    p.output = sum_type_;
    p.epilogue = {.triangle = p.epilogue.triangle.from(at.m, at.n)};
    p.gate = {};
    return p;
  }

  // Calls `body(at)` for each panel, and within it for each segment of K.
  template <class Body>
  void for_each(const Body& body) const {
    Box at{};
    for (at.batch = 0; at.batch < all_.batch; at.batch += panel_.batch) {
      for (at.m = 0; at.m < all_.m; at.m += panel_.m) {
        for (at.n = 0; at.n < all_.n; at.n += panel_.n) {
          for (at.k = 0; at.k < all_.k; at.k += panel_.k) body(at);
        }
      }
    }
  }

  // The same for one box of each size: a side has its full length, or what is left at the end.
  template <class Body>
  void for_each_size(const Body& body) const {
    const auto last = [](int64_t all, int64_t step) { return (all - 1) / step * step; };
    const Box ends{last(all_.batch, panel_.batch), last(all_.m, panel_.m), last(all_.n, panel_.n),
                   last(all_.k, panel_.k)};
    Box at{};
    for (at.batch = 0; at.batch <= ends.batch; at.batch += std::max<int64_t>(ends.batch, 1)) {
      for (at.m = 0; at.m <= ends.m; at.m += std::max<int64_t>(ends.m, 1)) {
        for (at.n = 0; at.n <= ends.n; at.n += std::max<int64_t>(ends.n, 1)) {
          for (at.k = 0; at.k <= ends.k; at.k += std::max<int64_t>(ends.k, 1)) body(at);
        }
      }
    }
  }

 private:
  Box all_;
  DType sum_type_;
  Box panel_{};
};

// Calls `body(batch, row, rows)` for a panel of that size, in tasks of some microseconds.
template <class Body>
void for_rows(const Box& size, int threads, const Body& body) {
  using std::int64_t;
  constexpr int64_t task_sums = 1 << 14;
  const int64_t rows = ceil_div(task_sums, size.n);
  const int64_t each = ceil_div(size.m, rows);
  const int64_t useful = ceil_div(size.batch * size.m * size.n, task_sums);
  const Team team{static_cast<int>(std::min<int64_t>(threads, useful))};
  parallel_for(size.batch * each, team, [&](int64_t task, int /*thread*/) {
    const int64_t row = task % each * rows;
    body(task / each, row, std::min(rows, size.m - row));
  });
}

}  // namespace tilemul::cpu
