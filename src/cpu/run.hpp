// Runs a plan: hands its pieces to threads, and adds the parts of k.
#pragma once

#include "core/problem.hpp"
#include "cpu/machine.hpp"
#include "cpu/nest.hpp"
#include "cpu/plan.hpp"

namespace tilemul::cpu {

void run(const Plan& plan, const Problem& problem, const Workspace& workspace);

// For one matrix that `is_tiny`: no plan, no scratch memory and no threads.
[[gnu::always_inline]] inline void run_tiny(const Problem& p, const Machine& machine) {
  const Kernels& kernels = machine.kernels(p.input);
  const Tiling tiling = choose_tiling(kernels, kernels.in_place, p.n);
  const std::int64_t bytes = kernels.sum_bytes;
  const auto run_columns = [&](std::int64_t first, std::int64_t n, int vectors) {
    Strip strip{
        n,
        p.k,
        {static_cast<std::byte*>(p.a.address()), p.a.row_stride * bytes, p.a.col_stride * bytes},
        static_cast<std::byte*>(p.b.address()) + first * bytes,
        p.b.row_stride * bytes,
        tiling.nr * bytes,
        nullptr,
        0,
        static_cast<std::byte*>(p.c.address()) + first * bytes,
        p.c.row_stride * bytes,
        {p.alpha, p.beta},
        {},
        false};
    run_strips(tiling, vectors, strip, p.m);
  };
  if (p.n <= tiling.nr) return run_columns(0, p.n, tiling.vectors);
  const std::int64_t rest = p.n % tiling.nr;
  if (rest == 0 || rest > tiling.nr - kernels.lanes) return run_columns(0, p.n, tiling.vectors);
  run_columns(0, p.n - rest, tiling.vectors);
  run_columns(p.n - rest, rest, static_cast<int>((rest + kernels.lanes - 1) / kernels.lanes));
}

}  // namespace tilemul::cpu
