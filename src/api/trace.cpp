#include "api/trace.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>

#include "api/calls.hpp"
#include "core/call_kind.hpp"
#include "core/join.hpp"
#include "core/text.hpp"
#include "runtime/environment.hpp"
#include "runtime/files.hpp"

namespace tilemul {
namespace {

std::string header() {
  return concat("m,n,k,dtype,layout,batch,device,kernel,", join(CallKind::fields, ","), '\n');
}

// Absolute, so that the program may change its directory. Never freed, so that it may multiply
// while it exits.
const std::string& trace_path() {
  static const auto* const path = [] {
    const std::string name = environment("TILEMUL_TRACE");
    std::error_code ignored;
    return new std::string(name.empty() ? name : std::filesystem::absolute(name, ignored).string());
  }();
  return *path;
}

// The row as it continues a file that is not empty.
std::string continuation(const std::string& path, off_t size, std::string row) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return row;
  const std::string columns = header();
  std::string first(columns.size(), '\0');
  first.resize(std::max<ssize_t>(pread(file, first.data(), first.size(), 0), 0));
  char last = 0;
  const bool ends_its_line = pread(file, &last, 1, size - 1) != 1 || last == '\n';
  close(file);

  // The file keeps the columns that it was begun with, if those are the first of ours.
  first = first.substr(0, first.find_first_of("\r\n")) + ',';
  if (columns.starts_with(first)) {
    for (auto extra = std::ranges::count(columns, ',') - std::ranges::count(first, ','); extra >= 0;
         --extra)
      row.erase(row.rfind(','));
    row += '\n';
  }
  // A crash or an editor may have left a line open, and a row that went on there would change both.
  return ends_its_line ? row : '\n' + row;
}

// The three functions below return 0 or an errno.

// Leaves the whole row or none of it.
int append_to_file(int file, const std::string& path, off_t size, const std::string& row) {
  const std::string text = size == 0 ? header() + row : continuation(path, size, row);
  rlimit limit{};  // Going past it would kill the program, by SIGXFSZ, within the row.
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && size + text.size() > limit.rlim_cur) return EFBIG;
  if (write_all(file, text)) return 0;
  const int error = errno;
  while (ftruncate(file, size) != 0 && errno == EINTR) continue;
  return error;
}

int append_to_stream(int file, const std::string& row) {
  static std::atomic<bool> first_row{true};
  return write_all(file, first_row.exchange(false) ? header() + row : row) ? 0 : errno;
}

// Opens the file for each row: a descriptor that was kept could be closed and reused by the
// program. The lock leaves the header to one writer, and keeps rows whole on a network file system.
int append(const std::string& path, const std::string& row) {
  // Opened anew, redirected output would have two offsets, and the program would overwrite rows.
  if (const std::optional<int> stream = descriptor_named(path))
    return append_to_stream(*stream, row);
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
  if (file < 0) return errno;
  while (flock(file, LOCK_EX) != 0 && errno == EINTR) continue;
  struct stat status {};
  const int error = fstat(file, &status) == 0 && S_ISREG(status.st_mode)
                        ? append_to_file(file, path, status.st_size, row)
                        : append_to_stream(file, row);
  flock(file, LOCK_UN);  // Closing would not release it if another thread had just forked.
  // A named pipe's reader leaves when its last writer does, so one descriptor stays open.
  static std::atomic<bool> holds_pipe{false};
  if (!S_ISFIFO(status.st_mode) || holds_pipe.exchange(true)) close(file);
  return error;
}

}  // namespace

constinit std::atomic<bool> detail::may_trace{true};

bool is_traced() { return !trace_path().empty(); }

void append_trace(const Call& call, const char* routine) {
  const std::string& path = trace_path();
  if (path.empty()) return detail::may_trace.store(false, std::memory_order_relaxed);
  const auto& [a, b, c, options, offsets] = call;
  const Explanation plan =
      routine != nullptr ? Explanation{call.c.device, routine, ""} : explain(call);
  std::string row =
      concat(c.rows, ',', c.cols, ',', a.cols, ',', to_string(a.dtype), ',', layout_name(a, b), ',',
             c.batch, ',', to_string(plan.device), ',', plan.kernel);
  const CallKind kind = kind_of(call);
  for (const char* field : CallKind::fields) row += "," + kind.text_of(field);
  row += '\n';
  if (const int error = append(path, row)) {
    refuse("TILEMUL_TRACE is '", path, "', which cannot be written (",
           std::generic_category().message(error), "); name another file, or unset it");
  }
}

}  // namespace tilemul
