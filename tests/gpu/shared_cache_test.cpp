// The kernel cache among processes, and where it has no good home.
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <vector>

#include "core/text.hpp"
#include "gpu/drivers/kernel_cache.hpp"
#include "gpu/support.hpp"
#include "runtime/files.hpp"

namespace tilemul::gpu {
namespace {

namespace fs = std::filesystem;

class SharedCache : public testing::Test, public Compiler {
 protected:
  std::string version() const override { return "1.0"; }
  std::string path() const override { return ""; }
  Compiled compile(const KernelSource& /*source*/, const Description& /*target*/) const override {
    return {};
  }

  void TearDown() override { fs::remove_all(folder); }

  static pid_t start(const std::function<bool()>& work) {
    const pid_t child = fork();
    if (child != 0) return child;
    alarm(100);
    try {
      _exit(work() ? 0 : 1);
    } catch (const Error&) {
      _exit(2);
    }
  }

  static bool succeeds(pid_t child) {
    int status = -1;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  const fs::path folder = fs::path(testing::TempDir()) / concat("tilemul naïve ", getpid());
  const KernelCache cache{folder / "cache"};
  const Description& target = describe_architecture("sm_90");
  const KernelSource source{"entry", "text"};
  const std::string binary = std::string(100'000, 'x');
};

TEST_F(SharedCache, SixteenProcessesFillAnEmptyOne) {
  std::vector<pid_t> children(16);
  for (pid_t& child : children) {
    child = start([&] {
      const std::optional<std::string> early = cache.find(source, target, *this);
      cache.store(source, target, *this, binary);
      return early.value_or(binary) == binary && cache.find(source, target, *this) == binary;
    });
  }
  for (const pid_t child : children) EXPECT_TRUE(succeeds(child));
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "cache"), {}), 1);
}

TEST_F(SharedCache, AWriterThatIsKilledLeavesTheOldEntryAndItsLitterGoes) {
  cache.store(source, target, *this, binary);
  EXPECT_FALSE(succeeds(start([&] {
    const rlimit part_way{1000, 1000};
    setrlimit(RLIMIT_FSIZE, &part_way);
    std::signal(SIGXFSZ, [](int /*signal*/) { std::raise(SIGKILL); });
    cache.store(source, target, *this, binary + "new");
    return true;
  })));
  EXPECT_EQ(cache.find(source, target, *this), binary);

  int litter = 0;
  for (const fs::directory_entry& file : fs::directory_iterator(folder / "cache")) {
    litter += is_temporary_file(file) ? 1 : 0;
    fs::last_write_time(file, fs::last_write_time(file) - std::chrono::hours(2));
  }
  EXPECT_EQ(litter, 1);
  cache.store(source, target, *this, binary);
  EXPECT_EQ(std::distance(fs::directory_iterator(folder / "cache"), {}), 1);
}

TEST_F(SharedCache, NoHomeOrAFolderThatOthersMayWriteKeepsNothing) {
  fs::create_directories(folder);
  fs::permissions(folder, fs::perms::all);
  EXPECT_TRUE(succeeds(start([&] {
    for (const char* name : {"TILEMUL_CACHE_DIR", "XDG_CACHE_HOME", "HOME"}) unsetenv(name);
    const bool homeless = cache_directory().empty();
    setenv("TILEMUL_CACHE_DIR", folder.c_str(), 1);
    const KernelCache none(cache_directory());
    none.store(source, target, *this, binary);
    return homeless && !none.find(source, target, *this);
  })));
  EXPECT_TRUE(fs::is_empty(folder));
}

TEST_F(SharedCache, AnUnwritableOneOnlyCostsTime) {
  need_nvrtc();
  if (IsSkipped() || HasFatalFailure()) return;
  fs::create_directories(folder);
  std::ofstream(folder / "file") << "Not even root can make a folder in here.";
  EXPECT_TRUE(succeeds(start([&] {
    setenv("TILEMUL_CACHE_DIR", (folder / "file" / "cache").c_str(), 1);
    return !cached_binary({"entry", "extern \"C\" __global__ void entry() {}"}, target).empty();
  })));
}

}  // namespace
}  // namespace tilemul::gpu
