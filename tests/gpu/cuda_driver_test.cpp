// What tilemul asks NVIDIA's driver, and does not assume.
#include <chrono>
#include <thread>

#include "gpu/drivers/cuda/api.hpp"
#include "gpu/matrix.hpp"
#include "gpu/on_gpu.hpp"
#include "gpu/plan/dense_task.hpp"
#include "gpu/run/foreign_kernel.hpp"
#include "gpu/run/run.hpp"
#include "runtime/shared_library.hpp"

namespace tilemul {
namespace {

class CudaDriver : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (!IsSkipped() && device().backend != Backend::cuda) GTEST_SKIP() << "needs CUDA";
  }

  template <class... Arguments>
  static int call(const char* name, Arguments... arguments) {
    std::string why_not;
    const SharedLibrary library = SharedLibrary::open({"libcuda.so.1"}, why_not).value();
    return library.find<int(Arguments...)>(name)(arguments...);
  }

  // Squaring in place needs a workspace of C's size.
  void square_in_a_graph(const View& x) const {
    driver().record([&](Stream stream) { matmul(x, x, x, {.stream = stream}); })->replay();
  }

  static std::size_t free_bytes() {
    std::size_t free = 0;
    std::size_t total = 0;
    EXPECT_EQ(call("cuMemGetInfo_v2", &free, &total), 0);
    return free;
  }

  // A thread of the driver says when a graph is gone.
  static void let_the_driver_catch_up() {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
  }
};

TEST_F(CudaDriver, ACapturedLaunchOverlapsOnlyAKernelThatTakesPart) {
  const gpu::cuda::Api& api = gpu::cuda::api();
  if (driver().description().sm() < 90 || api.node_dependencies == nullptr)
    GTEST_SKIP() << "needs sm_90 and CUDA 12.3";
  const Buffer x(device(), 64 * 64 * sizeof(float));
  const Buffer y(device(), x.size());
  const gpu::ForeignKernel foreign(driver());
  const auto overlaps = [&](Stream stream) {
    const View a = x.view(DType::f32, 64, 64);
    matmul(a, a, y.view(DType::f32, 64, 64), {.stream = stream});
    int status = 0;
    const gpu::Handle* nodes = nullptr;
    std::size_t count = 0;
    EXPECT_EQ(api.capture_info(stream, &status, nullptr, nullptr, &nodes, &count), 0);
    gpu::Handle previous = nullptr;
    gpu::cuda::GraphEdge edge{};
    EXPECT_EQ(api.node_dependencies(nodes[0], &previous, &edge, &count), 0);
    return edge.type == gpu::cuda::GraphEdge::programmatic;
  };
  driver().record([&](Stream stream) {
    foreign.run({y.data()}, 1, stream);
    EXPECT_FALSE(overlaps(stream));
    EXPECT_TRUE(overlaps(stream));
    EXPECT_TRUE(overlaps(stream));
    foreign.run({y.data()}, 1, stream);
    EXPECT_FALSE(overlaps(stream));
  });
  // Each graph's first node may get the address of the last one's second.
  for (int graph = 0; graph < 20; ++graph) {
    driver().record([&](Stream stream) {
      for (int i = 0; i <= graph % 3; ++i) foreign.run({y.data()}, 1, stream);
      EXPECT_FALSE(overlaps(stream));
    });
  }
}

TEST_F(CudaDriver, AGraphsWorkspaceIsFreedAfterIt) {
  void* context = nullptr;
  ASSERT_EQ(call("cuCtxCreate_v2", &context, 0U, device().index), 0);
  {
    const Buffer x(device(), std::size_t{8192} * 8192 * 2);
    const View view = x.view(DType::f16, 8192, 8192);
    prepare(view, view, view);
    const std::size_t before = free_bytes();
    square_in_a_graph(view);
    let_the_driver_catch_up();
    synchronize(device());
    EXPECT_GT(free_bytes() + x.size() / 2, before);
  }
  ASSERT_EQ(call("cuCtxDestroy_v2", context), 0);
}

// The next context's buffers get the addresses that the last one's workspace had.
TEST_F(CudaDriver, AGraphsWorkspaceDoesNotOutliveItsContext) {
  for (int round = 0; round < 3; ++round) {
    void* context = nullptr;
    ASSERT_EQ(call("cuCtxCreate_v2", &context, 0U, device().index), 0);
    {
      const Matrix x(device(), DType::f16, 1024, 1024, 1);
      std::vector<Matrix> bystanders;
      while (std::ssize(bystanders) < round + round)
        bystanders.emplace_back(device(), DType::f16, 1024, 1024, 1);
      const std::string before = x.bytes();
      square_in_a_graph(x.view());
      for (const Matrix& bystander : bystanders) EXPECT_TRUE(bystander.bytes() == before);
    }
    ASSERT_EQ(call("cuCtxDestroy_v2", context), 0);
    let_the_driver_catch_up();
  }
}

TEST_F(CudaDriver, SaysWhichClustersFit) {
  if (driver().description().sm() != 90) GTEST_SKIP() << "needs sm_90";
  const gpu::Task task = gpu::dense_task(DType::f16, "NT", 4096, 4096, 4096);
  gpu::Plan plan = make_plan(task, driver().description());
  gpu::Launch& launch = plan.steps.at(0).launch;
  ASSERT_GT(launch.cluster, 1);
  EXPECT_TRUE(has_room(driver(), plan));
  launch.blocks[0] = launch.cluster = 32;
  EXPECT_FALSE(has_room(driver(), plan));
}

TEST(ClusterPlan, KeepsToTheLargestClusterThatTheDeviceHas) {
  gpu::Description device = gpu::describe_architecture("sm_90");
  for (const int m : {1, 64}) {
    const gpu::Task task = gpu::dense_task(DType::f16, "NN", m, 512, 4096);
    device.largest_cluster = 8;
    device.largest_cluster = make_plan(task, device).config.cluster - 1;
    ASSERT_GE(device.largest_cluster, 1);
    EXPECT_LE(make_plan(task, device).config.cluster, device.largest_cluster);
  }
}

}  // namespace
}  // namespace tilemul
