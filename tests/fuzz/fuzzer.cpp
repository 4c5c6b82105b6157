// libFuzzer's way into the parser that the build names.
#include <cstddef>

#include "fuzz/parsers.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  tilemul::fuzz::feed(TILEMUL_PARSER, {bytes, size});
  return 0;
}
