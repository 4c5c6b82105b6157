// Replays the fuzzers' seeds and findings. A file's name says whether it is to be taken.
#include <gtest/gtest.h>

#include "fuzz/parsers.hpp"
#include "runtime/files.hpp"

namespace tilemul::fuzz {
namespace {

TEST(Corpus, EachFileIsTakenOrRefusedAsItsNameSays) {
  int files = 0;
  for (const auto& folder : std::filesystem::directory_iterator(TILEMUL_CORPUS)) {
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      SCOPED_TRACE(file.path());
      EXPECT_EQ(feed(folder.path().filename().string(), read_file(file).value_or("")),
                file.path().filename().string().starts_with("good"));
      ++files;
    }
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace tilemul::fuzz
