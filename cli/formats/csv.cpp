#include "formats/csv.hpp"

#include <algorithm>

#include "core/text.hpp"
#include "formats/whole_number.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

constexpr std::size_t longest_record = 1 << 20;
constexpr std::string_view separators = ",;\t| ";

// Spaces that do not look like other characters: no-break ones in UTF-8 and Windows-1252, thin
// ones.
std::string with_plain_spaces(std::string text) {
  const auto is_ascii = [](char c) { return static_cast<unsigned char>(c) < 0x80; };
  if (std::all_of(text.begin(), text.end(), is_ascii)) return text;
  for (const char* space : {"\u00a0", "\u202f", "\u2009", "\xa0"})
    text = replace_all(text, space, " ");
  return replace_all(text, "\u200b", "");
}

// Splits lines into cells. A quote counts only at the start of a cell. A run of spaces is one
// separator.
class Record {
 public:
  Record(std::string_view line, char separator) : separator_(separator) { append(line); }

  // Whether the last cell continues on the next line.
  bool has_open_quote() const { return open_quote_; }

  void append(std::string_view text) {
    for (std::size_t i = 0; i < text.size(); ++i) {
      const char c = text[i];
      if (open_quote_ && c == '"') {
        open_quote_ = text.substr(i).starts_with("\"\"");
        if (open_quote_) cell_ += text[++i];
      } else if (open_quote_) {
        cell_ += c;
      } else if (c == separator_ || (separator_ == ' ' && c == '\t')) {
        end_cell();
      } else {
        open_quote_ = c == '"' && !started_;
        if (!open_quote_) cell_ += c;
        started_ = started_ || c != ' ';
      }
    }
  }

  std::vector<std::string> finish() {
    end_cell();
    return std::move(cells_);
  }

 private:
  void end_cell() {
    if (started_ || separator_ != ' ') cells_.push_back(trim(with_plain_spaces(cell_)));
    cell_.clear();
    started_ = false;
  }

  char separator_;
  std::vector<std::string> cells_;
  std::string cell_;
  bool started_ = false;
  bool open_quote_ = false;
};

std::vector<std::string> as_names(std::vector<std::string> cells) {
  for (std::string& cell : cells) cell = lower_case(cell);
  return cells;
}

// Not a row whose first cell is a name such as "#1".
bool is_comment(const std::string& line, char separator) {
  const std::string text = trim(line);
  return text.starts_with("# ") ||
         (text.starts_with('#') && text.find(separator) == std::string::npos);
}

bool has_all(const std::vector<std::string>& names, const std::vector<std::string>& required) {
  return std::all_of(required.begin(), required.end(), [&](const std::string& name) {
    return std::find(names.begin(), names.end(), name) != names.end();
  });
}

}  // namespace

CsvReader::CsvReader(const std::string& path, std::vector<std::string> required)
    : file_(path, longest_record), required_(std::move(required)) {
  for (std::string line; file_.read_line(line);) {
    if (take_as_header(line)) return;
  }
  refuse(path, " has no header: no line names the columns ", join(required_, ", "),
         "; add one above the first row");
}

bool CsvReader::take_as_header(std::string line) {
  if (line.starts_with("# ")) line.erase(0, 2);  // numpy.savetxt comments it out.
  for (const char separator : separators) {
    if (!has_all(as_names(Record(line, separator).finish()), required_)) continue;
    separator_ = separator;
    read_record(line);
    columns_ = as_names(cells_);
    places_.clear();
    for (const std::string& column : columns_) places_.emplace(column, places_.size());
    return true;
  }
  return false;
}

void CsvReader::read_record(const std::string& line) {
  line_ = file_.line_number();
  Record record(line, separator_);
  std::size_t length = line.size();
  for (std::string more; record.has_open_quote(); length += 1 + more.size()) {
    if (length > longest_record || !file_.read_line(more)) {
      refuse(place(), "a quote opens here and is never closed; close or remove it");
    }
    record.append("\n" + more);
  }
  cells_ = record.finish();
}

bool CsvReader::next_row() {
  const auto is_filler = [](const std::string& cell) {
    return cell.find_first_not_of("-:=+\x1a") == std::string::npos;
  };
  for (std::string line; file_.read_line(line);) {
    if (is_comment(line, separator_)) continue;
    read_record(line);
    if (std::all_of(cells_.begin(), cells_.end(), is_filler)) continue;
    if (!parse_integer(cell(required_.front())) && take_as_header(line)) continue;
    while (cells_.size() > columns_.size() && cells_.back().empty()) cells_.pop_back();
    if (cells_.size() > columns_.size()) {
      refuse(place(), "the row has ", cells_.size(), " cells and the header ", columns_.size(),
             "; put quotes round a cell that contains ", quote({&separator_, 1}));
    }
    return true;
  }
  return false;
}

std::string CsvReader::cell(const std::string& column) const {
  const auto [found, end] = places_.equal_range(column);
  if (found == end) return "";
  if (std::next(found) != end) {
    refuse(place(), "the header names column ", column, " twice; rename one");
  }
  const std::size_t index = found->second;
  return index < cells_.size() ? cells_[index] : "";
}

std::int64_t CsvReader::whole_number(const std::string& column) const {
  const std::string text = cell(column);
  const std::vector<std::int64_t> values = whole_number_readings(text, separator_ == ',');
  if (values.size() == 1) return values.front();
  if (values.empty()) {
    refuse(place(), column, " is ", text.empty() ? "empty" : quote(text),
           "; use a whole number from 0, with all its digits");
  }
  refuse(place(), column, " is ", quote(text), ", which could be ", values[0], " or ", values[1],
         "; write it with digits alone");
}

std::string CsvReader::place() const { return concat(file_.path(), ":", line_, ": "); }

std::string csv_text_cell(std::string_view text) {
  std::string cell = printable(text);
  if (trim(cell).find_first_of("=+-@") == 0) cell.insert(0, "'");
  if (cell.find_first_of(",;\"") == std::string::npos) return cell;
  return '"' + replace_all(cell, "\"", "\"\"") + '"';
}

}  // namespace tilemul::cli
