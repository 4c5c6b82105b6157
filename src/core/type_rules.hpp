// Which element types multiply, and what they give: one table for C++, C, Python and the program.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "tilemul/dtype.hpp"

namespace tilemul {

class TypeSet {
 public:
  constexpr TypeSet(std::initializer_list<DType> types) {
    for (const DType type : types) mask_ |= 1U << static_cast<int>(type);
  }

  constexpr bool has(DType type) const {
    return static_cast<unsigned>(type) < 32 && (mask_ >> static_cast<int>(type) & 1U) != 0;
  }

  // Such as "f32, f16 or bf16".
  std::string names() const;

 private:
  std::uint32_t mask_ = 0;
};

inline constexpr TypeSet half_types{DType::f16, DType::bf16};
inline constexpr TypeSet fp8_types{DType::e4m3, DType::e5m2};
inline constexpr TypeSet eight_bit_types{DType::e4m3, DType::e5m2, DType::i8};

struct TypeRule {
  TypeSet inputs;  // A and B may be any two of these.
  DType accumulator;
  TypeSet outputs;
  bool may_be_quantized;  // Whether B may be codes that stand for values of its type.
};

inline constexpr std::array<TypeRule, 8> type_rules{{
    {{DType::f32}, DType::f32, {DType::f32}, true},
    {{DType::f64}, DType::f64, {DType::f64}, false},
    {{DType::f16}, DType::f32, {DType::f16, DType::f32}, true},
    {{DType::bf16}, DType::f32, {DType::bf16, DType::f32}, true},
    {fp8_types, DType::f32, {DType::f32, DType::f16, DType::bf16}, false},
    {{DType::i8}, DType::i32, {DType::i32, DType::f32, DType::f16, DType::bf16}, false},
    {{DType::c64}, DType::c64, {DType::c64}, false},
    {{DType::c128}, DType::c128, {DType::c128}, false},
}};

// Null if the two do not multiply.
constexpr const TypeRule* rule_for(DType a, DType b) {
#pragma GCC unroll 16
  for (const TypeRule& rule : type_rules) {
    if (rule.inputs.has(a) && rule.inputs.has(b)) return &rule;
  }
  return nullptr;
}

// The type in which products of a valid `input` are summed.
constexpr DType accumulator_of(DType input) { return rule_for(input, input)->accumulator; }

// The real numbers in one element.
constexpr int parts_of(DType dtype) { return is_complex(dtype) ? 2 : 1; }

// From this K on, a sum of products of i8 may overflow i32: so many of -128 by -128 make 2^31.
inline constexpr std::int64_t overflowing_k = std::int64_t{1} << 17;

// The type to convert operands to if they do not multiply as they are: the wider one, as in NumPy.
// Two types of one width, of which neither holds the other's values, make f32.
constexpr DType promoted(DType a, DType b) {
  if (is_complex(a) || is_complex(b))
    return promoted(part_type(a), part_type(b)) == DType::f64 ? DType::c128 : DType::c64;
  if (a != b && size_of(a) == size_of(b)) return DType::f32;
  return size_of(a) >= size_of(b) ? a : b;
}

// The result's type where the caller names none: the operands' own if it may be, else that of the
// accumulators. Integers stay exact unless the epilogue does arithmetic on them.
constexpr DType default_output(DType input, bool has_arithmetic_epilogue) {
  const TypeRule* rule = rule_for(input, input);
  if (rule == nullptr || rule->outputs.has(input)) return input;
  return has_arithmetic_epilogue ? DType::f32 : rule->accumulator;
}

// Throws `unsupported_type`, with the cure, for types that the table lacks. `c_name` is what the
// caller calls the result.
[[noreturn]] TILEMUL_API void refuse_types(DType a, DType b, DType c, const char* c_name);

inline void validate_types(DType a, DType b, DType c, const char* c_name = "c") {
  const TypeRule* rule = rule_for(a, b);
  if (rule == nullptr || !rule->outputs.has(c)) refuse_types(a, b, c, c_name);
}

}  // namespace tilemul
