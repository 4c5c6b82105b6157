#include "emulator/memory.hpp"

#include <algorithm>
#include <cstring>
#include <span>

namespace tilemul::emulator {
namespace {

std::uintptr_t number(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

}  // namespace

void GlobalMemory::map(const void* base, std::size_t bytes, int rights) {
  mappings_[number(base)] = {std::vector<std::uint8_t>(bytes, rights),
                             (rights & may_read) != 0 ? bytes : 0};
}

void GlobalMemory::unmap(const void* base) { mappings_.erase(number(base)); }

void GlobalMemory::grant(const void* address, std::size_t bytes, int rights) {
  auto& [base, mapping] = *mappings_.lower_bound(number(address));
  const std::size_t end = number(address) - base + bytes;
  for (std::size_t i = end - bytes; i < end; ++i) mapping.rights.at(i) |= rights;
  if ((rights & may_read) != 0) mapping.readable_end = std::max(mapping.readable_end, end);
}

bool GlobalMemory::holds(const void* address, std::size_t bytes) const {
  const auto found = mappings_.lower_bound(number(address));
  return found != mappings_.end() &&
         number(address) - found->first + bytes <= found->second.rights.size();
}

GlobalMemory::Verdict GlobalMemory::judge(const void* address, std::size_t bytes,
                                          std::size_t alignment, bool writes) const {
  if (!holds(address, bytes)) return {false, nullptr};
  const auto& [base, mapping] = *mappings_.lower_bound(number(address));
  const std::size_t offset = number(address) - base;
  const auto touched = std::span(mapping.rights).subspan(offset, bytes);
  const auto is_granted = [writes](int rights) {
    return (rights & (writes ? may_write : may_read)) != 0;
  };
  const bool allowed = !writes && alignment == 16
                           ? offset + bytes <= mapping.readable_end &&
                                 std::any_of(touched.begin(), touched.end(), is_granted)
                           : std::all_of(touched.begin(), touched.end(), is_granted);
  return {true, allowed ? nullptr : "is out of bounds: it touches a byte that is not its to touch"};
}

void SharedMemory::add(void* base, std::size_t bytes) {
  if (bytes == 0 || holds(base, bytes)) return;
  std::memset(base, 0xff, bytes);
  regions_.push_back({number(base), std::vector<Cell>(bytes)});
}

SharedMemory::Cell* SharedMemory::cells_of(const void* address, std::size_t bytes) {
  for (Region& region : regions_) {
    const std::uintptr_t offset = number(address) - region.base;
    if (offset < region.cells.size() && offset + bytes <= region.cells.size()) {
      return &region.cells[offset];
    }
  }
  return nullptr;
}

inline bool SharedMemory::precedes(const Event& event, Accessor who) const {
  if (event.time < barrier_) return true;
  if (event.who.warp != who.warp) return false;
  return event.time < warp_barriers_[who.warp] ||
         (event.who.lane == who.lane && who.lane != Accessor::several);
}

const char* SharedMemory::access(const void* address, std::size_t bytes, bool writes,
                                 Accessor who) {
  for (Cell& cell : std::span(cells_of(address, bytes), bytes)) {
    if (cell.awaits_copy) return "races with an asynchronous copy: a wait or a barrier is missing";
    if (!precedes(cell.write, who))
      return "races with another thread's write: a barrier is missing";
    if (precedes(cell.reads, who)) {
      (writes ? cell.write : cell.reads) = {who, clock_};
    } else if (writes) {
      return "races with another thread's read: a barrier is missing";
    } else {
      const int warp = cell.reads.who.warp == who.warp ? who.warp : Accessor::several;
      cell.reads = {{warp, Accessor::several}, clock_};
    }
  }
  return nullptr;
}

void SharedMemory::start_copy(const void* address, std::size_t bytes) {
  for (Cell& cell : std::span(cells_of(address, bytes), bytes)) cell.awaits_copy = true;
}

void SharedMemory::finish_copy(const void* address, std::size_t bytes, Accessor who) {
  for (Cell& cell : std::span(cells_of(address, bytes), bytes)) cell = {{who, clock_}, cell.reads};
}

}  // namespace tilemul::emulator
