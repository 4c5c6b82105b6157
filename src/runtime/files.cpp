#include "runtime/files.hpp"

#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <fstream>
#include <random>
#include <sstream>
#include <system_error>
#include <utility>

#include "core/text.hpp"

namespace tilemul {
namespace {

namespace fs = std::filesystem;
using Parts = std::initializer_list<std::string_view>;

constexpr const char* temporary_prefix = ".tilemul-";

// A signal must not end the process while a temporary file exists. The handler sets the signal and
// then reads the count, and a writer does the reverse, so whichever comes second sees the other.
std::atomic<int> temporary_files{0};
std::atomic<int> pending_signal{0};

std::string describe(int error) { return std::generic_category().message(error); }

// The N of /dev/fd/N or /proc/PID/fd/N, which stands for an open file and not for a name.
std::optional<int> descriptor_number(const fs::path& path) {
  const std::string name = path.filename();
  int number = 0;
  const char* end = name.data() + name.size();
  if (name.empty() || std::from_chars(name.data(), end, number).ptr != end) return std::nullopt;
  std::error_code ignored;
  const std::string folder = fs::canonical(path.parent_path() / ".", ignored);
  const bool listed =
      folder == "/dev/fd" || (folder.starts_with("/proc/") && folder.ends_with("/fd"));
  return listed ? std::optional(number) : std::nullopt;
}

// What a path leads to.
struct Target {
  explicit Target(const fs::path& name)
      : error(stat(name.c_str(), &status) == 0 ? 0 : errno),
        path(follow_links(name)),
        descriptor(descriptor_named(name)) {}

  bool exists() const { return error == 0; }
  bool is_stream() const {
    return descriptor || descriptor_number(path) || (exists() && !S_ISREG(status.st_mode));
  }

  struct stat status {};
  int error;
  fs::path path;
  std::optional<int> descriptor;
};

// The functions that return an `int` return 0 or an errno.

int write_parts(int file, Parts parts) {
  for (const std::string_view part : parts) {
    if (!write_all(file, part)) return errno;
  }
  return 0;
}

int write_in_place(const fs::path& path, int flags, Parts parts) {
  const int file = open(path.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY | flags);
  if (file < 0) return errno;
  const int error = write_parts(file, parts);
  return close(file) != 0 && error == 0 ? errno : error;
}

// A new file beside the target. It is gone when this is, and a signal waits for that.
class TemporaryFile {
 public:
  explicit TemporaryFile(const Target& target)
      : path_(target.path.parent_path() /
              concat(temporary_prefix, getpid(), "-", std::random_device{}())) {
    ++temporary_files;
    if (pending_signal != 0) return;
    const mode_t mode = target.exists() ? 0600 : 0666;  // The old file may be private.
    file_ = open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
    error_ = file_ < 0 ? errno : 0;
  }
  ~TemporaryFile() {
    remove();
    if (--temporary_files == 0 && pending_signal != 0) terminate_between_writes(pending_signal);
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;

  int error() const { return error_; }

  int fill(Parts parts) const {
    constexpr std::size_t chunk_bytes = 8 << 20;  // A signal waits for one: 0.1 s on a slow disk.
    for (const std::string_view part : parts) {
      for (std::size_t at = 0; at < part.size() && pending_signal == 0; at += chunk_bytes) {
        if (!write_all(file_, part.substr(at, chunk_bytes))) return errno;
      }
    }
    if (pending_signal == 0 && fsync(file_) != 0) return errno;
    return pending_signal == 0 ? 0 : EINTR;
  }

  // Takes the old file's owner and permissions. Returns false if renaming would still lose
  // something: the owner, or a hard link.
  bool imitate(const struct stat& old) const {
    const bool same_owner = fchown(file_, old.st_uid, old.st_gid) == 0;
    fchmod(file_, old.st_mode & 0777);  // Some file systems have no permissions.
    return same_owner && old.st_nlink == 1;
  }

  int rename_to(const fs::path& path) const {
    return rename(path_.c_str(), path.c_str()) == 0 ? 0 : errno;
  }

  void remove() {
    if (file_ < 0) return;
    close(std::exchange(file_, -1));
    unlink(path_.c_str());
  }

 private:
  fs::path path_;
  int file_ = -1;
  int error_ = EINTR;
};

int write_whole(const Target& target, Parts parts) {
  if (target.descriptor) return write_parts(*target.descriptor, parts);
  if (target.is_stream()) return write_in_place(target.path, O_APPEND, parts);
  if (!target.exists() && target.error != ENOENT) return target.error;
  TemporaryFile temporary(target);
  if (const int error = temporary.error() != 0 ? temporary.error() : temporary.fill(parts))
    return error;
  if (!target.exists() || temporary.imitate(target.status) ||
      access(target.path.c_str(), W_OK) != 0) {
    const int error = temporary.rename_to(target.path);
    if (error != EBUSY) return error;  // A mount point, such as a file given to a container.
  }
  // The file cannot be replaced, so it is overwritten. The temporary one has shown that there is
  // room.
  temporary.remove();
  return write_in_place(target.path, O_TRUNC, parts);
}

}  // namespace

std::vector<std::string> expand_pattern(const std::string& pattern) {
  glob_t matches{};
  std::vector<std::string> paths;
  if (glob(pattern.c_str(), 0, nullptr, &matches) == 0) {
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
    if (written < 0 && errno == EAGAIN) {  // Whoever shares a pipe can make it non-blocking.
      pollfd room{file, POLLOUT, 0};
      poll(&room, 1, -1);
    } else if (written < 0 && errno != EINTR) {
      return false;
    }
    bytes.remove_prefix(static_cast<std::size_t>(std::max<ssize_t>(written, 0)));
  }
  return true;
}

std::optional<int> descriptor_named(const fs::path& path) {
  struct stat named {};
  if (stat(path.c_str(), &named) != 0) return std::nullopt;
  for (const int file : {descriptor_number(follow_links(path)).value_or(STDOUT_FILENO),
                         STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open {};
    if (fstat(file, &open) == 0 && open.st_dev == named.st_dev && open.st_ino == named.st_ino)
      return file;
  }
  return std::nullopt;
}

fs::path follow_links(fs::path path) {
  constexpr int most_links = 40;  // Linux's limit.
  for (int i = 0; i < most_links && !descriptor_number(path); ++i) {
    std::error_code not_a_link;
    const fs::path next = fs::read_symlink(path, not_a_link);
    if (not_a_link) break;
    path = path.parent_path() / next;
  }
  return path;
}

void replace_file(const fs::path& path, Parts parts) {
  if (const int error = write_whole(Target(path), parts))
    fail(ErrorCode::runtime_failure, "cannot write ", path.string(), ": ", describe(error));
}

std::optional<std::string> why_unwritable(const fs::path& path) {
  const Target target(path);
  if (target.descriptor) {
    if ((fcntl(*target.descriptor, F_GETFL) & O_ACCMODE) != O_RDONLY) return std::nullopt;
    return "it is open only for reading";
  }
  if (!target.exists() && target.error != ENOENT) return describe(target.error);
  if (S_ISDIR(target.status.st_mode) || !target.path.has_filename()) return "it is a folder";
  if (S_ISSOCK(target.status.st_mode)) return "it is a socket";
  if (target.exists() || target.is_stream()) {
    if (access(target.path.c_str(), W_OK) != 0) return describe(errno);
    if (target.is_stream()) return std::nullopt;
  }
  const int error = TemporaryFile(target).error();
  if (error == 0) return std::nullopt;
  return error == ENOENT ? "its folder does not exist"
                         : "its folder takes no new file (" + describe(error) + ")";
}

void terminate_between_writes(int signal) {
  pending_signal = signal;
  if (temporary_files != 0) return;
  std::signal(signal, SIG_DFL);
  kill(getpid(), signal);
}

bool is_temporary_file(const std::filesystem::path& path) {
  return path.filename().string().starts_with(temporary_prefix);
}

void make_private_directory(const std::filesystem::path& path) {
  std::error_code ignored;  // `mkdir` reports a missing parent.
  std::filesystem::create_directories((path / "").parent_path().parent_path(), ignored);
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST) {
    fail(ErrorCode::runtime_failure, "cannot create ", path.string(), ": ", describe(errno));
  }
}

}  // namespace tilemul
