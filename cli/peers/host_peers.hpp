// Tells which CPU library a file is, and whether it is at its best on this processor.
#pragma once

#include <string>
#include <vector>

#include "peers/peer.hpp"

namespace tilemul::cli {

// Opens the first of `files` that loads. BLIS may give several peers, one for each set of kernels
// that suits the processor.
Peers open_host_peers(const std::vector<std::string>& files);

}  // namespace tilemul::cli
