// The two calling conventions of BLAS, and how each reports a bad argument.
#pragma once

#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>

#include "blas/routines.hpp"

// The reference CBLAS's flag, by which its `cblas_xerbla` renumbers a row-major call's arguments.
extern "C" [[gnu::weak]] TILEMUL_API int RowMajorStrg;

namespace tilemul::blas {

// Either is null where neither the program nor its BLAS defines it.
template <class Int>
struct ErrorHandlers {
  void (*xerbla)(const char* routine, const Int* position, std::size_t routine_length);
  void (*cblas_xerbla)(Int position, const char* routine, const char* format, ...);
};

inline Transpose fortran_transpose(char letter) {
  const int lower_case = letter | ('a' - 'A');
  if (lower_case == 'n') return Transpose::no;
  return lower_case == 't' || lower_case == 'c' ? Transpose::yes : Transpose::invalid;
}

// The values of CBLAS's enumerations.
constexpr int cblas_row_major = 101;
constexpr int cblas_col_major = 102;
constexpr int cblas_no_trans = 111;
constexpr int cblas_trans = 112;
constexpr int cblas_conj_trans = 113;

inline Transpose cblas_transpose(int value) {
  if (value == cblas_no_trans) return Transpose::no;
  return value == cblas_trans || value == cblas_conj_trans ? Transpose::yes : Transpose::invalid;
}

template <class Int>
[[gnu::cold, gnu::noinline]] void call_xerbla(ErrorHandlers<Int> handlers, const char* routine,
                                              Int position) {
  if (handlers.xerbla != nullptr) return handlers.xerbla(routine, &position, std::strlen(routine));
  std::fprintf(stderr, "tilemul_blas: argument %d of %s has an illegal value\n",
               static_cast<int>(position), routine);
}

template <class Int>
[[gnu::cold, gnu::noinline]] void call_cblas_xerbla(ErrorHandlers<Int> handlers,
                                                    const char* routine, Int position) {
  if (handlers.cblas_xerbla == nullptr) return call_xerbla(handlers, routine, position);
  if (&RowMajorStrg != nullptr) RowMajorStrg = 0;  // The position is already the caller's.
  handlers.cblas_xerbla(position, routine, "");
}

// BLAS cannot return an error, and a program that went on would use a wrong result.
template <class Call>
[[gnu::always_inline]] inline int call_or_abort(const char* routine, Call call) {
  try {
    return call();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "tilemul_blas: %s failed: %s\n", routine, error.what());
    std::abort();
  }
}

// `call` is `gemm` or `gemv`, with all but the order filled in.
template <class Int, class Call>
[[gnu::always_inline]] inline void fortran_call(ErrorHandlers<Int> handlers, const char* routine,
                                                Call call) {
  const int bad = call_or_abort(routine, [&] { return call(Order::col_major); });
  if (bad != 0) call_xerbla<Int>(handlers, routine, bad);
}

// CBLAS's arguments are Fortran's with the order in front.
template <class Int, class Call>
[[gnu::always_inline]] inline void cblas_call(ErrorHandlers<Int> handlers, const char* routine,
                                              int order, Call call) {
  if (order != cblas_row_major && order != cblas_col_major) {
    return call_cblas_xerbla<Int>(handlers, routine, 1);
  }
  const int bad = call_or_abort(routine, [&] {
    return call(order == cblas_row_major ? Order::row_major : Order::col_major);
  });
  if (bad != 0) call_cblas_xerbla<Int>(handlers, routine, bad + 1);
}

}  // namespace tilemul::blas
