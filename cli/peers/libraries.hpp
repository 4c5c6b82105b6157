// How each peer is opened. Its file declares the entry points that it calls, so that building needs
// no toolkit. Each function throws if the library is missing or unfit.
#pragma once

#include <string>
#include <vector>

#include "peers/peer.hpp"
#include "tools/native.hpp"

namespace tilemul::cli {

// `cublasGemmEx` or its batched form, and the matrix-vector routine where a side is 1.
Peers open_cublas(Device device);

// The first eight algorithms that its heuristic proposes.
Peers open_cublaslt(Device device);

// `rocblas_gemm_strided_batched_ex`, and the matrix-vector routine where a side is 1. It has run
// only against the stand-in in tests/emulator.
Peers open_rocblas(Device device);

// `MPSMatrixMultiplication`, and `MPSMatrixVectorMultiplication` where a side is 1. It has run only
// against the stand-in in tests/emulator.
Peers open_mps(Device device);

// Sets the variables from which peers take their thread count and their kernels as they load.
void prepare_environment(int threads);

// The first of `files` that loads. A bare name is looked for in peers/*/lib beside the program, in
// conda's prefix and on the loader's path, in that order. Throws if none loads. If one needs
// a newer C++ runtime, the program starts again with it: call this before reading any input.
SharedLibrary open_host_library(const std::vector<std::string>& files);

// Throws if the library, with those that it needs, has no function for this.
void set_host_threads(const SharedLibrary& library, int threads);

// The same code, with global state of its own.
std::optional<SharedLibrary> open_second_copy(const SharedLibrary& library);

// "outdated; ..." if the dotted `version` is before `current`, else empty.
std::string outdated_warning(const std::string& version, const std::string& current);

// Opens the first of `files` that loads, and tells which CPU library it is and whether it is at its
// best on this processor. BLIS may give several peers, one for each set of kernels that suits.
Peers open_host_peers(const std::vector<std::string>& files);

// oneDNN's matmul primitive, made once for each case. Like tilemul, it does not pack weights ahead.
std::shared_ptr<Peer> make_onednn_peer(const SharedLibrary& library);

// A kernel of libxsmm, generated once for each case.
std::shared_ptr<Peer> make_xsmm_peer(const SharedLibrary& library);

// `ggml_mul_mat` on quantised weights, both as they are stored and repacked ahead.
std::shared_ptr<Peer> make_ggml_peer(const SharedLibrary& library);

// Any library with the C interface to BLAS, with 32-bit integers.
std::shared_ptr<Peer> make_cblas_peer(const SharedLibrary& library, PeerInfo info);

// Calls a C function that is needed only once or twice. The arguments must have exactly the types
// of its parameters. Throws if the library lacks it.
template <class Result = int, class... Parameters>
Result call_symbol(const SharedLibrary& library, const std::string& name, Parameters... arguments) {
  Result (*function)(Parameters...) = nullptr;
  library.bind(function, name.c_str());
  return function(arguments...);
}

// SciPy's build of OpenBLAS puts a prefix on its symbols.
template <class Function>
Function* find_blas_symbol(const SharedLibrary& library, const std::string& name) {
  auto* plain = library.find<Function>(name.c_str());
  return plain != nullptr ? plain : library.find<Function>(("scipy_" + name).c_str());
}

}  // namespace tilemul::cli
