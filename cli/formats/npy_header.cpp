#include "formats/npy_header.hpp"

#include <algorithm>
#include <set>

#include "api/broadcast.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::int64_t longest_header = 1 << 20;
constexpr std::size_t most_dimensions = 64;  // NumPy's own limit.

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } in any order and spacing.
class DictionaryParser {
 public:
  DictionaryParser(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  NpyHeader parse() {
    NpyHeader header;
    std::set<std::string> seen;
    expect("{");
    sequence("}", [&] {
      const std::string key = string();
      if (!seen.insert(key).second) malformed(concat(quote(key), " appears twice"));
      expect(":");
      value(key, header);
    });
    if (seen.size() != 3) malformed("it needs 'descr', 'fortran_order' and 'shape'");
    skip_blanks();
    if (!rest_.empty()) expected("its end");
    return header;
  }

 private:
  [[noreturn]] void malformed(const std::string& why) const {
    refuse(path_, " has a malformed header: ", why, "; save the array again with numpy.save");
  }

  [[noreturn]] void expected(const std::string& what) const {
    malformed(concat("expected ", what, " at ", quote(trim(rest_))));
  }

  void skip_blanks() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool accept(std::string_view token) {
    skip_blanks();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) expected(quote(token));
  }

  // Items with commas between them, and perhaps after the last.
  template <class Item>
  void sequence(std::string_view closing, const Item& item) {
    while (!accept(closing)) {
      item();
      if (!accept(",")) return expect(closing);
    }
  }

  std::string string() {
    const char mark = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(mark);
    if (mark == '\0' || end == std::string_view::npos) expected("a string");
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::int64_t length() {
    skip_blanks();
    const std::string_view digits = rest_.substr(0, rest_.find_first_not_of("0123456789"));
    const std::optional<std::int64_t> number = parse_integer(digits);
    if (!number) expected("a length from 0 to 2^63");
    rest_.remove_prefix(digits.size());
    accept("L");  // Python 2 wrote these.
    return *number;
  }

  void value(const std::string& key, NpyHeader& header) {
    if (key == "descr") {
      if (accept("[") || accept("(")) {
        fail(ErrorCode::unsupported_type, path_,
             " holds a structured array; save one field as float16, float32 or float64");
      }
      header.descr = string();
    } else if (key == "fortran_order") {
      header.fortran_order = accept("True");
      if (!header.fortran_order) expect("False");
    } else if (key == "shape") {
      expect("(");
      sequence(")", [&] { header.shape.push_back(length()); });
      if (header.shape.size() > most_dimensions) {
        malformed(concat("the shape has more than ", most_dimensions, " dimensions"));
      }
    } else {
      malformed(concat("unknown key ", quote(key)));
    }
  }

  std::string_view rest_;
  const std::string& path_;
};

}  // namespace

NpyHeader read_npy_header(InputFile& file) {
  const std::string& path = file.path();
  const auto read_exactly = [&](std::int64_t bytes) {
    std::string text = file.read(bytes);
    if (std::ssize(text) < bytes) refuse(path, " is cut off in its header; save or copy it again");
    return text;
  };
  const std::string start = file.read(magic.size());
  if (start.empty()) refuse(path, " is empty; save an array with numpy.save");
  if (start.starts_with("PK")) {
    refuse(path, " is a zip archive, such as .npz; save one array with numpy.save");
  }
  if (!magic.starts_with(start)) refuse(path, " is not a .npy file; save it with numpy.save");

  const int version = static_cast<unsigned char>(read_exactly(2)[0]);
  if (version < 1 || version > 3) {
    refuse(path, " is in .npy format version ", version, "; save it in version 1, 2 or 3");
  }
  const std::string length_bytes = read_exactly(version == 1 ? 2 : 4);
  std::int64_t length = 0;
  for (std::size_t i = 0; i < length_bytes.size(); ++i) {
    length |= std::int64_t{static_cast<unsigned char>(length_bytes[i])} << (8 * i);
  }
  if (length > longest_header) {
    refuse(path, " claims a header of ", length, " bytes, and the limit is ", longest_header,
           "; save a plain array with numpy.save");
  }
  NpyHeader header = DictionaryParser(read_exactly(length), path).parse();
  header.data_offset = std::ssize(magic) + 2 + std::ssize(length_bytes) + length;
  return header;
}

std::string format_npy_header(const NpyHeader& header) {
  constexpr std::int64_t prefix_bytes = magic.size() + 4;
  constexpr std::int64_t alignment = 64;
  std::string text = concat("{'descr': '", header.descr,
                            "', 'fortran_order': ", header.fortran_order ? "True" : "False",
                            ", 'shape': ", to_string(header.shape), ", }");
  const std::int64_t length =
      round_up(prefix_bytes + std::ssize(text) + 1, alignment) - prefix_bytes;
  text.resize(length - 1, ' ');
  return concat(magic, '\1', '\0', static_cast<char>(length & 0xff), static_cast<char>(length >> 8),
                text, '\n');
}

}  // namespace tilemul::cli
