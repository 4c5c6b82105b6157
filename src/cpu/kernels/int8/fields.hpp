// Gives each lane of tile.hpp its scale, and its zero or offset, from the fields of any format.
#pragma once

#include "cpu/kernels/compact_fields.hpp"
#include "cpu/kernels/int8/form.hpp"
#include "cpu/kernels/quantized_decoder.hpp"

namespace tilemul::cpu {

// A block's fields for each lane. A B with groups of 16 has them for each half of the steps.
struct alignas(cache_line_bytes) LaneFields {
  using Half = float[QuantizedBlock::n * Int8Block::groups];
  Half scales[2];
  union {
    Half shifts[2];  // Offsets, or negated zeros.
    std::int16_t sub_scales[QuantizedBlock::n * Int8Block::groups][2];  // Of a form that has them.
  };
};

using FieldReader = void (*)(const std::byte* block, const Skinny& args, int blocks,
                             LaneFields* to);

// `FieldReader`s.
template <class Isa>
class LaneFieldReader {
 public:
  // For int4 and int8.
  template <class Element, Codes codes>
  static void read_pairs(const std::byte* block, const Skinny& args, int blocks, LaneFields* to) {
    using D = Decoder<Isa, Element, codes>;
    const int group = args.group;
    for (const LaneFields* end = to + blocks; to != end; ++to, block += args.b.row_stride) {
      TILEMUL_UNROLL for (int e = 0; e < 2 * QuantizedBlock::n; e += S::lanes) {
        Vector x[4];
        TILEMUL_UNROLL for (int g = 0; g < 4; ++g) {
          const int at = D::scales_at(g * activation_group, group);
          x[g] = S::template load<Element>(block + at + e * sizeof(Element));
        }
        S::transpose(x);  // The even columns' scales and zeros, and then the odd ones'.
        interleave(x[0], x[2], to->scales[0] + 2 * e);
        interleave(-x[1], -x[3], to->shifts[0] + 2 * e);
      }
    }
  }

  template <Codes codes>
  static void read_compact(const std::byte* block, const Skinny& args, int blocks, LaneFields* to) {
    using Fields = CompactFields<Isa, codes>;
    const Fields fields(args.group);
    for (const LaneFields* end = to + blocks; to != end; ++to, block += args.b.row_stride) {
      spread<field::scale>(fields, block, to->scales);
      if constexpr (Fields::template has<Fields::shift>) {
        spread<Fields::shift>(fields, block, to->shifts);
      } else {
        TILEMUL_UNROLL for (int i = 0; i < count; i += S::lanes) {
          store(to->shifts[0] + i, S::broadcast(-Fields::format.bias));
          if (Fields::format.most_group < activation_group)
            store(to->shifts[1] + i, S::broadcast(-Fields::format.bias));
        }
      }
    }
  }

  // For a form with sub-scales. B stores them in the order of the lanes.
  template <Codes codes>
  static void read_sub_scales(const std::byte* block, const Skinny& args, int blocks,
                              LaneFields* to) {
    constexpr QuantizedBlock layout{{.codes = codes, .group = activation_group / 2}};
    constexpr int sub_scales_at = layout.field_start(field::scale);
    constexpr int scales_at = layout.field_start(field::super_scale);
    static_assert(layout.format.code_format().fields[field::super_scale] == Number::f16);
    static_assert(S::lanes == QuantizedBlock::n);
    const int64_t stride = args.b.row_stride;
    for (const LaneFields* end = to + blocks; to != end; ++to, block += stride) {
      const Vector scales = S::template load<Float16>(block + scales_at);
      TILEMUL_UNROLL for (int i = 0; i < count; i += S::lanes) {
        store(to->scales[0] + i,
              Isa::look_up(scales,
                           (Simd<Isa, std::uint32_t>::lane_numbers() + i) / Int8Block::groups));
        const auto wide =
            Isa::template load_bytes<2 * S::lanes, 2>(block + sub_scales_at + 2 * i, 2 * S::lanes);
        __builtin_memcpy(to->sub_scales[i], &wide, sizeof wide);
      }
    }
  }

 private:
  using S = Simd<Isa, float>;
  using Vector = typename S::Vector;
  using Pairs = typename Simd<Isa, double>::Lanes;
  static constexpr int count = QuantizedBlock::n * Int8Block::groups;

  TILEMUL_INLINE static void store(float* to, Vector vector) {
    S::store(reinterpret_cast<std::byte*>(to), vector);
  }

  TILEMUL_INLINE static void interleave(Vector even, Vector odd, float* to) {
    if constexpr (S::lanes == 4) {
      store(to, even);
      store(to + S::lanes, odd);
    } else {
      store(to, S::template zip<4, 0>(even, odd));
      store(to + S::lanes, S::template zip<4, 1>(even, odd));
    }
  }

  // The even pairs of lanes, and then the odd ones. `S::every` is much slower on AVX2.
  template <int... pair>
  TILEMUL_INLINE static Vector unzip(Vector x, std::integer_sequence<int, pair...> /*all*/) {
    constexpr int pairs = sizeof...(pair);
    const auto wide = reinterpret_cast<typename Simd<Isa, double>::Vector>(x);
    return reinterpret_cast<Vector>(
        __builtin_shufflevector(wide, wide, (2 * pair % pairs + 2 * pair / pairs)...));
  }

  template <field::Index f, class Fields>
  TILEMUL_INLINE static void spread(const Fields& fields, const std::byte* block,
                                    LaneFields::Half (&to)[2]) {
    const int log2_groups = fields.log2_groups();
    alignas(Vector) typename Fields::Numbers numbers;
    float* widened = log2_groups == 2 ? to[0] : numbers;
    fields.template widen<f>(
        block, [&](int first, Vector values) __attribute__((always_inline)) {
          store(widened + first, f == field::zero ? -values : values);
        });
    if (log2_groups == 2) return;
    for (int i = 0; i < count; i += S::lanes) {
      if (log2_groups < 2) {
        store(to[0] + i,
              Fields::pick(numbers, i << log2_groups >> 2,
                           Simd<Isa, std::uint32_t>::lane_numbers() << log2_groups >> 2));
      } else {
        const auto* from = reinterpret_cast<const std::byte*>(numbers + 2 * i);
        const Vector x = S::load(from);
        const Vector y = S::load(from + sizeof(Vector));
        store(to[0] + i, unzip(S::template within_quads<0, 2, 4, 6>(x, y), Pairs{}));
        store(to[1] + i, unzip(S::template within_quads<1, 3, 5, 7>(x, y), Pairs{}));
      }
    }
  }
};

}  // namespace tilemul::cpu
