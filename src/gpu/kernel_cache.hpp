// Compiled kernels on disk, shared by all of a user's processes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "gpu/compiler.hpp"

namespace tilemul::gpu {

class KernelCache {
 public:
  static constexpr std::uintmax_t default_limit_bytes = std::uintmax_t{256} << 20;

  // An empty `directory` keeps nothing. Above the limit, the entries written longest ago go.
  explicit KernelCache(std::filesystem::path directory,
                       std::uintmax_t limit_bytes = default_limit_bytes);

  // The binary, if the entry is whole and was made by this compiler, or by any when it is null.
  std::optional<std::string> find(const KernelSource& source, const Description& target,
                                  const Compiler* compiler) const;

  // Throws if the entry cannot be written.
  void store(const KernelSource& source, const Description& target, const Compiler& compiler,
             const std::string& binary) const;

 private:
  void evict() const;

  std::filesystem::path directory_;
  std::uintmax_t limit_bytes_;
};

// `TILEMUL_CACHE_DIR`, else the user's cache folder. Empty if there is neither, or if another user
// could put code there.
std::filesystem::path cache_directory();

// From the cache, else from the compiler. A cache that cannot be written only costs time.
std::string cached_binary(const KernelSource& source, const Description& target);

}  // namespace tilemul::gpu
