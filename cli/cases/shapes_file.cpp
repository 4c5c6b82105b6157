#include "cases/shapes_file.hpp"

#include <algorithm>
#include <cctype>
#include <map>

#include "core/text.hpp"
#include "formats/csv.hpp"
#include "output.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

// A misspelt optional column would otherwise change the cases in silence.
void note_unused_columns(const CsvReader& table) {
  std::vector<std::string> known{"m",     "n",     "k",      "dtype",  "layout",
                                 "batch", "count", "device", "kernel", ""};
  known.insert(known.end(), Variant::fields.begin(), Variant::fields.end());
  std::vector<std::string> unused;
  for (const std::string& column : table.columns()) {
    if (std::find(known.begin(), known.end(), column) == known.end())
      unused.push_back(quote(column));
  }
  if (!unused.empty()) print_note(concat(table.place(), "not using ", join(unused, ", ")));
}

// A subheading, a total or a footnote: words in at most one of the sides' cells.
bool is_remark(const CsvReader& table) {
  std::vector<std::string> sides{table.cell("m"), table.cell("n"), table.cell("k")};
  std::erase(sides, "");
  return sides.empty() ||
         (sides.size() == 1 && std::isdigit(static_cast<unsigned char>(sides[0][0])) == 0);
}

Case read_case(const CsvReader& table, DType usual) {
  const auto optional_number = [&](const char* column) {
    return table.cell(column).empty() ? 1 : table.whole_number(column);
  };
  Case product{.suite = "workload",
               .dtype = usual,
               .m = table.whole_number("m"),
               .n = table.whole_number("n"),
               .k = table.whole_number("k"),
               .batch = optional_number("batch"),
               .count = optional_number("count")};
  const std::string dtype = table.cell("dtype");
  const std::string layout = table.cell("layout");
  std::map<std::string, std::string> variant;
  for (const char* field : Variant::fields) {
    if (const std::string text = table.cell(field); !text.empty()) variant[field] = text;
  }
  for (const char* field : {"bits", "group", "groups"}) {
    if (variant.contains(field)) variant[field] = concat(table.whole_number(field));
  }
  try {
    if (!dtype.empty()) product.dtype = parse_type(dtype);
    if (!layout.empty()) product.layout = parse_layout(layout);
    for (const auto& [field, text] : variant) product.variant.set(field, text);
  } catch (const Error& error) {
    refuse(table.place(), error.what());
  }
  return product;
}

}  // namespace

std::vector<Case> read_shapes_file(const std::string& path, DType usual) {
  CsvReader table(path, {"m", "n", "k"});
  note_unused_columns(table);
  CaseList cases;
  while (table.next_row()) {
    if (is_remark(table)) {
      print_note(table.place() + "passing over a row that has no shape");
      continue;
    }
    const Case product = read_case(table, usual);
    if (product.flops() != 0 && product.count != 0) cases.add(product);
  }
  if (cases.all().empty()) refuse(path, " has no row with work to do; add one below the header");
  return cases.all();
}

}  // namespace tilemul::cli
