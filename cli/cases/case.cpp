#include "cases/case.hpp"

#include <fmt/compile.h>

#include <algorithm>

#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

double product(std::int64_t w, std::int64_t x, std::int64_t y, std::int64_t z) {
  return static_cast<double>(w) * static_cast<double>(x) * static_cast<double>(y) *
         static_cast<double>(z);
}

std::int64_t bytes_of(const ConstView& x) { return x.batch * x.rows * x.cols * size_of(x.dtype); }

constexpr std::int64_t most_groups = 1 << 20;

// The place of `text` among the choices.
template <std::size_t count>
int choose(std::string_view field, std::string_view text,
           const std::array<const char*, count>& choices) {
  for (std::size_t i = 0; i < count; ++i) {
    if (text == choices[i]) return static_cast<int>(i);
  }
  refuse(field, " is ", quote(text), "; use one of ", join(choices, ", "));
}

// Refuses a type that cannot be packed, by the option's name.
PackedLayout packed_layout(const Case& product, std::int64_t k, std::int64_t n,
                           std::int64_t matrices) {
  const auto [bits, group, format, activations] = product.variant.quantization;
  validate_quantization(format == WeightFormat::by_bits ? "--bits: B" : "--weights: B",
                        product.dtype, bits, group, format);
  return {product.dtype, k, n, matrices, product.variant.quantization};
}

}  // namespace

void Variant::set(std::string_view field, std::string_view text) {
  const std::string value = lower_case(trim(text));
  if (field == "out_dtype") {
    out_dtype = parse_type(value);
  } else if (field == "bits") {
    quantization.bits =
        static_cast<std::int16_t>(4 * choose(field, value, std::array{"0", "4", "8"}));
    quantization.format = WeightFormat::by_bits;
  } else if (field == "weights") {
    const ActivationFormat activations = quantization.activations;
    quantization = quantization_of(parse_weight_format(printable(value)), 0, quantization.group);
    quantization.activations = activations;
  } else if (field == "activations") {
    quantization.activations = parse_activation_format(printable(value));
  } else if (field == "group") {
    quantization.group =
        static_cast<std::int16_t>(16 << choose(field, value, std::array{"16", "32", "64", "128"}));
  } else if (field == "groups") {
    groups = parse_integer(value).value_or(-1);
    if (groups < 0 || groups > most_groups)
      refuse("groups is ", quote(value), "; use a number up to ", most_groups, ", or 0 for none");
  } else if (field == "scales") {
    scales = static_cast<Scale>(choose(field, value, scale_names));
  } else if (field == "bias" || field == "residual" || field == "gate") {
    (field == "bias"       ? bias
     : field == "residual" ? residual
                           : gate) =
        choose(field, value, std::array{"no", "yes", "false", "true", "0", "1"}) % 2 == 1;
  } else {
    activation = parse_activation(printable(value));
  }
}

std::string Variant::get(std::string_view field) const {
  return field == "group" && quantization.group == Variant{}.quantization.group ? ""
                                                                                : text_of(field);
}

std::string Variant::name() const {
  std::vector<std::string> parts;
  for (const char* field : fields) {
    if (const std::string value = get(field); !value.empty())
      parts.push_back(field + ("=" + value));
  }
  return join(parts, " ");
}

DType Case::out_dtype() const {
  // A model's layers of 8 bits give bf16, where the library would choose f32.
  const DType usual = default_output(dtype, variant.is_fused());
  return variant.out_dtype.value_or(usual == DType::f32 && dtype != usual ? DType::bf16 : usual);
}

bool Case::is_plain() const {
  return out_dtype() == dtype && !variant.is_fused() && variant.groups == 0 &&
         variant.quantization.bits == 0;
}

Case Case::for_peers() const {
  Case plain = *this;
  plain.variant.set("bits", "0");
  if (variant.groups != 0 && m % variant.groups == 0) {
    plain.batch = variant.groups;
    plain.m = m / variant.groups;
    plain.variant.groups = 0;
  }
  return plain;
}

double Case::flops() const {
  return (is_complex(dtype) ? 8 : 2) * variant.products() * product(batch, m, n, k);
}
double Case::a_bytes() const { return product(batch, m, k, size_of(dtype)); }
double Case::c_bytes() const { return product(batch, m, n, size_of(out_dtype())); }

double Case::b_bytes() const {
  constexpr int side = 128;  // Of whole quantised blocks.
  const double each =
      variant.quantization.bits == 0
          ? size_of(dtype)
          : static_cast<double>(packed_layout(*this, side, side, 1).bytes()) / (side * side);
  return product(batch, k, n, std::max<std::int64_t>(variant.groups, 1)) * variant.products() *
         each;
}

std::int64_t Case::vector_bytes() const {
  const Call x = call(Device::cpu(), nullptr);
  std::int64_t end = 0;
  for (const auto& vector :
       {x.options.bias, x.options.scale_a, x.options.scale_b, x.options.residual, x.offsets}) {
    if (vector) end = vector->byte_offset + bytes_of(*vector);
  }
  return end;
}

std::string Case::shape() const {
  return batch == 1 ? fmt::format(FMT_COMPILE("{}x{}x{}"), m, n, k)
                    : fmt::format(FMT_COMPILE("{}x{}x{}x{}"), batch, m, n, k);
}

std::string Case::short_name() const {
  return fmt::format(FMT_COMPILE("{} {} {}"), to_string(dtype), layout, shape());
}

std::string Case::name() const {
  return variant.is_default() ? short_name() : short_name() + " " + variant.name();
}

Call Case::call(Device device, void* base, const Options& options) const {
  const auto matrices = [&](DType type, char letter, std::int64_t depth, std::int64_t rows,
                            std::int64_t cols) {
    const View view =
        letter == 'T' ? col_major(type, base, rows, cols) : row_major(type, base, rows, cols);
    return view.batched(depth).on(device);
  };
  const std::int64_t weights = variant.groups != 0 ? variant.groups : batch;
  Call x{matrices(dtype, layout[0], batch, m, k), matrices(dtype, layout[1], weights, k, n),
         matrices(out_dtype(), 'N', batch, m, n), options};
  x.options.activation = variant.activation;
  if (variant.quantization.bits != 0) x.b = packed_layout(*this, k, n, weights).view(base, device);

  std::int64_t next = 0;
  const auto vector = [&](DType type, std::int64_t depth, std::int64_t rows, std::int64_t cols) {
    View view = matrices(type, 'N', depth, rows, cols);
    view.byte_offset = next;
    next += round_up(bytes_of(view), operand_alignment);
    return view;
  };
  if (variant.bias) x.options.bias = vector(out_dtype(), 1, 1, n);
  if (variant.scales == Scale::block) {
    x.options.scale_a = vector(DType::f32, batch, m, ceil_div(k, scale_block));
    x.options.scale_b =
        vector(DType::f32, weights, ceil_div(k, scale_block), ceil_div(n, scale_block));
  } else if (variant.scales != Scale::none) {
    const bool one = variant.scales == Scale::tensor;
    x.options.scale_a = vector(DType::f32, one ? 1 : batch, one ? 1 : m, 1);
    x.options.scale_b = vector(DType::f32, 1, 1, one ? 1 : n);
  }
  if (variant.residual) x.options.residual = vector(out_dtype(), batch, m, n);
  if (variant.groups != 0) x.offsets = vector(DType::i32, 1, 1, variant.groups);
  place_gate(x);
  return x;
}

void Case::place_gate(Call& x) const {
  if (!variant.gate) return;
  const ConstView& b = x.b;
  const PackedLayout packed{b.dtype, b.rows, b.cols, b.batch, b.quantization};
  x.options.gate = b;
  x.options.gate->byte_offset +=
      b.quantization.bits != 0 ? static_cast<std::int64_t>(packed.bytes()) : bytes_of(b);
}

Call Case::placeholders(Device device, const Options& options) const {
  constexpr std::int64_t apart = std::int64_t{1} << 44;  // More than any device holds.
  if (bytes() > apart) {
    fail(ErrorCode::out_of_memory, "needs ", format_bytes(bytes()), " of memory");
  }
  alignas(256) static char anchor;
  Call result = call(device, &anchor, options);
  result.a.byte_offset = apart;
  result.b.byte_offset = 2 * apart;
  result.c.byte_offset = 3 * apart;
  place_gate(result);
  return result;
}

std::string parse_layout(std::string_view text) {
  std::string layout = upper_case(text);
  if (layout.size() != 2 || layout.find_first_not_of("NT") != std::string::npos) {
    refuse("unknown layout ", quote(text), "; use NN, NT, TN or TT");
  }
  return layout;
}

DType parse_type(std::string_view text) {
  const std::string lower = lower_case(trim(text));
  std::string_view name = lower;
  for (const std::string_view module : {"torch.", "np.", "numpy."}) {
    if (name.starts_with(module)) name.remove_prefix(module.size());
  }
  if (name == "half" || name == "fp16") return DType::f16;
  if (name == "single" || name == "fp32") return DType::f32;
  if (name == "double" || name == "fp64") return DType::f64;
  constexpr std::size_t longest_shown = 60;
  return parse_dtype(printable(name.substr(0, longest_shown)));
}

void CaseList::add(const Case& product) {
  constexpr std::size_t most_cases = 1 << 21;  // About 1 GiB.
  const auto [place, is_new] =
      places_.try_emplace(product.name() + " " + product.suite, cases_.size());
  if (is_new) {
    if (cases_.size() == most_cases)
      refuse("there are more different cases than the limit of ", most_cases);
    return cases_.push_back(product);
  }
  Case& first = cases_[place->second];
  if (__builtin_add_overflow(first.count, product.count, &first.count)) {
    refuse("the counts of ", first.name(), " add up to more than 2^63; scale them down");
  }
  if (product.label != first.label) first.label += "+" + product.label;
}

}  // namespace tilemul::cli
