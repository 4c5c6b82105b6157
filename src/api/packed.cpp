// Packs on the host's threads, wherever the weights live, and unpacks there or on their GPU.
#include "tilemul/packed.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <exception>
#include <mutex>
#include <utility>

#include "api/calls.hpp"
#include "api/transfer.hpp"
#include "core/arithmetic.hpp"
#include "core/elements.hpp"
#include "core/problem.hpp"
#include "core/quantize.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "gpu/run/run.hpp"
#include "runtime/thread_pool.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul {
namespace {

using std::int64_t;

// Columns that are not quantised start on a line of a GPU's cache.
constexpr int64_t column_alignment = 128;

// The columns of one task: a cache line or two of each row, if the weights are row-major.
constexpr int64_t strip_width = 64;
static_assert(strip_width % QuantizedBlock::n == 0);

// Calls `work(batch, first, count)` for strips of columns, and throws what the first to fail threw.
template <class Work>
void for_each_strip(const ConstView& view, const Work& work) {
  if (!has_elements(view)) return;
  const int64_t strips = ceil_div(view.cols, strip_width);
  std::mutex mutex;
  std::atomic<int64_t> first_failure = view.batch * strips;
  std::exception_ptr error;
  parallel_for(view.batch * strips, {default_threads()}, [&](int64_t task, int /*thread*/) {
    if (task > first_failure) return;
    const int64_t first = task % strips * strip_width;
    try {
      work(task / strips, first, std::min(strip_width, view.cols - first));
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (task > first_failure) return;
      first_failure = task;
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

// Calls each `pass(corner, range)` for a strip's columns of blocks, one pass after the other.
// `range` starts empty, and is shared by all the rows and passes of a column.
template <class... Pass>
void for_each_column_of_a_block(const ConstView& view, const Pass&... passes) {
  for_each_strip(view, [&](int64_t batch, int64_t first, int64_t count) {
    std::array<ValueRange, strip_width> ranges{};
    const auto run = [&](const auto& pass) {
      for (int64_t row = 0; row < view.rows; row += QuantizedBlock::k) {
        for (int64_t i = 0; i < count; ++i) pass(Corner{batch, row, first + i}, ranges[i]);
      }
    };
    (run(passes), ...);
  });
}

void copy_in_parallel(const ConstView& from, const View& to) {
  for_each_strip(from, [&](int64_t batch, int64_t first, int64_t count) {
    const auto strip = [&](auto view) {
      view.data = element_address(view, batch, 0, first);
      view.byte_offset = 0;
      view.cols = count;
      return view.batched(1);
    };
    copy_elements(strip(from), strip(to));
  });
}

void refuse_complex(const char* name, DType dtype) {
  if (!is_complex(dtype)) return;
  fail(ErrorCode::unsupported_type, name, " is ", to_string(dtype),
       "; only real weights are packed, so multiply by it as it is");
}

void validate_input(const char* name, const ConstView& view) {
  refuse_complex(name, view.dtype);
  validate_sides(name, view);
  if (has_elements(view)) validate_address(name, view);
}

void validate_per_group(const char* name, const ConstView& view, const ConstView& b, int group) {
  validate_input(name, view);
  const int64_t groups = group == PackOptions::whole_column ? 1 : ceil_div(b.rows, group);
  if (view.rows != groups || view.cols != b.cols || (view.batch != b.batch && view.batch != 1)) {
    refuse(name, " is ", shape_of(view), " but b is ", shape_of(b), " in groups of ", group,
           "; make it ", b.batch == 1 ? "" : concat(b.batch, "x"), groups, "x", b.cols);
  }
}

FieldViews fields_of(const PackOptions& options) {
  return {options.scales, options.zeros, options.offsets, options.super_scales,
          options.super_offsets};
}

// The named format, or else the one that keeps the scales' type. That is int4 or int8 wherever they
// can, since they have the fastest kernels.
WeightFormat format_for(const PackOptions& options) {
  if (options.format != WeightFormat::by_bits || !options.dtype || !options.scales)
    return options.format;
  if (options.scales->dtype == options.dtype && options.group != 16) return WeightFormat::by_bits;
  validate_quantization("pack: scales", options.scales->dtype, options.bits, QuantizedBlock::k);
  return parse_weight_format(concat("uint", options.bits, "_", to_string(options.scales->dtype)));
}

void validate_fields(const FieldViews& fields, const ConstView& b, const CodeFormat& row,
                     int group) {
  for (int f = 0; f < field::count; ++f) {
    if (fields[f].has_value() != row.has(static_cast<field::Index>(f))) {
      refuse("pack: ", row.name, fields[f] ? " has no " : " needs ", field_names[f],
             fields[f] ? "; leave them out" : "; pass them");
    }
    const int span = f >= field::super_scale ? QuantizedBlock::k : group;
    if (fields[f])
      validate_per_group(concat("pack: ", field_names[f]).c_str(), *fields[f], b, span);
  }
}

PackedLayout compact_layout_for(const ConstView& b, const PackOptions& options,
                                WeightFormat format) {
  const bool whole = options.group == PackOptions::whole_column;
  if (codes_of({.format = format}) == Codes::none)
    refuse("pack: format is ", static_cast<int>(format), "; use a value of WeightFormat");
  const CodeFormat& row = code_format_of(format);
  const FieldViews fields = fields_of(options);
  const bool has_codes = b.dtype == DType::i8 || b.dtype == DType::i32 ||
                         (b.dtype == DType::e4m3 && row.levels == Levels::e4m3);
  const bool has_fields = std::ranges::any_of(fields, [](const auto& x) { return x.has_value(); });
  if (!has_codes && (!has_grid(row) || has_fields)) {
    fail(ErrorCode::unsupported_type, "pack: b is ", to_string(b.dtype), "; pass the codes of ",
         row.name, " as i8 or i32, with its scales");
  }
  if (has_codes && !options.dtype)
    refuse("pack: ", row.name, " needs dtype; pass the activations' type");
  const DType dtype = options.dtype.value_or(b.dtype);
  const int group = whole || options.group == QuantizedBlock::k ? row.most_group : options.group;
  validate_quantization("pack: b", dtype, options.bits == 0 ? row.bits : options.bits, group,
                        format);
  if (has_codes) validate_fields(fields, b, row, whole ? options.group : group);
  return {dtype, b.rows, b.cols, b.batch, quantization_of(format, row.bits, group)};
}

PackedLayout layout_for(const ConstView& b, const PackOptions& options) {
  constexpr ErrorCode unsupported = ErrorCode::unsupported_type;
  validate_input("pack: b", b);
  if (!options.scales && options.dtype.value_or(b.dtype) != b.dtype) {
    fail(unsupported, "pack: b is ", to_string(b.dtype), " but dtype is ",
         to_string(*options.dtype), "; convert b, or pass its scales");
  }
  if (const WeightFormat format = format_for(options); format != WeightFormat::by_bits)
    return compact_layout_for(b, options, format);
  if (options.offsets || options.super_scales || options.super_offsets)
    refuse("pack: offsets and super-scales belong to a named format; pass it, or leave them out");
  PackedLayout layout{b.dtype, b.rows, b.cols, b.batch};
  if (options.zeros && !options.scales) refuse("pack: zeros are given without scales; pass both");
  if (options.bits == 0) {
    if (options.scales) refuse("pack: scales are given without bits; set bits to 4 or 8");
    if (b.dtype == DType::i32)
      fail(unsupported, "pack: b is i32; make it i8, or pass bits and scales");
    return layout;
  }
  const bool integers = b.dtype == DType::i8 || b.dtype == DType::i32;
  if (integers && !options.scales)
    refuse("pack: b is ", to_string(b.dtype), " and bits is ", options.bits, "; pass its scales");
  if (!integers && options.scales) {
    fail(unsupported, "pack: scales are given but b is ", to_string(b.dtype),
         "; pass the integers as i8 or i32, or leave scales out");
  }
  if (options.scales) layout.dtype = options.scales->dtype;
  const int group = options.group == PackOptions::whole_column ? QuantizedBlock::k : options.group;
  validate_quantization(options.scales ? "pack: scales" : "pack: b", layout.dtype, options.bits,
                        group);
  if (options.scales) validate_per_group("pack: scales", *options.scales, b, options.group);
  if (options.zeros) validate_per_group("pack: zeros", *options.zeros, b, options.group);
  layout.quantization = {static_cast<std::int16_t>(options.bits), static_cast<std::int16_t>(group)};
  return layout;
}

// `packed` is on the host, and all zero.
void fill(const View& packed, const ConstView& b, const PackOptions& options) {
  const OnHost values(b, options.stream);
  if (!is_quantized(packed)) return copy_in_parallel(values.view(), packed);
  if (!options.scales) {
    const bool by_column = options.group == PackOptions::whole_column;
    const auto measure = [&](Corner corner, ValueRange& range) {
      if (by_column) range = widen_by_column(range, values.view(), corner);
    };
    return for_each_column_of_a_block(b, measure, [&](Corner corner, ValueRange range) {
      const auto whole_column = by_column ? std::optional(range) : std::nullopt;
      write_column(packed, corner,
                   quantize_column(values.view(), corner, packed.quantization, whole_column));
    });
  }
  FieldViews fields = fields_of(options);
  std::array<std::optional<OnHost>, field::count> on_host;
  for (int f = 0; f < field::count; ++f) {
    if (fields[f]) fields[f] = on_host[f].emplace(*fields[f], options.stream).view();
  }
  for_each_column_of_a_block(b, [&](Corner corner, ValueRange /*range*/) {
    write_column(
        packed, corner,
        adopt_column(values.view(), options.unsigned_codes, fields, corner, format_of(packed)));
  });
}

void unpack_on_host(const ConstView& packed, const View& values) {
  if (!is_quantized(packed)) return copy_in_parallel(packed, values);
  for_each_column_of_a_block(packed, [&](Corner corner, ValueRange /*range*/) {
    dequantize_column(packed, corner, element_address(values, corner.batch, corner.row, corner.col),
                      values.row_stride);
  });
}

bool may_overlap(const ConstView& x, const ConstView& y) {
  if (x.device.backend == Backend::metal && x.data != y.data) return false;
  return extent_of(x).begin < extent_of(y).end && extent_of(y).begin < extent_of(x).end;
}

}  // namespace

ConstView PackedLayout::view(const void* data, Device device) const {
  // Far more than any memory holds, and far less than would overflow with padding.
  constexpr double most_elements = 0x1p50;
  const auto side = [](int64_t length) { return std::max(1.0, static_cast<double>(length)); };
  if ((rows | cols | batch) < 0 || side(rows) * side(cols) * side(batch) > most_elements) {
    refuse("PackedLayout: the shape is ", batch, "x", rows, "x", cols,
           "; use sizes that are not negative, and at most 2^50 elements");
  }
  validate_activations("PackedLayout: it", quantization);
  if (quantization.bits != 0 || quantization.format != WeightFormat::by_bits) {
    validate_quantization("PackedLayout: it", dtype, quantization.bits, quantization.group,
                          quantization.format);
    return quantized_view(dtype, const_cast<void*>(data), batch, rows, cols, quantization)
        .on(device);
  }
  ConstView dense = col_major(dtype, data, rows, cols).on(device);
  dense.col_stride = round_up(rows, column_alignment / size_of(dtype));
  return dense.batched(batch, cols * dense.col_stride);
}

std::size_t PackedLayout::bytes() const {
  const ConstView stored = storage_of(view(nullptr));
  return stored.batch * stored.batch_stride * size_of(stored.dtype);
}

Packed::Packed(const PackedLayout& layout, Buffer bytes)
    : layout_(layout), buffer_(std::move(bytes)) {
  if (buffer_.size() < layout.bytes()) {
    refuse("Packed: the buffer has ", buffer_.size(), " bytes but the layout needs ",
           layout.bytes(), "; pass all that was packed");
  }
}

Packed pack(const ConstView& b, const PackOptions& options) {
  PackedLayout layout = layout_for(b, options);
  layout.quantization.activations = options.activations;
  validate_activations("pack: b", layout.quantization);
  const Device device = options.device.value_or(b.device);
  Buffer result(device, layout.bytes());
  if (result.size() == 0) return {layout, std::move(result)};
  const bool on_host = device.backend == Backend::cpu;
  const Buffer bounce(Device::cpu(), on_host ? 0 : result.size());
  void* bytes = on_host ? result.data() : bounce.data();
  std::memset(bytes, 0, result.size());
  fill(writable(layout.view(bytes)), b, options);
  if (!on_host) result.write(bytes, result.size(), 0, options.stream);
  return {layout, std::move(result)};
}

void start_unpack(const ConstView& packed, const View& values, Stream stream) {
  refuse_complex("unpack: packed", packed.dtype);
  validate_weights("unpack: packed", packed);
  validate_sides("unpack: values", values);
  if (values.dtype != packed.dtype) {
    fail(ErrorCode::unsupported_type, "unpack: values is ", to_string(values.dtype),
         " but the weights are ", to_string(packed.dtype), "; give it their type");
  }
  if (values.rows != packed.rows || values.cols != packed.cols || values.batch != packed.batch) {
    refuse("unpack: values is ", shape_of(values), " but the weights are ", shape_of(packed),
           "; give it their shape");
  }
  if (!has_elements(values)) return;
  validate_address("unpack: packed", packed);
  validate_output("unpack: values", values);
  const bool on_host = values.device.backend == Backend::cpu;
  if (!on_host && values.device == packed.device && !may_overlap(packed, values))
    return gpu::unpack(gpu::driver_for(values.device), packed, values, stream);
  if (!on_host && !is_dense(values)) {
    refuse("unpack: values is on ", to_string(values.device), " with strides ", values.batch_stride,
           ", ", values.row_stride, ", ", values.col_stride,
           "; make it dense, or put the weights on that device and apart from it");
  }
  const OnHost source(packed, stream);
  if (on_host && !may_overlap(source.view(), values)) return unpack_on_host(source.view(), values);
  const Buffer bounce(Device::cpu(), dense_bytes(values));
  const View dense = dense_like(values, bounce.data());
  unpack_on_host(source.view(), dense);
  copy_in(dense, values, stream);
}

void unpack(const ConstView& packed, const View& values, Stream stream) {
  start_unpack(packed, values, stream);
  if (has_elements(values)) synchronize(values.device, stream);
}

}  // namespace tilemul
