// Stands in for ROCm 6's librocblas, with the signatures and rules of its headers.
#include <cstdint>
#include <cstring>

#include "core/problem.hpp"
#include "emulator/stand_in/hip.hpp"
#include "emulator/stand_in/stand_in.hpp"

namespace tilemul::emulator {
namespace {

constexpr int no_transpose = 111;
constexpr int transpose = 112;

struct Handle {
  int device = current_hip_device();
  HipStream* stream = nullptr;
  bool has_workspace = false;
};

DType dtype_for(int datatype) {
  require((datatype >= 150 && datatype <= 152) || datatype == 168, "a type must be a real float");
  return datatype == 168 ? DType::bf16
                         : std::array{DType::f16, DType::f32, DType::f64}[datatype - 150];
}

View checked(const View& view) {
  const auto [begin, end] = extent_of(view);
  require(is_on_current_hip_device(view.data, end - begin), "an operand must be device memory");
  return view;
}

// op(X), which has `rows` and `cols`.
View matrix(DType dtype, const void* data, int operation, int rows, int cols, int leading,
            std::int64_t stride, int batch) {
  require(operation == no_transpose || operation == transpose, "an operation is 111 or 112");
  if (operation == transpose) std::swap(rows, cols);
  require(leading >= std::max(rows, 1), "a leading dimension must cover a column");
  View view = col_major(dtype, const_cast<void*>(data), rows, cols).batched(batch, stride);
  view.col_stride = leading;
  return checked(operation == transpose ? view.transposed() : view);
}

View column(DType dtype, const void* data, int length, int step, std::int64_t stride, int batch) {
  return matrix(dtype, data, transpose, length, 1, step, stride, batch);
}

// The scalars lie on the host, in the type of the sums, and are read during the call.
int multiply(const Handle* handle, const void* alpha, const View& a, const View& b,
             const void* beta, const View& c) {
  require(handle->device == current_hip_device(), "a handle's device must be the current one");
  require(handle->has_workspace, "without a workspace, a call may allocate during a capture");
  const DType sums = a.dtype == DType::f64 ? DType::f64 : DType::f32;
  require(load_element(sums, alpha) == 1 && load_element(sums, beta) == 0, "the race is C = A B");
  return enqueue(handle->stream, [=] { multiply_slowly(a, b, c); });
}

}  // namespace

STAND_IN_EXPORT int rocblas_get_version_string(char* text, std::size_t size) {
  constexpr char version[] = "4.3.0.standin";
  require(size >= sizeof(version), "the version needs room");
  std::memcpy(text, version, sizeof(version));
  return 0;
}

STAND_IN_EXPORT const char* rocblas_status_to_string(int /*status*/) { return "a status"; }

STAND_IN_EXPORT int rocblas_create_handle(Handle** handle) {
  *handle = new Handle;
  return 0;
}

STAND_IN_EXPORT int rocblas_set_stream(Handle* handle, HipStream* stream) {
  handle->stream = stream;
  return 0;
}

STAND_IN_EXPORT int rocblas_set_workspace(Handle* handle, void* data, std::size_t bytes) {
  require(is_on_current_hip_device(data, bytes), "a workspace must be device memory");
  handle->has_workspace = true;
  return 0;
}

STAND_IN_EXPORT int rocblas_gemm_strided_batched_ex(
    Handle* handle, int op_a, int op_b, int m, int n, int k, const void* alpha, const void* a,
    int a_type, int lda, std::int64_t stride_a, const void* b, int b_type, int ldb,
    std::int64_t stride_b, const void* beta, const void* c, int c_type, int ldc,
    std::int64_t stride_c, void* d, int d_type, int ldd, std::int64_t stride_d, int batch,
    int compute_type, int algorithm, std::int32_t solution, std::uint32_t flags) {
  const DType dtype = dtype_for(a_type);
  require(b_type == a_type && c_type == a_type && d_type == a_type, "the race has one type");
  require(dtype_for(compute_type) == (dtype == DType::f64 ? dtype : DType::f32), "sums are wide");
  require(c == d && ldc == ldd && stride_c == stride_d, "in place, C and D must have one layout");
  require(algorithm == 0 && solution == 0 && flags == 0, "the standard algorithm takes no hints");
  return multiply(handle, alpha, matrix(dtype, a, op_a, m, k, lda, stride_a, batch),
                  matrix(dtype, b, op_b, k, n, ldb, stride_b, batch), beta,
                  matrix(dtype, d, no_transpose, m, n, ldd, stride_d, batch));
}

// Here `m` and `n` are those of the matrix as it is stored.
#define STAND_IN_GEMV(letters, dtype)                                                          \
  STAND_IN_EXPORT int rocblas_##letters##gemv_strided_batched(                                 \
      Handle* handle, int op, int m, int n, const void* alpha, const void* a, int lda,         \
      std::int64_t stride_a, const void* x, int incx, std::int64_t stride_x, const void* beta, \
      void* y, int incy, std::int64_t stride_y, int batch) {                                   \
    if (op == transpose) std::swap(m, n);                                                      \
    return multiply(handle, alpha, matrix(dtype, a, op, m, n, lda, stride_a, batch),           \
                    column(dtype, x, n, incx, stride_x, batch), beta,                          \
                    column(dtype, y, m, incy, stride_y, batch));                               \
  }

STAND_IN_GEMV(d, DType::f64)
STAND_IN_GEMV(s, DType::f32)
STAND_IN_GEMV(hsh, DType::f16)
STAND_IN_GEMV(tst, DType::bf16)

}  // namespace tilemul::emulator
