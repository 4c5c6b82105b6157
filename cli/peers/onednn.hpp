// oneDNN, which has no BLAS interface, through its matmul primitive.
#pragma once

#include "peers/peer.hpp"
#include "runtime/shared_library.hpp"

namespace tilemul::cli {

// A primitive is made once for each case. The weights are not packed ahead, as tilemul's are not.
std::shared_ptr<Peer> make_onednn_peer(const SharedLibrary& library);

}  // namespace tilemul::cli
