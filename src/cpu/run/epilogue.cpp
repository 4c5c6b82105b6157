// The epilogue goes through the L1 cache a block at a time: its operands are widened, its kernel
// combines them with the sums, and the usual finisher rounds and stores. So one small kernel serves
// every type and layout.
//
// A new term needs a row in core/epilogue.hpp, and a counterpart to each `bias`, or to each
// `residual` if it has a value for each element, in cpu/kernels/epilogue.hpp,
// gpu/device/epilogue.h, options.hpp, tilemul.h, c_interface.cpp, functions.cpp and _core.pyi. Its
// tests need one in src/verify.
#include <algorithm>
#include <array>
#include <cstring>

#include "core/arithmetic.hpp"
#include "cpu/run/subproblem.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

constexpr int64_t block_bytes = 4096;
constexpr int64_t block_rows = 16;  // Whole transposed squares.

using Block = std::array<std::byte, block_bytes>;

// Widens m x n elements to the type of the sums, in dense rows of whole vectors.
Matrix widen(const Kernels& kernels, const Matrix& x, DType type, int64_t m, int64_t n,
             Block& buffer) {
  const int64_t padded_n = round_up(n, kernels.lanes);
  const Matrix wide{buffer.data(), padded_n * kernels.sum_bytes, kernels.sum_bytes};
  if (const PackKernel kernel = kernels.widen[static_cast<int>(type)]) {
    kernel({x, m, n, wide.data, wide.row_stride});
    return wide;
  }
  for (int64_t i = 0; i < m; ++i) {  // From f32 to f64.
    for (int64_t j = 0; j < padded_n; ++j) {
      const double value = j < n ? *reinterpret_cast<const float*>(from(x, i, j).data) : 0;
      std::memcpy(from(wide, i, j).data, &value, sizeof value);
    }
  }
  return wide;
}

// The same for a term that varies along one side of C at most, which becomes a single row.
Matrix widen_line(const Kernels& kernels, const Matrix& x, DType type, int64_t m, int64_t n,
                  Block& buffer) {
  const int64_t bytes = kernels.sum_bytes;
  const int64_t count = x.row_stride != 0 ? m : x.col_stride != 0 ? n : 1;
  const Matrix line{x.data, 0, count == 1 ? size_of(type) : x.row_stride + x.col_stride};
  widen(kernels, line, type, 1, count, buffer);
  return {buffer.data(), x.row_stride != 0 ? bytes : 0, x.col_stride != 0 ? bytes : 0};
}

// Finishes the gate's sums into `buffer`, and leaves `block` to multiply by them.
void apply_gate(const Kernels& kernels, const Matrix& gate_sums, Block& buffer,
                EpilogueBlock& block) {
  EpilogueBlock of_gate = block;
  of_gate.sums = gate_sums;
  of_gate.c.data = buffer.data();
  of_gate.terms[term::residual] = {};
  kernels.epilogue(of_gate);
  block.activation = Activation::none;
  block.gate = buffer.data();
}

// `gate_sums` may be null.
[[gnu::noinline]] void apply_epilogue(const Kernels& kernels, const Subproblem& p,
                                      const Finishing& all, const Matrix* gate_sums) {
  alignas(cache_line_bytes) std::array<Block, term::count> terms;
  alignas(cache_line_bytes) Block buffer;
  const int output = static_cast<int>(p.output);
  const int64_t bytes = kernels.sum_bytes;
  const int64_t block_cols = block_bytes / (p.m <= 4 ? 4 : block_rows) / bytes;
  for (int64_t i = 0; i < p.m; i += block_rows) {
    for (int64_t j = 0; j < p.n; j += block_cols) {
      const int64_t m = std::min(block_rows, p.m - i);
      const int64_t n = std::min(block_cols, p.n - j);
      const Matrix wide_c{buffer.data(), round_up(n, kernels.lanes) * bytes, bytes};
      const Matrix c = from(p.c, i, j);
      if (p.scalars.beta != 0) kernels.widen[output]({c, m, n, wide_c.data, wide_c.row_stride});
      EpilogueBlock block{
          {m, n, from(all.sums, i, j), wide_c, p.scalars, all.slices, all.slice_stride},
          {},
          p.epilogue->activation};
      for (int t = 0; t < term::count; ++t) {
        const EpilogueOperand& x = p.epilogue->operands[t];
        if (!x.exists() || x.is_block_scale()) continue;
        const Matrix part = from(matrix_of(x, p.batch, size_of(x.dtype)), p.row + i, p.col + j);
        block.terms[t] = x.belongs_to == Per::element
                             ? widen(kernels, part, x.dtype, m, n, terms[t])
                             : widen_line(kernels, part, x.dtype, m, n, terms[t]);
      }
      // A gate takes no bias, whose buffer is therefore free.
      if (gate_sums != nullptr)
        apply_gate(kernels, from(*gate_sums, i, j), terms[term::bias], block);
      kernels.epilogue(block);
      kernels.finish[output]({m, n, wide_c, c, unscaled});
    }
  }
}

// For a block whose epilogue has no more than alpha and beta.
[[gnu::always_inline]] inline void finish_plainly(const Kernels& kernels, const Subproblem& block,
                                                  const Finishing& part) {
  if (block.epilogue == nullptr) return kernels.finish[static_cast<int>(block.output)](part);
  kernels.complex->finish(part, {block.epilogue->alpha_imag, block.epilogue->beta_imag});
}

bool is_fused(const Subproblem& block) { return block.epilogue != nullptr && !block.is_complex; }

[[gnu::noinline]] void finish_triangle(const Kernels& kernels, const Subproblem& block,
                                       const Finishing& all) {
  const Triangle triangle = block.triangle->from(block.row, block.col);
  Finishing row = all;
  row.m = 1;
  for (int64_t i = 0; i < block.m; ++i) {
    const int64_t begin = triangle.begin(i, block.n);
    row.n = triangle.end(i, block.n) - begin;
    if (row.n <= 0) continue;
    row.sums.data = from(all.sums, i, begin).data;
    row.c.data = from(all.c, i, begin).data;
    is_fused(block) ? apply_epilogue(kernels, block_of(block, i, begin, 1, row.n), row, nullptr)
                    : finish_plainly(kernels, block, row);
  }
}

}  // namespace

void finish(const Kernels& kernels, const Subproblem& block, const Matrix& sums, int64_t slices,
            int64_t slice_stride) {
  const Finishing all{block.m, block.n, sums, block.c, block.scalars, slices, slice_stride};
  if (block.triangle != nullptr) return finish_triangle(kernels, block, all);
  if (is_fused(block)) return apply_epilogue(kernels, block, all, nullptr);
  finish_plainly(kernels, block, all);
}

void finish_gated(const Kernels& kernels, const Subproblem& block, const Matrix& sums,
                  const Matrix& gate_sums) {
  apply_epilogue(kernels, block, {block.m, block.n, sums, block.c, block.scalars}, &gate_sums);
}

}  // namespace tilemul::cpu
