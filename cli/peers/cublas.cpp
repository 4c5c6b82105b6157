// NVIDIA's cuBLAS.
#include "peers/cublas_common.hpp"

namespace tilemul::cli {
namespace cublas {
namespace {

class Cublas final : public Peer {
 public:
  Cublas(const SharedLibrary& library, Device device)
      : Peer(describe("cuBLAS", library, "cublasGetProperty")),
        library_(library),
        workspace_(device, workspace_bytes) {
    constexpr int disallow_reduced_precision_reduction = 16;
    library.bind(set_stream_, "cublasSetStream_v2");
    library.bind(set_workspace_, "cublasSetWorkspace_v2");
    library.bind(gemm_, "cublasGemmEx");
    library.bind(batched_gemm_, "cublasGemmStridedBatchedEx");
    check(call_symbol(library, "cublasCreate_v2", &handle_), "cublasCreate");
    check(call_symbol(library, "cublasSetMathMode", handle_, disallow_reduced_precision_reduction),
          "cublasSetMathMode");
  }

  std::vector<Routine> routines(const Case& product, Precision precision) override {
    if (product.variant.is_fused()) fail(ErrorCode::unsupported_type, "no fused epilogue");
    const BlasShape shape(product);
    const Types types = types_of(product, precision);
    std::vector<Routine> all{{"gemm", gemm(shape, types)}};
    if (const auto vector = shape.as_gemv(); vector && product.is_plain()) {
      all.push_back({"gemv", gemv(*vector, shape.batch, product.dtype, types)});
    }
    return all;
  }

  bool goes_beyond_blas() const override { return true; }

 private:
  using Gemv = Status(Handle, int op, int rows, int cols, In alpha, In a, int lda, In x, int incx,
                      In beta, void* y, int incy);
  using BatchedGemv = Status(Handle, int op, int rows, int cols, In alpha, In a, int lda,
                             int64_t stride_a, In x, int incx, int64_t stride_x, In beta, void* y,
                             int incy, int64_t stride_y, int batch);

  // Setting the stream also forgets the workspace.
  void use(Stream stream) const {
    check(set_stream_(handle_, stream), "cublasSetStream");
    check(set_workspace_(handle_, workspace_.data(), workspace_.size()), "cublasSetWorkspace");
  }

  Job gemm(const BlasShape& s, const Types& t) const {
    return [this, s, t](const Call& x, Stream stream) {
      constexpr int default_algorithm = -1;
      use(stream);
      check(s.batch == 1
                ? gemm_(handle_, operation(s.first), operation(s.second), s.m, s.n, s.k, t.one,
                        address_of(x.b), t.input, s.first.rows, address_of(x.a), t.input,
                        s.second.rows, &zero_in_any_type, result_of(x), t.output, s.m, t.compute,
                        default_algorithm)
                : batched_gemm_(handle_, operation(s.first), operation(s.second), s.m, s.n, s.k,
                                t.one, address_of(x.b), t.input, s.first.rows, s.first.elements(),
                                address_of(x.a), t.input, s.second.rows, s.second.elements(),
                                &zero_in_any_type, result_of(x), t.output, s.m, s.result.elements(),
                                s.batch, t.compute, default_algorithm),
            "cublasGemmEx");
    };
  }

  // The 16-bit types have only the batched routine.
  Job gemv(const BlasGemv& g, int batch, DType dtype, const Types& t) const {
    const std::string name = dtype == DType::f64    ? "cublasDgemv"
                             : dtype == DType::f32  ? "cublasSgemv"
                             : dtype == DType::c128 ? "cublasZgemv"
                             : dtype == DType::c64  ? "cublasCgemv"
                             : dtype == DType::f16  ? "cublasHSHgemv"
                                                    : "cublasTSTgemv";
    Gemv* single = batch == 1 ? library_.find<Gemv>((name + "_v2").c_str()) : nullptr;
    BatchedGemv* batched = nullptr;
    library_.bind(batched, (name + "StridedBatched").c_str());
    return [=, this](const Call& x, Stream stream) {
      const BlasMatrix& m = g.matrix;
      use(stream);
      check(single != nullptr
                ? single(handle_, operation(m), m.rows, m.cols, t.one, g.matrix_in(x), m.rows,
                         g.vector_in(x), 1, &zero_in_any_type, result_of(x), 1)
                : batched(handle_, operation(m), m.rows, m.cols, t.one, g.matrix_in(x), m.rows,
                          m.elements(), g.vector_in(x), 1, g.x_length(), &zero_in_any_type,
                          result_of(x), 1, g.y_length(), batch),
            name.c_str());
    };
  }

  SharedLibrary library_;
  Buffer workspace_;
  Handle handle_ = nullptr;
  Status (*set_stream_)(Handle, Stream) = nullptr;
  Status (*set_workspace_)(Handle, void*, size_t) = nullptr;
  Status (*gemm_)(Handle, int op_a, int op_b, int m, int n, int k, In alpha, In a, int type_a,
                  int lda, In b, int type_b, int ldb, In beta, void* c, int type_c, int ldc,
                  int compute, int algorithm) = nullptr;
  Status (*batched_gemm_)(Handle, int op_a, int op_b, int m, int n, int k, In alpha, In a,
                          int type_a, int lda, int64_t stride_a, In b, int type_b, int ldb,
                          int64_t stride_b, In beta, void* c, int type_c, int ldc, int64_t stride_c,
                          int batch, int compute, int algorithm) = nullptr;
};

}  // namespace
}  // namespace cublas

Peers open_cublas(Device device) {
  return {std::make_shared<cublas::Cublas>(tools::open_vendor_library(device, "cublas"), device)};
}

}  // namespace tilemul::cli
