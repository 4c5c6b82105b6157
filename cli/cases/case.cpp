#include "cases/case.hpp"

#include <fmt/format.h>

#include "core/text.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

double product(std::int64_t w, std::int64_t x, std::int64_t y, std::int64_t z) {
  return static_cast<double>(w) * static_cast<double>(x) * static_cast<double>(y) *
         static_cast<double>(z);
}

}  // namespace

double Case::flops() const { return 2 * product(batch, m, n, k); }
double Case::a_bytes() const { return product(batch, m, k, size_of(dtype)); }
double Case::b_bytes() const { return product(batch, k, n, size_of(dtype)); }
double Case::c_bytes() const { return product(batch, m, n, size_of(dtype)); }

std::string Case::shape() const {
  return fmt::format("{}{}x{}x{}", batch == 1 ? "" : fmt::format("{}x", batch), m, n, k);
}

std::string Case::name() const {
  return fmt::format("{} {} {}", to_string(dtype), layout, shape());
}

Operands Case::operands(Device device, void* base) const {
  const auto matrix = [&](char letter, std::int64_t rows, std::int64_t cols) {
    const View view =
        letter == 'T' ? col_major(dtype, base, rows, cols) : row_major(dtype, base, rows, cols);
    return view.batched(batch).on(device);
  };
  return {matrix(layout[0], m, k), matrix(layout[1], k, n), matrix('N', m, n)};
}

Operands Case::placeholders(Device device) const {
  constexpr std::int64_t apart = std::int64_t{1} << 44;  // More than any device holds.
  if (bytes() > apart) {
    fail(ErrorCode::out_of_memory, "needs ", format_bytes(bytes()), " of memory");
  }
  alignas(256) static char anchor;
  Operands result = operands(device, &anchor);
  result.b.byte_offset = apart;
  result.c.byte_offset = 2 * apart;
  return result;
}

std::string parse_layout(std::string_view text) {
  std::string layout = upper_case(text);
  if (layout.size() != 2 || layout.find_first_not_of("NT") != std::string::npos) {
    refuse("unknown layout ", quote(text), "; use NN, NT, TN or TT");
  }
  return layout;
}

DType parse_type(std::string_view text) {
  std::string name = lower_case(trim(text));
  for (const std::string_view module : {"torch.", "np.", "numpy."}) {
    if (name.starts_with(module)) name.erase(0, module.size());
  }
  if (name == "half" || name == "fp16") return DType::f16;
  if (name == "single" || name == "fp32") return DType::f32;
  if (name == "double" || name == "fp64") return DType::f64;
  constexpr std::size_t longest_shown = 60;
  return parse_dtype(printable(name.substr(0, longest_shown)));
}

void CaseList::add(const Case& product) {
  const auto [place, fresh] = places_.emplace(product.suite + " " + product.name(), cases_.size());
  if (fresh) return cases_.push_back(product);
  Case& first = cases_[place->second];
  if (__builtin_add_overflow(first.count, product.count, &first.count)) {
    refuse("the counts of ", first.name(), " add up to more than 2^63; scale them down");
  }
  if (product.label != first.label) first.label += "+" + product.label;
}

}  // namespace tilemul::cli
