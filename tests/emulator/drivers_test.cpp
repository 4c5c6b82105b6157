// The HIP and Metal drivers, through the public interface, against the stand-in runtimes.
#include <gtest/gtest.h>

#include <cstdlib>
#include <future>

#include "api/check.hpp"
#include "core/text.hpp"
#include "gpu/drivers/driver.hpp"
#include "gpu/drivers/metal/command_buffer.hpp"
#include "gpu/drivers/metal/metal.hpp"
#include "gpu/shear.hpp"
#include "gpu/unpack_cases.hpp"
#include "refusals.hpp"
#include "runtime/shared_library.hpp"

namespace tilemul::emulator {
namespace {

using verify::Case;
using verify::Trial;

// Once a library is loaded, the drivers get it when they ask for its name.
SharedLibrary load_stand_in(const char* name) {
  std::string why_not;
  return SharedLibrary::open({concat(TILEMUL_STAND_IN_DIR "/", name)}, why_not).value();
}

class StandIn : public testing::TestWithParam<const char*> {
 protected:
  static void SetUpTestSuite() {
    setenv("TILEMUL_CACHE_DIR", TILEMUL_STAND_IN_DIR "/kernels", 1);
    load_stand_in("libamdhip64.so.7");
    load_stand_in("libobjc.A.dylib");
  }

  // How often the runtime saw `what` during the action.
  std::size_t count(const char* what, const std::function<void()>& action) const {
    auto* const so_far =
        load_stand_in(device.backend == Backend::metal ? "libobjc.A.dylib" : "libamdhip64.so.7")
            .find<std::size_t(const char*)>("stand_in_count");
    const std::size_t before = so_far(what);
    action();
    return so_far(what) - before;
  }

  const Device device = parse_device(GetParam());
  gpu::Driver& driver = gpu::driver_for(device);
  const Case ragged{.m = 19, .n = 21, .k = 35, .input = DType::f16, .options = {.beta = 2}};
};

TEST_P(StandIn, DescribesTheDevice) {
  const gpu::Description& found = driver.description();
  const gpu::Description& known = gpu::describe_architecture(found.arch);
  EXPECT_EQ(found.name, "emulated " + known.name);
  EXPECT_EQ(found.lanes, known.lanes);
  EXPECT_EQ(found.compute_units, known.compute_units);
  EXPECT_EQ(found.shared_bytes_per_block, known.shared_bytes_per_block);
  EXPECT_EQ(found.shared_bytes_per_sm, known.shared_bytes_per_sm);
}

TEST_P(StandIn, MultipliesOperandsOnTheDevice) { EXPECT_EQ(run_trial(Trial(ragged), device), ""); }

TEST_P(StandIn, UnpacksIntoAViewWithGaps) {
  const Trial trial({.m = 35, .n = 21, .k = 35, .input = DType::f16, .bits = 4, .c = {.step = 2}});
  unpack_on(device, trial);
  EXPECT_TRUE(has_the_bits_of_the_cpu(trial));
}

TEST_P(StandIn, MultipliesHostOperands) {
  Case test = ragged;
  test.options.device = device;
  EXPECT_EQ(run_trial(Trial(test), Device::cpu()), "");
}

TEST_P(StandIn, SeesWhichBuffersOverlap) {
  const Buffer a(device, 1 << 20);
  const Buffer c(device, 1 << 20);
  const auto workspace_with = [&](const Buffer& output) {
    const View square = a.view(DType::f32, 512, 512);
    return workspace_size(square, square, output.view(DType::f32, 512, 512),
                          {.batch_invariant = true});  // It never splits K.
  };
  EXPECT_EQ(workspace_with(c), 0);
  EXPECT_GE(workspace_with(a), a.size());
}

// The kernels are first loaded and checked in the middle of the recording, and need a workspace.
TEST_P(StandIn, ReplaysWhatItRecorded) {
  const Shear x(device, 1);
  const auto recording = driver.record([&](Stream stream) { x.square({.stream = stream}); });
  x.square();  // Still queued.
  if (device.backend == Backend::hip)
    driver.synchronize(nullptr);  // The stand-in's streams are independent.
  EXPECT_EQ(recording->replay(3), 1.0);
  EXPECT_EQ(x.read(), 16);
}

TEST_P(StandIn, QueuedProductsShareAWorkspaceAndDoNotWait) {
  const Shear x(device, 1);
  x.square();  // The self-check waits.
  const auto square_ten_times = [&] {
    for (int i = 0; i < 10; ++i) x.square();
  };
  EXPECT_EQ(count("allocations", square_ten_times), 0);
  EXPECT_EQ(count("waits", square_ten_times), 0);
  EXPECT_EQ(x.read(), 1 << 21);
}

TEST_P(StandIn, KeepsAWorkspaceFromOtherStreamsWhileItIsInUse) {
  constexpr std::size_t bytes = 100'000;
  void* busy = driver.acquire_scratch(bytes, nullptr);
  driver.copy({busy, 8}, {busy, 0}, 8, nullptr);
  driver.release_scratch(busy, nullptr);
  driver.run_aside([&](Stream stream) {
    void* other = driver.acquire_scratch(bytes, stream);
    EXPECT_NE(other, busy);
    driver.release_scratch(other, stream);
  });
  driver.synchronize(nullptr);
}

TEST_P(StandIn, DoesNotHoardWorkspaces) {
  const auto use = [&](std::size_t bytes) {
    driver.release_scratch(driver.acquire_scratch(bytes, nullptr), nullptr);
    driver.synchronize(nullptr);
  };
  for (std::size_t i = 0; i < 70; ++i) use(500'000 + i);  // Each is too large for those before it.
  std::vector<void*> held(70);
  const auto acquire_all = [&] {
    for (void*& base : held) base = driver.acquire_scratch(500'000, nullptr);
  };
  EXPECT_EQ(count("allocations", acquire_all), 70 - 64);
  for (void* base : held) driver.release_scratch(base, nullptr);
}

TEST_P(StandIn, CopiesOnTheDevice) {
  Buffer buffer(device, 8);
  buffer.write("abcdefgh", 8);
  driver.copy({buffer.data(), 5}, {buffer.data(), 1}, 2, nullptr);
  std::string text(8, ' ');
  buffer.read(text.data(), 8);
  EXPECT_EQ(text, "abcdebch");
}

TEST_P(StandIn, ReportsFailures) {
  expect_error([&] { const Buffer buffer(device, std::size_t{1} << 40); }, "",
               ErrorCode::out_of_memory);
  expect_error(
      [&] {
        driver.load({"broken", "void broken() { mistake; }"});
      },
      "mistake", ErrorCode::runtime_failure);

  const auto stray = [](const ConstView& a, ConstView b, const View& c, const Options& options) {
    b.row_stride += 800;  // Far beyond its buffer.
    matmul(a, b, c, options);
  };
  expect_error([&] { run_trial(Trial(ragged), device, stray); }, "out of bounds",
               ErrorCode::runtime_failure);
}

INSTANTIATE_TEST_SUITE_P(On, StandIn, testing::Values("hip:0", "hip:1", "metal"));

class HipStandIn : public StandIn {};

TEST_P(HipStandIn, AGraphOwnsItsWorkspace) {
  const Shear x(device, 1);
  x.square();
  const auto wait = [&] { driver.synchronize(nullptr); };
  wait();
  std::unique_ptr<gpu::Recording> graph;
  const auto record = [&] {
    graph = driver.record([&](Stream stream) {
      x.square({.stream = stream});
      x.square({.stream = stream});
    });
  };
  EXPECT_EQ(count("allocations", record), 1);
  EXPECT_EQ(count("frees", wait), 0);
  graph->replay();
  EXPECT_EQ(x.read(), 8);
  graph.reset();
  EXPECT_EQ(count("frees", wait), 1);
}

INSTANTIATE_TEST_SUITE_P(On, HipStandIn, testing::Values("hip:1"));

class MetalStandIn : public StandIn {
 protected:
  const gpu::metal::Owned queue{gpu::metal::send(gpu::metal::device(), "newCommandQueue")};

  // Work of the caller's own, in the caller's queue.
  void copy_16_bytes(void* to, void* from) const {
    using gpu::metal::UInteger;
    const gpu::metal::AutoreleasePool pool;
    gpu::metal::CommandBuffer commands(queue.get());
    gpu::metal::send<void>(commands.blit_encoder(),
                           "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", from,
                           UInteger{0}, to, UInteger{0}, UInteger{16});
    commands.commit();
  }
};

TEST_P(MetalStandIn, AProductIsOneCommandBufferWithOneEncoder) {
  const Shear x(device, 1);
  const auto square = [&] { x.square({.stream = queue.get()}); };
  square();
  EXPECT_EQ(count("command buffers", square), 1);
  EXPECT_EQ(count("encoders", square), 1);
  EXPECT_EQ(count("waits", square), 0);
  for (int i = 0; i < 70; ++i) square();  // More than the queue holds.
  EXPECT_EQ(x.read(queue.get()), 0x1p74F);
}

TEST_P(MetalStandIn, AReadFollowsTheCallersOwnWork) {
  const Shear x(device, 1);
  const Shear y(device, 5);
  copy_16_bytes(x.view().data, y.view().data);
  EXPECT_EQ(x.read(queue.get()), 5);
}

TEST_P(MetalStandIn, AThreadThatWaitsHoldsUpNoOther) {
  const Shear x(device, 1);
  const Shear y(device, 3);
  x.square();
  static std::function<void()> other_thread;
  static std::future<void> call;
  other_thread = [&] { y.square({.stream = queue.get()}); };
  load_stand_in("libobjc.A.dylib").find<void(void (*)())>("stand_in_during_next_wait")([] {
    call = std::async(std::launch::async, other_thread);
    EXPECT_EQ(call.wait_for(std::chrono::minutes(2)), std::future_status::ready);
  });
  EXPECT_EQ(x.read(), 2);
  call.get();
  EXPECT_EQ(y.read(queue.get()), 6);
}

TEST_P(MetalStandIn, ReusesABufferOnceNoWorkHoldsIt) {
  constexpr std::size_t bytes = 3 << 20;
  const Buffer other(device, 16);
  const auto allocate = [&] { return Buffer(device, bytes); };
  void* const freed = [&] {
    const Buffer buffer = allocate();
    copy_16_bytes(buffer.data(), other.data());
    return buffer.data();
  }();
  const Buffer meanwhile = allocate();
  EXPECT_NE(meanwhile.data(), freed);
  synchronize(device, queue.get());
  EXPECT_EQ(count("allocations", allocate), 0);
}

TEST_P(MetalStandIn, RefusesF64WithTheReason) {
  const Trial trial({.m = 2, .n = 2, .k = 2, .input = DType::f64});
  expect_error([&] { run_trial(trial, device); }, "a and b are f64, which",
               ErrorCode::unsupported_type);
}

TEST_P(MetalStandIn, ReleasesEveryObject) {
  auto* const count_references =
      load_stand_in("libobjc.A.dylib").find<std::size_t()>("stand_in_references");
  Case on_host = ragged;
  on_host.options.device = device;
  const auto multiply = [&] {
    EXPECT_EQ(run_trial(Trial(ragged), device), "");
    EXPECT_EQ(run_trial(Trial(on_host), Device::cpu()), "");
  };
  multiply();  // The pipelines stay, and the cache of buffers fills in two rounds.
  multiply();
  const std::size_t before = count_references();
  for (int round = 0; round < 3; ++round) multiply();
  EXPECT_EQ(count_references(), before);
}

TEST_P(MetalStandIn, SharesHostOperandsThatAreNotMostlyGaps) {
  Case test = ragged;
  test.options.device = device;
  const auto multiply = [&] { EXPECT_EQ(run_trial(Trial(test), Device::cpu()), ""); };
  EXPECT_EQ(count("shared buffers", multiply), 3);
  test.a = {.padding = 200};
  test.b = {.reversed = true};
  EXPECT_EQ(count("shared buffers", multiply), 2);
}

TEST_P(MetalStandIn, CopiesWhatMetalDeclinesToShare) {
  Case test = ragged;
  test.options.device = device;
  setenv("TILEMUL_TEST_NO_SHARING", "1", 1);
  EXPECT_EQ(count("shared buffers", [&] { EXPECT_EQ(run_trial(Trial(test), Device::cpu()), ""); }),
            0);
  unsetenv("TILEMUL_TEST_NO_SHARING");
}

TEST_P(MetalStandIn, CopiesAHostOutputThatOverlapsAnInput) {
  std::array<float, 4> shear{1, 1, 0, 1};
  const View x = row_major(shear.data(), 2, 2);
  EXPECT_EQ(count("shared buffers", [&] { matmul(x, x, x, {.device = device}); }), 2);
  EXPECT_EQ(shear, (std::array<float, 4>{1, 2, 0, 1}));
}

INSTANTIATE_TEST_SUITE_P(On, MetalStandIn, testing::Values("metal"));

}  // namespace
}  // namespace tilemul::emulator
