// Shapes as they are typed on the command line, with a number or a range for each side.
#include <algorithm>
#include <limits>

#include "cases/sources.hpp"
#include "strings.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using Sizes = std::vector<int64_t>;

constexpr std::size_t most_shapes = 10000;

// Of N, FIRST:LAST or FIRST:LAST:STEP. Empty for any other text.
Sizes sizes_of(const std::string& side) {
  Sizes numbers = parse_sizes(side, ':', std::numeric_limits<int64_t>::max());
  if (numbers.size() < 2) return numbers;
  const int64_t last = numbers[1];
  if (numbers.size() > 3 || last < numbers[0]) {
    refuse(quote(side), " is not a range; use FIRST:LAST, which doubles, or FIRST:LAST:STEP, ",
           "with the smaller end first");
  }
  Sizes sizes{numbers[0]};
  while (sizes.size() <= most_shapes) {
    const int64_t step = numbers.size() == 3 ? numbers[2] : sizes.back();
    if (step > last - sizes.back()) break;
    sizes.push_back(sizes.back() + step);
  }
  return sizes;
}

}  // namespace

std::vector<Case> parse_shapes(const std::string& text, DType dtype) {
  std::vector<Sizes> sides;
  for (const std::string& side : split(replace_all(lower_case(text), "×", "x"), 'x'))
    sides.push_back(sizes_of(side));
  if (sides.size() == 1 && text.find(':') != std::string::npos)
    sides = {sides[0], sides[0], sides[0]};
  if (sides.size() == 3) sides.insert(sides.begin(), Sizes{1});
  if (sides.size() != 4 || std::ranges::any_of(sides, &Sizes::empty)) {
    refuse(quote(text), " is neither a suite nor a shape; use MxNxK or BxMxNxK with sides from 1 ",
           "or ranges such as 64:4096, or one of ", join(suite_names(), ", "));
  }

  // Equal ranges move together, and the first range moves fastest.
  std::vector<std::size_t> periods;  // The shapes for which a side keeps its size.
  std::size_t count = 1;
  for (auto side = sides.begin(); side != sides.end(); ++side) {
    const auto first = std::find(sides.begin(), side, *side);
    periods.push_back(first == side ? count : periods[first - sides.begin()]);
    if (first == side) count *= side->size();
  }
  if (count > most_shapes)
    refuse(quote(text), " has more than ", most_shapes, " shapes; use larger steps");
  std::vector<Case> cases;
  for (std::size_t i = 0; i < count; ++i) {
    const auto size = [&](int side) { return sides[side][i / periods[side] % sides[side].size()]; };
    cases.push_back({"shapes", dtype, "", size(1), size(2), size(3), size(0)});
  }
  return cases;
}

}  // namespace tilemul::cli
