// The layout of quantised weights. It is the same on every device, and users store it.
//
// A block holds 128 of K for 8 columns of B. A matrix is [column / 8][k / 128] blocks, and
// format.hpp says what their codes stand for. Kernels may multiply what lies beyond K by 0, so it
// must stand for finite values: `pack` fills a partial group with such a code. All other padding is
// zero bytes.
//
//   block    | line of column 0 | ... | line of column 7 |     128 codes of 4 bits, or 64 of 8
//            | line of column 0 | ... | line of column 7 |     with 8 bits, the other 64
//            | high bits of column 0 | ... | of column 7 |     with 5 or 6 bits, all but the low 4
//
// In int4 and int8, the fields follow as pairs in the weights' type:
//
//            | scale, zero of column 0 | ... | of column 7 |   for each group
//
// In a compact format, each field that it has follows in turn, and the end is padded to 16 bytes:
//
//            | every group's of column 0 | ... | of column 7 |
//
// A line is 16 words of 32 bits, ordered so that the four lanes t that hold a row of a tensor
// core's fragment each read 16 adjacent bytes, and find each pair of neighbours 16 bits apart:
//
//   4 bits   word 4t + j, nibble i + 4h   holds k = 32j + 8i + 2t + h
//   8 bits   word 4t + j, byte 2i + h     holds k = 16j + 8i + 2t + h
//
// The high bits of nibble p of word 4t + j are where one shift aligns those of the whole word:
//
//   5 bits   word t, bit 4p + j
//   6 bits   word 2t + j / 2, from bit 4p + 2 (j % 2)
#pragma once

#include <cstdint>

#include "core/arithmetic.hpp"
#include "core/format.hpp"

namespace tilemul {

// With int8 activations, this many neighbours in a row of A share a scale.
inline constexpr int activation_group = 32;

struct QuantizedBlock {
  static constexpr int k = 128;
  static constexpr int n = 8;
  static constexpr int line_bytes = 64;

  OperandFormat format;

  constexpr int low_bits() const { return format.bits() == 8 ? 8 : 4; }  // Those in the lines.
  constexpr int high_bits() const { return format.bits() - low_bits(); }
  constexpr int code_bytes() const { return n * k * format.bits() / 8; }
  constexpr int groups() const { return k / format.group; }

  // How many of a field a column has, and the size of one.
  constexpr int count(field::Index f) const { return f < field::super_scale ? groups() : 1; }
  constexpr int number_bytes(field::Index f) const {
    const Number type = format.code_format().fields[f];
    if (type == Number::operand) return size_of(format.dtype);
    return type == Number::none ? 0 : type == Number::f32 ? 4 : type >= Number::f16 ? 2 : 1;
  }

  // Where a compact format's field starts, or for `field::count` where the last one ends.
  constexpr int field_start(field::Index end) const {
    int start = code_bytes();
    for (int f = 0; f < end; ++f)
      start += n * count(field::Index(f)) * number_bytes(field::Index(f));
    return start;
  }
  constexpr int bytes() const { return (field_start(field::count) + 15) / 16 * 16; }

  // From the blocks of 8 columns to those of the next 8.
  constexpr std::int64_t panel_bytes(std::int64_t rows) const {
    return ceil_div(rows, k) * bytes();
  }
  constexpr std::int64_t matrix_bytes(std::int64_t rows, std::int64_t cols) const {
    return ceil_div(cols, n) * panel_bytes(rows);
  }

  // Within a block: the lowest bit of a code, that of its high bits, and a field's first byte.
  constexpr int code_bit(int row, int col) const {
    const int per_line = 8 * line_bytes / low_bits();
    const int line = row / per_line * n + col;
    const int t = row % 8 / 2;
    const int h = row % 2;
    const int j = row % per_line / (per_line / 4);
    const int i = row % (per_line / 4) / 8;
    const int place = low_bits() == 4 ? i + 4 * h : 2 * i + h;
    return 8 * line_bytes * line + 32 * (4 * t + j) + low_bits() * place;
  }
  constexpr int high_bit(int row, int col) const {
    const int low = code_bit(row, 0);
    const int column = low / 32 * high_bits();  // Of the 4 bits that each nibble has in a word.
    return 8 * line_bytes * n + col * k * high_bits() + column / 4 * 32 + low % 32 + column % 4;
  }
  constexpr int field_byte(field::Index f, int group, int col) const {
    if (format.is_compact()) return field_start(f) + (col * count(f) + group) * number_bytes(f);
    return code_bytes() + ((group * n + col) * 2 + f) * number_bytes(f);
  }
};

}  // namespace tilemul
