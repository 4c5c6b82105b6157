// Any library with the C interface to BLAS, with 32-bit integers.
#pragma once

#include "peers/peer.hpp"
#include "runtime/shared_library.hpp"

namespace tilemul::cli {

// Throws if the library has no `cblas_sgemm`.
std::shared_ptr<Peer> make_cblas_peer(const SharedLibrary& library, PeerInfo info);

// SciPy's build of OpenBLAS puts a prefix on its symbols.
template <class Function>
Function* find_blas_symbol(const SharedLibrary& library, const std::string& name) {
  auto* plain = library.find<Function>(name.c_str());
  return plain != nullptr ? plain : library.find<Function>(("scipy_" + name).c_str());
}

}  // namespace tilemul::cli
