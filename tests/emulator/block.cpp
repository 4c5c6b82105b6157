#include "emulator/block.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <set>

#include "core/text.hpp"
#include "emulator/fibers.hpp"
#include "emulator/instructions.hpp"
#include "tilemul/dtype.hpp"

namespace tilemul::emulator {
namespace {

using State = Block::Thread::State;

constexpr std::size_t most_params_bytes = 4096;

Block* running_block = nullptr;

// Such as a constant table, or the stand-ins' own variables.
bool is_in_a_library(const void* address) {
  static std::set<const void*> known;
  Dl_info info;
  if (known.count(address) == 0 && dladdr(address, &info) == 0) return false;
  known.insert(address);
  return true;
}

Host make_host(const Grid& grid, void* const* arguments) {
  Host host{};
  host.threads = grid.threads;
  host.arguments = arguments;
  host.stacks = fibers::stacks().data();
  host.stacks_bytes = fibers::stacks().size();
  host.access = [](const void* address, unsigned long bytes, unsigned long alignment, bool writes) {
    running_block->check(address, bytes, alignment, writes, running_block->accessor());
  };
  host.declare_shared = [](void* address, unsigned long bytes) {
    running_block->shared().add(address, bytes);
  };
  host.barrier = [] { running_block->barrier(); };
  host.warp_barrier = [] {
    running_block->join_warp("a warp barrier", nullptr, [](std::span<void* const> /*lanes*/) {
      running_block->shared().pass_warp_barrier(running_block->accessor().warp);
    });
  };
  host.shuffle = shuffle;
  host.multiply = multiply;
  host.ptx = run_ptx;
  host.narrow = [](float value, bool to_bf16) {
    return to_bf16 ? BFloat16::from(value).bits : Float16::from(value).bits;
  };
  host.widen = [](unsigned short bits, bool from_bf16) {
    return from_bf16 ? static_cast<float>(BFloat16{bits}) : static_cast<float>(Float16{bits});
  };
  return host;
}

void check_limits(const Grid& grid, const gpu::Description& target) {
  constexpr std::uint32_t most_blocks_yz = 65535;
  const auto [x, y, z] = grid.blocks;
  if (grid.threads < 1 || grid.threads > fibers::most || grid.threads % target.lanes != 0 ||
      grid.shared_bytes > target.shared_bytes_per_block || std::min({x, y, z}) == 0 ||
      std::max(y, z) > most_blocks_yz || grid.params.size() > most_params_bytes) {
    fail(ErrorCode::runtime_failure, "emulator: ", target.arch, " cannot launch ", x, "x", y, "x",
         z, " blocks of ", grid.threads, " threads and ", grid.shared_bytes, " shared bytes");
  }
}

}  // namespace

void run(const Module& module, const Grid& grid, const GlobalMemory& memory) {
  static std::mutex mutex;  // The fibers, and each module's shared memory, exist once.
  const std::lock_guard lock(mutex);
  check_limits(grid, *module.target);
  // Static, like the modules' own variables, so that a kernel may read them.
  static Host host;
  alignas(16) static std::array<std::byte, most_params_bytes> params;
  std::copy(grid.params.begin(), grid.params.end(), params.begin());
  std::vector<void*> arguments = grid.buffers;
  arguments.push_back(params.data());
  host = make_host(grid, arguments.data());
  auto& [x, y, z] = host.block;
  for (z = 0; z < grid.blocks[2]; ++z) {
    for (y = 0; y < grid.blocks[1]; ++y) {
      for (x = 0; x < grid.blocks[0]; ++x) {
        const std::string fault = Block(module, grid, memory, host).run();
        if (fault.empty()) continue;
        fail(ErrorCode::runtime_failure, "emulator: in block (", x, ", ", y, ", ", z, "), ", fault);
      }
    }
  }
}

Block::Block(const Module& module, const Grid& grid, const GlobalMemory& memory, Host& host)
    : module_(module),
      memory_(memory),
      host_(host),
      lanes_(module.target->lanes),
      threads_(grid.threads),
      joined_(grid.threads / lanes_),
      shared_(grid.threads / lanes_),
      dynamic_shared_(module.attach(&host)) {
  shared_.add(dynamic_shared_, grid.shared_bytes);
  for (int index = 0; index < grid.threads; ++index) {
    threads_[index].may_touch_memory = !grid.overlaps_previous;
    fibers::restart(index, [] {
      running_block->module_.run_thread();
      running_block->thread().state = State::done;
    });
  }
}

Block& Block::running() { return *running_block; }

// Each warp runs as far as it can before the next one starts. Threads that have finished count as
// having reached every barrier.
std::string Block::run() {
  running_block = this;
  for (bool waiting = true; waiting && fault_.empty();) {
    for (int warp = 0; warp < static_cast<int>(joined_.size()) && fault_.empty(); ++warp) {
      while (run_warp(warp)) {
      }
      if (fault_.empty() && joined_[warp] != 0) {
        fault_ = concat("only ", joined_[warp], " lanes of warp ", warp,
                        " reach an operation that needs them all");
      }
    }
    shared_.pass_barrier();
    waiting = false;
    for (Thread& each : threads_) {
      if (each.state != State::waits_for_block) continue;
      each.state = State::ready;
      waiting = true;
    }
  }
  running_block = nullptr;
  return fault_;
}

// Gives each lane that is ready a turn. Returns whether there was one.
bool Block::run_warp(int warp) {
  bool ran = false;
  for (int index = warp * lanes_; index < (warp + 1) * lanes_; ++index) {
    if (threads_[index].state != State::ready) continue;
    host_.thread = index;
    fibers::resume(index);
    if (!fault_.empty()) return false;
    ran = true;
  }
  return ran;
}

Accessor Block::accessor() const {
  const auto index = static_cast<int>(host_.thread);
  return {index / lanes_, index % lanes_};
}

void Block::fault(const std::string& what) {
  fault_ = concat("thread ", host_.thread, ": ", what);
  fibers::yield();
}

const char* Block::objection_to(const void* address, std::size_t bytes, std::size_t alignment,
                                bool writes, Accessor who) {
  const bool is_shared = shared_.holds(address, bytes);
  // GCC reports the copy of a parameter of 16 bytes as it would a vector's.
  if (reinterpret_cast<std::uintptr_t>(address) % alignment != 0 &&
      (is_shared || !is_in_a_library(address)))
    return "is misaligned";
  if (is_shared) return shared_.access(address, bytes, writes, who);
  const auto shared_offset = static_cast<const unsigned char*>(address) - dynamic_shared_;
  if (shared_offset >= 0 && shared_offset < most_shared_bytes) {
    return "is out of bounds: it lies beyond the block's shared memory";
  }
  const GlobalMemory::Verdict verdict = memory_.judge(address, bytes, alignment, writes);
  if (!verdict.is_mapped) {
    return !writes && is_in_a_library(address) ? nullptr
                                               : "is out of bounds: it lies in no allocation";
  }
  return thread().may_touch_memory ? verdict.objection : "comes before wait_for_previous_kernel";
}

void Block::check(const void* address, std::size_t bytes, std::size_t alignment, bool writes,
                  Accessor who) {
  if (const char* objection = objection_to(address, bytes, alignment, writes, who)) {
    fault(concat(writes ? "a write of " : "a read of ", bytes, " bytes ", objection));
  }
}

void Block::barrier() {
  thread().state = State::waits_for_block;
  fibers::yield();
}

void Block::join_warp(const char* operation, void* operands, WarpAction action) {
  thread().operation = operation;
  thread().operands = operands;
  const int warp = accessor().warp;
  if (++joined_[warp] < lanes_) {
    thread().state = State::waits_for_warp;
    return fibers::yield();
  }
  joined_[warp] = 0;
  std::array<void*, 64> all{};
  for (int lane = 0; lane < lanes_; ++lane) {
    Thread& other = threads_[warp * lanes_ + lane];
    if (other.operation != operation) {
      fault(concat("it reaches ", operation, " while lane ", lane, " is at ", other.operation));
    }
    other.state = State::ready;
    all.at(lane) = other.operands;
  }
  action(std::span(all).first(lanes_));
}

}  // namespace tilemul::emulator
