// A peer with known faults: plain loops, posing as an old OpenBLAS. With FAKE_BLAS_FAULT=gemm or
// gemv, that routine returns at once.
#include <cstdio>
#include <cstring>

extern "C" char** environ;

namespace {

constexpr int transposed = 112;

// Reads `environ` itself, as GNU OpenMP does, so the tests fail if the program hides it from peers.
bool is_faulty(const char* routine) {
  constexpr char prefix[] = "FAKE_BLAS_FAULT=";
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    if (std::strncmp(*entry, prefix, sizeof prefix - 1) != 0) continue;
    return std::strcmp(*entry + sizeof prefix - 1, routine) == 0;
  }
  return false;
}

// Column-major, with alpha 1 and beta 0, as the benchmark calls it.
void multiply(int op_a, int op_b, int m, int n, int k, const float* a, int lda, const float* b,
              int ldb, float* c, int ldc) {
  for (int j = 0; j < n; ++j) {
    for (int i = 0; i < m; ++i) {
      float sum = 0;
      for (int p = 0; p < k; ++p) {
        sum += a[op_a == transposed ? i * lda + p : p * lda + i] *
               b[op_b == transposed ? p * ldb + j : j * ldb + p];
      }
      c[j * ldc + i] = sum;
    }
  }
}

}  // namespace

extern "C" {

void cblas_sgemm(int /*order*/, int op_a, int op_b, int m, int n, int k, float /*alpha*/,
                 const float* a, int lda, const float* b, int ldb, float /*beta*/, float* c,
                 int ldc) {
  if (!is_faulty("gemm")) multiply(op_a, op_b, m, n, k, a, lda, b, ldb, c, ldc);
}

void cblas_sgemv(int /*order*/, int op, int rows, int cols, float /*alpha*/, const float* a,
                 int lda, const float* x, int /*incx*/, float /*beta*/, float* y, int /*incy*/) {
  const int m = op == transposed ? cols : rows;
  const int k = op == transposed ? rows : cols;
  if (!is_faulty("gemv")) multiply(op, 0, m, 1, k, a, lda, x, k, y, m);
}

void openblas_set_num_threads(int count) { std::fprintf(stderr, "fake BLAS: %d threads\n", count); }
const char* openblas_get_config() { return "OpenBLAS 0.3.9 DYNAMIC_ARCH"; }
const char* openblas_get_corename() { return "generic"; }
}
