#include "report/instructions.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "mma/catalogue.hpp"
#include "output.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

using mma::Instruction;
using mma::Layout;

// Eight cells fit a terminal of 80 columns, and most layouts repeat after 32 rows or columns.
constexpr int band_cols = 8;
constexpr int most_drawn = 32;

std::string shape_of(const Instruction& instruction) {
  const int products = instruction.products();
  return fmt::format("{}{}x{}x{}{}", products > 1 ? fmt::format("{} of ", products) : "",
                     instruction.m(), instruction.n(), instruction.k(),
                     instruction.index ? " 2:4" : "");
}

std::string types_of(const Instruction& instruction) {
  return fmt::format("{} x {} + {}", instruction.a.format.name, instruction.b.format.name,
                     instruction.c.format.name);
}

std::string cell(const Layout& layout, int row, int col) {
  const mma::Place place = layout.place(row, col);
  const std::string text = fmt::format("{}:r{}", place.lane, place.reg);
  return layout.bits < 32 ? fmt::format("{}@{}", text, place.bit) : text;
}

std::string draw(const Layout& layout, bool whole) {
  const int rows = whole ? layout.rows() : std::min(layout.rows(), most_drawn);
  const int cols = whole ? layout.cols() : std::min(layout.cols(), most_drawn);
  const std::size_t width = cell(layout, layout.rows() - 1, layout.cols() - 1).size() + 1;
  std::string text;
  for (int first = 0; first < cols; first += band_cols) {
    const int last = std::min(first + band_cols, cols);
    text += "\n     ";
    for (int col = first; col < last; ++col) text += fmt::format(" {:>{}}", col, width);
    for (int row = 0; row < rows; ++row) {
      text += fmt::format("\n{:>3} |", row);
      for (int col = first; col < last; ++col) {
        text += fmt::format(" {:>{}}", cell(layout, row, col), width);
      }
    }
    text += "\n";
  }
  if (rows < layout.rows() || cols < layout.cols()) text += "(--all draws the rest)\n";
  return text;
}

std::string format_operand(std::string_view title, std::string_view type, const Layout& layout,
                           bool whole) {
  return fmt::format("\n{}: {}x{} {}, {} register{} a lane\n{}; item i starts at bit {}*i{}\n{}",
                     title, layout.rows(), layout.cols(), type, layout.registers(),
                     layout.registers() == 1 ? "" : "s", layout.formula(), layout.item_bits,
                     layout.first_bit != 0 ? fmt::format(" + {}", layout.first_bit) : "",
                     draw(layout, whole));
}

std::string remarks_on(const Instruction& instruction) {
  std::string text = "A cell is lane:register, then @ and the lowest bit of a narrow element.\n";
  if (instruction.products() > 1) text += "The first of the independent products is drawn.\n";
  if (instruction.a.layout.copy.size > 1) text += "Lanes 16 to 31 must repeat A and B.\n";
  if (instruction.family == mma::Family::wgmma) {
    text += "B lies in shared memory: its \"lane\" j is the 32 bytes of column j.\n";
  }
  if (instruction.index) {
    text += "A holds two of every four k. The index, in a register of its own, says which.\n";
  }
  return text;
}

Json summary_json(const Instruction& instruction, std::string_view arch) {
  return {{"arch", arch},
          {"name", instruction.name},
          {"m", instruction.m()},
          {"n", instruction.n()},
          {"k", instruction.k()},
          {"products", instruction.products()},
          {"lanes", instruction.lanes()},
          {"a_type", instruction.a.format.name},
          {"b_type", instruction.b.format.name},
          {"c_type", instruction.c.format.name},
          {"sparse", instruction.index.has_value()},
          {"model", to_string(instruction.arithmetic.evidence)}};
}

// [row][col] of [lane, register, bit].
Json places_json(const Layout& layout) {
  Json rows = Json::array();
  for (int row = 0; row < layout.rows(); ++row) {
    Json& cells = rows.emplace_back(Json::array());
    for (int col = 0; col < layout.cols(); ++col) {
      const mma::Place place = layout.place(row, col);
      cells.push_back({place.lane, place.reg, place.bit});
    }
  }
  return rows;
}

}  // namespace

std::string format_catalogue(const std::vector<std::string_view>& archs) {
  std::string text;
  for (const std::string_view arch : archs) {
    const std::vector<const Instruction*> instructions = mma::instructions(arch);
    std::size_t width = 0;
    for (const Instruction* one : instructions) width = std::max(width, one->name.size());
    constexpr const char* columns = "{:<{}}  {:<13}  {:<25}  {}\n";
    text += (text.empty() ? "" : "\n") +
            fmt::format(columns, arch, width, "MxNxK", "A x B + C", "model");
    for (const Instruction* one : instructions) {
      text += fmt::format(columns, one->name, width, shape_of(*one), types_of(*one),
                          to_string(one->arithmetic.evidence));
    }
  }
  return text;
}

void write_catalogue_json(const std::string& path, const std::vector<std::string_view>& archs) {
  Json all = Json::array();
  for (const std::string_view arch : archs) {
    for (const Instruction* one : mma::instructions(arch)) all.push_back(summary_json(*one, arch));
  }
  write_json(path, {{"format", "tilemul-instructions"}, {"version", 1}, {"instructions", all}});
}

std::string format_instruction(const Instruction& instruction, std::string_view arch, bool whole) {
  const std::vector<std::string_view> archs = mma::architectures_with(instruction.name);
  const mma::Evidence evidence = instruction.arithmetic.evidence;
  std::string text = fmt::format(
      "{} on {}\n{}, {}, {} lanes; it exists on {}\nThe model is {}: {}.\n{}", instruction.name,
      arch, shape_of(instruction), types_of(instruction), instruction.lanes(), join(archs, ", "),
      to_string(evidence), meaning(evidence), remarks_on(instruction));
  text += format_operand("A", instruction.a.format.name, instruction.a.layout, whole);
  if (instruction.index) text += format_operand("index", "positions", *instruction.index, whole);
  text += format_operand("B", instruction.b.format.name, instruction.b.layout, whole);
  return text + format_operand("C and D", instruction.c.format.name, instruction.c.layout, whole);
}

void write_instruction_json(const std::string& path, const Instruction& instruction,
                            std::string_view arch) {
  Json json{{"format", "tilemul-instruction"}, {"version", 1}};
  json.update(summary_json(instruction, arch));
  json["a"] = places_json(instruction.a.layout);
  if (instruction.index) json["index"] = places_json(*instruction.index);
  json["b"] = places_json(instruction.b.layout);
  json["c"] = places_json(instruction.c.layout);
  write_json(path, json);
}

}  // namespace tilemul::cli
