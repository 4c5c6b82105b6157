#include "gpu/kernel_cache.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <vector>

#include "core/text.hpp"
#include "runtime/environment.hpp"
#include "runtime/files.hpp"

// An entry is a file named after the hash of its key:
//
//   key                 format, target, hash of the kernel files, entry and the instantiation
//   compiler's version  one line
//   hash of the binary  one line
//   binary
//
// The compiler is not part of the key, so that a machine without one finds a shipped entry.

namespace tilemul::gpu {
namespace {

namespace fs = std::filesystem;

constexpr const char* extension = ".kernel";

// FNV-1a. It only names entries and detects damage.
std::string hash_of(std::string_view bytes) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001b3;
  return concat(std::hex, std::setfill('0'), std::setw(16), hash);
}

std::string key_of(const KernelSource& source, const Description& target) {
  static const std::string files_hash = [] {
    std::string all;
    for (const SourceFile& file : kernel_files()) all.append(file.name).append(file.text);
    return hash_of(all);
  }();
  // The library's version stands for the compiler options.
  return concat("tilemul kernel " TILEMUL_VERSION "\n", target.arch, "\n", files_hash, "\n",
                source.entry, "\n", source.text.size(), "\n", source.text, "\n");
}

std::string_view take_line(std::string_view& text) {
  const std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  return line;
}

fs::path default_directory() {
  const fs::path xdg = environment("XDG_CACHE_HOME");
  const fs::path home = environment("HOME");
  if (xdg.is_absolute()) return xdg / "tilemul";
  return home.is_absolute() ? home / ".cache" / "tilemul" : "";
}

}  // namespace

KernelCache::KernelCache(fs::path directory, std::uintmax_t limit_bytes)
    : directory_(std::move(directory)), limit_bytes_(limit_bytes) {}

std::optional<std::string> KernelCache::find(const KernelSource& source, const Description& target,
                                             const Compiler* compiler) const {
  if (directory_.empty()) return std::nullopt;
  const std::string key = key_of(source, target);
  const auto entry = read_file(directory_ / (hash_of(key) + extension));
  if (!entry || !entry->starts_with(key)) return std::nullopt;
  std::string_view rest = std::string_view(*entry).substr(key.size());
  const std::string_view version = take_line(rest);
  const std::string_view hash = take_line(rest);
  if (hash != hash_of(rest) || (compiler != nullptr && version != compiler->version())) {
    return std::nullopt;
  }
  return std::string(rest);
}

void KernelCache::store(const KernelSource& source, const Description& target,
                        const Compiler& compiler, const std::string& binary) const {
  if (directory_.empty()) return;
  make_private_directory(directory_);
  const std::string key = key_of(source, target);
  replace_file(directory_ / (hash_of(key) + extension),
               {key, compiler.version(), "\n", hash_of(binary), "\n", binary});
  evict();
}

// Other processes add and remove entries meanwhile, so no error here means anything.
void KernelCache::evict() const {
  struct Entry {
    fs::file_time_type written;
    std::uintmax_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  const auto abandoned_before = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (fs::directory_iterator file(directory_, error), end; file != end; file.increment(error)) {
    const Entry entry{file->last_write_time(error), file->file_size(error), file->path()};
    if (error) continue;
    if (entry.path.extension() == extension) entries.push_back(entry);
    if (is_temporary_file(entry.path) && entry.written < abandoned_before)
      fs::remove(entry.path, error);
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& x, const Entry& y) { return x.written > y.written; });
  std::uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > limit_bytes_) fs::remove(entry.path, error);
  }
}

fs::path cache_directory() {
  fs::path directory = environment("TILEMUL_CACHE_DIR");
  if (directory.empty()) directory = default_directory();
  struct stat status {};
  if (stat(directory.c_str(), &status) != 0) return directory;
  const bool trusted_owner = status.st_uid == geteuid() || status.st_uid == 0;
  return trusted_owner && (status.st_mode & S_IWOTH) == 0 ? directory : "";
}

std::string cached_binary(const KernelSource& source, const Description& target) {
  const KernelCache cache(cache_directory());
  const Compiler* compiler = nullptr;
  try {
    compiler = &compiler_for(target.backend);
  } catch (const Error&) {
    if (auto shipped = cache.find(source, target, nullptr)) return *shipped;
    throw;
  }
  if (auto binary = cache.find(source, target, compiler)) return *binary;
  std::string binary = compiler->compile(source, target).binary;
  try {
    cache.store(source, target, *compiler, binary);
  } catch (const Error&) {
    // The next process compiles it again.
  }
  return binary;
}

}  // namespace tilemul::gpu
