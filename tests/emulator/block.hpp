// Runs a launch, one block after the other, with a fiber for each thread.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <span>
#include <string>
#include <vector>

#include "emulator/memory.hpp"
#include "emulator/module.hpp"

namespace tilemul::emulator {

struct Grid {
  std::array<std::uint32_t, 3> blocks{1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;
  bool overlaps_previous = false;  // No access may come before `griddepcontrol.wait`.
  std::vector<void*> buffers{};
  std::vector<std::byte> params{};
};

// Throws at the first fault, naming the thread.
void run(const Module& module, const Grid& grid, const GlobalMemory& memory);

// The block that is running. Its methods are for the thread that is running, on its fiber.
class Block {
 public:
  struct Copy {
    void* to;
    std::array<std::byte, 16> data;
    std::size_t bytes;
    int group;
  };

  struct Thread {
    enum class State { ready, waits_for_warp, waits_for_block, done };
    State state = State::ready;
    const char* operation = nullptr;  // That it waits for its warp to join.
    void* operands = nullptr;
    bool may_touch_memory = true;
    std::deque<Copy> copies;  // Started, but not waited for.
    int copy_groups = 0;      // Committed.
  };

  // Gets each lane's operands.
  using WarpAction = void (*)(std::span<void* const> lanes);

  Block(const Module& module, const Grid& grid, const GlobalMemory& memory, Host& host);
  static Block& running();

  // Returns the fault, if there was one.
  std::string run();

  Thread& thread() { return threads_[host_.thread]; }
  Accessor accessor() const;
  const gpu::Description& target() const { return *module_.target; }
  SharedMemory& shared() { return shared_; }
  unsigned char* dynamic_shared() const { return dynamic_shared_; }

  // Stops the launch. It does not return.
  void fault(const std::string& what);

  void check(const void* address, std::size_t bytes, std::size_t alignment, bool writes,
             Accessor who);
  void barrier();

  // Waits for all lanes of the warp to ask for the same operation, and runs `action` once.
  void join_warp(const char* operation, void* operands, WarpAction action);

 private:
  bool run_warp(int warp);
  const char* objection_to(const void* address, std::size_t bytes, std::size_t alignment,
                           bool writes, Accessor who);

  const Module& module_;
  const GlobalMemory& memory_;
  Host& host_;
  int lanes_;
  std::vector<Thread> threads_;
  std::vector<int> joined_;  // Lanes of each warp that wait for the others.
  SharedMemory shared_;
  unsigned char* dynamic_shared_;
  std::string fault_;
};

}  // namespace tilemul::emulator
