#include "host_memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "strings.hpp"
#include "tools/devices.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

// Of all the L3 caches that this process's threads could fill.
std::int64_t last_level_cache_bytes() {
  std::set<std::string> caches;  // Each by the cores that share it.
  std::int64_t kib = 0;
  for (const std::filesystem::path folder :
       expand_pattern("/sys/devices/system/cpu/cpu*/cache/index3")) {
    caches.insert(read_file(folder / "shared_cpu_list").value_or(""));
    kib = std::max<std::int64_t>(
        kib, std::strtoll(read_file(folder / "size").value_or("").c_str(), nullptr, 10));
  }
  constexpr std::int64_t if_unknown = 64 << 20;  // More than most laptops and Arm servers have.
  if (kib == 0) return if_unknown;
  return kib * 1024 * std::min<std::int64_t>(std::ssize(caches), default_threads());
}

}  // namespace

std::shared_ptr<void> allocate_host_memory(std::int64_t bytes) {
  constexpr std::int64_t page = 4096;
  constexpr std::int64_t huge_page = std::int64_t{2} << 20;
  const std::int64_t alignment = bytes >= huge_page ? huge_page : page;
  const std::int64_t size = round_up(std::max<std::int64_t>(bytes, 1), alignment);
  void* data = std::aligned_alloc(alignment, size);
  if (data == nullptr) {
    fail(ErrorCode::out_of_memory, "the host has no memory left for ",
         format_bytes(static_cast<double>(bytes)));
  }
#if defined(MADV_HUGEPAGE)
  if (alignment == huge_page) madvise(data, size, MADV_HUGEPAGE);
#endif
  return {data, std::free};
}

std::int64_t available_host_memory() {
  std::int64_t available = tools::device_info(Device::cpu()).memory_bytes;
  const auto limit_to = [&](const char* path, std::string_view key, std::int64_t unit) {
    const std::string text = read_file(path).value_or("");
    const std::size_t at = text.find(key);
    if (at == std::string::npos) return;
    const std::int64_t bytes = std::strtoll(text.c_str() + at + key.size(), nullptr, 10) * unit;
    if (bytes > 0) available = available > 0 ? std::min(available, bytes) : bytes;
  };
  limit_to("/proc/meminfo", "MemAvailable:", 1024);
  limit_to("/sys/fs/cgroup/memory.max", "", 1);
  limit_to("/sys/fs/cgroup/memory/memory.limit_in_bytes", "", 1);
  return available;
}

std::int64_t weight_copies_on_host(std::int64_t bytes) {
  constexpr std::int64_t least_layer_bytes = 1 << 20;
  // Each routine in a race may have its own rotation, and together they must not fill the memory.
  constexpr std::int64_t rotations_in_memory = 16;
  static const std::int64_t rotation_bytes =
      std::min(caches_per_rotation * last_level_cache_bytes(),
               available_host_memory() / rotations_in_memory);
  return bytes < least_layer_bytes ? 1 : std::max<std::int64_t>(1, ceil_div(rotation_bytes, bytes));
}

}  // namespace tilemul::cli
