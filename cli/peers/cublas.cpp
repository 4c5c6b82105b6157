#include "peers/cublas.hpp"

#include <array>
#include <cstdint>
#include <numeric>

#include "core/text.hpp"
#include "gpu/cuda/api.hpp"
#include "gpu/cuda/libraries.hpp"
#include "peers/blas_shape.hpp"
#include "tilemul/buffer.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using std::size_t;
using Status = int;
using Handle = void*;
using In = const void*;

// Four times what NVIDIA recommends for Hopper.
constexpr size_t workspace_bytes = size_t{128} << 20;

void check(Status status, const char* function) {
  constexpr Status not_supported = 15;
  if (status == not_supported) fail(ErrorCode::unsupported_type, function, " does not support it");
  if (status != 0) fail(ErrorCode::runtime_failure, function, " returned status ", status);
}

// A case's types in NVIDIA's numbering.
struct Types {
  int input;    // cudaDataType
  int output;   // cudaDataType
  int scale;    // cudaDataType
  int compute;  // cublasComputeType_t
  In one;
  In zero;
};

int type_code(DType dtype) {
  constexpr std::array codes{1, 0, 2, 14, 28, 29, 3, 10};  // In the order of `DType`.
  return codes.at(static_cast<int>(dtype));
}

Types types_of(const Case& product, Precision precision) {
  enum : int { compute_32f = 68, compute_64f = 70, compute_32i = 72, compute_tf32 = 77 };
  static constexpr double one64 = 1;
  static constexpr float one32 = 1;
  static constexpr std::int32_t one_integer = 1;
  static constexpr double zero = 0;  // Its bytes are also a float's and an integer's.
  const auto with = [&](DType scale, int compute, In one) {
    return Types{type_code(product.dtype),
                 type_code(product.out_dtype()),
                 type_code(scale),
                 compute,
                 one,
                 &zero};
  };
  if (product.dtype == DType::f64) return with(DType::f64, compute_64f, &one64);
  if (product.out_dtype() == DType::i32) return with(DType::i32, compute_32i, &one_integer);
  const bool tf32 = product.dtype == DType::f32 && precision == Precision::tf32;
  return with(DType::f32, tf32 ? compute_tf32 : compute_32f, &one32);
}

int operation(const BlasMatrix& matrix) { return matrix.transposed ? 1 : 0; }

// Loads the library, and leaves the device's primary context current, which is where it will work.
SharedLibrary open_library(const char* name, Device device) {
  std::string why_not;
  const std::optional<SharedLibrary> library = gpu::cuda::open_toolkit_library(name, why_not);
  if (!library) {
    fail(ErrorCode::device_unavailable, why_not,
         "; install the CUDA toolkit, or NVIDIA's cuBLAS wheel for Python");
  }
  const gpu::cuda::Api& api = gpu::cuda::api();
  int id = 0;
  Handle context = nullptr;
  gpu::cuda::check(api.device_get(&id, device.index), "open the device");
  gpu::cuda::check(api.primary_context_retain(&context, id), "open the device");
  gpu::cuda::check(api.context_push(context), "enter the device's context");
  return *library;
}

PeerInfo describe(const char* name, const SharedLibrary& library, const char* get_property) {
  Status (*property)(int, int*) = nullptr;
  library.bind(property, get_property);
  std::array<int, 3> parts{};
  for (int i = 0; i < 3; ++i) check(property(i, &parts[i]), get_property);
  const bool behind = parts[0] < gpu::cuda::driver_version() / 1000;
  return {name, concat(parts[0], ".", parts[1], ".", parts[2]), "", library.path(),
          behind ? "outdated; the driver can run a newer major version" : ""};
}

class Cublas final : public Peer {
 public:
  Cublas(const SharedLibrary& library, Device device)
      : Peer(describe("cuBLAS", library, "cublasGetProperty")),
        library_(library),
        workspace_(device, workspace_bytes) {
    constexpr int disallow_reduced_precision_reduction = 16;
    Status (*create)(Handle*) = nullptr;
    Status (*set_math_mode)(Handle, int) = nullptr;
    library.bind(create, "cublasCreate_v2");
    library.bind(set_math_mode, "cublasSetMathMode");
    library.bind(set_stream_, "cublasSetStream_v2");
    library.bind(set_workspace_, "cublasSetWorkspace_v2");
    library.bind(gemm_, "cublasGemmEx");
    library.bind(batched_gemm_, "cublasGemmStridedBatchedEx");
    check(create(&handle_), "cublasCreate");
    check(set_math_mode(handle_, disallow_reduced_precision_reduction), "cublasSetMathMode");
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
    return [this, s, t](const Operands& x, Stream stream) {
      constexpr int default_algorithm = -1;
      use(stream);
      check(s.batch == 1
                ? gemm_(handle_, operation(s.first), operation(s.second), s.m, s.n, s.k, t.one,
                        address_of(x.b), t.input, s.first.rows, address_of(x.a), t.input,
                        s.second.rows, t.zero, address_of(x.c), t.output, s.m, t.compute,
                        default_algorithm)
                : batched_gemm_(handle_, operation(s.first), operation(s.second), s.m, s.n, s.k,
                                t.one, address_of(x.b), t.input, s.first.rows, s.first.elements(),
                                address_of(x.a), t.input, s.second.rows, s.second.elements(),
                                t.zero, address_of(x.c), t.output, s.m, s.result.elements(),
                                s.batch, t.compute, default_algorithm),
            "cublasGemmEx");
    };
  }

  // The 16-bit types have only the batched routine.
  Job gemv(const BlasGemv& g, int batch, DType dtype, const Types& t) const {
    const std::string name = dtype == DType::f64   ? "cublasDgemv"
                             : dtype == DType::f32 ? "cublasSgemv"
                             : dtype == DType::f16 ? "cublasHSHgemv"
                                                   : "cublasTSTgemv";
    Gemv* single = batch == 1 ? library_.find<Gemv>((name + "_v2").c_str()) : nullptr;
    BatchedGemv* batched = nullptr;
    library_.bind(batched, (name + "StridedBatched").c_str());
    return [=, this](const Operands& x, Stream stream) {
      const BlasMatrix& m = g.matrix;
      In matrix = address_of(g.matrix_is_first ? x.b : x.a);
      In vector = address_of(g.matrix_is_first ? x.a : x.b);
      use(stream);
      check(single != nullptr
                ? single(handle_, operation(m), m.rows, m.cols, t.one, matrix, m.rows, vector, 1,
                         t.zero, address_of(x.c), 1)
                : batched(handle_, operation(m), m.rows, m.cols, t.one, matrix, m.rows,
                          m.elements(), vector, 1, m.transposed ? m.rows : m.cols, t.zero,
                          address_of(x.c), 1, m.transposed ? m.cols : m.rows, batch),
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

class CublasLt final : public Peer {
 public:
  CublasLt(const SharedLibrary& library, Device device)
      : Peer(describe("cuBLASLt", library, "cublasLtGetProperty")),
        library_(library),
        workspace_(device, workspace_bytes) {
    Status (*create)(Handle*) = nullptr;
    library.bind(create, "cublasLtCreate");
    library.bind(heuristic_, "cublasLtMatmulAlgoGetHeuristic");
    library.bind(matmul_, "cublasLtMatmul");
    check(create(&handle_), "cublasLtCreate");
  }

  std::vector<Routine> routines(const Case& product, Precision precision) override {
    enum : int { transpose_a = 3, transpose_b = 4 };
    const BlasShape s(product);
    const Types t = types_of(product, precision);
    const Descriptor job(library_, "cublasLtMatmulDesc", t.compute, t.scale);
    job.set(transpose_a, operation(s.first));
    job.set(transpose_b, operation(s.second));
    set_epilogue(job, product);
    const Descriptor first = layout(s.first, s.batch, t.input);
    const Descriptor second = layout(s.second, s.batch, t.input);
    const Descriptor result = layout(s.result, s.batch, t.output);

    std::array<Proposal, 8> proposals{};
    int count = 0;
    check(heuristic_(handle_, job.get(), first.get(), second.get(), result.get(), result.get(),
                     preference(s, product).get(), proposals.size(), proposals.data(), &count),
          "cublasLtMatmulAlgoGetHeuristic");
    std::vector<Routine> all;
    for (int i = 0; i < count; ++i) {
      if (proposals[i].status != 0) continue;
      const auto call = [=, this, algorithm = proposals[i].algorithm](const Operands& x,
                                                                      Stream stream) {
        point_at_vectors(job, x);
        check(matmul_(handle_, job.get(), t.one, address_of(x.b), first.get(), address_of(x.a),
                      second.get(), t.zero, address_of(x.c), result.get(), address_of(x.c),
                      result.get(), &algorithm, workspace_.data(), workspace_.size(), stream),
              "cublasLtMatmul");
      };
      all.push_back({concat("#", i + 1), call});
    }
    if (all.empty()) fail(ErrorCode::unsupported_type, "its heuristic proposes no algorithm");
    return all;
  }

  bool goes_beyond_blas() const override { return true; }

 private:
  struct Proposal {
    std::array<std::uint64_t, 8> algorithm;
    size_t workspace_bytes;
    Status status;
    float waves;
    std::array<int, 4> reserved;
  };

  // An object of a kind that has the functions <kind>Create, <kind>SetAttribute and <kind>Destroy.
  class Descriptor {
   public:
    template <class... Parameters>
    Descriptor(const SharedLibrary& library, const std::string& kind, Parameters... parameters) {
      Status (*create)(Handle*, Parameters...) = nullptr;
      Status (*destroy)(Handle) = nullptr;
      library.bind(create, (kind + "Create").c_str());
      library.bind(destroy, (kind + "Destroy").c_str());
      library.bind(set_, (kind + "SetAttribute").c_str());
      Handle handle = nullptr;
      check(create(&handle, parameters...), kind.c_str());
      handle_.reset(handle, destroy);
    }

    template <class Value>
    void set(int attribute, Value value) const {
      check(set_(get(), attribute, &value, sizeof value), "cuBLASLt's SetAttribute");
    }

    Handle get() const { return handle_.get(); }

   private:
    std::shared_ptr<void> handle_;
    Status (*set_)(Handle, int, In, size_t) = nullptr;
  };

  // Its first operand is our B.
  static void point_at_vectors(const Descriptor& job, const Operands& x) {
    enum : int { bias_pointer = 8, first_scale_pointer = 17, second_scale_pointer = 18 };
    if (x.bias) job.set(bias_pointer, address_of(*x.bias));
    if (x.scale_b) job.set(first_scale_pointer, address_of(*x.scale_b));
    if (x.scale_a) job.set(second_scale_pointer, address_of(*x.scale_a));
  }

  // Its one GELU is the tanh form, which is the cheaper; it also races `gelu`, where it is within
  // the bound. fp8 keeps the default, without fast accumulation: sums are promoted to f32, as ours
  // are.
  void set_epilogue(const Descriptor& job, const Case& product) const {
    enum : int { epilogue = 7, first_scale_mode = 31, second_scale_mode = 32 };
    enum : std::uint32_t { relu = 2, bias = 4, gelu = 32, outer_vector = 3 };
    const Variant& v = product.variant;
    if (v.activation == Activation::silu) fail(ErrorCode::unsupported_type, "no fused silu");
    std::uint32_t parts = v.bias ? bias : 0U;
    if (v.activation != Activation::none) parts |= v.activation == Activation::relu ? relu : gelu;
    if (parts != 0) job.set(epilogue, parts);
    if (v.scales == verify::Scale::none) return;
    if (size_of(product.dtype) != 1 || product.dtype == DType::i8 || product.batch != 1)
      fail(ErrorCode::unsupported_type, "scales only for single fp8 matrices");
    if (v.scales == verify::Scale::vector) {
      job.set(first_scale_mode, outer_vector);
      job.set(second_scale_mode, outer_vector);
    }
    // The heuristic wants to see that there are scales.
    point_at_vectors(job, product.operands(workspace_.device(), workspace_.data()));
  }

  Descriptor layout(const BlasMatrix& matrix, int batch, int type) const {
    enum : int { batch_count = 5, batch_stride = 6 };
    Descriptor result(library_, "cublasLtMatrixLayout", type, int64_t{matrix.rows},
                      int64_t{matrix.cols}, int64_t{matrix.rows});
    if (batch > 1) {
      result.set(batch_count, batch);
      result.set(batch_stride, matrix.elements());
    }
    return result;
  }

  Descriptor preference(const BlasShape& s, const Case& product) const {
    enum : int { most_workspace = 1, reduction_schemes = 3, alignment_a = 5 };
    enum : std::uint32_t { in_compute_type = 2, in_any_type = 7 };
    Descriptor result(library_, "cublasLtMatmulPreference");
    result.set(most_workspace, std::uint64_t{workspace_.size()});
    // Partial sums must not be rounded to a 16-bit output's type.
    result.set(reduction_schemes,
               size_of(product.out_dtype()) == 2 ? in_compute_type : in_any_type);
    int attribute = alignment_a;  // B's, C's and D's follow.
    const int64_t result_bytes = s.result.elements() * size_of(product.out_dtype());
    for (const int64_t bytes :
         {s.first.elements() * size_of(product.dtype), s.second.elements() * size_of(product.dtype),
          result_bytes, result_bytes}) {
      const int64_t step = s.batch > 1 ? bytes : 0;
      result.set(attribute++, static_cast<std::uint32_t>(std::gcd(step, operand_alignment)));
    }
    return result;
  }

  SharedLibrary library_;
  Buffer workspace_;
  Handle handle_ = nullptr;
  Status (*heuristic_)(Handle, Handle job, Handle a, Handle b, Handle c, Handle d,
                       Handle preference, int wanted, Proposal*, int* found) = nullptr;
  Status (*matmul_)(Handle, Handle job, In alpha, In a, Handle layout_a, In b, Handle layout_b,
                    In beta, In c, Handle layout_c, void* d, Handle layout_d, In algorithm,
                    void* workspace, size_t workspace_bytes, Stream) = nullptr;
};

}  // namespace

Peers open_cublas(Device device) {
  return {std::make_shared<Cublas>(open_library("cublas", device), device)};
}

Peers open_cublaslt(Device device) {
  return {std::make_shared<CublasLt>(open_library("cublasLt", device), device)};
}

}  // namespace tilemul::cli
