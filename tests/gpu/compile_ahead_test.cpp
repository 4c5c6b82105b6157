// Compiling a layer's kernels in the background. It needs NVRTC, but no GPU. Most tests run a
// program of their own, and count the entries that it leaves in an empty cache.
#include "gpu/run/compile_ahead.hpp"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <random>
#include <string_view>

#include "core/text.hpp"
#include "gpu/drivers/kernel_cache.hpp"
#include "gpu/plan/dense_task.hpp"
#include "gpu/support.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::gpu {
namespace {

namespace fs = std::filesystem;

class CompileAhead : public testing::Test {
 protected:
  void SetUp() override {
    need_nvrtc();
    // So that the program starts with a compiler that has not run yet.
    GTEST_FLAG_SET(death_test_style, "threadsafe");
    if (std::getenv(variable) == nullptr)
      setenv(variable, concat(testing::TempDir(), "tilemul-ahead-", getpid()).c_str(), 1);
    folder_ = std::getenv(variable);
    fs::create_directories(folder_);
    fs::permissions(folder_, fs::perms::owner_all);
  }

  void TearDown() override {
    unsetenv(variable);
    fs::remove_all(folder_);
  }

  // What `matmul` does before it launches, for each M in turn.
  void call_layer(std::string_view layout, std::initializer_list<int> rows) const {
    setenv("TILEMUL_CACHE_DIR", folder_.c_str(), 1);
    set_num_threads(2);
    const Description& device = describe_architecture("sm_90");
    for (const int m : rows) {
      const Task task = dense_task(DType::bf16, layout, m, 4096, 4096);
      const Plan plan = make_plan(task, device);
      compile_ahead(task, plan, device);
      for (const Step& step : plan.steps) cached_binary(step.kernel, device);
    }
  }

  std::ptrdiff_t files() const { return std::distance(fs::directory_iterator(folder_), {}); }

  std::ptrdiff_t entries() const {
    return std::ranges::count(fs::directory_iterator(folder_), ".kernel",
                              [](const auto& file) { return file.path().extension(); });
  }

  // The alarm ends a program whose entries never come.
  [[noreturn]] void exit_with_entries(int count) const {
    alarm(100);
    while (entries() < count) usleep(1000);
    std::exit(0);
  }

 private:
  static constexpr const char* variable = "TILEMUL_TEST_AHEAD_FOLDER";
  fs::path folder_;
};

TEST_F(CompileAhead, OneShapeThatIsNoLinearLayerCompilesOnlyItsOwnKernel) {
  EXPECT_EXIT((call_layer("NN", {16, 16}), sleep(2), std::exit(0)), testing::ExitedWithCode(0), "");
  EXPECT_EQ(entries(), 1);
}

TEST_F(CompileAhead, ASecondMStartsTheRestAndAnExitLeavesOnlyWholeEntries) {
  EXPECT_EXIT((call_layer("NN", {16, 1}), exit_with_entries(4)), testing::ExitedWithCode(0), "^$");
  EXPECT_EQ(files(), entries());
}

TEST_F(CompileAhead, ALinearLayersFirstCallStartsTheRest) {
  if (!compiler_for(Backend::cuda).can_cancel()) GTEST_SKIP() << "this NVRTC cannot cancel";
  EXPECT_EXIT((call_layer("NT", {1}), exit_with_entries(2)), testing::ExitedWithCode(0), "^$");
}

TEST_F(CompileAhead, ACancelledCompileThrowsAndAnyOtherGivesTheSameBinary) {
  const Compiler& compiler = compiler_for(Backend::cuda);
  if (!compiler.can_cancel()) GTEST_SKIP() << "this NVRTC cannot cancel";
  const Description& device = describe_architecture("sm_90");
  // The number is new, since NVRTC's own cache would answer without compiling.
  const KernelSource kernel{"entry",
                            concat("extern \"C\" __global__ void entry(unsigned* x) { *x = ",
                                   std::random_device{}(), "; }")};
  EXPECT_THROW(compiler.compile_unless([] { return true; }, kernel, device), Error);
  EXPECT_EQ(compiler.compile_unless([] { return false; }, kernel, device).binary,
            compiler.compile(kernel, device).binary);
}

TEST_F(CompileAhead, AForkedChildCanCompileAndExit) {
  const auto program = [&] {
    call_layer("NT", {1, 16});
    const pid_t child = fork();
    if (child == 0) {
      alarm(100);
      call_layer("NT", {32});
      std::exit(0);
    }
    int status = -1;
    std::exit(waitpid(child, &status, 0) == child && status == 0 ? 0 : 1);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

TEST_F(CompileAhead, TheNextCompileAfterAForkStartsTheRestAgain) {
  const auto program = [&] {
    call_layer("NT", {1, 16});
    if (fork() == 0) _exit(0);
    call_layer("NT", {4096});
    exit_with_entries(static_cast<int>(entries()) + 1);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace tilemul::gpu
