// The overlay's symbols: each routine in its types, in two conventions, under four naming schemes.
#include <algorithm>

#include "blas/entry.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::blas {
namespace {

using C64 = std::complex<float>;
using C128 = std::complex<double>;

// CBLAS takes real scalars by value.
template <class T>
using CblasScalar = std::conditional_t<is_complex_type<T>, const T*, T>;

template <class T>
using Symv = SymmetricGemv<T, false>;
template <class T>
using Hemv = SymmetricGemv<T, true>;
template <class T>
using Syrk = RankUpdate<T, false, false>;
template <class T>
using Herk = RankUpdate<T, true, false>;
template <class T>
using Syr2k = RankUpdate<T, false, true>;
template <class T>
using Her2k = RankUpdate<T, true, true>;
template <class T>
using Symm = SymmetricGemm<T, false>;
template <class T>
using Hemm = SymmetricGemm<T, true>;
template <class T>
using Trmm = Triangular<T, Form::triangular_a>;
template <class T>
using Trsm = Triangular<T, Form::inverse_of_triangular_a>;

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types and parts of names

// The lists of parameters, with the types of a flag, a size, alpha, beta and an element. Each is
// followed by the same as arguments.
#define TILEMUL_GEMM(F, S, A, B, T) \
  F fa, F fb, S m, S n, S k, A alpha, const T *a, S lda, const T *b, S ldb, B beta, T *c, S ldc
#define TILEMUL_GEMM_ fa, fb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc
#define TILEMUL_GEMMT(F, S, A, B, T) \
  F fa, F fb, F fc, S n, S k, A alpha, const T *a, S lda, const T *b, S ldb, B beta, T *c, S ldc
#define TILEMUL_GEMMT_ fa, fb, fc, n, k, alpha, a, lda, b, ldb, beta, c, ldc
#define TILEMUL_GEMV(F, S, A, B, T) \
  F fa, S m, S n, A alpha, const T *a, S lda, const T *x, S incx, B beta, T *y, S incy
#define TILEMUL_GEMV_ fa, m, n, alpha, a, lda, x, incx, beta, y, incy
#define TILEMUL_SYMV(F, S, A, B, T) \
  F fa, S n, A alpha, const T *a, S lda, const T *x, S incx, B beta, T *y, S incy
#define TILEMUL_SYMV_ fa, n, alpha, a, lda, x, incx, beta, y, incy
#define TILEMUL_SYMM(F, S, A, B, T) \
  F fa, F fb, S m, S n, A alpha, const T *a, S lda, const T *b, S ldb, B beta, T *c, S ldc
#define TILEMUL_SYMM_ fa, fb, m, n, alpha, a, lda, b, ldb, beta, c, ldc
#define TILEMUL_SYRK(F, S, A, B, T) \
  F fa, F fb, S n, S k, A alpha, const T *a, S lda, B beta, T *c, S ldc
#define TILEMUL_SYRK_ fa, fb, n, k, alpha, a, lda, beta, c, ldc
#define TILEMUL_TRMM(F, S, A, B, T) \
  F fa, F fb, F fc, F fd, S m, S n, A alpha, const T *a, S lda, T *b, S ldb
#define TILEMUL_TRMM_ fa, fb, fc, fd, m, n, alpha, a, lda, b, ldb

#define TILEMUL_SERVE(prefix, name, suffix, wide, Call, ...)                             \
  static constinit Entry entry{{{#prefix, #suffix}, #name},                              \
                               {wide},                                                   \
                               {prefix##xerbla_##suffix, prefix##cblas_xerbla##suffix}}; \
  serve<Call, wide>(entry, __builtin_return_address(0), __VA_ARGS__)

#define TILEMUL_ROUTINE(prefix, suffix, wide, name, Call, LIST, T, Alpha, Beta)                   \
  TILEMUL_API void prefix##name##_##suffix(LIST(Letter, Address, const Alpha*, const Beta*, T)) { \
    TILEMUL_SERVE(prefix, name##_, suffix, wide, Call<T>, LIST##_);                               \
  }                                                                                               \
  TILEMUL_API void prefix##cblas_##name##suffix(                                                  \
      int order, LIST(int, Word, CblasScalar<Alpha>, CblasScalar<Beta>, T)) {                     \
    TILEMUL_SERVE(prefix, cblas_##name, suffix, wide, Call<T>, order, LIST##_);                   \
  }

// LAPACK 3.12.1 calls gemmt gemmtr.
#define TILEMUL_ROUTINES(prefix, suffix, wide, x, T)                                               \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##gemm, Gemm, TILEMUL_GEMM, T, T, T)                      \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##gemmt, Gemmt, TILEMUL_GEMMT, T, T, T)                   \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##gemmtr, Gemmt, TILEMUL_GEMMT, T, T, T)                  \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##gemv, Gemv, TILEMUL_GEMV, T, T, T)                      \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##symv, Symv, TILEMUL_SYMV, T, T, T)                      \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##symm, Symm, TILEMUL_SYMM, T, T, T)                      \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##syrk, Syrk, TILEMUL_SYRK, T, T, T)                      \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##syr2k, Syr2k, TILEMUL_SYMM, T, T, T)                    \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##trmm, Trmm, TILEMUL_TRMM, T, T, T)                      \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##trsm, Trsm, TILEMUL_TRMM, T, T, T)                      \
  TILEMUL_API void prefix##cblas_##x##gemm_batch##suffix(                                          \
      int order, const int* fa, const int* fb, Address m, Address n, Address k, const T* alpha,    \
      const T* const* a, Address lda, const T* const* b, Address ldb, const T* beta, T* const* c,  \
      Address ldc, Word groups, Address sizes) {                                                   \
    TILEMUL_SERVE(prefix, cblas_##x##gemm_batch, suffix, wide, GemmBatch<T>, order, TILEMUL_GEMM_, \
                  groups, sizes);                                                                  \
  }

#define TILEMUL_COMPLEX_ROUTINES(prefix, suffix, wide, x, T)                                  \
  TILEMUL_ROUTINES(prefix, suffix, wide, x, T)                                                \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##hemv, Hemv, TILEMUL_SYMV, T, T, T)                 \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##hemm, Hemm, TILEMUL_SYMM, T, T, T)                 \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##herk, Herk, TILEMUL_SYRK, T, PartOf<T>, PartOf<T>) \
  TILEMUL_ROUTINE(prefix, suffix, wide, x##her2k, Her2k, TILEMUL_SYMM, T, T, PartOf<T>)

// The handlers are weak references, so the overlay needs no other BLAS and replaces no handler.
#define TILEMUL_SCHEME(prefix, suffix, wide)                          \
  [[gnu::weak]] TILEMUL_API Xerbla prefix##xerbla_##suffix;           \
  [[gnu::weak]] TILEMUL_API CblasXerbla prefix##cblas_xerbla##suffix; \
  TILEMUL_ROUTINES(prefix, suffix, wide, s, float)                    \
  TILEMUL_ROUTINES(prefix, suffix, wide, d, double)                   \
  TILEMUL_COMPLEX_ROUTINES(prefix, suffix, wide, c, C64)              \
  TILEMUL_COMPLEX_ROUTINES(prefix, suffix, wide, z, C128)

// NOLINTEND(bugprone-macro-parentheses)

extern "C" {

TILEMUL_SCHEME(, , false)          // dgemm_, cblas_dgemm
TILEMUL_SCHEME(, 64_, true)        // dgemm_64_, cblas_dgemm64_: NumPy 1's wheels
TILEMUL_SCHEME(scipy_, , false)    // scipy_dgemm_, scipy_cblas_dgemm: SciPy's
TILEMUL_SCHEME(scipy_, 64_, true)  // scipy_cblas_dgemm64_: NumPy 2's

// The overlay's own limit, for threadpoolctl. 0 restores the default.
TILEMUL_API void tilemul_blas_set_num_threads(int threads) {
  set_default_threads(std::max(threads, 0));
}

TILEMUL_API int tilemul_blas_get_num_threads() try {
  return default_threads();
} catch (const std::exception& error) {
  note_failure(error);
  return 1;
}

}  // extern "C"
}  // namespace tilemul::blas
