// Vector operations that every instruction set shares, over the few that each one supplies.
//
// Everything in this folder is a template over an `Isa` from an unnamed namespace, and calls no
// function of the standard library. So each instruction set's code stays in its own object file.
//
// An `Isa` has:
//   vector_bytes, registers
//   free_masks                  whether a partial load costs about as much as a whole one
//   multiply_add(a, b, sum)     for vectors of float and of double, from 16 bytes up
//   quiet_nan_sums              whether that raises no exception for 0 * infinity + NaN
//   load(from, count)           `count` elements and then zeros; widens Float16 and BFloat16
//   store(to, vector, count)    `count` elements; rounds to Float16, and stores 16-bit integers
//   load_bytes<most, width>(from, count)
//                               `count` of `most` signed bytes, each extended to `width` bytes
//   widen_f16(halves)           a vector of float from as many 16-bit integers
//   repeat_four(from)           four floats, as often as they fit
//   look_up(table, indices)     with 8 or 16 lanes: floats, by the low bits of each index
//   look_up_bytes(table, indices)
//                               with 8 lanes only: bytes of a table of 16
//   held(vector)                if it can multiply from memory: the vector, from a register
//   pad(vector, count)          with free masks only: quiet NaNs in the lanes from `count` on
//   store_low<fraction>(...)    with free masks only: `store`, from a vector's low half or quarter
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "cpu/kernels/kernels.hpp"
#include "tilemul/dtype.hpp"

#define TILEMUL_INLINE [[gnu::always_inline]] inline

// Arrays of vectors stay in registers only if every loop over them is unrolled.
#define TILEMUL_UNROLL _Pragma("GCC unroll 16")

namespace tilemul::cpu {

using std::int64_t;

template <class T, int count>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops a dependent attribute from an alias
  typedef T Type __attribute__((vector_size(count * sizeof(T))));
};

// With 16 short registers. It gets fewer kernels for the rarer types, to compile sooner.
template <class Isa>
inline constexpr bool is_fallback = Isa::registers* Isa::vector_bytes <= 256;

enum class E4m3 : std::uint8_t {};
enum class E5m2 : std::uint8_t {};

// T is double, float, or for integers, whose sums may wrap, `std::uint32_t`.
template <class Isa, class T>
struct Simd {
  using Sum = T;
  static constexpr bool integers = std::is_integral_v<T>;
  static constexpr int lanes = Isa::vector_bytes / sizeof(T);
  static constexpr bool free_masks = Isa::free_masks;
  using Vector = typename VectorOf<T, lanes>::Type;
  using Real = std::conditional_t<integers, float, T>;  // Integers are moved as these.
  using Reals = typename VectorOf<Real, lanes>::Type;
  using Lanes = std::make_integer_sequence<int, lanes>;

  // How many of `remaining` elements fit in `room`.
  TILEMUL_INLINE static int fit(int64_t remaining, int room = lanes) {
    return remaining < room ? static_cast<int>(remaining) : room;
  }

  // Keeps an unrolled loop to one pointer. The compiler would rather keep one for each turn, and
  // then runs out of registers.
  template <class Byte>
  TILEMUL_INLINE static void advance(Byte*& pointer, int64_t bytes) {
    pointer += bytes;
    asm("" : "+r"(pointer));
  }

  // With many instructions for each line, a skinny kernel keeps too few misses in flight unless it
  // prefetches. The others are only slowed by it.
  template <class Element, int rows>
  static constexpr bool prefetches_b = rows > 2 || sizeof(Element) < sizeof(T);

  // Where a skinny kernel prefetches when it is at `index` in a line: further on, or in the next
  // line.
  template <class Element>
  TILEMUL_INLINE static int64_t further(int64_t index, int64_t length, int64_t line_stride) {
    constexpr int64_t bytes = sizeof(Element);
    const int64_t ahead = index + 2048 / bytes;  // The best of 512 to 4096 on Zen 5.
    return ahead < length ? ahead * bytes : (ahead - length) * bytes + line_stride;
  }

  // Pins a loaded vector to a register. GCC would load it again for each of a few uses.
  template <int uses>
  TILEMUL_INLINE static Vector held(Vector vector) {
    if constexpr (uses > 1 && requires { Isa::held(vector); }) return Isa::held(vector);
    return vector;
  }

  template <int rows, int vectors>
  TILEMUL_INLINE static void clear(Vector (&tile)[rows][vectors]) {
    TILEMUL_UNROLL for (auto& row : tile) { TILEMUL_UNROLL for (auto& acc : row) acc = Vector{}; }
  }

  TILEMUL_INLINE static Vector broadcast(T value) { return repeat(value, Lanes{}); }

  TILEMUL_INLINE static Vector broadcast(const std::byte* from) {
    T value;
    __builtin_memcpy(&value, from, sizeof value);
    return broadcast(value);
  }

  // 0, 1, 2 and so on.
  TILEMUL_INLINE static Vector lane_numbers() { return numbers(Lanes{}); }

  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    if constexpr (integers) {
      return a * b + sum;
    } else {
      return Isa::multiply_add(a, b, sum);
    }
  }

  TILEMUL_INLINE static Reals to_real(Vector vector) {
    if constexpr (integers) {
      using Signed = typename VectorOf<std::int32_t, lanes>::Type;
      return __builtin_convertvector(reinterpret_cast<Signed>(vector), Reals);
    } else {
      return vector;
    }
  }

  template <class Element = T>
  TILEMUL_INLINE static Vector load(const std::byte* from, int count = lanes) {
    if constexpr (std::is_same_v<Element, std::int8_t>) {
      return reinterpret_cast<Vector>(Isa::template load_bytes<lanes, 4>(from, count));
    } else if constexpr (sizeof(Element) == 1) {
      return load_fp8<Element>(from, count);
    } else {
      using Loaded = std::conditional_t<integers, Real, Element>;
      return reinterpret_cast<Vector>(Isa::load(reinterpret_cast<const Loaded*>(from), count));
    }
  }

  // Fills the lanes from `count` on with quiet NaNs. Zeros there would raise "invalid operation"
  // when an infinity is broadcast to them, which programs see: NumPy warns of it.
  TILEMUL_INLINE static Vector pad(Vector vector, int count) {
    if constexpr (integers) {
      return vector;
    } else if constexpr (Isa::free_masks) {
      return Isa::pad(vector, count);
    } else {
      using Words = typename VectorOf<std::int32_t, Isa::vector_bytes / 4>::Type;
      static constexpr Words zeros_then_nans[] = {Words{}, ~Words{}};
      if (__builtin_constant_p(count) != 0 && count == lanes) return vector;
      Words nans;
      __builtin_memcpy(&nans, reinterpret_cast<const T*>(zeros_then_nans) + lanes - count,
                       sizeof nans);
      return reinterpret_cast<Vector>(reinterpret_cast<Words>(vector) | nans);
    }
  }

  // For a `multiply_add` whose sum is padded. On x86 that is enough, so inner loops pay nothing.
  template <class Element = T>
  TILEMUL_INLINE static Vector load_factor(const std::byte* from, int count) {
    const Vector vector = load<Element>(from, count);
    return Isa::quiet_nan_sums ? vector : pad(vector, count);
  }

  template <class Element = T>
  TILEMUL_INLINE static void store(std::byte* to, Vector vector, int count = lanes) {
    if constexpr (std::is_same_v<Element, BFloat16>) {
      Isa::store(reinterpret_cast<std::uint16_t*>(to), round_to_bf16(vector), count);
    } else {
      using Stored = std::conditional_t<integers, Real, Element>;
      Isa::store(reinterpret_cast<Stored*>(to), reinterpret_cast<Reals>(vector), count);
    }
  }

  template <int fraction>
  TILEMUL_INLINE static void store_low(std::byte* to, Vector vector, int count) {
    Isa::template store_low<fraction>(reinterpret_cast<Real*>(to), reinterpret_cast<Reals>(vector),
                                      count);
  }

  // Stores the first `count` < lanes elements of each vector in a row of its own: half a vector, a
  // quarter and so on. AVX2 has a masked store, but it takes Zen 3 a dozen cycles.
  template <int rows, int width = lanes / 2>
  TILEMUL_INLINE static void store_in_parts(Vector (&edges)[rows], std::byte* to,
                                            int64_t row_stride, int count) {
    if ((count & width) != 0) {
      std::byte* row = to;
      TILEMUL_UNROLL for (Vector& edge : edges) {
        const auto part = first_lanes(edge, std::make_integer_sequence<int, width>{});
        __builtin_memcpy(row, &part, sizeof part);
        edge = exchange<width>(edge, Lanes{});
        advance(row, row_stride);
      }
      to += width * sizeof(T);
    }
    if constexpr (width > 1) store_in_parts<rows, width / 2>(edges, to, row_stride, count);
  }

  // Element e of the result is element `first + e * count` of the vectors, taken as one.
  template <int first, int count, int next = count - 1>
  TILEMUL_INLINE static Vector every(const Vector (&vectors)[count]) {
    if constexpr (next == 0) {
      return vectors[0];
    } else {
      return gather_from<first, count, next>(every<first, count, next - 1>(vectors), vectors[next],
                                             Lanes{});
    }
  }

  // Exchanges ever smaller blocks across the diagonal. In that order, most of the work falls away
  // where only the first few rows are used. Fewer rows than lanes are squares side by side.
  // `width` lanes move as one.
  template <int width = 1, int count, int block = count / 2>
  TILEMUL_INLINE static void transpose(Vector (&rows)[count]) {
    if constexpr (block > 0) {
      TILEMUL_UNROLL for (int i = 0; i < count; ++i) {
        if ((i & block) != 0) continue;
        const Vector upper = rows[i];
        rows[i] = blocks<block * width, 0>(upper, rows[i + block]);
        rows[i + block] = blocks<block * width, 1>(upper, rows[i + block]);
      }
      transpose<width, count, block / 2>(rows);
    }
  }

  // The lower or upper halves of two vectors, which take turns by `width` lanes.
  template <int width, int upper>
  TILEMUL_INLINE static Vector zip(Vector a, Vector b) {
    return zip_lanes<width, upper>(a, b, Lanes{});
  }

  // The same shuffle within each four lanes, where 4 to 7 stand for those of b.
  template <int s0, int s1, int s2, int s3>
  TILEMUL_INLINE static Vector within_quads(Vector a, Vector b) {
    return quad_lanes<s0, s1, s2, s3>(a, b, Lanes{});
  }

  // Lane i of the result is lane `first + i * apart`, as far as there is one.
  template <int first, int apart>
  TILEMUL_INLINE static Vector from_lane(Vector vector) {
    return from_lanes<first, apart>(vector, Lanes{});
  }

  // Lane i of the result is the sum of vector i's lanes. All are added in the same order.
  static constexpr int sums_at_once = lanes < 4 ? lanes : 4;
  TILEMUL_INLINE static Vector sum_lanes(const Vector* vectors) {
    return fold_rest<sums_at_once>(sum_blocks<sums_at_once>(vectors));
  }

  // The same within each block of two or four lanes.
  template <int count>
  TILEMUL_INLINE static Vector sum_blocks(const Vector* vectors) {
    if constexpr (count == 2) {
      return fold<1>(vectors[0], vectors[1]);
    } else {
      return fold<2>(fold_pairs(vectors[0], vectors[1], Lanes{}),
                     fold_pairs(vectors[2], vectors[3], Lanes{}));
    }
  }

 private:
  template <int... lane>
  TILEMUL_INLINE static Vector numbers(std::integer_sequence<int, lane...> /*all*/) {
    return Vector{lane...};
  }

  template <int... lane>
  TILEMUL_INLINE static Vector repeat(T value, std::integer_sequence<int, lane...> /*all*/) {
    return Vector{(static_cast<void>(lane), value)...};
  }

  template <int... lane>
  TILEMUL_INLINE static auto first_lanes(Vector a, std::integer_sequence<int, lane...> /*all*/) {
    if constexpr (sizeof...(lane) == 1) {
      return a[0];
    } else {
      return __builtin_shufflevector(a, a, lane...);
    }
  }

  template <int width, int... lane>
  TILEMUL_INLINE static Vector exchange(Vector a, std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(a, a, (lane ^ width)...);
  }

  template <int width, int upper, int... lane>
  TILEMUL_INLINE static Vector zip_lanes(Vector a, Vector b,
                                         std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(a, b,
                                   (lane / width % 2 * lanes + upper * lanes / 2 +
                                    lane / (2 * width) * width + lane % width)...);
  }

  template <int s0, int s1, int s2, int s3, int... lane>
  TILEMUL_INLINE static Vector quad_lanes(Vector a, Vector b,
                                          std::integer_sequence<int, lane...> /*all*/) {
    constexpr int sources[]{s0, s1, s2, s3};
    return __builtin_shufflevector(
        a, b, ((lane & ~3) + sources[lane % 4] % 4 + sources[lane % 4] / 4 * lanes)...);
  }

  template <int first, int apart, int... lane>
  TILEMUL_INLINE static Vector from_lanes(Vector a, std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(a, a, ((first + lane * apart) % lanes)...);
  }

  // Adds the elements of vector `index` to those of the vectors before it. The first is still
  // whole.
  template <int first, int count, int index, int... lane>
  TILEMUL_INLINE static Vector gather_from(Vector earlier, Vector vector,
                                           std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(
        earlier, vector,
        ((first + lane * count) / lanes == index ? lanes + (first + lane * count) % lanes
         : index == 1                            ? (first + lane * count) % lanes
                                                 : lane)...);
  }

  // By way of f16, whose subnormals no floating-point mode flushes. e5m2 is its upper byte, and
  // e4m3, a bit lower, is 256 times too small.
  template <class Element>
  TILEMUL_INLINE static Vector load_fp8(const std::byte* from, int count) {
    using Halves = typename VectorOf<std::uint16_t, lanes>::Type;
    auto halves = reinterpret_cast<Halves>(Isa::template load_bytes<lanes, 2>(from, count));
    if constexpr (std::is_same_v<Element, E5m2>) {
      return Isa::widen_f16(halves << 8);
    } else {
      // Only a NaN's seven ones carry into the exponent's top bit.
      halves = halves << 7 & 0xbfff;
      return Isa::widen_f16(halves | ((halves + 0x80) & 0x4000)) * 256;
    }
  }

  // The even or the odd blocks of `a`, alternating with the same blocks of `b`.
  template <int block, int odd>
  TILEMUL_INLINE static Vector blocks(Vector a, Vector b) {
    return pick<block, odd>(a, b, Lanes{});
  }

  template <int block, int odd, int... lane>
  TILEMUL_INLINE static Vector pick(Vector a, Vector b,
                                    std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(
        a, b, ((lane & ~block) + odd * block + ((lane & block) != 0 ? lanes : 0))...);
  }

  template <int block>
  TILEMUL_INLINE static Vector fold(Vector a, Vector b) {
    return blocks<block, 0>(a, b) + blocks<block, 1>(a, b);
  }

  // Like `fold<1>`, but adds lanes that are two apart, for which x86 has cheaper shuffles.
  template <int... lane>
  TILEMUL_INLINE static Vector fold_pairs(Vector a, Vector b,
                                          std::integer_sequence<int, lane...> /*all*/) {
    return __builtin_shufflevector(a, b, ((lane & ~3) + lane % 4 / 2 + lane % 2 * lanes)...) +
           __builtin_shufflevector(a, b, ((lane & ~3) + lane % 4 / 2 + lane % 2 * lanes + 2)...);
  }

  // Every lane adds what a wanted one does, so none overflows alone.
  template <int block>
  TILEMUL_INLINE static Vector fold_rest(Vector a) {
    if constexpr (block < lanes) {
      return fold_rest<2 * block>(a + exchange<block>(a, Lanes{}));
    } else {
      return a;
    }
  }

  // To nearest even, subnormals included. A NaN stays one.
  TILEMUL_INLINE static auto round_to_bf16(Vector vector) {
    using Bits = typename VectorOf<std::uint32_t, lanes>::Type;
    const auto bits = reinterpret_cast<Bits>(vector);
    const Bits rounded = bits + 0x7fff + (bits >> 16 & 1);
    const Bits chosen = (bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded;
    return __builtin_convertvector(chosen >> 16, typename VectorOf<std::uint16_t, lanes>::Type);
  }
};

// The usual words: each is one `Element`, widened to the type of the sums.
template <class Isa, class Element>
struct Widened {
  using Input = Element;
  using Real = std::conditional_t<sizeof(Element) == 8, double, float>;
  using S = Simd<Isa, std::conditional_t<std::is_integral_v<Element>, std::uint32_t, Real>>;
  using Vector = typename S::Vector;
  static constexpr int depth = 1;

  // The words of one row, from `count` elements that are neighbours in k.
  TILEMUL_INLINE static Vector load_along_k(const std::byte* from, int count) {
    return S::template load<Element>(from, count);
  }

  // One word for each of `count` neighbouring rows, from up to `depth` places in k.
  TILEMUL_INLINE static Vector load_across_k(const std::byte* from, int count, int64_t /*k_stride*/,
                                             int /*places*/) {
    return S::template load<Element>(from, count);
  }

  TILEMUL_INLINE static Vector multiply_add(Vector a, Vector b, Vector sum) {
    return S::multiply_add(a, b, sum);
  }
};

}  // namespace tilemul::cpu
