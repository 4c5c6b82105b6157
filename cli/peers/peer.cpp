#include "peers/peer.hpp"

#include <algorithm>
#include <filesystem>

#include "peers/libraries.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

struct Source {
  Backend backend;
  std::string name;
  std::function<Peers(Device)> open;  // Throws if it is not installed.
};

Source host_source(const char* name, const std::vector<std::string>& files) {
  return {Backend::cpu, name, [files](Device) { return open_host_peers(files); }};
}

std::vector<Source> sources_for(Backend backend) {
  std::vector<Source> sources {
    {Backend::cuda, "cuBLAS", open_cublas}, {Backend::cuda, "cuBLASLt", open_cublaslt},
        {Backend::hip, "rocBLAS", open_rocblas}, {Backend::metal, "MPS", open_mps},
#if defined(__APPLE__)
        host_source("Accelerate", {"/System/Library/Frameworks/Accelerate.framework/Accelerate"}),
        host_source("OpenBLAS",
                    {"libopenblas.dylib", "libopenblas.0.dylib", "libscipy_openblas.dylib"}),
        host_source("BLIS", {"libblis.dylib"}), host_source("oneDNN", {"libdnnl.dylib"}),
        host_source("libxsmm", {"libxsmm.dylib"}),
        host_source("ggml", {"libggml-cpu.dylib", "libggml-cpu.so"}),
#else
        host_source("OpenBLAS", {"libopenblas.so.0", "libopenblas.so", "libscipy_openblas.so"}),
        host_source("BLIS", {"libblis.so.4", "libblis.so"}),
        host_source("MKL", {"libmkl_rt.so", "libmkl_rt.so.3", "libmkl_rt.so.2"}),
        host_source("oneDNN", {"libdnnl.so.3", "libdnnl.so"}),
        host_source("libxsmm", {"libxsmm.so.2", "libxsmm.so.1", "libxsmm.so"}),
        host_source("ggml", {"libggml-cpu.so", "libggml-cpu.so.1", "libggml-cpu.so.0"}),
#endif
  };
  std::erase_if(sources, [&](const Source& source) { return source.backend != backend; });
  return sources;
}

Peers open_named(const std::string& name, Device device) try {
  std::vector<std::string> known;
  for (const Source& source : sources_for(device.backend)) {
    if (lower_case(source.name) == lower_case(name)) return source.open(device);
    known.push_back(source.name);
  }
  known.emplace_back("none");
  const bool on_cpu = device.backend == Backend::cpu;
  if (on_cpu && name.find_first_of("./") != std::string::npos) {
    std::error_code ignored;
    const bool here = std::filesystem::exists(name, ignored);
    return open_host_peers({here ? std::filesystem::absolute(name).string() : name});
  }
  refuse(to_string(device), " has no such peer; use ", join(known, ", "),
         on_cpu ? ", or a CBLAS library's file" : "");
} catch (const Error& error) {
  refuse("--against ", name, ": ", error.what());
}

// Results are filed by name, so a second build of a library gets a number.
void add_peers(Peers& found, const Peers& more) {
  for (const auto& peer : more) {
    const std::string name = peer->info().name;
    const auto has_its_name = [&](const auto& other) {
      return other->info().name == peer->info().name;
    };
    for (int i = 2; std::any_of(found.begin(), found.end(), has_its_name); ++i) {
      peer->rename(concat(name, "#", i));
    }
    found.push_back(peer);
  }
}

}  // namespace

PeerSearch find_peers(Device device, int threads, const std::vector<std::string>& against) {
  if (device.backend == Backend::cpu) {
    prepare_environment(threads);
    set_num_threads(threads);  // ggml and libxsmm follow this, which may have been read already.
  }
  PeerSearch search;
  for (const std::string& name : against) {
    if (name != "none") add_peers(search.found, open_named(name, device));
  }
  if (!against.empty()) return search;
  for (const Source& source : sources_for(device.backend)) {
    try {
      add_peers(search.found, source.open(device));
    } catch (const Error& error) {
      search.missing.push_back(concat(source.name, ": ", error.what()));
    }
  }
  return search;
}

}  // namespace tilemul::cli
