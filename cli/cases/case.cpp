#include "cases/case.hpp"

#include <fmt/core.h>

#include <map>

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

std::vector<Case> merge_repeats(const std::vector<Case>& cases) {
  std::vector<Case> merged;
  std::map<std::string, std::size_t> places;
  for (const Case& next : cases) {
    const auto [place, fresh] = places.emplace(next.suite + " " + next.name(), merged.size());
    if (fresh) {
      merged.push_back(next);
      continue;
    }
    Case& first = merged[place->second];
    if (__builtin_add_overflow(first.count, next.count, &first.count)) {
      refuse("the counts of ", first.name(), " add up to more than 2^63; scale them down");
    }
    if (next.label != first.label) first.label += "+" + next.label;
  }
  return merged;
}

}  // namespace tilemul::cli
