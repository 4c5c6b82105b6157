// Which lane, register and bits hold each element of an operand.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tilemul::mma {

// A row or column number is split into digits, lowest first. Each digit moves the element either
// across lanes, or along the items that one lane packs into its registers.
struct Digit {
  int size = 1;
  int lane_step = 0;
  int item_step = 0;
};

constexpr Digit across_lanes(int size, int step) { return {size, step, 0}; }
constexpr Digit along_items(int size, int step) { return {size, 0, step}; }

// A field that passes the end of its 32-bit register continues in the low bits of the next.
struct Place {
  int lane = 0;
  int reg = 0;
  int bit = 0;
  friend constexpr bool operator==(const Place&, const Place&) = default;
};

// The steps of the digit `product` separate the independent products of one instruction, and those
// of `copy` the lanes that must hold equal values.
struct Layout {
  std::vector<Digit> row;
  std::vector<Digit> col;
  int bits = 0;          // Of an element.
  int item_bits = bits;  // From one item to the next.
  int first_bit = 0;
  Digit product{};
  Digit copy{};

  int rows() const;
  int cols() const;
  int lanes() const;
  int registers() const;  // Per lane.
  int words() const { return lanes() * registers(); }

  Place place(int row_index, int col_index, int product_index = 0) const;
  Layout transposed() const;

  // Such as "lane = 4*row + col/2, item = col%2".
  std::string formula() const;
};

// Moves elements between registers [lane][register] and matrices [product][row][col].
class Packing {
 public:
  explicit Packing(const Layout& layout) : Packing(layout, layout.registers()) {}

  // For lanes that are `lane_words` apart.
  Packing(const Layout& layout, int lane_words);

  std::size_t size() const { return bit_offsets_.size(); }
  std::uint64_t read(std::span<const std::uint32_t> registers, std::size_t element) const;

  // Writes every copy, and leaves all other bits.
  void write(std::span<std::uint32_t> registers, std::size_t element, std::uint64_t value) const;

 private:
  std::vector<int> bit_offsets_;
  int bits_;
  int copies_;
  int copy_words_;
};

}  // namespace tilemul::mma
