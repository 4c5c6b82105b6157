// `Driver` over HIP's runtime. It has run only against the stand-in runtime in tests/emulator.
#include <array>
#include <map>
#include <mutex>

#include "core/text.hpp"
#include "gpu/drivers/backends.hpp"
#include "gpu/drivers/block_cache.hpp"
#include "gpu/drivers/common_driver.hpp"
#include "gpu/drivers/graph_scratch.hpp"
#include "gpu/drivers/hip/api.hpp"
#include "gpu/drivers/kernel_cache.hpp"

namespace tilemul::gpu::hip {
namespace {

// Makes the device the thread's current one until the scope ends.
class DeviceScope {
 public:
  explicit DeviceScope(int device) : device_(device) {
    check(api().get_device(&previous_), "find the current device");
    if (previous_ != device_) check(api().set_device(device_), "switch to the device");
  }
  ~DeviceScope() {
    if (previous_ != device_) api().set_device(previous_);
  }
  DeviceScope(const DeviceScope&) = delete;
  DeviceScope& operator=(const DeviceScope&) = delete;

 private:
  int device_;
  int previous_ = 0;
};

using RelaxedCapture = BasicRelaxedCapture<api>;

void* allocate_memory(std::size_t bytes) {
  const RelaxedCapture relaxed;
  void* base = nullptr;
  check(api().allocate(&base, bytes), concat("allocate ", bytes, " bytes").c_str());
  return base;
}

// HIP first waits for all of the device's streams.
void free_memory(void* base) {
  const RelaxedCapture relaxed;
  api().free(base);
}

// A name that no other living stream has. A later one may get it, which is safe for `BlockCache`
// because destroying a stream waits for its work.
Stream identity_of(Stream stream) {
  thread_local char own_stream = 0;
  return reinterpret_cast<std::uintptr_t>(stream) == stream_per_thread ? &own_stream : stream;
}

Description describe_device(int device) {
  alignas(16) std::array<char, 4096> properties{};  // Room for what later versions may add.
  check(api().device_properties(properties.data(), device), "describe the device");
  const std::string features = &properties.at(api().arch_offset);  // "gfx942:sramecc+:xnack-"
  std::size_t memory_bytes = 0;
  check(api().device_memory(&memory_bytes, device), "size the device's memory");

  Description found{.backend = Backend::hip,
                    .name = properties.data(),
                    .arch = features.substr(0, features.find(':'))};
  int l2_bytes = 0;
  for (const auto& [value, attribute] :
       {std::pair{&found.compute_units, Attribute::multiprocessors},
        {&found.lanes, Attribute::wave_size},
        {&found.shared_bytes_per_block, Attribute::shared_bytes_per_block},
        {&found.clock_mhz, Attribute::clock_khz},
        {&l2_bytes, Attribute::l2_bytes}}) {
    check(api().device_attribute(value, attribute, device), "describe the device");
  }
  found.clock_mhz /= 1000;
  found.l2_bytes = l2_bytes;
  found.memory_bytes = static_cast<std::int64_t>(memory_bytes);
  // On RDNA, whose waves have 32 lanes, HIP counts pairs of CUs.
  found.shared_bytes_per_sm = found.shared_bytes_per_block * (found.lanes == 32 ? 2 : 1);
  // HIP does not say how many transfers a memory clock makes. AMD's have 15 to 20 GB/s a CU.
  found.memory_gb_s = 18.0 * found.compute_units;
  return found;
}

class HipDriver final : public CommonDriver<api, check, DeviceScope> {
 public:
  explicit HipDriver(int device)
      : CommonDriver(device, describe_device(device)),
        scratch_({allocate_memory, free_memory, [](void* /*base*/) { return false; }},
                 description_.memory_bytes),
        graph_scratch_(
            [this](std::size_t bytes) {
              return std::shared_ptr<void>(scratch_.allocate(bytes), free_memory);
            },
            tie_to_graph<api, check>) {}

  std::string version() const override {
    int number = 0;
    check(api().runtime_version(&number), "tell its version");
    return concat("HIP ", number / 10'000'000, ".", number / 100'000 % 100);
  }

  void* allocate(std::size_t bytes) override {
    const DeviceScope scope(device_);
    graph_scratch_.free_unused_blocks();
    return scratch_.allocate(bytes);
  }

  void free(void* base) noexcept override { free_memory(base); }

  void* map(void* pages, std::size_t bytes) override {
    const RelaxedCapture relaxed;
    void* base = nullptr;
    on_device("pin host memory", api().host_register, pages, bytes, register_portable_and_mapped);
    on_device("map host memory", api().host_device_pointer, &base, pages, 0);
    return base;
  }

  // `hipMallocAsync` is not used: some cards lack it, and it fails or crashes in releases of both
  // ROCm 6 and 7.
  void* acquire_scratch(std::size_t bytes, Stream stream) override try {
    const DeviceScope scope(device_);
    const Capture capture = api().capture_of(stream);
    if (capture.status == capture_active) return graph_scratch_.acquire(bytes, stream, capture);
    return scratch_.acquire(bytes, identity_of(stream));
  } catch (const Error& error) {
    fail(error.code(), "matmul has no workspace: ", error.what());
  }

  void release_scratch(void* base, Stream stream) noexcept override {
    scratch_.release(base, identity_of(stream));  // A graph keeps its block.
  }

  void write(Pointer to, const void* from, std::size_t bytes, Stream stream) override {
    on_device("copy to the device", api().copy, address_of(to), from, bytes, CopyKind::to_device,
              stream);
    synchronize(stream);
  }

  void read(void* to, Pointer from, std::size_t bytes, Stream stream) override {
    on_device("copy from the device", api().copy, to, address_of(from), bytes, CopyKind::to_host,
              stream);
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    on_device("finish a stream's work", api().stream_synchronize, stream);
    graph_scratch_.free_unused_blocks();
    scratch_.trim();
  }

  void copy(Pointer to, Pointer from, std::size_t bytes, Stream stream) override {
    on_device("copy memory", api().copy, address_of(to), address_of(from), bytes,
              CopyKind::on_device, stream);
  }

  KernelHandle load(const KernelSource& source) override {
    const std::lock_guard lock(kernels_mutex_);
    LoadedKernel& kernel = kernels_[source.text];
    if (kernel.function != nullptr) return kernel.function;
    kernel.binary = cached_binary(source, description_);
    const RelaxedCapture relaxed;
    Handle module = nullptr;
    on_device("load a kernel", api().module_load, &module, kernel.binary.data());
    on_device("find a kernel's entry", api().module_function, &kernel.function, module,
              source.entry.c_str());
    return kernel.function;
  }

  void launch(KernelHandle kernel, const Launch& launch, Stream stream) override {
    std::array<void*, Launch::max_buffers> addresses{};
    std::array<void*, Launch::max_buffers + 1> arguments{};
    for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
      addresses.at(i) = address_of(launch.buffers[i]);
      arguments[i] = &addresses[i];
    }
    arguments[launch.buffers.size()] = const_cast<std::byte*>(launch.params.data());
    const auto [x, y, z] = launch.blocks;
    on_device("launch a kernel", api().launch, kernel, x, y, z, launch.threads, 1, 1,
              launch.shared_bytes, stream, arguments.data(), nullptr);
  }

 private:
  struct LoadedKernel {
    std::string binary;  // The runtime may keep pointers into it.
    Handle function = nullptr;
  };

  template <class Function, class... Arguments>
  void on_device(const char* action, Function function, Arguments... arguments) const {
    const DeviceScope scope(device_);
    check(function(arguments...), action);
  }

  BlockCache scratch_;
  GraphScratch graph_scratch_;
  std::mutex kernels_mutex_;
  std::map<std::string, LoadedKernel> kernels_;
};

}  // namespace
}  // namespace tilemul::gpu::hip

tilemul::gpu::Devices tilemul::gpu::find_hip_devices() {
  Devices found{.why_none = "AMD's HIP runtime sees no GPU"};
  try {
    int count = 0;
    if (hip::api().device_count(&count) != 0) return found;  // Having none is an error to HIP.
    for (int index = 0; index < count; ++index) found.drivers.push_back(new hip::HipDriver(index));
  } catch (const Error& error) {
    found.why_none = error.what();
  }
  return found;
}
