// Element types.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "tilemul/export.h"

namespace tilemul {

/// `c64` and `c128` are complex: a real part and then an imaginary one, in f32 and in f64.
enum class DType { f64, f32, f16, bf16, e4m3, e5m2, i8, i32, c64, c128 };

/// Bytes per element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::c128:
      return 16;
    case DType::f64:
    case DType::c64:
      return 8;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::f16:
    case DType::bf16:
      return 2;
    default:
      return 1;
  }
}

constexpr bool is_complex(DType dtype) { return dtype == DType::c64 || dtype == DType::c128; }

/// The type of a complex type's two parts. Any other type is its own.
constexpr DType part_type(DType dtype) {
  return dtype == DType::c64 ? DType::f32 : dtype == DType::c128 ? DType::f64 : dtype;
}

/// "f32", "bf16" and so on.
TILEMUL_API std::string_view to_string(DType dtype);

/// The inverse of `to_string`. Also takes NumPy's names, such as "float32".
TILEMUL_API DType parse_dtype(std::string_view name);

/// Storage for an IEEE binary16 value. Conversion from a wider type rounds to nearest even.
struct TILEMUL_API Float16 {
  std::uint16_t bits;
  static Float16 from(double value);
  explicit operator float() const;
};

/// Storage for a bfloat16 value. Conversion from a wider type rounds to nearest even.
struct TILEMUL_API BFloat16 {
  std::uint16_t bits;
  static BFloat16 from(double value);
  explicit operator float() const;
};

/// The `DType` of a C++ type, which may be a `std::complex` of `float` or `double`.
template <class T>
constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, double>) {
    return DType::f64;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::f32;
  } else if constexpr (std::is_same_v<U, Float16>) {
    return DType::f16;
  } else if constexpr (std::is_same_v<U, BFloat16>) {
    return DType::bf16;
  } else if constexpr (std::is_same_v<U, std::int8_t>) {
    return DType::i8;
  } else if constexpr (requires(U z) { z.imag(); }) {
    constexpr DType part = dtype_of<typename U::value_type>();
    static_assert(part == DType::f32 || part == DType::f64, "use parts of float or double");
    return part == DType::f32 ? DType::c64 : DType::c128;
  } else {
    static_assert(std::is_same_v<U, std::int32_t>, "pass a DType for this element type");
    return DType::i32;
  }
}

}  // namespace tilemul
