// Every emulated case costs a compilation, so a quick run takes a sample.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <string>
#include <vector>

namespace tilemul::emulator {

inline bool runs_everything() { return std::getenv("TILEMUL_TEST_FULL") != nullptr; }

// CI has the time for more than `make test`, though not for everything.
inline bool is_thorough() { return runs_everything() || std::getenv("CI") != nullptr; }

// All with TILEMUL_TEST_FULL set. Otherwise `count` that are evenly spread, from a start that
// differs from test to test, so that the architectures between them cover more.
template <class T>
std::vector<T> sample(const std::vector<T>& all, std::size_t count) {
  if (runs_everything()) return all;
  std::size_t start = 0;
  for (const char letter :
       std::string(testing::UnitTest::GetInstance()->current_test_info()->name())) {
    start = start * 31 + letter;
  }
  std::vector<T> some;
  some.reserve(count);
  for (std::size_t i = 0; i < count; ++i)
    some.push_back(all[(start % all.size() + i * all.size() / count + i) % all.size()]);
  return some;
}

// All in CI too, and otherwise one.
template <class T>
std::vector<T> all_in_ci(const std::vector<T>& all) {
  return is_thorough() ? all : sample(all, 1);
}

// Names a test after its architecture.
inline std::string arch_name(const testing::TestParamInfo<const char*>& info) { return info.param; }

}  // namespace tilemul::emulator
