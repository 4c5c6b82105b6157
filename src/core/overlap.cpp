// Which bytes a view spans, and whether a product's output may share one with an input.
#include <algorithm>

#include "core/problem.hpp"
#include "core/quantized_block.hpp"
#include "core/views.hpp"

namespace tilemul {
namespace {

using std::int64_t;

[[gnu::always_inline]] inline Extent extent_of(const Operand& x, int64_t batch, int64_t rows,
                                               int64_t cols, int element_bytes) {
  const int64_t by_batch = (batch - 1) * x.batch_stride;
  const int64_t by_rows = (rows - 1) * x.row_stride;
  const int64_t by_cols = (cols - 1) * x.col_stride;
  const auto below = [](int64_t reach) { return std::min<int64_t>(reach, 0); };
  const int64_t lowest = below(by_batch) + below(by_rows) + below(by_cols);
  const int64_t highest = by_batch + by_rows + by_cols - lowest;
  const auto origin = reinterpret_cast<std::intptr_t>(x.data) + x.byte_offset;
  return {origin + lowest * element_bytes, origin + (highest + 1) * element_bytes};
}

// An operand as runs of neighbouring elements.
struct Runs {
  int64_t length;  // 0 if it has no such form.
  int64_t period;  // 0 if there is only one.
};

Runs runs_of(const Operand& x, int64_t rows, int64_t cols) {
  const int64_t row_stride = rows == 1 ? 0 : x.row_stride;
  const int64_t col_stride = cols == 1 ? 0 : x.col_stride;
  if (col_stride == 1) return {cols, row_stride};
  if (row_stride == 1) return {rows, col_stride};
  return {rows == 1 || cols == 1 ? 1 : 0, row_stride + col_stride};
}

// Blocks, rows and columns of one matrix, as a factorisation passes them, interleave without
// touching: their runs have one period, and lie apart within it.
[[gnu::noinline]] bool runs_are_apart(const Problem& p, const Operand& x, int64_t rows,
                                      int64_t cols) {
  const Runs input = runs_of(x, rows, cols);
  const Runs output = runs_of(p.c, p.m, p.n);
  const int64_t period = std::max(input.period, output.period);
  const auto fits = [&](Runs runs) {
    return runs.length != 0 && (runs.period == 0 || runs.period == period);
  };
  if (p.batch != 1 || p.a_type() != p.output || period <= 0 || !fits(input) || !fits(output))
    return false;
  const int64_t bytes_apart =
      reinterpret_cast<std::intptr_t>(x.address()) - reinterpret_cast<std::intptr_t>(p.c.address());
  if (bytes_apart % size_of(p.output) != 0) return false;  // Half a complex element.
  const int64_t apart = bytes_apart / size_of(p.output);
  const int64_t first = (apart % period + period) % period;
  return first >= output.length && first + input.length <= period;
}

// Whether `c` meets the matrices of that shape.
[[gnu::always_inline]] inline bool meets(const Problem& p, Extent c, const Operand& x, int64_t rows,
                                         int64_t cols, int element_bytes) {
  if (x.data == nullptr || (p.has_handles && x.data != p.c.data)) return false;
  const Extent input = extent_of(x, p.batch, rows, cols, element_bytes);
  return input.begin < c.end && c.begin < input.end;
}

[[gnu::noinline]] bool meets_quantized(const Problem& p, Extent c, Operand bytes) {
  bytes.col_stride = 1;
  return meets(p, c, bytes, 1, QuantizedBlock{p.b_format}.matrix_bytes(p.k, p.n), 1);
}

// Whether each element of `x` is the same element of C.
bool is_c(const Problem& p, const EpilogueOperand& x) {
  return x.belongs_to == Per::element && x.dtype == p.output && x.address() == p.c.address() &&
         (p.m == 1 || x.row_stride == p.c.row_stride) &&
         (p.n == 1 || x.col_stride == p.c.col_stride) && x.batch_stride == p.c.batch_stride;
}

[[gnu::noinline]] bool meets_terms_or_offsets(const Problem& p, Extent c) {
  for (const EpilogueOperand& x : p.epilogue.operands) {
    const auto [rows, cols] = shape_of(x.belongs_to, p.m, p.n, p.k);
    if (meets(p, c, x, rows, cols, size_of(x.dtype)) && !is_c(p, x)) return true;
  }
  return meets(p, c, p.offsets, 1, p.batch, sizeof(std::int32_t));
}

}  // namespace

Extent extent_of(const ConstView& view) {
  const ConstView x = storage_of(view);
  return extent_of(operand_of(x), x.batch, x.rows, x.cols, size_of(x.dtype));
}

[[gnu::flatten]] bool output_overlaps_input(const Problem& p) {
  if (p.empty()) return false;
  const Extent c = extent_of(p.c, p.batch, p.m, p.n, size_of(p.output));
  if ((p.epilogue.is_fused() || p.grouped()) && meets_terms_or_offsets(p, c)) return true;
  if (p.k == 0) return false;
  const auto touches = [&](const Operand& x, int64_t rows, int64_t cols) {
    return meets(p, c, x, rows, cols, size_of(p.a_type())) && !runs_are_apart(p, x, rows, cols);
  };
  const auto touches_as_b = [&](const Operand& x) {
    return p.quantized() ? meets_quantized(p, c, x) : touches(x, p.k, p.n);
  };
  return touches(p.a, p.m, p.k) || touches_as_b(p.b) ||
         (p.gated() && (p.swapped ? touches(p.gate, p.m, p.k) : touches_as_b(p.gate)));
}

}  // namespace tilemul
