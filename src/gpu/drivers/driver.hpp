// The one interface to a GPU, whoever made it. Every method may be called from any thread.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gpu/drivers/faults.hpp"
#include "gpu/drivers/kernel_source.hpp"
#include "gpu/profiles/description.hpp"
#include "tilemul/device.hpp"

namespace tilemul::gpu {

// A place in device memory. `base` is an address, or a buffer handle where there are none.
struct Pointer {
  void* base = nullptr;
  std::int64_t byte_offset = 0;
};

// A strided array of three dimensions, innermost first, for Hopper's TMA.
struct TensorMap {
  Pointer origin;
  int element_bytes = 0;
  std::array<std::uint64_t, 3> extents{};
  std::array<std::uint64_t, 2> stride_bytes{};
  std::array<std::uint32_t, 3> box{};
  int swizzle_bytes = 0;
  bool rounds_to_tf32 = false;
  int fetch_bytes = 128;  // What a miss in L2 brings from memory: 128 or 256.
};

// A kernel's arguments are its buffers, then its parameters as one struct, then any tensor maps as
// one array.
struct Launch {
  static constexpr std::size_t max_buffers = 9;  // A kernel's own five, and four of its epilogue.

  std::array<std::uint32_t, 3> blocks{1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;  // Dynamic shared memory.
  int cluster = 1;       // Blocks per cluster, along x.
  // The kernel calls `wait_for_previous_kernel()` before it touches device memory, and so may start
  // while the one before it is still running.
  bool overlaps_previous = false;
  // `params` start with `ProductParams`, for each call's alpha and beta.
  bool takes_scalars = false;
  bool takes_imaginary_scalars = false;  // Those follow.
  std::vector<Pointer> buffers;
  std::vector<std::byte> params;
  std::vector<TensorMap> maps;

  template <class Params>
  void set_params(const Params& values) {
    const auto bytes = std::as_bytes(std::span(&values, 1));
    params.assign(bytes.begin(), bytes.end());
    if constexpr (requires { values.product; }) {
      static_assert(offsetof(Params, product) == 0);
      takes_scalars = true;
    }
  }
};

// A compiled kernel on one device. It lives as long as its driver.
using KernelHandle = void*;

// Launches that were recorded once, to be replayed without the host's overhead.
class Recording {
 public:
  virtual ~Recording() = default;

  // Replays the launches `repeats` times and waits. Returns the seconds on the device's clock.
  virtual double replay(int repeats = 1) = 0;
};

class Driver {
 public:
  virtual ~Driver() = default;

  virtual const Description& description() const = 0;
  virtual std::string version() const = 0;  // Such as "CUDA driver 13.0".

  // Aligned to 256 bytes. Throws `out_of_memory`.
  virtual void* allocate(std::size_t bytes) = 0;
  virtual void free(void* base) noexcept = 0;

  // Host memory as device memory, with no copy, until `free` gets the base. Where the device cannot
  // reach that memory, the base is null.
  virtual Pointer share(const void* /*host*/, std::size_t /*bytes*/) { return {}; }

  // The base at which kernels reach these whole pages of the host, until the process ends.
  virtual void* map(void* pages, std::size_t bytes) = 0;

  // Scratch memory for the work that enters `stream` between the two calls. Neither one waits, and
  // both may be called while the stream is being captured into a graph.
  virtual void* acquire_scratch(std::size_t bytes, Stream stream) = 0;
  virtual void release_scratch(void* base, Stream stream) noexcept = 0;

  // These three follow the work in `stream`, and wait.
  virtual void write(Pointer to, const void* from, std::size_t bytes, Stream stream) = 0;
  virtual void read(void* to, Pointer from, std::size_t bytes, Stream stream) = 0;
  virtual void synchronize(Stream stream) = 0;

  // Whether the stream's work goes into a graph, so that it cannot be waited for.
  virtual bool is_capturing(Stream /*stream*/) { return false; }

  // Between two places on this device, in stream order.
  virtual void copy(Pointer to, Pointer from, std::size_t bytes, Stream stream) = 0;

  // From memory, the disk cache or the compiler.
  virtual KernelHandle load(const KernelSource& source) = 0;
  virtual void launch(KernelHandle kernel, const Launch& launch, Stream stream) = 0;

  // A product's launches, in order. There is one for each kernel.
  virtual void launch_all(std::span<const KernelHandle> kernels, std::span<const Launch> launches,
                          Stream stream) {
    for (std::size_t i = 0; i < kernels.size(); ++i) launch(kernels[i], launches[i], stream);
  }

  // False if the part of the device that this process has is too small for the launch's clusters.
  virtual bool has_room(KernelHandle /*kernel*/, const Launch& /*launch*/) { return true; }

  // Records, without running it, what `enqueue` puts in the stream that it is given.
  virtual std::unique_ptr<Recording> record(const std::function<void(Stream)>& enqueue) = 0;

  // Gives `work` a stream that it may wait for even while the caller is capturing another.
  virtual void run_aside(const std::function<void(Stream)>& work) { work(nullptr); }

  FaultWords& faults() { return faults_; }

 private:
  FaultWords faults_;
};

// How many devices the back end has. If none, `why_not` says why.
int count_devices(Backend backend, std::string& why_not);

// Throws `device_unavailable` with the reason. A driver lives until the process ends.
TILEMUL_API Driver& driver_for(Device device);

}  // namespace tilemul::gpu
