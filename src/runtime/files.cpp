#include "runtime/files.hpp"

#include <fcntl.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>

#include "core/text.hpp"

namespace tilemul {
namespace {

constexpr const char* temporary_prefix = ".tilemul-";

}  // namespace

std::vector<std::string> expand_pattern(const std::string& pattern) {
  glob_t matches{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) {  // NOLINT(concurrency-mt-unsafe)
    paths.assign(matches.gl_pathv, matches.gl_pathv + matches.gl_pathc);
  }
  globfree(&matches);
  std::reverse(paths.begin(), paths.end());
  return paths;
}

std::optional<std::string> read_file(const std::filesystem::path& path) {
  const std::ifstream in(path, std::ios::binary);
  if (!in) return std::nullopt;
  std::ostringstream text;
  text << in.rdbuf();
  return text.str();
}

bool write_all(int file, std::string_view bytes) {
  constexpr std::size_t most_per_call = std::size_t{1} << 30;  // macOS refuses more than 2 GiB.
  while (!bytes.empty()) {
    const ssize_t written = write(file, bytes.data(), std::min(bytes.size(), most_per_call));
    if (written < 0 && errno != EINTR) return false;
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  return true;
}

void replace_file(const std::filesystem::path& path,
                  std::initializer_list<std::string_view> parts) {
  struct stat old {};
  const bool exists = stat(path.c_str(), &old) == 0;
  const bool in_place = exists && !S_ISREG(old.st_mode);
  std::error_code unresolved;
  std::filesystem::path target = std::filesystem::canonical(path, unresolved);
  if (unresolved) target = path;
  const std::filesystem::path written =
      in_place
          ? target
          : target.parent_path() / concat(temporary_prefix, getpid(), "-", std::random_device{}());

  const int flags = O_WRONLY | O_CLOEXEC | (in_place ? 0 : O_CREAT | O_EXCL);
  const int file = open(written.c_str(), flags, 0666);
  bool ok = file >= 0;
  for (const std::string_view part : parts) ok = ok && write_all(file, part);
  if (ok && exists && !in_place) fchmod(file, old.st_mode & 0777);  // Some file systems have none.
  ok = ok && (in_place || fsync(file) == 0);
  int cause = ok ? 0 : errno;
  if (file >= 0 && close(file) != 0 && cause == 0) cause = errno;
  if (cause == 0 && !in_place && rename(written.c_str(), target.c_str()) != 0) cause = errno;
  if (cause == 0) return;
  if (file >= 0 && !in_place) unlink(written.c_str());
  fail(ErrorCode::runtime_failure, "cannot write ", path.string(), ": ",
       std::generic_category().message(cause));
}

bool is_temporary_file(const std::filesystem::path& path) {
  return path.filename().string().starts_with(temporary_prefix);
}

void make_private_directory(const std::filesystem::path& path) {
  std::error_code ignored;  // `mkdir` reports a missing parent.
  std::filesystem::create_directories((path / "").parent_path().parent_path(), ignored);
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    fail(ErrorCode::runtime_failure, "cannot create ", path.string(), ": ",
         std::generic_category().message(errno));
  }
}

}  // namespace tilemul
