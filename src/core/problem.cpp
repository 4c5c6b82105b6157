#include "core/problem.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/text.hpp"

namespace tilemul {
namespace {

using std::int64_t;

// Leaves room to add the three sides' reaches, in bytes, without overflow.
constexpr int64_t max_reach = int64_t{1} << 57;

struct Side {
  int64_t length;
  int64_t stride;
};

std::string shape_of(const ConstView& view) {
  return concat(view.batch == 1 ? "" : concat(view.batch, "x"), view.rows, "x", view.cols);
}

bool has_elements(const ConstView& view) {
  return view.rows != 0 && view.cols != 0 && view.batch != 0;
}

bool within_reach(Side side) {
  int64_t reach = 0;
  return side.length <= 1 || (!__builtin_mul_overflow(side.length, side.stride, &reach) &&
                              side.length < max_reach && reach > -max_reach && reach < max_reach);
}

// Nearly every view is so small that a glance shows it to be within reach.
bool is_modest(const ConstView& view) {
  constexpr int bits = 28;
  return static_cast<std::uint64_t>(view.rows | view.cols | view.batch | view.row_stride |
                                    view.col_stride | view.batch_stride) >>
             bits ==
         0;
}

void validate_view(const char* name, const ConstView& view) {
  if ((view.rows | view.cols | view.batch) < 0) {
    refuse("matmul: ", name, " is ", shape_of(view), "; no size may be negative");
  }
  if (!has_elements(view)) return;
  if (!within_reach({view.rows, view.row_stride}) || !within_reach({view.cols, view.col_stride}) ||
      !within_reach({view.batch, view.batch_stride})) {
    refuse("matmul: ", name, " is ", shape_of(view), " with strides ", view.batch_stride, ", ",
           view.row_stride, ", ", view.col_stride, "; a side must span less than 2^57 elements");
  }
}

[[noreturn, gnu::cold]] void refuse_address(const char* name, const ConstView& view,
                                            std::uintptr_t address) {
  if (view.data == nullptr) {
    refuse("matmul: ", name, " is ", shape_of(view), " but its data is null; pass its elements");
  }
  refuse("matmul: ", name, " starts at byte ", address % size_of(view.dtype), " of a ",
         size_of(view.dtype), "-byte word; copy it to memory that is aligned for ",
         to_string(view.dtype));
}

[[gnu::always_inline]] inline void validate_address(const char* name, const ConstView& view) {
  const auto address = reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
  if (view.data == nullptr || (address & (size_of(view.dtype) - 1U)) != 0)
    refuse_address(name, view, address);
}

void validate_types(DType a, DType b, DType c) {
  constexpr ErrorCode code = ErrorCode::unsupported_type;
  if (a != b) {
    fail(code, "matmul: a is ", to_string(a), " but b is ", to_string(b),
         "; convert them to one type");
  }
  const bool narrow = a == DType::f16 || a == DType::bf16;
  if (!narrow && a != DType::f32 && a != DType::f64) {
    fail(code, "matmul: a and b are ", to_string(a), "; use f64, f32, f16 or bf16");
  }
  if (c != a && !(narrow && c == DType::f32)) {
    fail(code, "matmul: a and b are ", to_string(a), " but c is ", to_string(c), "; make c ",
         to_string(a), narrow ? " or f32" : "");
  }
}

void validate_shapes(const ConstView& a, const ConstView& b, const ConstView& c) {
  if (a.cols != b.rows) {
    refuse("matmul: a is ", shape_of(a), " but b is ", shape_of(b),
           "; a's columns must equal b's rows");
  }
  if (c.rows != a.rows || c.cols != b.cols) {
    refuse("matmul: a is ", shape_of(a), " and b is ", shape_of(b), " but c is ", shape_of(c),
           "; c must have ", a.rows, " rows and ", b.cols, " columns");
  }
  if ((a.batch != c.batch && a.batch != 1) || (b.batch != c.batch && b.batch != 1)) {
    refuse("matmul: the batches of a, b and c are ", a.batch, ", ", b.batch, " and ", c.batch,
           "; an input's batch must be c's, or 1");
  }
}

// Whether i * x.stride + j * y.stride = target for some |i| < x.length and |j| < y.length, other
// than 0 = 0. Strides are positive.
bool sides_reach(Side x, Side y, int64_t target) {
  if (x.length > y.length) std::swap(x, y);
  for (int64_t i = 1 - x.length; i < x.length; ++i) {
    const int64_t rest = target - i * x.stride;
    const bool trivial = target == 0 && i == 0;
    if (!trivial && rest % y.stride == 0 && std::abs(rest / y.stride) < y.length) return true;
  }
  return false;
}

[[gnu::noinline]] bool overlaps_itself(const ConstView& view) {
  const auto side = [](int64_t length, int64_t stride) {
    return length == 1 ? Side{1, 1} : Side{length, std::abs(stride)};
  };
  std::array sides{side(view.cols, view.col_stride), side(view.rows, view.row_stride),
                   side(view.batch, view.batch_stride)};
  std::sort(sides.begin(), sides.end(), [](Side x, Side y) { return x.stride < y.stride; });
  if (sides[0].stride == 0) return true;

  // Nearly every layout nests: each side steps over all that the smaller ones span.
  int64_t span = 0;
  bool nested = true;
  for (const Side& next : sides) {
    nested = nested && (next.length == 1 || next.stride > span);
    span += (next.length - 1) * next.stride;
  }
  if (nested) return false;

  // Interleaved sides are searched, in fewer steps than the view has elements.
  std::sort(sides.begin(), sides.end(), [](Side x, Side y) { return x.length < y.length; });
  for (int64_t i = 0; i < sides[0].length; ++i) {
    if (sides_reach(sides[1], sides[2], i * sides[0].stride)) return true;
  }
  return false;
}

void validate_output(const ConstView& c) {
  validate_address("c", c);
  const bool plain = c.batch == 1 && ((c.col_stride == 1 && c.row_stride >= c.cols) ||
                                      (c.row_stride == 1 && c.col_stride >= c.rows));
  if (!plain && overlaps_itself(c)) {
    refuse("matmul: c is ", shape_of(c), " with strides ", c.batch_stride, ", ", c.row_stride, ", ",
           c.col_stride, " and so overlaps itself; give each element its own place");
  }
}

void validate_options(const Options& options) {
  if (options.threads < 0) {
    refuse("matmul: threads is ", options.threads, "; use 1 or more, or 0 for the default");
  }
  if (options.workspace.data == nullptr && options.workspace.bytes != 0) {
    refuse("matmul: workspace has ", options.workspace.bytes, " bytes but its data is null");
  }
}

Operand operand_of(const ConstView& view) {
  return {const_cast<void*>(view.data), view.byte_offset, view.row_stride, view.col_stride,
          view.batch == 1 ? 0 : view.batch_stride};
}

// The stride of a side of length 1 is arbitrary, and must not change the plan.
void settle_strides(Operand& operand, int64_t rows, int64_t cols) {
  if (cols == 1) operand.col_stride = rows == 1 || operand.row_stride != 1 ? 1 : rows;
  if (rows == 1) operand.row_stride = operand.col_stride == 1 ? cols : 1;
}

// Turns a batch that shares B into more rows, where A's and C's rows continue across it.
bool fold_batch_into_rows(Problem& p) {
  const auto continues = [&](const Operand& x) { return x.batch_stride == p.m * x.row_stride; };
  if (p.b.batch_stride != 0 || (p.m != 1 && !(continues(p.a) && continues(p.c)))) return false;
  if (p.m == 1) {
    p.a.row_stride = p.a.batch_stride;
    p.c.row_stride = p.c.batch_stride;
  }
  p.m *= p.batch;
  p.batch = 1;
  p.a.batch_stride = p.c.batch_stride = 0;
  return true;
}

void canonicalise(Problem& p) {
  if (p.k == 0) p.a = p.b = {};
  if (p.batch > 1 && !fold_batch_into_rows(p)) {
    Problem transposed = p.transposed();
    if (fold_batch_into_rows(transposed)) p = transposed;
  }
  if (p.m != 1 && (p.n == 1 || std::abs(p.c.row_stride) < std::abs(p.c.col_stride))) {
    p = p.transposed();
  }
  if (p.m == 1 || p.k == 1) {
    settle_strides(p.a, p.m, p.k);
    settle_strides(p.b, p.k, p.n);
    settle_strides(p.c, p.m, p.n);
  }
}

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
  if (p.batch != 1 || p.input != p.output || period <= 0 || !fits(input) || !fits(output))
    return false;
  const int64_t apart = (reinterpret_cast<std::intptr_t>(x.address()) -
                         reinterpret_cast<std::intptr_t>(p.c.address())) /
                        size_of(p.input);
  const int64_t first = (apart % period + period) % period;
  return first >= output.length && first + input.length <= period;
}

}  // namespace

Problem make_problem(const ConstView& a, const ConstView& b, const ConstView& c,
                     const Options& options) {
  validate_types(a.dtype, b.dtype, c.dtype);
  if (!is_modest(a)) validate_view("a", a);
  if (!is_modest(b)) validate_view("b", b);
  if (!is_modest(c)) validate_view("c", c);
  validate_shapes(a, b, c);
  validate_options(options);
  if (a.device != c.device || b.device != c.device) {
    refuse("matmul: a, b and c are on ", to_string(a.device), ", ", to_string(b.device), " and ",
           to_string(c.device), "; move them to one device");
  }

  Problem problem{c.rows,        c.cols,        options.alpha == 0 ? 0 : a.cols,
                  c.batch,       operand_of(a), operand_of(b),
                  operand_of(c), options.alpha, options.beta,
                  a.dtype,       c.dtype};
  if (problem.empty()) return problem;
  validate_output(c);
  if (problem.k == 0) {
    problem.alpha = 0;  // An infinite alpha times an empty sum is still nothing.
  } else {
    validate_address("a", a);
    validate_address("b", b);
  }
  canonicalise(problem);
  problem.has_handles = c.device.backend == Backend::metal;
  return problem;
}

Extent extent_of(const ConstView& view) {
  return extent_of(operand_of(view), view.batch, view.rows, view.cols, size_of(view.dtype));
}

[[gnu::flatten]] bool output_overlaps_input(const Problem& p) {
  if (p.empty() || p.k == 0) return false;
  const Extent c = extent_of(p.c, p.batch, p.m, p.n, size_of(p.output));
  const auto touches = [&](const Operand& x, int64_t rows, int64_t cols) {
    if (p.has_handles && x.data != p.c.data) return false;
    const Extent input = extent_of(x, p.batch, rows, cols, size_of(p.input));
    return input.begin < c.end && c.begin < input.end && !runs_are_apart(p, x, rows, cols);
  };
  return touches(p.a, p.m, p.k) || touches(p.b, p.k, p.n);
}

void check_workspace(const Workspace& workspace, std::size_t needed) {
  if (workspace.data != nullptr && workspace.bytes < needed) {
    refuse("matmul: workspace has ", workspace.bytes, " bytes but this product needs ", needed,
           "; pass workspace_size(...) bytes, or no workspace");
  }
}

std::string layout_name(const ConstView& a, const ConstView& b) {
  const auto letter = [](const ConstView& view) {
    return std::abs(view.row_stride) < std::abs(view.col_stride) ? 'T' : 'N';
  };
  return {letter(a), letter(b)};
}

}  // namespace tilemul
