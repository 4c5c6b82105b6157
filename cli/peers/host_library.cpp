// Finds and loads a CPU's peers.
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "peers/libraries.hpp"
#include "strings.hpp"
#include "subprocess.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

std::vector<std::filesystem::path> library_folders() {
  std::vector<std::filesystem::path> folders;
  std::error_code ignored;
  for (const auto& peer :
       std::filesystem::directory_iterator(program_path().parent_path() / "peers", ignored)) {
    folders.push_back(peer.path() / "lib");
  }
  if (const std::filesystem::path conda = environment("CONDA_PREFIX"); !conda.empty()) {
    folders.push_back(conda / "lib");
  }
#if defined(__APPLE__)
  folders.insert(folders.end(), {"/opt/homebrew/opt/openblas/lib", "/opt/homebrew/lib"});
#endif
  return folders;
}

// A library from conda may need the newer C++ runtime beside it, and a process can have only one.
// (`dlmopen` would allow two, but corrupts the heap once both start threads.) Returns if there is
// none, or if this is already the restarted program.
void restart_with_runtime_beside(const std::filesystem::path& library) {
  const std::filesystem::path runtime = library.parent_path() / "libstdc++.so.6";
  const std::string preloaded = environment("LD_PRELOAD");
  std::error_code ignored;
  if (!exists(runtime, ignored) || preloaded.find("libstdc++") != std::string::npos) return;
  if (runtime.string().find_first_of(" :") != std::string::npos) return;  // The list's separators.
  std::vector<std::string> words = split(read_file("/proc/self/cmdline").value_or(""), '\0');
  std::vector<char*> arguments;
  arguments.reserve(words.size());
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.back() = nullptr;  // In place of the empty word after the last terminator.
  setenv("LD_PRELOAD", trim(concat(preloaded, " ", runtime.string())).c_str(), 1);
  execv(program_path().c_str(), arguments.data());
}

std::vector<long> version_numbers(const std::string& version) {
  std::vector<long> numbers;
  for (const std::string& part : split(version, '.')) {
    numbers.push_back(std::strtol(part.c_str(), nullptr, 10));
  }
  return numbers;
}

}  // namespace

void prepare_environment(int threads) {
  for (const char* name : {"OPENBLAS_NUM_THREADS", "BLIS_NUM_THREADS", "MKL_NUM_THREADS",
                           "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "TILEMUL_NUM_THREADS"}) {
    setenv(name, concat(threads).c_str(), 1);
  }
  // These hold OpenBLAS to an older processor's kernels and block sizes.
  for (const char* name : {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}) unsetenv(name);
  // Idle workers spin for about 5 ms, not 100 to 200. That still spans every gap within a turn,
  // and the next library's turn need not wait so long.
  setenv("KMP_BLOCKTIME", "5", 0);
  setenv("OPENBLAS_THREAD_TIMEOUT", "24", 0);
}

void set_host_threads(const SharedLibrary& library, int threads) {
  if (auto* blis = library.find<void(std::int64_t)>("bli_thread_set_num_threads"))
    return blis(threads);
  for (const char* name :
       {"openblas_set_num_threads", "MKL_Set_Num_Threads", "omp_set_num_threads"}) {
    if (auto* set = find_blas_symbol<void(int)>(library, name)) return set(threads);
  }
  refuse("its thread count is fixed when it loads; race it with one count at a time");
}

SharedLibrary open_host_library(const std::vector<std::string>& files) {
  std::vector<std::string> candidates;
  for (const std::filesystem::path& folder : library_folders()) {
    for (const std::string& file : files) {
      std::error_code ignored;
      const bool bare = file.find('/') == std::string::npos;
      if (bare && exists(folder / file, ignored)) candidates.push_back(folder / file);
    }
  }
  candidates.insert(candidates.end(), files.begin(), files.end());
  std::string why_not;
  auto library = SharedLibrary::open(candidates, why_not, SharedLibrary::Binding::isolated);
  if (!library && why_not.find("libstdc++.so.6: version") != std::string::npos) {
    for (const std::string& candidate : candidates) restart_with_runtime_beside(candidate);
  }
  if (!library) fail(ErrorCode::device_unavailable, why_not);
  return *library;
}

std::optional<SharedLibrary> open_second_copy(const SharedLibrary& library) {
  std::error_code error;
  std::string folder = std::filesystem::temp_directory_path(error) / "tilemul-XXXXXX";
  if (error || mkdtemp(folder.data()) == nullptr) return std::nullopt;
  const std::string copy = folder + "/peer.so";
  std::filesystem::copy_file(library.path(), copy, error);
  std::string why_not;
  auto opened =
      error ? std::nullopt : SharedLibrary::open({copy}, why_not, SharedLibrary::Binding::isolated);
  std::filesystem::remove_all(folder, error);
  return opened;
}

std::string outdated_warning(const std::string& version, const std::string& current) {
  if (version_numbers(version) >= version_numbers(current)) return "";
  return concat("outdated; install ", current, " or later");
}

}  // namespace tilemul::cli
