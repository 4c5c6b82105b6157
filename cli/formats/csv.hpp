// Tables as spreadsheets save them and as people type them.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "formats/text_file.hpp"

namespace tilemul::cli {

class CsvReader {
 public:
  // The header is the first line that names all the `required` columns, in any letter case, between
  // commas, semicolons, tabs, bars or spaces. Whatever is above it is a title.
  CsvReader(const std::string& path, std::vector<std::string> required);

  // In lower case.
  const std::vector<std::string>& columns() const { return columns_; }

  // Moves to the next row, past blank ones, comments and rules. A later header replaces the first.
  bool next_row();

  // Trimmed. Empty if the table lacks the column. Refuses a column that appears twice.
  std::string cell(const std::string& column) const;

  // A whole number in any spelling that has only one reading, such as 4096, 4096.0 or "4,096".
  std::int64_t whole_number(const std::string& column) const;

  // "file:line: ", to start a message about the current row.
  std::string place() const;

 private:
  bool take_as_header(std::string line);
  void read_record(const std::string& line);

  TextFile file_;
  std::vector<std::string> required_;
  char separator_ = ',';
  std::vector<std::string> columns_;
  std::multimap<std::string, std::size_t> places_;  // Of the columns.
  std::vector<std::string> cells_;
  std::int64_t line_ = 0;
};

// Quoted where needed. Text that a spreadsheet would take for a formula gets a leading apostrophe.
std::string csv_text_cell(std::string_view text);

}  // namespace tilemul::cli
