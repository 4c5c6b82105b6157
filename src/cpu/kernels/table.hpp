// Fills an instruction set's tables at compile time, with tiles that fit its registers.
#pragma once

#include "cpu/kernels/axpy.hpp"
#include "cpu/kernels/block_scales.hpp"
#include "cpu/kernels/compact.hpp"
#include "cpu/kernels/complex.hpp"
#include "cpu/kernels/dot.hpp"
#include "cpu/kernels/epilogue.hpp"
#include "cpu/kernels/finish.hpp"
#include "cpu/kernels/int8/kernel.hpp"
#include "cpu/kernels/integers.hpp"
#include "cpu/kernels/pack.hpp"
#include "cpu/kernels/quantized_dot.hpp"
#include "cpu/kernels/quantized_pack.hpp"
#include "cpu/kernels/series_tile.hpp"
#include "cpu/kernels/short_axpy.hpp"
#include "cpu/kernels/short_dot.hpp"
#include "cpu/kernels/symv.hpp"
#include "cpu/kernels/tile.hpp"
#include "cpu/kernels/triangle.hpp"

namespace tilemul::cpu {

template <class Isa>
class Table {
 public:
  // `Words` is what the packed tiles multiply.
  template <class Words>
  static constexpr Kernels kernels() {
    using S = typename Words::S;
    using Input = typename Words::Input;
    Kernels all = for_sums<S>(sizeof(Input));
    all.packed = tile_kernels<Words, typename S::Sum>();
    // 8-bit types are spared most of the kernels that widen as they go: each costs time to compile.
    // So are the fallback's 16-bit ones.
    constexpr bool bytes = sizeof(Input) == 1;
    constexpr bool rare = bytes || (is_fallback<Isa> && sizeof(Input) == 2);
    if constexpr (!rare) all.in_place = tile_kernels<Widened<Isa, Input>, Input>();
    all.in_place.pack_a = Packer<Widened<Isa, Input>, true>::run;
    all.dot = skinny<(rare ? byte_rows : dot_rows)>(
        []<int rows>() { return &DotKernel<S, Input, rows, dot_cols(rows)>::run; });
    all.axpy = skinny<(rare ? 1 : max_axpy_rows)>([]<int rows>() {
      constexpr bool narrow = sizeof(Input) < 4;
      return &AxpyKernel<S, Input, rows, streams(rows, narrow, false),
                         streams(rows, narrow, true)>::run;
    });
    if constexpr (bytes && !S::integers) add_block_scales<S, Input>(all);
    if constexpr (std::is_floating_point_v<Input>) {
      all.short_axpy = skinny<3>([]<int rows>() { return &ShortAxpyKernel<S, rows>::run; });
      all.complex = &complex<S>;
      all.structured = &structured<S>;
      if constexpr (!is_fallback<Isa>) all.series = &SeriesTable<Isa, Input>::kernels;
      if constexpr (Isa::vector_bytes == 64) {
        constexpr int step = short_dot_rows_per_vector;
        all.short_dot = skinny<max_skinny_rows>(
            []<int rows>() { return &ShortDotKernel<Isa, Input, (rows + step - 1) / step>::run; });
        all.short_dot.row_step = step;
      }
    }
    return all;
  }

  // `Dots` is one of the ways in int8/dots.hpp.
  template <class Dots, bool on_amx = false>
  static constexpr const FormatKernels& for_int8_activations() {
    return formats<Int8Activations<Dots, on_amx>>;
  }

  // `Bf16Words` may bring an instruction that multiplies bf16 without widening it.
  template <class Bf16Words = Widened<Isa, BFloat16>>
  static constexpr InstructionSet make(const char* name, const Kernels& integers,
                                       const FormatKernels& int8_activations) {
    return {
        name,
        {&plain<Widened<Isa, double>>, &plain<Widened<Isa, float>>, &plain<Widened<Isa, Float16>>,
         &plain<Bf16Words>, &plain<Widened<Isa, E4m3>>, &plain<Widened<Isa, E5m2>>, &integers},
        &formats<FloatActivations<Bf16Words>>,
        &int8_activations};
  }

 private:
  // 32 registers hold 6 x 4 accumulators, 4 vectors of B and a broadcast of A; 16 hold 6 x 2, 2
  // and 1. Narrower tiles are taller: two multipliers with a latency of 4 need 8 accumulators.
  static constexpr int tile_vectors = Isa::registers / 8;
  static constexpr int tile_rows(int vectors) {
    if (vectors == flat_tile_vectors) return flat_tile_rows;
    return vectors == tile_vectors ? lower_tile_rows : max_tile_rows;
  }

  // Tiles that widen B as they go serve products with few rows, and each costs time to compile.
  static constexpr int widening_rows = 4;

  // Three quarters of the registers accumulate: 6 x 4 or 8 x 3 of 32, and 3 x 4 or 4 x 3 of 16.
  static constexpr int dot_rows = Isa::registers / 4;
  static constexpr int dot_cols(int rows) { return rows * 4 <= dot_rows * 3 ? 4 : 3; }

  // The fallback takes the rarer types a row at a time.
  static constexpr int byte_rows = is_fallback<Isa> ? 1 : max_byte_dot_rows;
  static constexpr int quantized_rows = is_fallback<Isa> ? 1 : 4;

  // Each stream of B takes a register for each row. On Zen 5, 2 streams read memory at 20 GB/s,
  // 4 at 28, 8 at 31 and 16 at 25. On Zen 3, whose caches have 8 ways, 6 are 5 % faster than 8.
  // From Zen 5's caches, one row is a fifth faster with 4 than with 8, as are narrow elements.
  static constexpr int streams(int rows, bool narrow, bool far) {
    const int fit = (Isa::registers - 2) / rows - 1;
    const int most = Isa::registers < 32 ? 6 : narrow || (rows == 1 && !far) ? 4 : 8;
    return fit < most ? fit : most;
  }

  template <class Words, class BElement, int vectors, int rows = max_tile_rows>
  static constexpr void add_strips(TileKernels& tiles) {
    using Sum = typename Words::S::Sum;
    constexpr bool widening = sizeof(BElement) < sizeof(Sum);
    constexpr int tallest = widening ? widening_rows : tile_rows(vectors);
    tiles.vectors = tile_vectors;
    tiles.rows[vectors - 1] = tallest;
    if constexpr (rows <= tallest) {
      tiles.strip[vectors - 1][rows - 1] = Microkernel<Words, BElement, rows, vectors>::run;
      if constexpr (!widening && Words::depth == 1 && std::is_floating_point_v<Sum>) {
        tiles.tile[vectors - 1][rows - 1] =
            Microkernel<Words, BElement, rows, vectors>::template run_bare<rows == tallest>;
      }
    }
    if constexpr (rows > 1) {
      add_strips<Words, BElement, vectors, rows - 1>(tiles);
    } else if constexpr (vectors > 1) {
      add_strips<Words, BElement, vectors - 1>(tiles);
    }
  }

  template <class Words, class BElement, class BPacker = Packer<Words, false>>
  static constexpr TileKernels tile_kernels() {
    using Sum = typename Words::S::Sum;
    TileKernels tiles{};
    tiles.depth = Words::depth;
    tiles.a_is_words = Words::depth * sizeof(typename Words::Input) == sizeof(Sum);
    tiles.pack_a = Packer<Words, true>::run;
    tiles.pack_b = BPacker::run;
    if constexpr (flushes_subnormals<Words>) tiles.flushes = &MagnitudeFinder<Words>::kernels;
    // Once widened, every type is multiplied by the kernels of its sums' type.
    using Summed = std::conditional_t<Words::depth == 1, Widened<Isa, Sum>, Words>;
    constexpr bool flat =
        tile_vectors == max_tile_vectors && Words::depth == 1 && std::is_same_v<BElement, Sum>;
    add_strips<Summed, BElement, flat ? flat_tile_vectors : tile_vectors>(tiles);
    return tiles;
  }

  // The kernels for 1 to `rows` rows of A.
  template <int rows, class KernelFor>
  static constexpr SkinnyKernels skinny(KernelFor kernel_for) {
    SkinnyKernels all;
    if constexpr (rows > 1) all = skinny<rows - 1>(kernel_for);
    all.by_rows[all.rows++] = kernel_for.template operator()<rows>();
    return all;
  }

  template <class S, class Input, int rows = byte_rows>
  static constexpr void add_block_scales(Kernels& all) {
    all.add_partial_sums = BlockScaleKernel<S>::run;
    all.block_scaled_dot[rows - 1] = DotKernel<S, Input, rows, dot_cols(rows)>::run_block_scaled;
    if constexpr (rows > 1) add_block_scales<S, Input, rows - 1>(all);
  }

  template <class S>
  static constexpr ComplexKernels complex{ComplexPacker<S, false>::run, ComplexPacker<S, true>::run,
                                          ComplexFinisher<S>::run};

  template <class S>
  static constexpr StructuredKernels structured{
      {{TriangleKernel<S, false, false>::run, TriangleKernel<S, false, true>::run},
       {TriangleKernel<S, true, false>::run, TriangleKernel<S, true, true>::run}},
      {SymvKernel<S, false>::run, SymvKernel<S, true>::run}};

  // What depends on the type of the sums alone.
  template <class S>
  static constexpr Kernels for_sums(int input_bytes) {
    using Sum = typename S::Sum;
    using Reals = Simd<Isa, std::conditional_t<S::integers, float, Sum>>;
    Kernels all{};
    all.lanes = S::lanes;
    all.log2_lanes = __builtin_ctz(S::lanes);
    all.input_bytes = input_bytes;
    all.sum_bytes = sizeof(Sum);
    all.sum_type = S::integers ? DType::i32 : sizeof(Sum) == 8 ? DType::f64 : DType::f32;
    all.epilogue = EpilogueKernel<S, Reals>::run;
    all.finish[static_cast<int>(all.sum_type)] = Finisher<S, Sum>::run;
    if constexpr (sizeof(Sum) == 4) {
      all.finish[static_cast<int>(DType::f32)] = Finisher<Reals, float>::run;
      all.finish[static_cast<int>(DType::f16)] = Finisher<Reals, Float16>::run;
      all.finish[static_cast<int>(DType::bf16)] = Finisher<Reals, BFloat16>::run;
      all.widen[static_cast<int>(DType::f32)] = Packer<Widened<Isa, float>, true>::run;
      all.widen[static_cast<int>(DType::f16)] = Packer<Widened<Isa, Float16>, true>::run;
      all.widen[static_cast<int>(DType::bf16)] = Packer<Widened<Isa, BFloat16>, true>::run;
    } else {
      all.widen[static_cast<int>(DType::f64)] = Packer<Widened<Isa, double>, true>::run;
    }
    return all;
  }

  template <class Element, Codes format>
  static constexpr Kernels quantized = [] {
    Kernels all = for_sums<Simd<Isa, float>>(sizeof(Element));
    if constexpr (format <= Codes::int8) {
      all.packed =
          tile_kernels<Widened<Isa, Element>, float, QuantizedPacker<Isa, Element, format>>();
      all.in_place.pack_a = pack_in_code_order<Isa, Element, format>;
      all.dot = skinny<quantized_rows>(
          []<int rows>() { return &QuantizedDotKernel<Isa, Element, format, rows>::run; });
    } else {
      all.packed = tile_kernels<Widened<Isa, Element>, float>();
      using Pack = CompactPacker<Isa, Element>;
      all.packed.pack_b = Pack::template pack_b<format>;
      all.in_place.pack_a = Pack::template pack_a<CompactDecoder<Isa, Element, format>::order>;
      while (all.dot.rows < CompactSums<Isa>::most_rows)
        all.dot.by_rows[all.dot.rows++] = CompactDotKernel<Isa, Element, format>::run;
    }
    all.k_grain = QuantizedBlock::k;
    all.n_grain = QuantizedBlock::n;
    return all;
  }();

  template <class Words>
  static constexpr Kernels plain = kernels<Words>();

  template <class Words, Codes format>
  static constexpr Kernels quantized_in_pairs = [] {
    constexpr const Kernels& widened = quantized<BFloat16, format>;
    Kernels all = widened;
    all.packed = tile_kernels<Words, float>();
    all.packed.pack_b = QuantizedPairPacker<Words>::template run<widened.packed.pack_b>;
    return all;
  }();

  template <class Dots, bool on_amx, class Element, Codes format>
  static constexpr Kernels on_int8 = [] {
    using Format = Int8Kernels<Isa, Dots, Element, format>;
    Kernels all = for_sums<Simd<Isa, float>>(sizeof(Element));
    all.in_place.pack_a = Format::pack_a;
    all.dot.rows = int8_dot_rows;
    all.dot.row_step = int8_tile_rows;
    for (auto& kernel : all.dot.by_rows) kernel = Format::template dot<Int8DotKernel>;
    // AMX takes over once the rows fill one of its registers.
    if constexpr (on_amx)
      all.dot.by_rows[max_skinny_rows - 1] = Format::template dot<Int8AmxKernel>;
    all.needs_amx = on_amx;
    all.k_grain = QuantizedBlock::k;
    all.n_grain = QuantizedBlock::n;
    all.quantized_a_bytes = Format::a_block_bytes;
    return all;
  }();

  // Each of these two gives a format's kernels, or null.
  template <class Bf16Words>
  struct FloatActivations {
    template <class Element, Codes format>
    static constexpr const Kernels* kernels() {
      if constexpr (std::is_same_v<Element, BFloat16> && Bf16Words::depth == 2) {
        return &quantized_in_pairs<Bf16Words, format>;
      } else {
        return &quantized<Element, format>;
      }
    }
  };

  template <class Dots, bool on_amx>
  struct Int8Activations {
    template <class Element, Codes format>
    static constexpr const Kernels* kernels() {
      if constexpr (OperandFormat{.codes = format}.code_format().levels == Levels::integers) {
        return &on_int8<Dots, on_amx, Element, format>;
      } else {
        return nullptr;
      }
    }
  };

  template <class Activations, std::size_t... i>
  static constexpr FormatKernels all_formats(std::index_sequence<i...> /*all*/) {
    FormatKernels all{};
    const auto add = [&]<class Element>(Element /*type*/) {
      constexpr int type = static_cast<int>(dtype_of<Element>());
      ((all[i][type] = Activations::template kernels<Element, Codes{i}>()), ...);
    };
    add(float{});
    add(Float16{});
    add(BFloat16{});
    return all;
  }

  template <class Activations>
  static constexpr FormatKernels formats =
      all_formats<Activations>(std::make_index_sequence<code_formats.size()>{});
};

}  // namespace tilemul::cpu
