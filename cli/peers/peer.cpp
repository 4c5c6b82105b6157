#include "peers/peer.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "peers/cublas.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

struct Source {
  Backend backend;
  const char* name;
  Peers (*open)(Device device, int threads);  // Throws if it is not installed.
};

constexpr Source sources[] = {
    {Backend::cuda, "cuBLAS", open_cublas},
    {Backend::cuda, "cuBLASLt", open_cublaslt},
};

Peers open_named(const std::string& name, Device device, int threads) try {
  std::vector<std::string> known;
  for (const Source& source : sources) {
    if (source.backend != device.backend) continue;
    if (lower_case(source.name) == lower_case(name)) return source.open(device, threads);
    known.emplace_back(source.name);
  }
  known.emplace_back("none");
  refuse(to_string(device), " has no such peer; use ", join(known, ", "));
} catch (const Error& error) {
  refuse("--against ", name, ": ", error.what());
}

}  // namespace

PeerSearch find_peers(Device device, int threads, const std::vector<std::string>& against) {
  PeerSearch search;
  const auto add = [&](Peers peers) {
    std::move(peers.begin(), peers.end(), std::back_inserter(search.found));
  };
  for (const std::string& name : against) {
    if (name != "none") add(open_named(name, device, threads));
  }
  if (!against.empty()) return search;
  for (const Source& source : sources) {
    try {
      if (source.backend == device.backend) add(source.open(device, threads));
    } catch (const Error& error) {
      search.missing.push_back(concat(source.name, ": ", error.what()));
    }
  }
  return search;
}

}  // namespace tilemul::cli
