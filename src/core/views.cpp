#include "core/views.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/quantized_block.hpp"
#include "core/text.hpp"
#include "core/type_rules.hpp"

namespace tilemul {
namespace {

using std::int64_t;

// Leaves room to add the three sides' reaches, in bytes, without overflow.
constexpr int64_t max_reach = int64_t{1} << 57;

struct Side {
  int64_t length;
  int64_t stride;
};

bool within_reach(Side side) {
  int64_t reach = 0;
  return side.length <= 1 || (!__builtin_mul_overflow(side.length, side.stride, &reach) &&
                              side.length < max_reach && reach > -max_reach && reach < max_reach);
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

int64_t matrix_bytes(const ConstView& view) {
  return QuantizedBlock{format_of(view)}.matrix_bytes(view.rows, view.cols);
}

void validate_reach(const char* name, const ConstView& view) {
  if ((view.rows | view.cols | view.batch) < 0) {
    refuse(name, " is ", shape_of(view), "; no size may be negative");
  }
  if (!has_elements(view)) return;
  if (!within_reach({view.rows, view.row_stride}) || !within_reach({view.cols, view.col_stride}) ||
      !within_reach({view.batch, view.batch_stride})) {
    refuse(name, " is ", shape_of(view), " with strides ", view.batch_stride, ", ", view.row_stride,
           ", ", view.col_stride, "; a side must span less than 2^57 elements");
  }
}

}  // namespace

std::string shape_of(const ConstView& view) {
  return concat(view.batch == 1 ? "" : concat(view.batch, "x"), view.rows, "x", view.cols);
}

View quantized_view(DType dtype, void* data, int64_t batch, int64_t rows, int64_t cols,
                    Quantization quantization) {
  const View view{
      .dtype = dtype, .data = data, .rows = rows, .cols = cols, .quantization = quantization};
  return view.batched(batch, matrix_bytes(view));
}

ConstView storage_of(const ConstView& view) {
  if (!is_quantized(view)) return view;
  ConstView bytes = row_major(DType::i8, view.data, 1, matrix_bytes(view));
  bytes.byte_offset = view.byte_offset;
  return bytes.batched(view.batch, view.batch_stride).on(view.device);
}

View dense_like(const ConstView& view, void* data) {
  if (is_quantized(view))
    return quantized_view(view.dtype, data, view.batch, view.rows, view.cols, view.quantization);
  const bool by_columns = std::abs(view.row_stride) < std::abs(view.col_stride);
  View dense = by_columns ? col_major(view.dtype, data, view.rows, view.cols)
                          : row_major(view.dtype, data, view.rows, view.cols);
  dense.conjugate = view.conjugate;
  return dense.batched(view.batch);
}

int64_t dense_bytes(const ConstView& view) {
  const ConstView stored = storage_of(view);
  int64_t bytes = size_of(stored.dtype);
  for (const int64_t length : {stored.batch, stored.rows, stored.cols}) {
    if (!within_reach({length, bytes}))
      fail(ErrorCode::out_of_memory, "there is no room for ", shape_of(view), " elements");
    bytes *= length;
  }
  return bytes;
}

bool is_dense(const ConstView& view) {
  const View dense = dense_like(view, nullptr);
  return (view.rows == 1 || view.row_stride == dense.row_stride) &&
         (view.cols == 1 || view.col_stride == dense.col_stride) &&
         (view.batch == 1 || view.batch_stride == dense.batch_stride);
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

void validate_sides(const char* name, const ConstView& view) {
  if (is_quantized(view)) {
    refuse(name, " is quantised to ", view.quantization.bits,
           " bits, as only the b of a product may be; unpack it");
  }
  validate_reach(name, view);
}

void validate_weights(const char* name, const ConstView& view) {
  if (!is_quantized(view)) return validate_sides(name, view);
  validate_quantization(name, view.dtype, view.quantization.bits, view.quantization.group,
                        view.quantization.format);
  validate_activations(name, view.quantization);
  if (view.row_stride != 0) {
    refuse(name, " is quantised and transposed; pack the transposed weights instead");
  }
  validate_reach(name, row_major(view.dtype, view.data, view.rows, view.cols)
                           .batched(view.batch, view.batch_stride));
  if (view.batch > 1 && view.batch_stride != 0 &&
      (view.batch_stride % block_alignment != 0 ||
       std::abs(view.batch_stride) < matrix_bytes(view))) {
    refuse(name, " is quantised, with a batch stride of ", view.batch_stride, " bytes; use ",
           matrix_bytes(view), ", or a larger multiple of ", block_alignment);
  }
}

void validate_quantization(const char* name, DType dtype, int bits, int group,
                           WeightFormat format) {
  if (format == WeightFormat::by_bits) {
    if (bits != 4 && bits != 8) refuse(name, " has bits = ", bits, "; use 4 or 8");
    if (group != 32 && group != 64 && group != 128)
      refuse(name, " has group = ", group, "; use 32, 64 or 128");
  } else if (codes_of({.format = format}) == Codes::none) {
    refuse(name, " has format ", static_cast<int>(format),
           ", which this release does not know; upgrade tilemul");
  } else {
    const CodeFormat& row = code_format_of(format);
    if (bits != row.bits) refuse(name, " has bits = ", bits, ", but ", row.name, " has ", row.bits);
    if (group < row.least_group || group > row.most_group || (group & (group - 1)) != 0) {
      refuse(name, " has group = ", group, "; with ", row.name, ", use ",
             row.least_group == row.most_group ? concat(row.most_group) : "16, 32, 64 or 128");
    }
  }
  if (const TypeRule* rule = rule_for(dtype, dtype); rule == nullptr || !rule->may_be_quantized) {
    fail(ErrorCode::unsupported_type, name, " is ", to_string(dtype),
         ", but quantised weights stand for f32, f16 or bf16; convert it");
  }
}

void validate_activations(const char* name, Quantization quantization) {
  if (quantization.activations == ActivationFormat::unchanged) return;
  if (quantization.activations != ActivationFormat::int8) {
    refuse(name, " has activations = ", static_cast<int>(quantization.activations),
           "; use a value of ActivationFormat");
  }
  if (quantization.bits == 0)
    refuse(name, " is not quantised, but activations is int8; pass bits, or leave activations out");
}

void refuse_address(const char* name, const ConstView& view, int alignment,
                    std::uintptr_t address) {
  if (view.data == nullptr) {
    refuse(name, " is ", shape_of(view), " but its data is null; pass its elements");
  }
  refuse(name, " starts at byte ", address % alignment, " of a ", alignment,
         "-byte word; copy it to memory that is aligned for ",
         is_quantized(view) ? "packed weights" : to_string(view.dtype));
}

void refuse_overlap(const char* name, const ConstView& view) {
  refuse(name, " is ", shape_of(view), " with strides ", view.batch_stride, ", ", view.row_stride,
         ", ", view.col_stride, " and so overlaps itself; give each element its own place");
}

}  // namespace tilemul
