// The names of the public enumerations, in both directions.
#include <algorithm>
#include <array>
#include <charconv>
#include <string>

#include "core/format.hpp"
#include "core/join.hpp"
#include "core/text.hpp"
#include "tilemul/device.hpp"
#include "tilemul/dtype.hpp"
#include "tilemul/options.hpp"

namespace tilemul {
namespace {

template <std::size_t count>
using Names = std::array<std::string_view, count>;

// Each list is in the order of its enumeration.
constexpr Names<10> dtype_names{"f64",  "f32", "f16", "bf16", "e4m3",
                                "e5m2", "i8",  "i32", "c64",  "c128"};
constexpr Names<10> numpy_names{"float64",     "float32", "float16", "bfloat16",  "float8_e4m3fn",
                                "float8_e5m2", "int8",    "int32",   "complex64", "complex128"};
constexpr Names<4> backend_names{"cpu", "cuda", "hip", "metal"};
constexpr Names<3> precision_names{"full", "fma", "tf32"};
constexpr Names<4> kernel_names{"auto", "portable", "gemv", "hopper"};
constexpr Names<5> activation_names{"none", "relu", "gelu", "gelu_tanh", "silu"};
constexpr Names<2> activation_format_names{"unchanged", "int8"};
constexpr auto weight_format_names = [] {
  Names<code_formats.size() - 1> names{"by_bits"};
  for (std::size_t i = 1; i < names.size(); ++i)
    names[i] = code_format_of(static_cast<WeightFormat>(i)).name;
  return names;
}();

template <class Enum, std::size_t count>
std::string_view name_of(Enum value, const Names<count>& names) {
  const auto index = static_cast<std::size_t>(value);
  return index < count ? names[index] : "invalid";
}

template <class Enum, std::size_t count>
std::optional<Enum> find(std::string_view name, const Names<count>& names) {
  const auto found = std::find(names.begin(), names.end(), name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

template <class Enum, std::size_t count>
Enum parse(std::string_view name, const Names<count>& names, const char* what, ErrorCode code) {
  if (const auto value = find<Enum>(name, names)) return *value;
  fail(code, "unknown ", what, " '", name, "'; use one of ", join(names, ", "));
}

}  // namespace

std::string_view to_string(DType dtype) { return name_of(dtype, dtype_names); }
std::string_view to_string(Precision precision) { return name_of(precision, precision_names); }
std::string_view to_string(Kernel kernel) { return name_of(kernel, kernel_names); }
std::string_view to_string(Activation activation) { return name_of(activation, activation_names); }
std::string_view to_string(WeightFormat format) { return name_of(format, weight_format_names); }
std::string_view to_string(ActivationFormat format) {
  return name_of(format, activation_format_names);
}

std::string to_string(Device device) {
  std::string name(name_of(device.backend, backend_names));
  const bool numbered = device.backend == Backend::cuda || device.backend == Backend::hip;
  return numbered || device.index != 0 ? name + ":" + std::to_string(device.index) : name;
}

DType parse_dtype(std::string_view name) {
  if (const auto dtype = find<DType>(name, numpy_names)) return *dtype;
  return parse<DType>(name, dtype_names, "type", ErrorCode::unsupported_type);
}

Precision parse_precision(std::string_view name) {
  return parse<Precision>(name, precision_names, "precision", ErrorCode::invalid_argument);
}

Kernel parse_kernel(std::string_view name) {
  return parse<Kernel>(name, kernel_names, "kernel", ErrorCode::invalid_argument);
}

Activation parse_activation(std::string_view name) {
  return parse<Activation>(name, activation_names, "activation", ErrorCode::invalid_argument);
}

WeightFormat parse_weight_format(std::string_view name) {
  return parse<WeightFormat>(name, weight_format_names, "format", ErrorCode::invalid_argument);
}

ActivationFormat parse_activation_format(std::string_view name) {
  return parse<ActivationFormat>(name, activation_format_names, "format of activations",
                                 ErrorCode::invalid_argument);
}

Device parse_device(std::string_view name) {
  const std::size_t colon = name.find(':');
  const auto backend = find<Backend>(name.substr(0, colon), backend_names);
  bool valid = backend.has_value();
  int index = 0;
  if (valid && colon != std::string_view::npos) {
    const char* end = name.data() + name.size();
    const auto parsed = std::from_chars(name.data() + colon + 1, end, index);
    const bool numbered = backend == Backend::cuda || backend == Backend::hip;
    valid = parsed.ec == std::errc{} && parsed.ptr == end && (numbered ? index >= 0 : index == 0);
  }
  if (!valid) refuse("unknown device '", name, "'; use cpu, cuda[:N], hip[:N] or metal");
  return {*backend, index};
}

}  // namespace tilemul
