// How an operand's elements are stored, and what they stand for.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <string_view>

#include "tilemul/view.hpp"

namespace tilemul {

// What a code's bits stand for, before any scale.
enum class Levels { integers, e2m1, nf4, e4m3 };

// Plain arrays, since kernels read them and must call no shared function.
inline constexpr float e2m1_levels[16]{0,     0.5,  1,  1.5,  2,  3,  4,  6,
                                       -0.0F, -0.5, -1, -1.5, -2, -3, -4, -6};

// The code book of QLoRA's NormalFloat.
inline constexpr float nf4_levels[16]{-1.0F,        -0.6961928F,  -0.52507305F,  -0.3949175F,
                                      -0.28444138F, -0.18477343F, -0.091050036F, 0.0F,
                                      0.0795803F,   0.1609302F,   0.2461123F,    0.33791524F,
                                      0.44070983F,  0.562617F,    0.72295684F,   1.0F};

// The numbers that turn a level into a weight, which is computed in f32 and then rounded to the
// operand's type:
//
//   (level - zero) * (scale * super_scale) + offset * super_offset
//
// A column has one of the first three for each group, and of the others for each quantised block.
namespace field {
enum Index { scale, zero, offset, super_scale, super_offset, count };
}

// The type that a field is stored in. `operand` is the weights' own, and e8m0 is 2^(byte - 127).
enum class Number { none, operand, u8, i8, e8m0, e4m3, f16, bf16, f32 };

// The same as an element type. The integers and e8m0 give i8.
constexpr DType dtype_of(Number type, DType operand) {
  return type == Number::operand ? operand
         : type == Number::f32   ? DType::f32
         : type == Number::f16   ? DType::f16
         : type == Number::bf16  ? DType::bf16
         : type == Number::e4m3  ? DType::e4m3
                                 : DType::i8;
}

struct CodeFormat {
  std::string_view name;
  int bits;
  Levels levels;
  int bias;  // The level of an integer is its code less this.
  int least_group;
  int most_group;
  std::array<Number, field::count> fields;

  constexpr bool has(field::Index f) const { return fields[f] != Number::none; }

  // Whether its bytes are the same for every type of weights. Those of int4 and int8 are not.
  constexpr bool is_compact() const { return fields[field::scale] != Number::operand; }
};

// int4 and int8, and then the named values of `WeightFormat`, in their order. Users store weights
// in these, so a row never changes.
inline constexpr auto code_formats = [] {
  using enum Number;
  constexpr Levels integers = Levels::integers;
  return std::array{
      CodeFormat{"int4", 4, integers, 0, 32, 128, {operand, operand}},
      CodeFormat{"int8", 8, integers, 0, 32, 128, {operand, operand}},
      CodeFormat{"uint4_f16", 4, integers, 0, 16, 128, {f16, u8}},
      CodeFormat{"uint4_bf16", 4, integers, 0, 16, 128, {bf16, u8}},
      CodeFormat{"uint4_f32", 4, integers, 0, 16, 128, {f32, u8}},
      CodeFormat{"uint8_f16", 8, integers, 0, 16, 128, {f16, u8}},
      CodeFormat{"uint8_bf16", 8, integers, 0, 16, 128, {bf16, u8}},
      CodeFormat{"uint8_f32", 8, integers, 0, 16, 128, {f32, u8}},
      CodeFormat{"q4_0", 4, integers, 8, 32, 32, {f16}},
      CodeFormat{"q5_0", 5, integers, 16, 32, 32, {f16}},
      CodeFormat{"q5_1", 5, integers, 0, 32, 32, {f16, none, f16}},
      CodeFormat{"q8_0", 8, integers, 128, 32, 32, {f16}},
      CodeFormat{"q4_k", 4, integers, 0, 32, 32, {u8, none, u8, f16, f16}},
      CodeFormat{"q5_k", 5, integers, 0, 32, 32, {u8, none, u8, f16, f16}},
      CodeFormat{"q6_k", 6, integers, 32, 16, 16, {i8, none, none, f16}},
      CodeFormat{"mxfp4", 4, Levels::e2m1, 0, 32, 32, {e8m0}},
      CodeFormat{"nvfp4", 4, Levels::e2m1, 0, 16, 16, {e4m3, none, none, f32}},
      CodeFormat{"nf4", 4, Levels::nf4, 0, 16, 128, {f32}},
      CodeFormat{"fp8", 8, Levels::e4m3, 0, 128, 128, {f32}},
  };
}();

// A row of `code_formats`. The rows after these two have no enumerator of their own.
enum class Codes : std::int16_t { none = -1, int4, int8 };

// `none` if the view is not quantised, or if no format has its description.
constexpr Codes codes_of(Quantization quantization) {
  if (quantization.format == WeightFormat::by_bits)
    return quantization.bits == 4   ? Codes::int4
           : quantization.bits == 8 ? Codes::int8
                                    : Codes::none;
  const bool is_named =
      quantization.format > WeightFormat::by_bits && quantization.format <= WeightFormat::fp8;
  return is_named ? static_cast<Codes>(static_cast<int>(quantization.format) + 1) : Codes::none;
}
static_assert(static_cast<int>(codes_of({.format = WeightFormat::fp8})) + 1 == code_formats.size());

// The row of a named format.
constexpr const CodeFormat& code_format_of(WeightFormat format) {
  return code_formats[static_cast<int>(codes_of({.format = format}))];
}

// Named formats have their own bits, and those with one group take it in place of the default, 128.
constexpr Quantization quantization_of(WeightFormat format, int bits, int group) {
  if (format != WeightFormat::by_bits) {
    if (bits == 0) bits = code_format_of(format).bits;
    if (group == 128) group = code_format_of(format).most_group;
  }
  return {static_cast<std::int16_t>(bits), static_cast<std::int16_t>(group), format};
}

// Each of A and B has one, which stays with it when the product is transposed.
struct OperandFormat {
  DType dtype = DType::f32;       // Of the values that are multiplied.
  Codes codes = Codes::none;      // With codes, the operand is made of `QuantizedBlock`s.
  std::int16_t group = 0;         // The values along K that share a scale.
  bool int8_activations = false;  // The other operand is quantised, and integers are multiplied.
  bool conjugate = false;
  bool complex_parts = false;  // The values are those of core/real_form.hpp's `with_complex_parts`.

  constexpr bool quantized() const { return codes != Codes::none; }
  constexpr const CodeFormat& code_format() const { return code_formats[static_cast<int>(codes)]; }
  constexpr bool is_compact() const { return codes > Codes::int8; }
  constexpr WeightFormat weight_format() const {
    return static_cast<WeightFormat>(is_compact() ? static_cast<int>(codes) - 1 : 0);
  }

  // That one element is stored in, without its share of the scales.
  constexpr int bits() const { return quantized() ? code_format().bits : 8 * size_of(dtype); }

  // What the operand's strides count. Blocks have only a batch stride.
  constexpr int stride_bytes() const { return quantized() ? 1 : size_of(dtype); }

  friend constexpr auto operator<=>(const OperandFormat&, const OperandFormat&) = default;
};

constexpr OperandFormat format_of(DType dtype, Quantization quantization) {
  if (quantization.bits == 0) return {dtype};
  OperandFormat format{dtype, codes_of(quantization), quantization.group};
  format.int8_activations = quantization.activations == ActivationFormat::int8 &&
                            format.quantized() && format.code_format().levels == Levels::integers;
  return format;
}

constexpr OperandFormat format_of(const ConstView& view) {
  OperandFormat format = format_of(view.dtype, view.quantization);
  format.conjugate = view.conjugate && is_complex(view.dtype);
  return format;
}

}  // namespace tilemul
