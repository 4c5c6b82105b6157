#include "gpu/plan/family.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <span>

#include "core/quantized_block.hpp"
#include "core/text.hpp"

namespace tilemul::gpu {
namespace {

// The most elements, up to 16 bytes, of which the rows of `cols` are whole and aligned vectors. 0
// if the elements of a row are not adjacent.
int vector_length(const Operand& x, DType dtype, std::int64_t cols) {
  const std::int64_t lengths = row_alignment(x, dtype) / size_of(dtype) | cols;
  return x.col_stride == 1 ? static_cast<int>(lengths & -lengths) : 0;
}

Scalar scalar(double value) {
  return {std::bit_cast<Index>(value), static_cast<float>(value), value == 0 ? 1 : 0};
}

}  // namespace

std::string block_type(const OperandFormat& format) {
  const std::string_view element = to_string(format.dtype);
  if (!format.is_compact()) {
    const std::string_view codes = format.quantized() ? format.code_format().name : "none";
    return concat("QuantizedBlock<", element, ", Codes::", codes, ", ", format.group, ">");
  }
  constexpr std::array levels{"integers", "e2m1", "nf4", "e4m3"};
  constexpr std::array numbers{"none", "operand", "u8", "i8", "e8m0", "e4m3", "f16", "bf16", "f32"};
  const CodeFormat& row = format.code_format();
  std::string type = concat("CompactBlock<", element, ", ", format.group, ", ", row.bits,
                            ", Levels::", levels.at(static_cast<int>(row.levels)), ", ", row.bias);
  for (const Number number : row.fields)
    type += concat(", Number::", numbers.at(static_cast<int>(number)));
  return type + ">";
}

ProductParams params_of(const Problem& p) {
  return {p.m,
          p.n,
          p.k,
          p.batch,
          strides_of(p.a),
          strides_of(p.b),
          strides_of(p.c),
          scalar(p.epilogue.alpha),
          scalar(p.epilogue.beta)};
}

ImaginaryScalars imaginary_scalars_of(const Problem& p) {
  return {scalar(p.epilogue.alpha_imag), scalar(p.epilogue.beta_imag)};
}

Epilogue block_scales_of(const Epilogue& epilogue) {
  Epilogue scales;
  for (int i = 0; i < term::count; ++i) {
    if (epilogue.operands[i].is_block_scale()) scales.operands[i] = epilogue.operands[i];
  }
  return scales;
}

void add_epilogue(const Problem& p, Step& step) {
  constexpr std::size_t most_own_buffers = 5;  // Of hopper.cu and rebuild.cu.
  static_assert(most_own_buffers + term::count <= Launch::max_buffers, "each term is a buffer");
  if (!p.epilogue.is_fused()) return;
  std::string constants = define({{"EPILOGUE_ACTIVATION", to_string(p.epilogue.activation)}});
  if (p.epilogue.modular) constants += define({{"EPILOGUE_MODULAR", 1}});
  int arguments = 0;
  for (int i = 0; i < term::count; ++i) {
    const EpilogueOperand& x = p.epilogue.operands[i];
    const std::string prefix = concat("EPILOGUE_", epilogue_terms[i].name);
    if (epilogue_terms[i].per == Per::element) {
      if (!x.exists()) continue;
      constants += define({{prefix + "_row_vector", vector_length(x, x.dtype, p.n)},
                           {prefix + "_is_col_major", x.row_stride == 1}});
    }
    ++arguments;
    constants += define({{prefix + "_per", x.exists() ? name_of(x.per(p.m, p.n)) : "absent"},
                         {prefix + "_type", to_string(x.dtype)}});
    // Not every driver can bind nothing, so C stands in for what is absent.
    step.launch.buffers.push_back(x.exists() ? pointer_to(x) : pointer_to(p.c));
    const Strides strides = strides_of(x);
    const auto bytes = std::as_bytes(std::span(&strides, 1));
    step.launch.params.insert(step.launch.params.end(), bytes.begin(), bytes.end());
  }
  step.kernel.text.insert(0, constants + define({{"EPILOGUE_TERMS", arguments}}));
  if (!p.epilogue.modular) step.summary += concat("; fuses ", describe_epilogue(p));
}

GroupParams groups_of(const Problem& p) {
  if (p.m + p.batch >= std::numeric_limits<std::int32_t>::max()) {
    refuse("grouped_matmul: a has ", p.m, " rows in ", p.batch,
           " groups, but a GPU takes fewer than 2^31 of both together; make several calls");
  }
  return {p.offsets.col_stride, static_cast<unsigned>(p.batch), static_cast<unsigned>(p.m)};
}

// Each group, and the rows after the last, may end with a tile of one row.
std::int64_t most_row_tiles(const Problem& p, int block_m) {
  return std::min(p.m, (p.m + (p.batch + 1) * (block_m - 1)) / block_m);
}

int row_alignment(const Operand& x, DType dtype, int limit) {
  if (x.col_stride != 1) return 0;
  const std::int64_t starts =
      x.byte_offset | (x.row_stride | x.batch_stride) * size_of(dtype) | limit;
  return static_cast<int>(starts & -starts);
}

std::uint32_t grid_size(std::int64_t blocks) {
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    refuse("matmul: the product needs ", blocks,
           " blocks of threads, but a launch has fewer than 2^31; make several calls");
  }
  return static_cast<std::uint32_t>(blocks);
}

Divisor divisor_of(std::int64_t value) {
  const auto d = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<unsigned>(std::bit_width(d - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - d) << 32) / d + 1;
  return {static_cast<unsigned>(d), static_cast<unsigned>(multiplier), shift};
}

Readable readable(const Operand& operand, DType dtype, std::int64_t batch, std::int64_t rows,
                  std::int64_t cols) {
  const std::int64_t skipped_bytes = operand.byte_offset % 16;
  const auto reach = [](std::int64_t length, std::int64_t stride) {
    return std::max<std::int64_t>((length - 1) * stride, 0);
  };
  const Index origin = skipped_bytes / size_of(dtype);
  const Index highest = origin + reach(batch, operand.batch_stride) +
                        reach(rows, operand.row_stride) + reach(cols, operand.col_stride);
  return {{operand.data, operand.byte_offset - skipped_bytes}, {origin, highest + 1}};
}

std::int64_t workspace_limit(const Problem& p) {
  const auto matrices = [&](const Operand& x) { return x.batch_stride == 0 ? 1 : p.batch; };
  const int size = size_of(p.a_type());
  const std::int64_t b_bytes =
      p.quantized() ? QuantizedBlock{p.b_format}.matrix_bytes(p.k, p.n) : p.k * p.n * size;
  return matrices(p.a) * p.m * p.k * size + matrices(p.b) * b_bytes +
         matrices_of_c(p) * p.m * p.n * size_of(p.output);
}

}  // namespace tilemul::gpu
