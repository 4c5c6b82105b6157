// The overlay's symbols: four routines, in two conventions, under four naming schemes.
#include "blas/conventions.hpp"

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parts of names

#define TILEMUL_BLAS_ROUTINES(prefix, suffix, Int, T, letter, LETTER)                              \
  TILEMUL_API void prefix##letter##gemm_##suffix(                                                  \
      const char* transa, const char* transb, const Int* m, const Int* n, const Int* k,            \
      const T* alpha, const T* a, const Int* lda, const T* b, const Int* ldb, const T* beta, T* c, \
      const Int* ldc) {                                                                            \
    fortran_call(prefix##handlers##suffix, #LETTER "GEMM ", [&](Order order) {                     \
      return gemm(order, fortran_transpose(*transa), fortran_transpose(*transb), *m, *n, *k,       \
                  *alpha, a, *lda, b, *ldb, *beta, c, *ldc);                                       \
    });                                                                                            \
  }                                                                                                \
  TILEMUL_API void prefix##letter##gemv_##suffix(                                                  \
      const char* trans, const Int* m, const Int* n, const T* alpha, const T* a, const Int* lda,   \
      const T* x, const Int* incx, const T* beta, T* y, const Int* incy) {                         \
    fortran_call(prefix##handlers##suffix, #LETTER "GEMV ", [&](Order order) {                     \
      return gemv(order, fortran_transpose(*trans), *m, *n, *alpha, a, *lda, x, *incx, *beta, y,   \
                  *incy);                                                                          \
    });                                                                                            \
  }                                                                                                \
  TILEMUL_API void prefix##cblas_##letter##gemm##suffix(                                           \
      int layout, int transa, int transb, Int m, Int n, Int k, T alpha, const T* a, Int lda,       \
      const T* b, Int ldb, T beta, T* c, Int ldc) {                                                \
    cblas_call(prefix##handlers##suffix, "cblas_" #letter "gemm", layout, [&](Order order) {       \
      return gemm(order, cblas_transpose(transa), cblas_transpose(transb), m, n, k, alpha, a, lda, \
                  b, ldb, beta, c, ldc);                                                           \
    });                                                                                            \
  }                                                                                                \
  TILEMUL_API void prefix##cblas_##letter##gemv##suffix(int layout, int trans, Int m, Int n,       \
                                                        T alpha, const T* a, Int lda, const T* x,  \
                                                        Int incx, T beta, T* y, Int incy) {        \
    cblas_call(prefix##handlers##suffix, "cblas_" #letter "gemv", layout, [&](Order order) {       \
      return gemv(order, cblas_transpose(trans), m, n, alpha, a, lda, x, incx, beta, y, incy);     \
    });                                                                                            \
  }

// The handlers are weak references, so the overlay needs no other BLAS and replaces no handler.
#define TILEMUL_BLAS_SCHEME(prefix, suffix, Int)                                                   \
  [[gnu::weak]] TILEMUL_API void prefix##xerbla_##suffix(const char*, const Int*, std::size_t);    \
  [[gnu::weak]] TILEMUL_API void prefix##cblas_xerbla##suffix(Int, const char*, const char*, ...); \
  constexpr ErrorHandlers<Int> prefix##handlers##suffix{prefix##xerbla_##suffix,                   \
                                                        prefix##cblas_xerbla##suffix};             \
  TILEMUL_BLAS_ROUTINES(prefix, suffix, Int, float, s, S)                                          \
  TILEMUL_BLAS_ROUTINES(prefix, suffix, Int, double, d, D)

// NOLINTEND(bugprone-macro-parentheses)

namespace tilemul::blas {
extern "C" {

TILEMUL_BLAS_SCHEME(, , std::int32_t)           // dgemm_, cblas_dgemm
TILEMUL_BLAS_SCHEME(, 64_, std::int64_t)        // dgemm_64_, cblas_dgemm64_: NumPy 1's wheels
TILEMUL_BLAS_SCHEME(scipy_, , std::int32_t)     // scipy_dgemm_, scipy_cblas_dgemm: SciPy's
TILEMUL_BLAS_SCHEME(scipy_, 64_, std::int64_t)  // scipy_cblas_dgemm64_: NumPy 2's

}  // extern "C"
}  // namespace tilemul::blas
