#include "core/problem.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "core/text.hpp"
#include "core/validate.hpp"
#include "core/views.hpp"

namespace tilemul {
namespace {

using std::int64_t;

void validate_device(const char* name, const ConstView& view, const ConstView& c) {
  if (view.device != c.device) {
    refuse(name, " is on ", to_string(view.device), " but c is on ", to_string(c.device),
           "; move it there");
  }
}

// A term of the epilogue or the offsets, with a stride of 0 along each side of length 1.
Operand vector_of(const char* name, const ConstView& view, const ConstView& c) {
  validate_sides(name, view);
  validate_device(name, view, c);
  if (has_elements(view)) validate_address(name, view);
  Operand operand = operand_of(view);
  if (view.rows == 1) operand.row_stride = 0;
  if (view.cols == 1) operand.col_stride = 0;
  return operand;
}

// Refuses a term that the epilogue cannot apply, unless it is a block scale.
void validate_block_scale(const char* name, const EpilogueTerm& term, const ConstView& x,
                          const ConstView& b, const ConstView& c) {
  const TermShape plain = shape_of(term.per, c.rows, c.cols, b.rows);
  const TermShape blocks = shape_of(term.per_block(), c.rows, c.cols, b.rows);
  const bool has_blocks = term.is_scale && TermShape{x.rows, x.cols} == blocks;
  const bool takes_blocks = term.is_scale && fp8_types.has(b.dtype);
  if (has_blocks && takes_blocks) return;
  refuse(name, " is ", shape_of(x), " but c is ", shape_of(c), "; make it ",
         term.is_scale ? "1x1 or " : "", plain.rows, "x", plain.cols,
         takes_blocks
             ? concat(", or ", blocks.rows, "x", blocks.cols, " for blocks of ", scale_block)
         : has_blocks ? ", since only fp8 operands take block scales"
                      : "");
}

EpilogueOperand term_operand(const EpilogueTerm& term, const ConstView& x, const ConstView& b,
                             const ConstView& c, bool is_grouped) {
  std::array<char, 32> text{};  // A string would allocate.
  const char* name = text.data();
  std::ranges::copy(std::string_view(term.name),
                    std::ranges::copy("matmul: ", text.data()).out - 1);
  if (term.is_scale && c.dtype == DType::f64) {
    fail(ErrorCode::unsupported_type, name,
         " is given but the product is f64; use alpha, or scale the operand itself");
  }
  if (x.dtype != DType::f32 && (term.is_scale || x.dtype != c.dtype)) {
    fail(ErrorCode::unsupported_type, name, " is ", to_string(x.dtype),
         term.is_scale ? "; make it f32"
                       : concat(" but c is ", to_string(c.dtype), "; give it c's type, or f32"));
  }
  if (is_grouped && term.per == Per::col && x.batch != 1 && x.cols == c.cols && c.cols > 1) {
    refuse(name, " has a batch of ", x.batch,
           " but c has 1; all groups share it, unless it is a block scale");
  }
  const Per per = term.fits(x, c, is_grouped) ? term.per : term.per_block();
  if (per != term.per) validate_block_scale(name, term, x, b, c);
  const bool follows_b = is_grouped && per == Per::col_block_and_k;
  const char* owner = follows_b ? "b" : "c";
  if (const int64_t batch = follows_b ? b.batch : c.batch; x.batch != 1 && x.batch != batch)
    refuse(name, " has a batch of ", x.batch, " but ", owner, " has ", batch, "; use ", owner,
           "'s, or 1");
  return {vector_of(name, x, c), x.dtype, per};
}

// Such as "bf16", or "bf16 as int4 in groups of 128".
std::string format_name(const ConstView& x) {
  const OperandFormat format = format_of(x);
  if (!format.quantized()) return std::string(to_string(x.dtype));
  return concat(to_string(x.dtype), " as ", format.code_format().name, " in groups of ",
                format.group, format.int8_activations ? " for int8 activations" : "");
}

// All but its address, which matters only if there is a product.
void validate_gate(const Options& options, const ConstView& b, const ConstView& c, bool is_grouped,
                   const Epilogue& epilogue) {
  const ConstView& gate = *options.gate;
  validate_weights("matmul: gate", gate);
  if (format_of(gate) != format_of(b)) {
    fail(ErrorCode::unsupported_type, "matmul: gate is ", format_name(gate), " but b is ",
         format_name(b), "; give both one type, and pack them alike");
  }
  const bool batch_fits =
      is_grouped ? gate.batch == b.batch : gate.batch == c.batch || gate.batch == 1;
  if (gate.rows != b.rows || gate.cols != b.cols || !batch_fits) {
    refuse("matmul: gate is ", shape_of(gate), " but b is ", shape_of(b), "; give both one shape");
  }
  validate_device("matmul: gate", gate, c);
  if (options.beta != 0)
    refuse("matmul: beta is ", options.beta,
           " but there is a gate; pass c as the residual instead");
  if (options.bias || epilogue.has_block_scales()) {
    refuse("matmul: a gate takes no ", options.bias ? "bias" : "block scales",
           "; multiply by b and by the gate in two calls");
  }
}

[[gnu::noinline]] void add_terms(const Options& options, const ConstView& b, const ConstView& c,
                                 bool is_grouped, Problem& p) {
  Epilogue& epilogue = p.epilogue;
  if (options.activation < Activation::none || options.activation > Activation::silu) {
    refuse("matmul: activation is ", static_cast<int>(options.activation),
           "; use none, relu, gelu, gelu_tanh or silu");
  }
  if (is_complex(c.dtype)) {
    fail(ErrorCode::unsupported_type, "matmul: ", name_of_fused_option(options),
         " is given but the product is ", to_string(c.dtype), ", which takes only alpha and beta");
  }
  epilogue.activation = options.activation;
  for (int i = 0; i < term::count; ++i) {
    if (const auto& view = options.*epilogue_terms[i].option)
      epilogue.operands[i] = term_operand(epilogue_terms[i], *view, b, c, is_grouped);
  }
  if (!options.gate) return;
  validate_gate(options, b, c, is_grouped, epilogue);
  if (p.empty() || p.k == 0) return;  // Every activation of 0 is 0, so the gate changes nothing.
  validate_address("matmul: gate", *options.gate);
  p.gate = operand_of(*options.gate);
  if (is_quantized(b)) p.gate.col_stride = 0;
}

// The problem as the caller states it. Without a product, nothing is left of A and B.
[[gnu::always_inline]] inline Problem state_problem(const ConstView& a, const ConstView& b,
                                                    const ConstView& c, const Options& options,
                                                    bool has_product, bool is_grouped) {
  Problem p{.m = c.rows,
            .n = c.cols,
            .k = has_product ? a.cols : 0,
            .batch = c.batch,
            .a = operand_of(a),
            .b = operand_of(b),
            .c = operand_of(c),
            .a_format = {a.dtype},
            .b_format = {b.dtype},
            .output = c.dtype,
            .has_handles = c.device.backend == Backend::metal,
            .epilogue = {options.alpha, options.beta}};
  if (is_complex(c.dtype)) [[unlikely]] {
    p.a_format.conjugate = a.conjugate;
    p.b_format.conjugate = b.conjugate;
    p.epilogue.alpha_imag = options.alpha_imag;
    p.epilogue.beta_imag = options.beta_imag;
  }
  if (is_fused(options)) add_terms(options, b, c, is_grouped, p);
  if (p.empty()) return p;
  if (p.k == 0) {
    p.a = p.b = {};
    p.epilogue.drop_product();
    return p;
  }
  if (is_quantized(b)) {
    p.b_format = format_of(b);
    if (c.device.backend != Backend::cpu) p.b_format.int8_activations = false;
    p.b.col_stride = 0;
  }
  return p;
}

// The stride of a side of length 1 is arbitrary, and must not change the plan.
void settle_strides(Operand& operand, int64_t rows, int64_t cols) {
  if (cols == 1) operand.col_stride = rows == 1 || operand.row_stride != 1 ? 1 : rows;
  if (rows == 1) operand.row_stride = operand.col_stride == 1 ? cols : 1;
}

void settle_strides(Problem& p) {
  if (p.m != 1 && p.n != 1 && p.k != 1) return;
  settle_strides(p.a, p.m, p.k);
  if (!p.quantized()) settle_strides(p.b, p.k, p.n);
  if (p.gated() && !p.quantized())
    settle_strides(p.gate, p.swapped ? p.m : p.k, p.swapped ? p.k : p.n);
  settle_strides(p.c, p.m, p.n);
}

// Turns a batch into more rows, where it shares all that belongs to columns and continues all that
// belongs to rows or elements. So a scale or a bias still varies along one side only.
bool fold_batch_into_rows(Problem& p) {
  const auto continues = [&](const Operand& x) {
    return p.m == 1 || x.batch_stride == p.m * x.row_stride;
  };
  const auto folds = [&](const EpilogueOperand& x) {
    switch (x.belongs_to) {
      case Per::col:
      case Per::col_and_k:
      case Per::col_block_and_k:
        return x.batch_stride == 0;
      case Per::row_block_and_k:
        return false;  // A block would span two matrices.
      default:
        return continues(x);
    }
  };
  if (p.b.batch_stride != 0 || !continues(p.a) || !continues(p.c) ||
      !(p.swapped ? continues(p.gate) : p.gate.batch_stride == 0) ||
      !std::ranges::all_of(p.epilogue.operands, folds))
    return false;
  const auto fold = [&](Operand& x) {
    if (p.m == 1) x.row_stride = x.batch_stride;
    x.batch_stride = 0;
  };
  fold(p.a);
  fold(p.c);
  if (p.swapped) fold(p.gate);
  for (EpilogueOperand& x : p.epilogue.operands) {
    if (x.belongs_to != Per::col_and_k && x.belongs_to != Per::col_block_and_k) fold(x);
  }
  p.m *= p.batch;
  p.batch = 1;
  return true;
}

Symmetry symmetry_of(const Problem& p) {
  if (p.m != p.n || p.a != p.b.transposed()) [[likely]]
    return Symmetry::none;
  if (p.k == 0 || p.m == 1 || p.a_type() != p.b_type() || p.quantized() || p.gated() ||
      p.epilogue.is_fused() || p.epilogue.reads_c() || p.output == DType::i32)
    return Symmetry::none;
  if (p.a_format.conjugate == p.b_format.conjugate) return Symmetry::symmetric;
  return p.epilogue.alpha_imag == 0 ? Symmetry::hermitian : Symmetry::none;
}

void validate_groups(const ConstView& a, const ConstView& b, const ConstView& offsets,
                     const ConstView& c) {
  if (is_complex(a.dtype)) {
    fail(ErrorCode::unsupported_type, "grouped_matmul: a is ", to_string(a.dtype),
         "; multiply complex groups one by one");
  }
  if (a.batch != 1 || c.batch != 1) {
    refuse("grouped_matmul: a is ", shape_of(a), " and c is ", shape_of(c),
           "; each must be one matrix, with the rows of all groups");
  }
  if (a.rows > std::numeric_limits<std::int32_t>::max()) {
    refuse("grouped_matmul: a has ", a.rows, " rows, more than i32 offsets reach; split the call");
  }
  if (offsets.dtype != DType::i32) {
    fail(ErrorCode::unsupported_type, "grouped_matmul: offsets is ", to_string(offsets.dtype),
         "; make it i32");
  }
  if (offsets.batch != 1 || offsets.rows != 1 || offsets.cols != b.batch) {
    refuse("grouped_matmul: offsets is ", shape_of(offsets), " but b has ", b.batch,
           " matrices; make it 1x", b.batch);
  }
}

}  // namespace

void canonicalise(Problem& p) {
  if (p.batch > 1 && !fold_batch_into_rows(p) && !p.quantized()) {
    Problem transposed = p.transposed();
    if (fold_batch_into_rows(transposed)) p = transposed;
  }
  if (p.m != 1 && (p.n == 1 || std::abs(p.c.row_stride) < std::abs(p.c.col_stride)) &&
      !p.quantized()) {
    p = p.transposed();
  }
  settle_strides(p);
}

[[gnu::flatten]] Problem make_problem(const ConstView& a, const ConstView& b, const ConstView& c,
                                      const Options& options) {
  validate_matmul(a, b, c, options);
  Problem problem = state_problem(a, b, c, options, has_product(options), false);
  if (problem.empty()) return problem;
  canonicalise(problem);
  if (!options.batch_invariant) problem.symmetry = symmetry_of(problem);
  return problem;
}

Problem make_grouped_problem(const ConstView& a, const ConstView& b, const ConstView& offsets,
                             const ConstView& c, const Options& options) {
  validate_call(a, b, c, options);
  validate_groups(a, b, offsets, c);
  const Operand ends = vector_of("grouped_matmul: offsets", offsets, c);
  const bool has_product = options.alpha != 0 && b.batch != 0;
  validate_addresses(a, b, c, has_product);
  Problem problem = state_problem(a, b, c, options, has_product, true);
  if (problem.empty()) return problem;
  if (problem.k == 0) {
    canonicalise(problem);  // Every row has a product of zero, whatever its group.
    return problem;
  }
  problem.batch = b.batch;
  problem.offsets = ends;
  if (b.batch == 1) problem.offsets.col_stride = 1;
  settle_strides(problem);
  return problem;
}

Problem block_of(Problem p, int64_t batch, int64_t row, int64_t col, int64_t m, int64_t n) {
  const auto move = [&](Operand& x, int64_t rows, int64_t cols, DType dtype) {
    x = x.from(batch, rows, cols, size_of(dtype));
    x.batch_stride = 0;
  };
  move(p.a, row, 0, p.a_type());
  move(p.b, 0, col, p.b_type());
  move(p.c, row, col, p.output);
  for (EpilogueOperand& x : p.epilogue.operands) move(x, row, col, x.dtype);
  p.epilogue.triangle = p.epilogue.triangle.from(row, col);
  p.symmetry = Symmetry::none;
  p.m = std::min(m, p.m - row);
  p.n = std::min(n, p.n - col);
  p.batch = 1;
  return p;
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
