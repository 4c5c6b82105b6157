// Any CBLAS library.
#include <complex>

#include "peers/blas_shape.hpp"
#include "peers/libraries.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

constexpr int column_major = 102;

// Makes a `Job` of a function that multiplies one pair of matrices, given in BLAS's order.
template <class T, class Multiply>
Job for_each_in_batch(const BlasShape& s, Multiply multiply) {
  return [s, multiply](const Call& x, Stream) {
    const auto* first = static_cast<const T*>(address_of(x.b));
    const auto* second = static_cast<const T*>(address_of(x.a));
    auto* result = static_cast<T*>(result_of(x));
    for (int i = 0; i < s.batch; ++i) {
      multiply(first + i * s.first.elements(), second + i * s.second.elements(),
               result + i * s.result.elements());
    }
  };
}

class Cblas final : public Peer {
 public:
  Cblas(SharedLibrary library, PeerInfo info)
      : Peer(std::move(info)), library_(std::move(library)) {}

  std::vector<Routine> routines(const Case& product, Precision /*precision*/) override {
    std::vector<Routine> all;
    if (product.dtype == DType::f32) all = typed_routines<float>(BlasShape(product), "cblas_s");
    if (product.dtype == DType::f64) all = typed_routines<double>(BlasShape(product), "cblas_d");
    if (product.dtype == DType::c64)
      all = typed_routines<std::complex<float>>(BlasShape(product), "cblas_c");
    if (product.dtype == DType::c128)
      all = typed_routines<std::complex<double>>(BlasShape(product), "cblas_z");
    if (all.empty()) fail(ErrorCode::unsupported_type, "no routine for ", to_string(product.dtype));
    return all;
  }

  void set_threads(int threads) override { set_host_threads(library_, threads); }

 private:
  template <class T>
  std::vector<Routine> typed_routines(const BlasShape& s, const std::string& prefix) const {
    // Complex scalars go by address, as references do.
    using S = std::conditional_t<is_complex(dtype_of<T>()), const T&, T>;
    using Gemm = void(int, int, int, int, int, int, S, const T*, int, const T*, int, S, T*, int);
    using Gemv = void(int, int, int, int, S, const T*, int, const T*, int, S, T*, int);
    using BatchedGemm = void(int, int, int, int, int, int, S, const T*, int, int, const T*, int,
                             int, S, T*, int, int, int);
    std::vector<Routine> all;
    if (auto* gemm = find_blas_symbol<Gemm>(library_, prefix + "gemm")) {
      const auto multiply = [=](const T* first, const T* second, T* result) {
        gemm(column_major, s.first.cblas_operation(), s.second.cblas_operation(), s.m, s.n, s.k, 1,
             first, s.first.rows, second, s.second.rows, 0, result, s.m);
      };
      all.push_back({"gemm", for_each_in_batch<T>(s, multiply)});
    }
    auto* gemv = find_blas_symbol<Gemv>(library_, prefix + "gemv");
    if (const auto vector = s.as_gemv(); vector && gemv != nullptr) {
      const auto multiply = [gemv, g = *vector](const T* first, const T* second, T* result) {
        gemv(column_major, g.matrix.cblas_operation(), g.matrix.rows, g.matrix.cols, 1,
             g.matrix_is_first ? first : second, g.matrix.rows, g.matrix_is_first ? second : first,
             1, 0, result, 1);
      };
      all.push_back({"gemv", for_each_in_batch<T>(s, multiply)});
    }
    // OpenBLAS 0.3.34 has this routine too, but refuses valid leading dimensions.
    auto* batched = library_.find<BatchedGemm>((prefix + "gemm_batch_strided").c_str());
    if (library_.find<void()>("MKL_Get_Version") == nullptr) batched = nullptr;
    const std::int64_t largest =
        std::max({s.first.elements(), s.second.elements(), s.result.elements()});
    if (batched != nullptr && s.batch > 1 && largest * s.batch <= std::numeric_limits<int>::max()) {
      const auto call = [=](const Call& x, Stream) {
        batched(column_major, s.first.cblas_operation(), s.second.cblas_operation(), s.m, s.n, s.k,
                1, static_cast<const T*>(address_of(x.b)), s.first.rows, s.m * s.k,
                static_cast<const T*>(address_of(x.a)), s.second.rows, s.k * s.n, 0,
                static_cast<T*>(result_of(x)), s.m, s.m * s.n, s.batch);
      };
      all.push_back({"gemm_batch", call});
    }
    return all;
  }

  SharedLibrary library_;
};

}  // namespace

std::shared_ptr<Peer> make_cblas_peer(const SharedLibrary& library, PeerInfo info) {
  if (find_blas_symbol<void()>(library, "cblas_sgemm") == nullptr) {
    fail(ErrorCode::device_unavailable, library.path(),
         " has no cblas_sgemm; name a CBLAS library with 32-bit integers");
  }
  if (info.path.empty()) info.path = library.path();
  return std::make_shared<Cblas>(library, std::move(info));
}

}  // namespace tilemul::cli
