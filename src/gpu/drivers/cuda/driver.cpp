// `Driver` over the CUDA driver's interface.
#include <array>
#include <bit>
#include <map>
#include <mutex>
#include <optional>

#include "core/text.hpp"
#include "gpu/drivers/backends.hpp"
#include "gpu/drivers/common_driver.hpp"
#include "gpu/drivers/cuda/api.hpp"
#include "gpu/drivers/cuda/overlap.hpp"
#include "gpu/drivers/graph_scratch.hpp"
#include "gpu/drivers/kernel_cache.hpp"
#include "runtime/environment.hpp"

namespace tilemul::gpu::cuda {
namespace {

constexpr std::size_t max_maps = 10;  // Of the Hopper kernel with a gate.

// Never released: kernels and pools live as long as the process.
Handle primary_context(int device) {
  static std::mutex mutex;
  static auto* const retained = new std::map<int, Handle>;
  const std::lock_guard lock(mutex);
  Handle& context = (*retained)[device];
  if (context == nullptr) check(api().primary_context_retain(&context, device), "open the device");
  return context;
}

// Makes a context of the device current. A caller's context on that device is kept. Otherwise the
// primary one, where users of the CUDA runtime live, is current until the scope ends.
class ContextScope {
 public:
  enum Kind { any, primary };

  explicit ContextScope(int device, Kind kind = any) {
    Handle context = nullptr;
    int current = -1;
    if (kind == any)
      api().context_current(&context);  // Without one, the next call is an error that tools report.
    if (context != nullptr && api().context_device(&current) == 0 && current == device) return;
    check(api().context_push(primary_context(device)), "enter the device's context");
    pushed_ = true;
  }
  ~ContextScope() {
    Handle popped = nullptr;
    if (pushed_) api().context_pop(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

Description describe_device(int device) {
  const auto get = [device](Attribute attribute) { return attribute_of(device, attribute); };
  std::array<char, 256> name{};
  check(api().device_name(name.data(), name.size(), device), "name the device");
  std::size_t memory_bytes = 0;
  check(api().device_memory(&memory_bytes, device), "size the device's memory");
  const double transfers_per_second = 2e3 * get(Attribute::memory_clock_khz);
  return {.backend = Backend::cuda,
          .name = name.data(),
          .arch = concat("sm_", get(Attribute::capability_major), get(Attribute::capability_minor)),
          .compute_units = get(Attribute::multiprocessors),
          .lanes = get(Attribute::warp_size),
          .shared_bytes_per_block = get(Attribute::shared_bytes_per_block_opt_in),
          .shared_bytes_per_sm = get(Attribute::shared_bytes_per_multiprocessor),
          .clock_mhz = get(Attribute::clock_khz) / 1000,
          .l2_bytes = get(Attribute::l2_bytes),
          .memory_bytes = static_cast<std::int64_t>(memory_bytes),
          .memory_gb_s = transfers_per_second * get(Attribute::memory_bus_bits) / 8e9,
          .largest_cluster = get(Attribute::has_clusters) != 0 ? max_cluster : 1};
}

Description with_chosen_features(Description device) {
  const std::string kib = environment("TILEMUL_BASELINE_KIB");
  if (kib.empty()) return device;
  if (kib != "32" && kib != "64")
    refuse("TILEMUL_BASELINE_KIB is '", kib, "'; use 32 or 64, or unset it");
  return as_baseline(std::move(device), std::stoi(kib) * 1024);
}

void encode(const TensorMap& map, EncodedTensorMap& encoded) {
  // TMA only moves bits, so the type just has to have the right size.
  constexpr std::array<int, 4> type_by_log_size{0, 1, 2, 4};
  constexpr std::array<std::uint32_t, 3> element_strides{1, 1, 1};
  constexpr int type_tf32 = 11;
  const int promotion = map.fetch_bytes == 256 ? 3 : 2;
  const int log_size = std::countr_zero(static_cast<unsigned>(map.element_bytes));
  const int type = map.rounds_to_tf32 ? type_tf32 : type_by_log_size.at(log_size);
  const auto swizzle = static_cast<int>(std::bit_width(map.swizzle_bytes / 32U));  // 128 is 3.
  check(api().encode_tensor_map(&encoded, type, 3, address_of(map.origin), map.extents.data(),
                                map.stride_bytes.data(), map.box.data(), element_strides.data(), 0,
                                swizzle, promotion, 0),
        "describe an operand to TMA");
}

// A `Launch` as the driver takes it, but for its arguments.
class Configuration {
 public:
  Configuration(const Launch& launch, Stream stream, bool overlaps_previous)
      : config_{{launch.blocks[0], launch.blocks[1], launch.blocks[2]},
                {static_cast<std::uint32_t>(launch.threads), 1, 1},
                static_cast<std::uint32_t>(launch.shared_bytes),
                stream,
                attributes_.data(),
                0} {
    if (launch.cluster > 1)
      add({LaunchAttribute::cluster_dimension, {static_cast<std::uint32_t>(launch.cluster), 1, 1}});
    if (overlaps_previous) add({LaunchAttribute::programmatic_stream_serialization, {1}});
  }
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;
  ~Configuration() = default;

  const LaunchConfig* get() const { return &config_; }

 private:
  void add(const LaunchAttribute& attribute) { attributes_[config_.attribute_count++] = attribute; }

  std::array<LaunchAttribute, 2> attributes_{};
  LaunchConfig config_;
};

// What the pool keeps across a synchronisation. Above this, memory goes back to other users.
constexpr std::uint64_t kept_bytes = std::uint64_t{1} << 30;

// 0 if nothing is allocated there.
std::uint64_t buffer_id_of(void* base) {
  std::uint64_t id = 0;
  return api().pointer_attribute(&id, pointer_buffer_id, base) == 0 ? id : 0;
}

std::shared_ptr<void> allocate_for_graph(std::size_t bytes) {
  void* base = nullptr;
  check(api().allocate(&base, bytes), "allocate a workspace for a graph");
  // Destroying a context frees its blocks, and another allocation may have the address since. The
  // driver never gives an id twice.
  return {base, [id = buffer_id_of(base)](void* block) {
            const RelaxedCapture relaxed;
            if (buffer_id_of(block) == id) api().free(block);
          }};
}

// Stream-ordered scratch memory that is also safe in graphs. Outside a capture this is the
// driver's stream-ordered allocator, or where the device has none, a plain block whose release
// waits for the stream.
class ScratchPool {
 public:
  explicit ScratchPool(int device)
      : device_(device),
        has_pools_(attribute_of(device, Attribute::has_memory_pools) != 0),
        in_graphs_(allocate_for_graph, tie_to_graph<api, check>) {}

  // A context of the device must be current.
  void* acquire(std::size_t bytes, Handle stream) {
    const RelaxedCapture relaxed;
    const Capture capture = api().capture_of(stream);
    if (capture.status == capture_active) return in_graphs_.acquire(bytes, stream, capture);
    free_unused_blocks();
    void* base = nullptr;
    check(has_pools_ ? api().pool_allocate(&base, bytes, driver_pool(), stream)
                     : api().allocate(&base, bytes),
          "allocate a workspace");
    return base;
  }

  void release(void* base, Handle stream) const noexcept {
    const RelaxedCapture relaxed;
    if (api().capture_of(stream).status != 0) return;
    if (has_pools_) {
      api().pool_free(base, stream);
    } else {
      api().stream_synchronize(stream);
      api().free(base);
    }
  }

  void free_unused_blocks() { in_graphs_.free_unused_blocks(); }

 private:
  Handle driver_pool() {
    std::call_once(pool_created_, [this] {
      const PoolProperties properties{.location_id = device_};
      check(api().pool_create(&pool_, &properties), "create a memory pool");
      std::uint64_t threshold = kept_bytes;
      check(api().pool_set_attribute(pool_, pool_release_threshold, &threshold),
            "size a memory pool");
    });
    return pool_;
  }

  int device_;
  bool has_pools_;
  std::once_flag pool_created_;
  Handle pool_ = nullptr;
  GraphScratch in_graphs_;
};

class CudaDriver final : public CommonDriver<api, check, ContextScope> {
 public:
  explicit CudaDriver(int device)
      : CommonDriver(device, with_chosen_features(describe_device(device))), scratch_(device) {}

  std::string version() const override {
    return concat("CUDA driver ", driver_version() / 1000, ".", driver_version() % 1000 / 10);
  }

  void* allocate(std::size_t bytes) override {
    const ContextScope scope(device_);
    scratch_.free_unused_blocks();
    void* base = nullptr;
    check(api().allocate(&base, bytes), concat("allocate ", bytes, " bytes").c_str());
    return base;
  }

  void free(void* base) noexcept override {
    in_context_or_not_at_all([&] { api().free(base); });
  }

  void* map(void* pages, std::size_t bytes) override {
    const ContextScope scope(device_, ContextScope::primary);  // The caller's may be destroyed.
    const RelaxedCapture relaxed;
    void* base = nullptr;
    check(api().host_register(pages, bytes, register_portable_and_mapped), "pin host memory");
    check(api().host_device_pointer(&base, pages, 0), "map host memory");
    return base;
  }

  void* acquire_scratch(std::size_t bytes, Stream stream) override {
    const ContextScope scope(device_);
    return scratch_.acquire(bytes, stream);
  }

  void release_scratch(void* base, Stream stream) noexcept override {
    in_context_or_not_at_all([&] { scratch_.release(base, stream); });
  }

  void write(Pointer to, const void* from, std::size_t bytes, Stream stream) override {
    const ContextScope scope(device_);
    check(api().copy_to_device(address_of(to), from, bytes, stream), "copy to the device");
    synchronize(stream);
  }

  void read(void* to, Pointer from, std::size_t bytes, Stream stream) override {
    const ContextScope scope(device_);
    check(api().copy_to_host(to, address_of(from), bytes, stream), "copy from the device");
    synchronize(stream);
  }

  void synchronize(Stream stream) override {
    const ContextScope scope(device_);
    check(api().stream_synchronize(stream), "finish a stream's work");
    scratch_.free_unused_blocks();
  }

  void copy(Pointer to, Pointer from, std::size_t bytes, Stream stream) override {
    const ContextScope scope(device_);
    check(api().copy_on_device(address_of(to), address_of(from), bytes, stream), "copy memory");
  }

  KernelHandle load(const KernelSource& source) override {
    LoadedKernel& loaded = [&]() -> LoadedKernel& {
      const std::lock_guard lock(kernels_mutex_);
      return kernels_[{source.text, source.prefers_shared_memory}];
    }();
    const std::lock_guard lock(loaded.mutex);  // Different kernels compile side by side.
    if (loaded.handle != nullptr) return loaded.handle;

    loaded.binary = cached_binary(source, description_, driver_version() / 1000);
    const ContextScope scope(device_);
    const RelaxedCapture relaxed;
    Handle library = nullptr;
    Handle kernel = nullptr;
    check(api().library_load(&library, loaded.binary.data(), nullptr, nullptr, 0, nullptr, nullptr,
                             0),
          "load a kernel");
    check(api().library_kernel(&kernel, library, source.entry.c_str()), "find a kernel's entry");
    int static_bytes = 0;
    check(api().kernel_get_attribute(&static_bytes, kernel_static_shared_bytes, kernel, device_),
          "read a kernel's needs");
    check(api().kernel_set_attribute(kernel_max_dynamic_shared_bytes,
                                     description_.shared_bytes_per_block - static_bytes, kernel,
                                     device_),
          "raise a kernel's shared memory");
    if (source.prefers_shared_memory) {
      check(api().kernel_set_attribute(kernel_shared_memory_percent, 100, kernel, device_),
            "set a kernel's share of shared memory");
    }
    return loaded.handle = kernel;
  }

  void launch(KernelHandle kernel, const Launch& launch, Stream stream) override {
    const ContextScope scope(device_);
    // These are not cleared, since each element is set before its use.
    std::array<void*, Launch::max_buffers> addresses;
    std::array<EncodedTensorMap, max_maps> maps;
    std::array<void*, Launch::max_buffers + 2> arguments;
    std::size_t count = 0;
    for (std::size_t i = 0; i < launch.buffers.size(); ++i) {
      arguments[count++] = &(addresses.at(i) = address_of(launch.buffers[i]));
    }
    if (!launch.params.empty()) arguments[count++] = const_cast<std::byte*>(launch.params.data());
    for (std::size_t i = 0; i < launch.maps.size(); ++i) encode(launch.maps[i], maps.at(i));
    arguments[count] = maps.data();  // The driver reads only as many arguments as the kernel has.

    std::optional<Overlap> overlap;
    if (launch.overlaps_previous && description_.sm() >= 90) overlap.emplace(stream);
    const Configuration config(launch, stream, overlap && overlap->pays());
    check(api().launch(config.get(), kernel, arguments.data(), nullptr), "launch a kernel");
    if (overlap) overlap->remember();
  }

  bool has_room(KernelHandle kernel, const Launch& launch) override {
    const ContextScope scope(device_);
    const RelaxedCapture relaxed;
    Handle function = nullptr;
    check(api().kernel_function(&function, kernel), "load a kernel");
    int clusters = 0;  // Stays so if the driver refuses their size.
    api().most_active_clusters(&clusters, function, Configuration(launch, nullptr, false).get());
    return clusters > 0;
  }

 private:
  template <class Release>
  void in_context_or_not_at_all(const Release& release) const noexcept try {
    const ContextScope scope(device_);
    release();
  } catch (const Error&) {
    // The device is gone, and its memory with it.
  }

  struct LoadedKernel {
    std::mutex mutex;
    std::string binary;  // The driver may load it lazily, into a later context.
    Handle handle = nullptr;
  };

  ScratchPool scratch_;
  std::mutex kernels_mutex_;
  std::map<std::pair<std::string, bool>, LoadedKernel> kernels_;
};

}  // namespace
}  // namespace tilemul::gpu::cuda

tilemul::gpu::Devices tilemul::gpu::find_cuda_devices() {
  try {
    cuda::api();
  } catch (const Error& error) {
    return {.why_none = error.what()};
  }
  Devices found{.why_none = "NVIDIA's driver sees no GPU"};
  int count = 0;
  cuda::check(cuda::api().device_count(&count), "count the devices");
  for (int index = 0; index < count; ++index) {
    int device = 0;
    cuda::check(cuda::api().device_get(&device, index), "open the device");
    found.drivers.push_back(new cuda::CudaDriver(device));
  }
  return found;
}
