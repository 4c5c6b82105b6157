// Text as editors, shells and spreadsheets save it.
#pragma once

#include <cstdint>
#include <string>

#include "formats/input_file.hpp"

namespace tilemul::cli {

// Reads UTF-8, or UTF-16 in either byte order, with or without a byte-order mark, and gives UTF-8.
// Lines may end in LF, CRLF or CR. Bytes of other 8-bit encodings pass through.
class TextFile {
 public:
  // Refuses a line of more than `longest_line` bytes without reading it all.
  TextFile(const std::string& path, std::size_t longest_line);

  // False at the end of the file.
  bool read_line(std::string& line);

  const std::string& path() const { return file_.path(); }
  std::int64_t line_number() const { return line_number_; }  // Of the last line read, from 1.

 private:
  enum class Encoding { bytes, utf16_little, utf16_big };

  bool refill();
  void decode(const std::string& raw);

  InputFile file_;
  std::size_t longest_line_;
  Encoding encoding_ = Encoding::bytes;
  std::string buffer_;
  std::size_t position_ = 0;
  std::int64_t line_number_ = 0;
  bool after_cr_ = false;
};

}  // namespace tilemul::cli
