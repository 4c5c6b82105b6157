// Quantises rows of A to int8, in the order that codes.hpp decodes B in.
#pragma once

#include "cpu/kernels/int8/form.hpp"
#include "cpu/kernels/pack.hpp"

namespace tilemul::cpu {

template <class Isa>
class Int8Packer {
 public:
  // As `Packer` for A, but a line is whole `PackedInt8Block`s. `widen` packs A's type into f32.
  template <Int8Form form>
  [[gnu::noinline]] static void run(const Packing& p, PackKernel widen) {
    constexpr int stretch = 8 * QuantizedBlock::k;
    alignas(Vector) float values[stretch];
    for (int64_t row = 0; row < p.rows; ++row) {
      auto* to = reinterpret_cast<PackedInt8Block<form.planes>*>(p.to + row * p.line_stride);
      for (int64_t k = 0; k < p.k; k += stretch) {
        const int count = S::fit(p.k - k, stretch);
        std::byte* from = p.from.data + row * p.from.row_stride + k * p.from.col_stride;
        widen({{from, 0, p.from.col_stride}, 1, count, reinterpret_cast<std::byte*>(values), 0});
        __builtin_memset(values + count, 0, (-count & (QuantizedBlock::k - 1)) * sizeof(float));
        for (int first = 0; first < count; first += QuantizedBlock::k)
          quantize<form>(values + first, *to++);
      }
    }
  }

 private:
  using S = Simd<Isa, float>;
  using Words = Simd<Isa, std::uint32_t>;
  using Vector = typename S::Vector;
  using Bits = typename Words::Vector;
  using Signed = typename VectorOf<std::int32_t, S::lanes>::Type;
  using Quad = typename VectorOf<std::int32_t, Int8Block::groups>::Type;
  using WordQuad = typename VectorOf<std::uint32_t, Int8Block::groups>::Type;
  using FloatQuad = typename VectorOf<float, Int8Block::groups>::Type;

  static constexpr int vectors = activation_group / S::lanes;
  static constexpr int quads = S::lanes / 4;

  // After a transpose each lane holds one group's elements, so nothing is reduced across lanes.
  template <Int8Form form>
  TILEMUL_INLINE static void quantize(const float* values, PackedInt8Block<form.planes>& to) {
    Vector elements[vectors][4];
    Signed sizes{};  // As integers, so that a NaN is the largest.
    TILEMUL_UNROLL for (int v = 0; v < vectors; ++v) {
      TILEMUL_UNROLL for (int g = 0; g < 4; ++g) {
        const float* first = values + g * activation_group + v * S::lanes;
        elements[v][g] = S::load(reinterpret_cast<const std::byte*>(first));
      }
      S::transpose(elements[v]);
      TILEMUL_UNROLL for (const Vector& each : elements[v]) {
        sizes = larger(sizes, reinterpret_cast<Signed>(each) & 0x7fffffff);
      }
    }
    const FloatQuad size = largest_of_quads(sizes);
    // An infinity makes the scale a NaN too, whatever becomes of the codes.
    const FloatQuad scales = size / float{Int8Block::largest} + size * 0.0F;
    __builtin_memcpy(to.scales, &scales, sizeof scales);
    const FloatQuad inverses = float{Int8Block::largest} / size;
    const Vector inverse = Isa::repeat_four(reinterpret_cast<const float*>(&inverses));

    WordQuad codes[vectors][4][quads];
    TILEMUL_UNROLL for (int v = 0; v < vectors; ++v) {
      TILEMUL_UNROLL for (int e = 0; e < 4; ++e) {
        const Signed rounded = round(elements[v][e] * inverse);
        __builtin_memcpy(codes[v][e], &rounded, sizeof rounded);
      }
    }
    store_codes<form>(codes, to);
  }

  template <Int8Form form>
  TILEMUL_INLINE static void store_codes(const WordQuad (&codes)[vectors][4][quads],
                                         PackedInt8Block<form.planes>& to) {
    WordQuad sums[2]{};  // A NaN's code is arbitrary, so these may wrap.
    TILEMUL_UNROLL for (int step = 0; step < Int8Block::steps; ++step) {
      WordQuad words[form.planes]{};
      TILEMUL_UNROLL for (int byte = 0; byte < 4; ++byte) {
        const int k = element_of(form.order, step, byte);
        const WordQuad code = codes[k / S::lanes][k % 4][k % S::lanes / 4];
        if constexpr (form.has_sub_scales) {
          // A word has both halves' sums. An excess of 128 keeps one from borrowing from the other.
          static_assert(2 * form.chain == Int8Block::steps);
          sums[step / form.chain] += (code + 128) << 16 * (byte / 2);
        } else {
          sums[step / 4 % form.halves] += code;
        }
        if constexpr (form.planes == 2) {
          const WordQuad high = (code + 8) >> 4;
          words[0] |= ((code - (high << 4)) & 255) << 8 * byte;
          words[1] |= (high & 255) << 8 * byte;
        } else {
          words[0] |= (code & 255) << 8 * byte;
        }
      }
      TILEMUL_UNROLL for (int plane = 0; plane < form.planes; ++plane) {
        __builtin_memcpy(to.codes[plane][step], &words[plane], sizeof(WordQuad));
      }
    }
    if constexpr (form.has_sub_scales) {
      using Pairs = typename VectorOf<std::uint16_t, 2 * Int8Block::groups>::Type;
      constexpr std::uint16_t excess = 2 * form.chain * 128;
      constexpr std::uint16_t bias = form.bias;
      TILEMUL_UNROLL for (int chain = 0; chain < 2; ++chain) {
        const Pairs first = (excess - reinterpret_cast<Pairs>(sums[chain])) * bias;
        __builtin_memcpy(to.first_partials[chain], &first, sizeof first);
      }
    } else {
      TILEMUL_UNROLL for (int half = 0; half < form.halves; ++half) {
        const FloatQuad sum =
            __builtin_convertvector(reinterpret_cast<Quad>(sums[half]), FloatQuad);
        __builtin_memcpy(to.sums[half], &sum, sizeof sum);
      }
    }
  }

  TILEMUL_INLINE static constexpr int element_of(ByteOrder order, int step, int byte) {
    const auto at = [](int half, int i, int t, int h) { return 16 * half + 8 * i + 2 * t + h; };
    switch (order) {
      case ByteOrder::nibbles:
        return at(byte % 2, step % 2, step / 2, byte / 2);
      case ByteOrder::split_nibbles:
        return at(step / 4, step % 2, step / 2 % 2 + 2 * (byte % 2), byte / 2);
      case ByteOrder::paired_nibbles:
        return at(byte / 2, step % 2, step / 2, byte % 2);
      case ByteOrder::bytes:
        return at(step % 2, byte / 2, step / 2, byte % 2);
      default:
        return at(step / 4, byte / 2, step % 4, byte % 2);
    }
  }

  template <class Integers>
  TILEMUL_INLINE static Integers larger(Integers x, Integers y) {
    return x > y ? x : y;
  }

  // At least 2^-119, so that a scale and its inverse are both normal numbers.
  TILEMUL_INLINE static FloatQuad largest_of_quads(Signed sizes) {
    Quad parts[quads];
    __builtin_memcpy(parts, &sizes, sizeof sizes);
    Quad largest = Quad{} + ((127 - 119) << 23);
    TILEMUL_UNROLL for (const Quad& part : parts) largest = larger(largest, part);
    return reinterpret_cast<FloatQuad>(largest);
  }

  // Halves go away from zero. By truncation, since rounding upwards could otherwise give 128.
  TILEMUL_INLINE static Signed round(Vector x) {
    const Bits half =
        (reinterpret_cast<Bits>(x) & 0x80000000) | __builtin_bit_cast(std::uint32_t, 0.5F);
    return __builtin_convertvector(x + reinterpret_cast<Vector>(half), Signed);
  }
};

}  // namespace tilemul::cpu
