// The kinds of argument that BLAS's routines take, in either of its calling conventions.
#pragma once

#include <cstdint>
#include <type_traits>

#include "blas/product.hpp"

namespace tilemul::blas {

// Libraries agree on the calls that the reference allows. OpenBLAS also takes a conjugation without
// a transposition, and a leading dimension of 0 for an empty matrix.
enum class Rules { reference, lenient };

// CBLAS's values.
enum class Order { row_major = 101, col_major };
enum class Transpose { invalid, no = 111, yes, conjugated, conjugated_only };
enum class Uplo { upper = 121, lower };
enum class Diagonal { stored = 131, unit };
enum class Side { left = 141, right };

// Fortran passes a letter in place of each, and the address of every number. C passes an integer in
// a whole register or stack slot, of which a narrow one fills the low half.
using Letter = const char*;
using Address = const void*;
using Word = std::intptr_t;

template <class Enum>
Enum flag(int value, Enum /*first*/, const char* /*letters*/) {
  return Enum{value};
}

template <class Enum>
Enum flag(Letter letter, Enum first, const char* letters) {
  for (int i = 0; letters[i] != 0; ++i) {
    if ((*letter | ('a' - 'A')) == letters[i]) return Enum{static_cast<int>(first) + i};
  }
  return Enum{};
}

inline Transpose transpose_of(auto x) { return flag(x, Transpose::no, "ntcr"); }
inline Uplo uplo_of(auto x) { return flag(x, Uplo::upper, "ul"); }
inline Side side_of(auto x) { return flag(x, Side::left, "lr"); }

// The caller's BLAS decides how wide an integer is.
struct Integers {
  bool wide;

  int64_t operator()(Word word) const { return wide ? word : static_cast<std::int32_t>(word); }
  int64_t operator()(Address array, int64_t index = 0) const {
    return wide ? static_cast<const int64_t*>(array)[index]
                : static_cast<const std::int32_t*>(array)[index];
  }
};

template <class T>
auto scalar(T x) {
  if constexpr (std::is_pointer_v<T>) {
    return *x;
  } else {
    return x;
  }
}

inline bool is_valid(Transpose transpose, Rules rules) {
  const auto last = rules == Rules::lenient ? Transpose::conjugated_only : Transpose::conjugated;
  return transpose >= Transpose::no && transpose <= last;
}

inline bool is_valid(Uplo uplo) { return uplo == Uplo::upper || uplo == Uplo::lower; }
inline bool is_valid(Side side) { return side == Side::left || side == Side::right; }

inline bool transposes(Transpose transpose) {
  return transpose == Transpose::yes || transpose == Transpose::conjugated;
}

inline Triangle::Side triangle_of(Uplo uplo, bool transposed = false) {
  return (uplo == Uplo::lower) != transposed ? Triangle::lower : Triangle::upper;
}

// A matrix argument. `leading` counts the elements from one stored row or column to the next.
template <class T>
struct Stored {
  T* data;
  int64_t leading;
  Transpose transpose = Transpose::no;

  bool by_rows(Order order) const { return (order == Order::row_major) != transposes(transpose); }

  bool holds(int64_t rows, int64_t cols, Order order, Rules rules) const {
    return leading >= (by_rows(order) ? cols : rows) && (leading > 0 || rules == Rules::lenient);
  }

  Matrix<T> matrix(int64_t rows, int64_t cols, Order order) const {
    return {data,
            rows,
            cols,
            by_rows(order) ? leading : 1,
            by_rows(order) ? 1 : leading,
            is_complex_type<T> && transpose >= Transpose::conjugated};
  }
};

template <class T>
struct Vector {
  T* data;
  int64_t step;

  // With a negative step, BLAS's pointer is to the last element.
  Matrix<T> column(int64_t length) const {
    return {step < 0 ? data - (length - 1) * step : data, length, 1, step, 1};
  }
};

}  // namespace tilemul::blas
