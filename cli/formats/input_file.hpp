// A file that the user named, read from start to end. It may be a pipe.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>

namespace tilemul::cli {

class InputFile {
 public:
  // Refuses a file that cannot be opened.
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }

  // Empty for a pipe.
  std::optional<std::int64_t> size() const { return size_; }

  // Returns fewer than `bytes` only at the end of the file.
  std::int64_t read(void* to, std::int64_t bytes);
  std::string read(std::int64_t bytes);

 private:
  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
  std::optional<std::int64_t> size_;
};

}  // namespace tilemul::cli
