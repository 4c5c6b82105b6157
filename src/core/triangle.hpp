// The part of a matrix on and below, or on and above, a diagonal.
#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

namespace tilemul {

struct Triangle {
  enum Side : std::int16_t { whole, lower, upper };

  Side side = whole;
  std::int16_t parts = 1;     // The columns of one element: 2 in a complex matrix, seen as real.
  std::int64_t diagonal = 0;  // The column in which the first row's diagonal element begins.

  explicit operator bool() const { return side != whole; }

  // A row's columns, within the first n.
  std::int64_t begin(std::int64_t row, std::int64_t n) const {
    return side == upper ? std::clamp<std::int64_t>(row * parts + diagonal, 0, n) : 0;
  }
  std::int64_t end(std::int64_t row, std::int64_t n) const {
    return side == lower ? std::clamp<std::int64_t>((row + 1) * parts + diagonal, 0, n) : n;
  }

  // As it lies in the block that begins at this row and column.
  Triangle from(std::int64_t row, std::int64_t col) const {
    return {side, parts, side == whole ? 0 : diagonal + row * parts - col};
  }

  // For elements of one column.
  Triangle transposed() const {
    return {side == whole ? whole : side == lower ? upper : lower, parts, -diagonal};
  }

  friend auto operator<=>(const Triangle&, const Triangle&) = default;
};

}  // namespace tilemul
