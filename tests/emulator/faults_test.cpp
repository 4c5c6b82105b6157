// The emulator must notice when a kernel is broken, so these tests break the portable kernel.
#include <gtest/gtest.h>

#include "emulator/emulator.hpp"
#include "emulator/sample.hpp"

namespace tilemul::emulator {
namespace {

struct Sabotage {
  const char* arch;
  std::string_view right;  // Its first occurrence is replaced.
  std::string_view wrong;
  std::string_view complaint;
  // The last of its nine tiles of K lies in the first of four stages, where the sums go next.
  std::optional<Tile> tile = Tile{32, 32, 16, 4};
};

void expect_caught(const std::vector<Sabotage>& all, std::size_t quick_count) {
  for (const Sabotage& sabotage : sample(all, quick_count)) {
    verify::Case test{.m = 37, .n = 45, .k = 135, .input = DType::f16};
    test.options = {.kernel = Kernel::portable};
    test.options.tile = sabotage.tile;
    const std::string failure = emulate(test, sabotage.arch, [&](std::string& text) {
      const std::size_t place = text.find(sabotage.right);
      ASSERT_NE(place, std::string::npos) << "the kernel no longer has " << sabotage.right;
      text.replace(place, sabotage.right.size(), sabotage.wrong);
    });
    EXPECT_NE(failure.find(sabotage.complaint), std::string::npos)
        << sabotage.arch << " without `" << sabotage.right << "`: " << failure;
  }
}

TEST(Faults, EveryBarrierIsMissed) {
  constexpr std::string_view complaint = "barrier is missing";
  expect_caught({{"sm_80", "tile_barrier();  // This stage is whole", "//", complaint},
                 {"metal", "tile_barrier();  // This stage is whole", "//", complaint},
                 {"gfx942", "tile_barrier();  // The only stage", "//", complaint, std::nullopt},
                 {"sm_80", "tile_barrier();  // The last stage, or", "//", complaint},
                 {"gfx1201", "tile_barrier();  // The slabs are whole", "//", complaint},
                 {"sm_80", "warp_barrier();  // The neighbours'", "//", complaint},
                 {"sm_80", "warp_barrier();  // Every chunk is read", "//", complaint},
                 {"metal", "threadgroup_barrier(metal::mem_flags::mem_threadgroup)",
                  "threadgroup_barrier(metal::mem_flags::mem_none)", complaint}},
                2);
}

TEST(Faults, AWaitIsMissed) {
  expect_caught({{"sm_80", "wait_for_copies<greatest(stages - 2, 0)>",
                  "wait_for_copies<stages - 1>", "asynchronous copy"},
                 {"sm_90", "\"griddepcontrol.wait;\"", "\"griddepcontrol.launch_dependents;\"",
                  "before wait_for_previous_kernel"}},
                1);
}

TEST(Faults, SwappedLanesGiveAWrongResult) {
  constexpr std::string_view swapped = ": lane_(lane < 2 ? 1 - lane : lane),";
  expect_caught({{"sm_80", ": lane_(lane),", swapped, "should be"},
                 {"metal", ": lane_(lane),", swapped, "should be"},
                 {"gfx1201", ": lane_(lane),", swapped, "should be"},
                 {"gfx942", ": lane_(lane),", swapped, "should be"}},
                1);
}

TEST(Faults, AccessesAreChecked) {
  expect_caught(
      {{"sm_80", "position - shift_) < mn_valid_", "position - shift_) <= mn_valid_", "a read of"},
       {"metal", "if (share.chunk(j) * count < cols_valid)",
        "if (share.chunk(j) * count <= cols_valid)", "a write of 2 bytes is out of bounds"},
       {"gfx1100", "place.shared + own_matrix * bytes_per_matrix",
        "place.shared + bytes_per_matrix", "beyond the block's shared memory"},
       {"sm_80", "next_ -= shift_ * size;", "", "is misaligned"},
       {"sm_80", "if (!multiplies_) return;", "if (threadIdx.x == 5) return;", "lane"}},
      2);
}

}  // namespace
}  // namespace tilemul::emulator
