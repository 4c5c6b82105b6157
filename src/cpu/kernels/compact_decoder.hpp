// Decodes B in any of the compact formats of core/format.hpp, by following the format's row.
#pragma once

#include "cpu/kernels/compact_fields.hpp"
#include "cpu/kernels/quantized_decoder.hpp"

namespace tilemul::cpu {

// A column of a quantised block is decoded as 8 places of 16 values each. These are the ways to
// share its codes among them, for word 4t + j of a line.
enum class CodeOrder {
  nibbles,  // A place is one nibble of every word.
  bytes,    // A place is one byte of every word of a line.
  runs,     // A place is the even or the odd nibbles of the words j, and so lies in one run of 32.
  memory,   // A place is 16 adjacent bytes.
};

// The k of each decoded value.
struct DecodedRows {
  std::uint8_t k[QuantizedBlock::k];
};

template <CodeOrder order>
inline constexpr DecodedRows decoded_rows = [] {
  constexpr bool wide = order == CodeOrder::bytes || order == CodeOrder::memory;
  DecodedRows all{};
  for (int k = 0; k < QuantizedBlock::k; ++k) {
    const int bit =
        QuantizedBlock{{.codes = wide ? Codes::int8 : Codes::int4}}.code_bit(k, 0) % 512;
    const int word = bit / 32;
    const int nibble = bit % 32 / 4;
    all.k[order == CodeOrder::nibbles ? 16 * nibble + word
          : order == CodeOrder::bytes ? k / 64 * 64 + nibble / 2 * 16 + word
          : order == CodeOrder::runs  ? word % 4 * 32 + nibble % 2 * 16 + word / 4 * 4 + nibble / 2
                                      : k / 64 * 64 + bit / 8] = k;
  }
  return all;
}();

// To nearest even. Unless it is `careful`, a bf16 must be normal and below 2^111.
template <class Isa, class Element, bool careful, class Vector>
TILEMUL_INLINE Vector round_weights(Vector weights) {
  using S = Simd<Isa, float>;
  using Bits = typename Simd<Isa, std::uint32_t>::Vector;
  const auto bits = reinterpret_cast<Bits>(weights);
  if constexpr (std::is_same_v<Element, float>) {
    return weights;
  } else if constexpr (std::is_same_v<Element, Float16>) {
    // Adding 1.5 times the power of two whose last place is that of the f16 rounds a weight, and
    // the addend then comes off exactly.
    const Bits least_normal = Bits{} + ((127U - 14) << 23);
    const Bits exponent = bits & 0x7f800000;
    const auto power = reinterpret_cast<Vector>(exponent > least_normal ? exponent : least_normal);
    const Vector shift = S::broadcast(0x1.8p13F);
    return S::multiply_add(power, -shift, S::multiply_add(power, shift, weights));
  } else if constexpr (careful) {
    return reinterpret_cast<Vector>((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000);
  } else {
    // The last place of 2^16 w is that of a bf16, so w - 2^16 w rounds w. A difference that falls
    // into the binade below has a w so near a power of two that it still becomes that. A sum could
    // reach the binade above, and would then round too coarsely.
    return S::multiply_add(weights, S::broadcast(0x1p16F), weights * (1 - 0x1p16F));
  }
}

using DecodedColumn = float[QuantizedBlock::k];
using BlockDecoder = void (*)(const std::byte* block, int group, DecodedColumn* columns);

// Decodes the columns of one quantised block at a time, and rounds them to `Element`. Unless it is
// `careful`, it takes short cuts that are wrong if `met_extreme_scales`.
template <class Isa, class Element, Codes codes, bool careful = false>
class CompactDecoder {
  using Fields = CompactFields<Isa, codes>;
  static constexpr CodeFormat format = Fields::format;

  // Every weight is then a multiple of 2^-24, and is below 2^32.
  static constexpr bool has_f16_range = format.fields[field::scale] == Number::f16 ||
                                        format.fields[field::super_scale] == Number::f16;

  // Two bits under a power of two are always a bf16.
  static constexpr bool is_bf16 = std::is_same_v<Element, BFloat16>;
  static constexpr bool rounds =
      !std::is_same_v<Element, float> && !(is_bf16 && format.fields[field::scale] == Number::e8m0);

 public:
  using S = Simd<Isa, float>;
  using Words = Simd<Isa, std::uint32_t>;
  using Vector = typename S::Vector;
  using Bits = typename Words::Vector;

  static constexpr int places = 8;
  static constexpr int place_values = 16;
  static constexpr bool looks_up_bytes =
      S::lanes == 8 && format.bits == 4 && format.levels != Levels::integers;
  static constexpr CodeOrder order = format.levels == Levels::e4m3 ? CodeOrder::memory
                                     : format.bits == 8            ? CodeOrder::bytes
                                     : looks_up_bytes || (S::lanes == 16 && format.bits <= 5)
                                         ? CodeOrder::runs
                                         : CodeOrder::nibbles;
  static constexpr bool has_short_cuts =
      !careful && (order == CodeOrder::memory || (is_bf16 && rounds && !has_f16_range));

  // Where level times scale needs no rounding, scaling a sum instead changes no weight. So it is
  // with a power of two, and in f32 with an integer and a scale of 16 bits.
  static constexpr bool may_scale_last =
      !rounds && (looks_up_bytes ? format.fields[field::scale] == Number::e8m0
                                 : order != CodeOrder::runs && format.levels == Levels::integers &&
                                       format.fields[field::scale] != Number::f32 &&
                                       !format.has(field::offset));

  // Groups of 16 need more registers, so one row's kernel takes them only as a format's one group.
  static constexpr int least_group_of_one_row = format.most_group > 16 ? 32 : 16;

  TILEMUL_INLINE explicit CompactDecoder(int group) : fields_(group) {
    // Word 4t + j lies in quarter j of its line.
    for (int half = 0; half < 2; ++half) {
      const Bits j = lane() % 4;
      const Bits k = format.bits == 8 ? 64 * half + 16 * j : 32 * j + 16 * half;
      groups_[half] = k * (1 << log2_groups()) / QuantizedBlock::k;
    }
  }

  // Widens the block's fields.
  TILEMUL_INLINE void open(const std::byte* block) {
    block_ = block;
    fields_.template widen<field::scale>(
        block, [&](int first, Vector scales) __attribute__((always_inline)) {
          S::store(reinterpret_cast<std::byte*>(scales_ + first), scales);
          if constexpr (has_short_cuts) {
            const Bits sizes = reinterpret_cast<Bits>(scales) & 0x7fffffff;
            const Bits less_one = sizes - 1;
            largest_ = sizes > largest_ ? sizes : largest_;
            least_less_one_ = less_one < least_less_one_ ? less_one : least_less_one_;
          }
        });
    if constexpr (has<shift>) {
      fields_.template widen<shift>(
          block, [&](int first, Vector shifts) __attribute__((always_inline)) {
            S::store(reinterpret_cast<std::byte*>(shifts_ + first), shifts);
          });
    }
  }

  // Whether a scale other than 0 lay outside 2^-100 to 2^100, in any block since the last call.
  TILEMUL_INLINE bool met_extreme_scales() {
    const auto extreme = (largest_ >= (127U + 100) << 23) | (least_less_one_ < (127U - 100) << 23);
    largest_ = Bits{};
    least_less_one_ = ~Bits{};
    int any = 0;
    for (int i = 0; i < S::lanes; ++i) any |= extreme[i];
    return any != 0;
  }

  // Calls `use(place, weights)` with a vector of each place of a column, from value `first` of the
  // place on. For `one_row`, if it `may_scale_last`, the weights lack their part's `scale`.
  template <bool one_row = false>
  TILEMUL_INLINE void decode(int col, int first, const auto& use) const {
    const std::byte* line = block_ + col * QuantizedBlock::line_bytes;
    if constexpr (looks_up_bytes) {
      decode_code_book<one_row>(line + 4 * first, col, use);
    } else if constexpr (order == CodeOrder::runs && high_bits != 0) {
      decode_runs_of_5_bits(line, col, use);
    } else if constexpr (order == CodeOrder::runs) {
      decode_runs(line, col, use);
    } else if constexpr (order == CodeOrder::memory) {
      decode_e4m3(line + first, col, use);
    } else {
      decode_words<one_row>(line + 4 * first, col, first, use);
    }
  }

  // The places of a part share each lane's scale.
  static constexpr int part_count = looks_up_bytes ? 4 : 2;
  TILEMUL_INLINE static constexpr int part_of(int place) {
    return looks_up_bytes ? place / 2 : format.bits == 8 ? place / 4 : place % 4 / 2;
  }
  TILEMUL_INLINE Vector scale(int col, int part) const {
    if constexpr (looks_up_bytes) {
      const float* scales = scales_ + (col << log2_groups());
      return log2_groups() == 3 ? repeat_two(scales + 2 * part)
                                : S::broadcast(scales[part << log2_groups() >> 2]);
    }
    return of_lanes(scales_, col, part % lane_groups<true>);
  }

  // A `BlockDecoder`.
  static void decode_block(const std::byte* block, int group, DecodedColumn* columns) {
    CompactDecoder decoder(group);
    decoder.open(block);
    for (int i = 0; i < QuantizedBlock::n * place_values; i += S::lanes) {
      float* to = &columns[i / place_values][i % place_values];
      const auto store = [&](int place, Vector weights) __attribute__((always_inline)) {
        S::store(reinterpret_cast<std::byte*>(to + place * place_values), weights);
      };
      decoder.decode(i / place_values, i % place_values, store);
    }
  }

 private:
  using Bytes = typename VectorOf<std::int8_t, sizeof(Bits)>::Type;

  template <field::Index f>
  static constexpr bool has = Fields::template has<f>;
  static constexpr field::Index shift = Fields::shift;
  // A lane's places lie in two groups if those are shorter than a word's run. With 8 bits they can.
  template <bool one_row>
  static constexpr int lane_groups = 1 + (format.bits == 8 || (one_row ? least_group_of_one_row
                                                                       : format.least_group) == 16);
  static constexpr int high_bits = QuantizedBlock{{.codes = codes}}.high_bits();
  static constexpr int line_stride = QuantizedBlock::n * QuantizedBlock::line_bytes;

  TILEMUL_INLINE int log2_groups() const { return fields_.log2_groups(); }
  TILEMUL_INLINE static Bits lane() { return Words::lane_numbers(); }

  // `units` is level - zero.
  TILEMUL_INLINE static Vector weight(Vector units, Vector scale, Vector offset) {
    if constexpr (rounds && has_f16_range && !has<field::offset>) {
      // The product has at most 23 bits, so adding it to a shifted copy rounds it to nearest even.
      constexpr float factor = is_bf16 ? 0x1p16F : 0x1p13F;
      if constexpr (order == CodeOrder::runs && !has<field::zero>)  // The units are constants.
        return S::multiply_add(units * -factor, scale, units * (factor + 1) * scale);
      const Vector copy = units * (scale * factor);
      return S::multiply_add(units, scale, copy) - copy;
    } else {
      const Vector exact =
          has<field::offset> ? S::multiply_add(units, scale, offset) : units * scale;
      return rounds ? round_weights<Isa, Element, careful>(exact) : exact;
    }
  }

  // A vector holds the weight of every code of a group, so a permutation decodes.
  TILEMUL_INLINE void decode_runs(const std::byte* line, int col, const auto& use) const {
    const Vector levels = format.levels == Levels::integers ? Words::to_real(lane() - format.bias)
                                                            : code_book(lane());
    Bits runs[4];
    split_into_runs(Words::load(line), runs);
    const float* scales = scales_ + (col << log2_groups());
    const float* shifts = shifts_ + (col << log2_groups());
    const auto weigh = [&](Vector level, Vector scale, Vector by) __attribute__((always_inline)) {
      return weight(has<field::zero> ? level - by : level, scale, by);
    };
    if (log2_groups() == 3) {  // Neighbouring lanes are in different groups of 16.
      TILEMUL_UNROLL for (int place = 0; place < places; ++place) {
        use(place, weigh(Isa::look_up(levels, runs[place / 2] >> place % 2 * 4),
                         repeat_two(scales + (place & -2)),
                         has<shift> ? repeat_two(shifts + (place & -2)) : Vector{}));
      }
      return;
    }
    Vector table{};
    TILEMUL_UNROLL for (int run = 0; run < 4; ++run) {
      if (run == 0 || log2_groups() >= (run == 2 ? 1 : 2))
        table =
            weigh(levels, S::broadcast(*scales++), has<shift> ? S::broadcast(*shifts++) : Vector{});
      use(2 * run, Isa::look_up(table, runs[run]));
      use(2 * run + 1, Isa::look_up(table, runs[run] >> 4));
    }
  }

  // The same with a table of two vectors.
  TILEMUL_INLINE void decode_runs_of_5_bits(const std::byte* line, int col, const auto& use) const {
    static_assert(format.least_group == 32 && format.most_group == 32);
    Bits parts[2];
    load_codes(line, col, 0, parts);
    Bits runs[2][4];
    TILEMUL_UNROLL for (int odd = 0; odd < 2; ++odd) split_into_runs(parts[odd], runs[odd]);
    TILEMUL_UNROLL for (int run = 0; run < 4; ++run) {
      const Vector scale = S::broadcast(scales_[4 * col + run]);
      const Vector offset = has<shift> ? S::broadcast(shifts_[4 * col + run]) : Vector{};
      const Vector table[]{weight(Words::to_real(lane() - format.bias), scale, offset),
                           weight(Words::to_real(lane() + 16 - format.bias), scale, offset)};
      TILEMUL_UNROLL for (int odd = 0; odd < 2; ++odd)
          use(2 * run + odd, Isa::look_up(table, runs[odd][run]));
    }
  }

  // Byte b of each level's f32.
  struct LevelBytes {
    std::uint8_t of[4][16];
  };
  static constexpr LevelBytes level_bytes = [] {
    LevelBytes all{};
    for (int i = 0; i < 4 * 16; ++i) {
      const float level = (format.levels == Levels::nf4 ? nf4_levels : e2m1_levels)[i % 16];
      all.of[i / 16][i % 16] = __builtin_bit_cast(std::uint32_t, level) >> 8 * (i / 16) & 255;
    }
    return all;
  }();

  // A vector is too short for a code book, but holds one byte of each level. Those are looked up
  // for 32 codes at once, and then interleaved.
  template <bool one_row>
  TILEMUL_INLINE void decode_code_book(const std::byte* from, int col, const auto& use) const {
    constexpr auto all = std::make_integer_sequence<int, sizeof(Bits)>{};
    Vector scales[part_count];
    TILEMUL_UNROLL for (int run = 0; run < part_count; ++run) scales[run] = scale(col, run);
    TILEMUL_UNROLL for (int odd = 0; odd < 2; ++odd) {
      const auto nibbles = reinterpret_cast<Bytes>(Words::load(from) >> 4 * odd & 0x0f0f0f0f);
      Bytes bytes[4]{};
      TILEMUL_UNROLL for (int b = format.levels == Levels::e2m1 ? 2 : 0; b < 4; ++b) {
        bytes[b] = Isa::look_up_bytes(level_bytes.of[b], nibbles);
      }
      const Bytes low[]{zip<1, 0>(bytes[0], bytes[1], all), zip<1, 1>(bytes[0], bytes[1], all)};
      const Bytes high[]{zip<1, 0>(bytes[2], bytes[3], all), zip<1, 1>(bytes[2], bytes[3], all)};
      TILEMUL_UNROLL for (int run = 0; run < 4; ++run) {
        const Bytes level = run % 2 == 0 ? zip<2, 0>(low[run / 2], high[run / 2], all)
                                         : zip<2, 1>(low[run / 2], high[run / 2], all);
        const auto units = reinterpret_cast<Vector>(level);
        use(2 * run + odd,
            one_row && may_scale_last ? units : weight(units, scales[run], Vector{}));
      }
    }
  }

  // In each 16 bytes, the lower or upper halves of both, which take turns by `width` bytes.
  template <int width, int upper, int... i>
  TILEMUL_INLINE static Bytes zip(Bytes x, Bytes y, std::integer_sequence<int, i...> /*all*/) {
    return __builtin_shufflevector(x, y,
                                   (i / width % 2 * int{sizeof x} + i / 16 * 16 + 8 * upper +
                                    i % 16 / (2 * width) * width + i % width)...);
  }

  TILEMUL_INLINE static void split_into_runs(Bits words, Bits (&runs)[4]) {
    constexpr auto bytes = std::make_integer_sequence<int, sizeof(Bits)>{};
    runs[0] = bytes_of_run<0>(words, bytes);
    runs[1] = bytes_of_run<1>(words, bytes);
    runs[2] = bytes_of_run<2>(words, bytes);
    runs[3] = bytes_of_run<3>(words, bytes);
  }

  // Lane 4t + b gets byte b of word 4t + run.
  template <int run, int... byte>
  TILEMUL_INLINE static Bits bytes_of_run(Bits words, std::integer_sequence<int, byte...> /*all*/) {
    const auto bytes = reinterpret_cast<Bytes>(words);
    return reinterpret_cast<Bits>(
        __builtin_shufflevector(bytes, bytes, (byte / 16 * 16 + 4 * run + byte % 16 / 4)...));
  }

  TILEMUL_INLINE static Vector repeat_two(const float* from) {
    return reinterpret_cast<Vector>(
        Simd<Isa, double>::broadcast(reinterpret_cast<const std::byte*>(from)));
  }

  // By way of f16, as `Simd::load`, but no code is a NaN and the scale makes up the factor of 256.
  TILEMUL_INLINE void decode_e4m3(const std::byte* from, int col, const auto& use) const {
    static_assert(format.least_group == QuantizedBlock::k);
    using Halves = typename VectorOf<std::uint16_t, S::lanes>::Type;
    const Vector scale = S::broadcast(scales_[col] * (careful ? 1 : 256));
    TILEMUL_UNROLL for (int place = 0; place < places; ++place) {
      const auto halves = reinterpret_cast<Halves>(Isa::template load_bytes<S::lanes, 2>(
          from + place / 4 * line_stride + place % 4 * place_values, S::lanes));
      const Vector level = Isa::widen_f16(halves << 7 & 0xbfff);
      use(place, weight(careful ? level * 256 : level, scale, Vector{}));
    }
  }

  // Each lane decodes its own word, with its own scale.
  template <bool one_row>
  TILEMUL_INLINE void decode_words(const std::byte* from, int col, int word,
                                   const auto& use) const {
    Vector scales[2];
    Vector shifts[2]{};
    TILEMUL_UNROLL for (int half = 0; half < lane_groups<one_row>; ++half) {
      scales[half] = of_lanes(scales_, col, half);
      if constexpr (has<shift>) shifts[half] = of_lanes(shifts_, col, half);
    }
    Bits parts[2];
    load_codes(from, col, word, parts);
    const Bits exponents = Decoder<Isa, float, Codes::int4>::exponents();
    TILEMUL_UNROLL for (int place = 0; place < places; ++place) {
      const int half = part_of(place) % lane_groups<one_row>;
      const Bits part = parts[format.bits == 8 ? place / 4 : format.bits == 4 ? 0 : place % 2];
      const int bit = format.bits == 4 ? 4 * place : 8 * (format.bits == 8 ? place % 4 : place / 2);
      // As in `QuantizedDotKernel`, loading the upper half of each word beats shifting it.
      const Bits half_words =
          high_bits != 0 || bit < 16
              ? part >> (bit & 16)
              : Words::load(from + (format.bits == 8 ? place / 4 : 0) * line_stride + 2);
      const Vector units = format.levels == Levels::integers
                               ? centered(half_words | exponents, bit % 16, shifts[half])
                               : code_book(part >> bit);
      use(place, one_row && may_scale_last ? units : weight(units, scales[half], shifts[half]));
    }
  }

  // Codes of 4 bits stay in their nibbles. Wider ones fill the bytes of two words: the two lines
  // of 8 bits, or else the even and the odd nibbles with their high bits.
  TILEMUL_INLINE void load_codes(const std::byte* from, int col, int word, Bits (&parts)[2]) const {
    parts[0] = Words::load(from);
    parts[1] = Words::load(format.bits == 8 ? from + line_stride : from);
    if constexpr (high_bits != 0) {
      constexpr int sharing = 4 / high_bits;  // The words whose high bits are in one.
      constexpr std::uint32_t mask = ((1U << high_bits) - 1) * 0x10101010;
      // The fields follow, so a whole vector can be loaded.
      const Bits held = Words::load(block_ + line_stride + (col * place_values + word) * high_bits);
      const Bits high = spread<sharing>(held, std::make_integer_sequence<int, S::lanes>{}) >>
                        lane() % sharing * high_bits;
      parts[1] = (parts[0] >> 4 & 0x0f0f0f0f) | (high & mask);
      parts[0] = (parts[0] & 0x0f0f0f0f) | (high << 4 & mask);
    }
  }

  template <int copies, int... lanes>
  TILEMUL_INLINE static Bits spread(Bits x, std::integer_sequence<int, lanes...> /*all*/) {
    return __builtin_shufflevector(x, x, (lanes / copies)...);
  }

  // As `Decoder::centered`, for the code at that bit.
  TILEMUL_INLINE static Vector centered(Bits half_words, int bit, Vector zero) {
    const auto power = static_cast<float>(1 << (23 - bit));
    const std::uint32_t mask = __builtin_bit_cast(std::uint32_t, power) | ((1U << format.bits) - 1)
                                                                              << bit;
    const auto biased = reinterpret_cast<Vector>(half_words & mask);
    return has<field::zero> ? biased - (zero + power) : biased - (power + format.bias);
  }

  // The level of each lane's lowest 4 bits.
  TILEMUL_INLINE static Vector code_book(Bits index) {
    return Fields::template look_up<16>(format.levels == Levels::nf4 ? nf4_levels : e2m1_levels,
                                        index);
  }

  // The number of each lane's group.
  TILEMUL_INLINE Vector of_lanes(const float* numbers, int col, int half) const {
    const int first = col << log2_groups();
    if constexpr (format.most_group == 32) {
      const Vector four = Isa::repeat_four(numbers + first);
      if (format.bits != 8) return four;
      return half == 0 ? S::template within_quads<0, 0, 1, 1>(four, four)
                       : S::template within_quads<2, 2, 3, 3>(four, four);  // NOLINT
    }
    if (log2_groups() == 0) return S::broadcast(numbers[col]);
    return Fields::pick(numbers, first, groups_[half]);
  }

  alignas(Vector) typename Fields::Numbers scales_;
  alignas(Vector) typename Fields::Numbers shifts_;
  Bits groups_[2];  // Each lane's, for each half of the places.
  Bits largest_{};  // Of the scales' bits. A scale of 0 wraps round, and so is never the least.
  Bits least_less_one_ = ~Bits{};
  const std::byte* block_ = nullptr;
  Fields fields_;
};

}  // namespace tilemul::cpu
