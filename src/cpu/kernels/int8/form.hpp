// How the kernels for int8 activations lay out A, and what they know of B's format.
#pragma once

#include <cstdint>

#include "core/quantized_block.hpp"

namespace tilemul::cpu {

// The part of a row of A that meets one quantised block of B: four groups of 32.
struct Int8Block {
  static constexpr int groups = QuantizedBlock::k / activation_group;
  static constexpr int steps = activation_group / 4;
  static constexpr int largest = 127;
};

// Every array is made of quads, with a word for each group. With two planes, a code is the first's
// plus 16 times the second's, and both are from -8 to 8.
template <int planes>
struct PackedInt8Block {
  using Quad = std::uint32_t[Int8Block::groups];

  Quad codes[planes][Int8Block::steps];
  float scales[Int8Block::groups];
  union {
    float sums[2][Int8Block::groups];  // Of the codes, for each of `Int8Form::halves`.
    Quad first_partials[2];            // With sub-scales: each chain's sums, times minus the bias.
  };
};

// Which four of a group's elements are the word of a step. B stores a group in four words of 4
// bits, t = 0 to 3, or in as many of 8 bits for each half. The split orders are for groups of 16,
// and give each half of the group its half of the steps.
enum class ByteOrder {
  nibbles,         // Steps 2t and 2t + 1 are the even and the odd nibbles of word t.
  split_nibbles,   // The same, once words t and t + 2 have exchanged bytes, to part the halves.
  paired_nibbles,  // The same, once each word has a pair of bytes for each half.
  bytes,           // Step 2t + half is that word.
  split_bytes,     // Step 4 * half + t is.
};

struct Int8Form {
  ByteOrder order;
  int halves = 1;  // The parts of a group that are summed apart, and then scaled as floats.
  int planes = 1;  // 2 if B's codes are so wide that whole codes of A would overflow a partial sum.
  int chain = 0;   // The steps that partial sums can take without overflow.
  int bias = 0;    // What the integer sums take off each of B's codes.
  bool has_offsets = false;
  bool has_sub_scales = false;  // Integers, which scale each half's partial sum as it is widened.
};

// `Dots` is one of the ways in dots.hpp.
template <class Dots>
consteval Int8Form int8_form(const CodeFormat& format, int group) {
  const bool split = group < activation_group;
  Int8Form form{.order = split ? ByteOrder::split_nibbles : ByteOrder::nibbles,
                .halves = split ? 2 : 1,
                .has_offsets = format.has(field::offset)};
  std::int64_t largest_a = Int8Block::largest;
  std::int64_t largest_b = (1 << format.bits) - 1;
  if (format.bits == 8) {
    form.order = split ? ByteOrder::split_bytes : ByteOrder::bytes;
    if (Dots::signed_codes) form.bias = 128;
    if (Dots::partial_bits == 16) {
      form.planes = 2;
      largest_a = 8;
    }
  } else if (split && format.fields[field::scale] == Number::i8 && Dots::takes_sub_scales) {
    // Partial sums may wrap on their way, as long as they end in range.
    form = {.order = ByteOrder::paired_nibbles, .bias = format.bias, .has_sub_scales = true};
    largest_b = format.bias;
  }
  const std::int64_t step = Dots::partial_bits / 8 * largest_a * largest_b;
  form.chain = Int8Block::steps / form.halves;
  while (form.chain * step >= std::int64_t{1} << (Dots::partial_bits - 1)) form.chain /= 2;
  return form;
}

}  // namespace tilemul::cpu
