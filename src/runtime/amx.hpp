// The instructions of Intel's AMX. They are assembly, so no file needs a flag for them, and each
// faults until `allow_amx` has succeeded.
#pragma once

#include <array>
#include <cstdint>

#include "tilemul/dtype.hpp"

#if defined(__x86_64__)

namespace tilemul::amx {

inline constexpr int tile_rows = 16;
inline constexpr int tile_row_bytes = 64;

// The sizes of the eight tile registers, as `ldtilecfg` reads them.
class alignas(64) Shapes {
 public:
  // A tile that has no elements may not be used.
  void set(int tile, std::int64_t rows, std::int64_t row_bytes) {
    if (rows <= 0 || row_bytes <= 0) return;
    rows_[tile] = static_cast<std::uint8_t>(rows < tile_rows ? rows : tile_rows);
    row_bytes_[tile] =
        static_cast<std::uint16_t>(row_bytes < tile_row_bytes ? row_bytes : tile_row_bytes);
  }

  // Also clears the tiles.
  void apply() const { asm volatile("ldtilecfg %0" : : "m"(*this)); }

 private:
  [[maybe_unused]] std::array<std::uint8_t, 16> palette_{1};
  std::array<std::uint16_t, 16> row_bytes_{};
  std::array<std::uint8_t, 16> rows_{};
};
static_assert(sizeof(Shapes) == 64);

// Marks the tiles as unused, so that the system need not save their 8 KiB on a context switch.
inline void release() { asm volatile("tilerelease"); }

template <int tile>
void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(tile));
}

template <int tile>
void load(const void* from, std::int64_t stride) {
  asm volatile("tileloadd (%1,%2,1), %%tmm%c0" : : "i"(tile), "r"(from), "r"(stride) : "memory");
}

// The same, for lines that should not displace others from the L1 cache.
template <int tile>
void stream(const void* from, std::int64_t stride) {
  asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0" : : "i"(tile), "r"(from), "r"(stride) : "memory");
}

template <int tile>
void store(void* to, std::int64_t stride) {
  asm volatile("tilestored %%tmm%c0, (%1,%2,1)" : : "i"(tile), "r"(to), "r"(stride) : "memory");
}

// sums += a * b, for bf16 or i8. A row of `a` runs along k. A row of `b` has a 32-bit word for each
// column, which holds neighbours in k.
template <DType input, int sums, int a, int b>
void multiply_add() {
  if constexpr (input == DType::bf16) {  // NOLINT(bugprone-branch-clone): the instructions differ
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(a), "i"(b));
  } else {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(a), "i"(b));
  }
}

// The same for signed bytes in `a` and unsigned ones in `b`.
template <int sums, int a, int b>
void multiply_add_unsigned() {
  asm volatile("tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(a), "i"(b));
}

}  // namespace tilemul::amx

#endif
