#include "gpu/cuda/scratch.hpp"

namespace tilemul::gpu::cuda {
namespace {

// What the pool keeps across a synchronisation. Above this, memory goes back to other users.
constexpr std::uint64_t kept_bytes = std::uint64_t{1} << 30;

constexpr unsigned destructor_is_unsynchronised = 1;
constexpr unsigned move_reference = 1;

struct Capture {
  int status = 0;
  std::uint64_t id = 0;
  Handle graph = nullptr;
};

Capture capture_of(Handle stream) {
  Capture capture;
  api().capture_info(stream, &capture.status, &capture.id, &capture.graph, nullptr, nullptr);
  return capture;
}

}  // namespace

void* ScratchPool::acquire(std::size_t bytes, Handle stream) {
  const RelaxedCapture relaxed;
  const Capture capture = capture_of(stream);
  if (capture.status == capture_active) {
    return acquire_for_graph(bytes, stream, capture.id + 1, capture.graph);
  }
  void* base = nullptr;
  check(api().pool_allocate(&base, bytes, driver_pool(), stream), "allocate a workspace");
  return base;
}

void ScratchPool::release(void* base, Handle stream) noexcept {
  const RelaxedCapture relaxed;
  if (capture_of(stream).status == 0) api().pool_free(base, stream);
}

void* ScratchPool::acquire_for_graph(std::size_t bytes, Handle stream, std::uint64_t capture,
                                     Handle graph) {
  Block* block = nullptr;
  {
    const std::lock_guard lock(mutex_);
    for (Block& candidate : blocks_) {
      if (candidate.bytes < bytes) continue;
      if (candidate.capture == capture && candidate.stream == stream) return candidate.base;
      const bool fits = candidate.capture == 0 && candidate.bytes <= 2 * bytes;
      if (fits && block == nullptr) block = &candidate;
    }
    if (block != nullptr) *block = {this, block->base, block->bytes, capture, stream};
  }
  if (block == nullptr) {
    free_unused_blocks();
    void* base = nullptr;
    check(api().allocate(&base, bytes), "allocate a workspace for a graph");
    const std::lock_guard lock(mutex_);
    block = &blocks_.emplace_back(Block{this, base, bytes, capture, stream});
  }

  const auto give_back = [](void* address) {
    auto* finished = static_cast<Block*>(address);
    const std::lock_guard lock(finished->pool->mutex_);
    finished->capture = 0;
  };
  Handle owner = nullptr;
  check(api().user_object_create(&owner, block, give_back, 1, destructor_is_unsynchronised),
        "tie a workspace to a graph");
  check(api().graph_retain_user_object(graph, owner, 1, move_reference),
        "tie a workspace to a graph");
  return block->base;
}

void ScratchPool::free_unused_blocks() {
  std::list<Block> unused;
  {
    const std::lock_guard lock(mutex_);
    for (auto block = blocks_.begin(); block != blocks_.end();) {
      const auto current = block++;
      if (current->capture == 0) unused.splice(unused.end(), blocks_, current);
    }
  }
  for (const Block& block : unused) api().free(block.base);
}

Handle ScratchPool::driver_pool() {
  std::call_once(pool_created_, [this] {
    const PoolProperties properties{.location_id = device_};
    check(api().pool_create(&pool_, &properties), "create a memory pool");
    std::uint64_t threshold = kept_bytes;
    check(api().pool_set_attribute(pool_, pool_release_threshold, &threshold),
          "size a memory pool");
  });
  return pool_;
}

}  // namespace tilemul::gpu::cuda
