// The emulated GPU's memories, which know what a kernel may do with each byte.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace tilemul::emulator {

enum Rights : std::uint8_t { no_rights = 0, may_read = 1, may_write = 2 };

// Device memory is host memory that has been mapped.
class GlobalMemory {
 public:
  struct Verdict {
    bool is_mapped;
    const char* objection;  // Null if there is none.
  };

  void map(const void* base, std::size_t bytes, int rights = may_read | may_write);
  void unmap(const void* base);

  // Adds rights to part of a mapping.
  void grant(const void* address, std::size_t bytes, int rights);

  // Whether one mapping holds all the bytes.
  bool holds(const void* address, std::size_t bytes) const;

  // A read of an aligned 16 bytes cannot fault if it has the right to one of them. It passes,
  // unless it goes beyond the last readable byte, which the makers' memory checkers would report.
  Verdict judge(const void* address, std::size_t bytes, std::size_t alignment, bool writes) const;

 private:
  struct Mapping {
    std::vector<std::uint8_t> rights;
    std::size_t readable_end = 0;
  };

  std::map<std::uintptr_t, Mapping, std::greater<>> mappings_;  // By base.
};

// A thread, or all lanes of a warp, or threads of several warps.
struct Accessor {
  static constexpr int several = -1;
  int warp = several;
  int lane = several;
};

// A block's shared memory. It remembers the last accesses to every byte, and objects to one that no
// barrier separates from a conflicting access by another thread.
class SharedMemory {
 public:
  explicit SharedMemory(int warps) : warp_barriers_(warps) {}

  // Fills the bytes with NaN, unless they have been added already.
  void add(void* base, std::size_t bytes);
  bool holds(const void* address, std::size_t bytes) { return cells_of(address, bytes) != nullptr; }

  void pass_barrier() { barrier_ = ++clock_; }
  void pass_warp_barrier(int warp) { warp_barriers_[warp] = ++clock_; }

  // Returns its objection, or null. Here and below, the bytes must be held.
  const char* access(const void* address, std::size_t bytes, bool writes, Accessor who);

  // Between these two, no thread may touch the bytes.
  void start_copy(const void* address, std::size_t bytes);
  void finish_copy(const void* address, std::size_t bytes, Accessor who);

 private:
  struct Event {
    Accessor who;
    std::uint32_t time = 0;  // Before the block's start.
  };
  struct Cell {
    Event write;
    Event reads;
    bool awaits_copy = false;
  };
  struct Region {
    std::uintptr_t base;
    std::vector<Cell> cells;
  };

  Cell* cells_of(const void* address, std::size_t bytes);
  bool precedes(const Event& event, Accessor who) const;

  std::vector<Region> regions_;
  std::uint32_t clock_ = 1;
  std::uint32_t barrier_ = 1;
  std::vector<std::uint32_t> warp_barriers_;
};

}  // namespace tilemul::emulator
