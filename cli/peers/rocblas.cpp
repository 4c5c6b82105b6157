// AMD's rocBLAS.
#include <array>
#include <cstdint>

#include "peers/blas_shape.hpp"
#include "peers/libraries.hpp"
#include "tilemul/buffer.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

class Rocblas final : public Peer {
 public:
  // rocBLAS is given a workspace, since it would otherwise allocate one during a graph capture.
  Rocblas(const SharedLibrary& library, Device device)
      : Peer({"rocBLAS", version_of(library), "", library.path()}),
        library_(library),
        workspace_(device, std::size_t{128} << 20) {
    library.bind(status_text_, "rocblas_status_to_string");
    library.bind(set_stream_, "rocblas_set_stream");
    library.bind(gemm_, "rocblas_gemm_strided_batched_ex");
    check(call_symbol(library, "rocblas_create_handle", &handle_), "rocblas_create_handle");
    check(call_symbol(library, "rocblas_set_workspace", handle_, workspace_.data(),
                      workspace_.size()),
          "rocblas_set_workspace");
  }

  // tilemul has no tf32 on AMD, so rocBLAS does not get it either.
  std::vector<Routine> routines(const Case& product, Precision /*precision*/) override {
    const BlasShape shape(product);
    const Types types = types_of(product.dtype);
    std::vector<Routine> all{{"gemm", gemm(shape, types)}};
    const std::string name = concat("rocblas_", types.letters, "gemv_strided_batched");
    Gemv* const function = library_.find<Gemv>(name.c_str());  // Older versions lack 16 bits.
    if (const auto vector = shape.as_gemv(); vector && function != nullptr) {
      all.push_back({"gemv", gemv(function, *vector, shape.batch, types)});
    }
    return all;
  }

 private:
  using Status = int;
  using Handle = void*;
  using In = const void*;
  using Stride = std::int64_t;
  using Gemm = Status(Handle, int op_a, int op_b, int m, int n, int k, In alpha, In a, int type_a,
                      int lda, Stride stride_a, In b, int type_b, int ldb, Stride stride_b, In beta,
                      In c, int type_c, int ldc, Stride stride_c, void* d, int type_d, int ldd,
                      Stride stride_d, int batch, int compute, int algorithm, int solution,
                      std::uint32_t flags);
  using Gemv = Status(Handle, int op, int rows, int cols, In alpha, In a, int lda, Stride stride_a,
                      In x, int incx, Stride stride_x, In beta, void* y, int incy, Stride stride_y,
                      int batch);

  struct Types {
    int data;             // rocblas_datatype
    int compute;          // rocblas_datatype, and the type of `one`.
    const char* letters;  // The type's prefix in a routine's name.
    In one;
  };

  static Types types_of(DType dtype) {
    enum : int { f16_r = 150, f32_r = 151, f64_r = 152, f32_c = 154, f64_c = 155, bf16_r = 168 };
    switch (dtype) {
      case DType::f64:
        return {f64_r, f64_r, "d", one_in(DType::f64)};
      case DType::f32:
        return {f32_r, f32_r, "s", one_in(DType::f32)};
      case DType::c128:
        return {f64_c, f64_c, "z", one_in(dtype)};
      case DType::c64:
        return {f32_c, f32_c, "c", one_in(dtype)};
      case DType::f16:
        return {f16_r, f32_r, "hsh", one_in(DType::f32)};
      case DType::bf16:
        return {bf16_r, f32_r, "tst", one_in(DType::f32)};
      default:
        fail(ErrorCode::unsupported_type, "no routine for ", to_string(dtype));
    }
  }

  // "4.3.0.8ebd6c11" ends in a commit.
  static std::string version_of(const SharedLibrary& library) {
    std::array<char, 128> text{};
    call_symbol(library, "rocblas_get_version_string", text.data(), text.size());
    const std::string version = text.data();
    return version.substr(0, version.rfind('.'));
  }

  void check(Status status, const char* function) const {
    constexpr Status not_implemented = 2;
    if (status == 0) return;
    fail(status == not_implemented ? ErrorCode::unsupported_type : ErrorCode::runtime_failure,
         function, " returned ", status_text_(status));
  }

  Job gemm(const BlasShape& s, const Types& t) const {
    return [this, s, t](const Call& x, Stream stream) {
      constexpr int standard_algorithm = 0;
      void* const c = result_of(x);
      check(set_stream_(handle_, stream), "rocblas_set_stream");
      check(gemm_(handle_, s.first.cblas_operation(), s.second.cblas_operation(), s.m, s.n, s.k,
                  t.one, address_of(x.b), t.data, s.first.rows, s.first.elements(), address_of(x.a),
                  t.data, s.second.rows, s.second.elements(), &zero_in_any_type, c, t.data, s.m,
                  s.result.elements(), c, t.data, s.m, s.result.elements(), s.batch, t.compute,
                  standard_algorithm, 0, 0),
            "rocblas_gemm_strided_batched_ex");
    };
  }

  Job gemv(Gemv* function, const BlasGemv& g, int batch, const Types& t) const {
    return [=, this](const Call& x, Stream stream) {
      const BlasMatrix& m = g.matrix;
      check(set_stream_(handle_, stream), "rocblas_set_stream");
      check(function(handle_, m.cblas_operation(), m.rows, m.cols, t.one, g.matrix_in(x), m.rows,
                     m.elements(), g.vector_in(x), 1, g.x_length(), &zero_in_any_type, result_of(x),
                     1, g.y_length(), batch),
            "rocBLAS's gemv");
    };
  }

  SharedLibrary library_;
  Buffer workspace_;
  Handle handle_ = nullptr;
  const char* (*status_text_)(Status) = nullptr;
  Status (*set_stream_)(Handle, Stream) = nullptr;
  Gemm* gemm_ = nullptr;
};

}  // namespace

Peers open_rocblas(Device device) {
  return {std::make_shared<Rocblas>(tools::open_vendor_library(device, "rocblas"), device)};
}

}  // namespace tilemul::cli
