// Scales and rounds an operand to integers of up to 59 bits, and writes their centred residues as
// planes of i8, and a last plane of their magnitudes. Constants: PARTS of an element, and ALONG_K.
//
// Adding 1.5 times 2^52, or 2^23 in f32, rounds a number to an integer, which is then the low bits.
#include "gpu/device/dialect.h"
#include "gpu/device/divide.h"
#include "gpu/residues/device/params.h"

namespace tilemul::gpu::residues {

constexpr int moduli = moduli_for(PARTS);
constexpr f64 f64_rounder = 0x1.8p52;
constexpr f32 f32_rounder = 0x1.8p23f;

// A larger number is an integer already.
TM_FUNCTION f64 nearest_integer(f64 x) {
  const f64 offset = bit_cast<f64>((bit_cast<u64>(x) & 1ULL << 63) | 0x4330000000000000ULL);
  return (u32(bit_cast<u64>(x) >> 32) & 0x7fffffff) < 0x43300000 ? (x + offset) - offset : x;
}

// Exact, for a quotient below 2^51.
TM_FUNCTION f64 reduced(f64 x, const Group& group) {
  const f64 quotient = multiply_add(x, group.reciprocal, f64_rounder) - f64_rounder;
  return multiply_add(-quotient, group.modulus, x);
}

TM_FUNCTION u32 low_bytes(const u32 (&words)[terms_in_word]) {
#if TM_MULTIPLIES_PAIRS
  return permute_bytes(permute_bytes(words[0], words[1], 0x40),
                       permute_bytes(words[2], words[3], 0x40), 0x5410);
#else
  return (words[0] & 0xff) | (words[1] & 0xff) << 8 | (words[2] & 0xff) << 16 | words[3] << 24;
#endif
}

// A residue of the group is below 2^23, so its quotient in f32 errs by less than 2^-9. No quotient
// by an odd modulus is so near a half, and with 256 either neighbour will do.
TM_FUNCTION void store_group(const f64 (&rests)[terms_in_word], int group, u8*& to,
                             const ConvertParams& p) {
  i32 integers[terms_in_word];
  TM_UNROLL
  for (int i = 0; i < terms_in_word; ++i) integers[i] = i32(bit_cast<u64>(rests[i] + f64_rounder));
  TM_UNROLL
  for (int j = group * moduli_in_group; j < least((group + 1) * moduli_in_group, moduli); ++j) {
    u32 residues[terms_in_word];
    TM_UNROLL
    for (int i = 0; i < terms_in_word; ++i) {
      const u32 quotient =
          bit_cast<u32>(multiply_add(f32(integers[i]), p.reciprocals[j], f32_rounder));
      residues[i] = u32(integers[i]) - quotient * p.moduli[j];
    }
    *reinterpret_cast<u32*>(to) = low_bytes(residues);
    to += p.plane_stride;
  }
}

// Rounded down, and at most 127, so that their products bound |A| |B| from below.
TM_FUNCTION u32 magnitude_of(const f64 (&z)[PARTS], const ConvertParams& p) {
  f32 size = magnitude(f32(z[0]));
  if constexpr (PARTS == 2) {
    const f32 other = magnitude(f32(z[PARTS - 1]));
    size = p.takes_lesser_part != 0 ? least(size, other) : size + other;
  }
  return bit_cast<u32>(least(multiply_add(size, p.magnitude_factor, -0.5f), 127.0f) + f32_rounder);
}

// With r^2 = -1, the residues of re + r im and of re - r im each multiply as the complex numbers
// do.
TM_FUNCTION void convert_word(f64 (&terms)[terms_in_word][PARTS], f64 scale, u8* to,
                              const ConvertParams& p) {
  u32 magnitudes[terms_in_word];
  TM_UNROLL
  for (int i = 0; i < terms_in_word; ++i) {
    TM_UNROLL
    for (f64& part : terms[i]) part = nearest_integer(part * scale);
    magnitudes[i] = magnitude_of(terms[i], p);
  }
  *reinterpret_cast<u32*>(to + products_for(PARTS) * p.plane_stride) = low_bytes(magnitudes);
  u8* next[PARTS];  // Walking the planes takes fewer registers than their offsets would.
  TM_UNROLL
  for (int e = 0; e < PARTS; ++e) next[e] = to + e * moduli * p.plane_stride;
  TM_UNROLL
  for (int g = 0; g * moduli_in_group < moduli; ++g) {
    const Group& group = p.groups[g];
    f64 rests[PARTS][terms_in_word];
    TM_UNROLL
    for (int i = 0; i < terms_in_word; ++i) {
      const f64 real = rests[0][i] = reduced(terms[i][0], group);
      if constexpr (PARTS == 2) {
        const f64 imaginary = reduced(terms[i][PARTS - 1], group);
        rests[0][i] = reduced(multiply_add(group.root, imaginary, real), group);
        rests[PARTS - 1][i] = reduced(multiply_add(-group.root, imaginary, real), group);
      }
    }
    TM_UNROLL
    for (int e = 0; e < PARTS; ++e) store_group(rests[e], g, next[e], p);
  }
}

}  // namespace tilemul::gpu::residues

using namespace tilemul::gpu;
using namespace tilemul::gpu::residues;

// Across K, a warp reads a sector of each of 32 terms, and writes one of each of four lines.
TM_KERNEL(tilemul_convert, threads, 4 / PARTS, TM_BUFFER(0, const f64, from),
          TM_BUFFER(1, const LineScale, scales), TM_BUFFER(2, u8, planes),
          TM_PARAMS(3, ConvertParams, p)) {
  constexpr int words = words_to_convert(PARTS);
  constexpr int step = terms_to_convert(ALONG_K, PARTS) / words;
  const Place place = TM_PLACE;
  const u32 t = place.thread_index;
  const Division block = divide(place.block_x, p.blocks_k);
  const Index line = Index(block.quotient) * lines_to_convert(ALONG_K) +
                     (ALONG_K ? t / 32 : t % 4 + t / 32 % 4 * 4);
  const int first = block.remainder * terms_to_convert(ALONG_K, PARTS) +
                    (ALONG_K ? t % 32 : t % 32 / 4 + t / 128 * 8) * terms_in_word;
  const int k = int(p.lines.k);
  wait_for_previous_kernel();
  allow_next_kernel();
  if (line >= p.lines.count) return;

  const auto [scale, need] = scales[line];
  if (need != need) return;  // Whatever its planes hold, its tiles will be marked.
  from += line * p.lines.line_stride + first * p.lines.k_stride;
  f64 terms[words][terms_in_word][PARTS];
  TM_UNROLL
  for (int w = 0; w < words; ++w) {
    TM_UNROLL
    for (int i = 0; i < terms_in_word * PARTS; ++i) {
      const int term = w * step + i / PARTS;
      terms[w][i / PARTS][i % PARTS] =
          first + term < k ? from[term * p.lines.k_stride + i % PARTS] : 0;
    }
  }
  TM_UNROLL
  for (int w = 0; w < words; ++w) {
    if (first + w * step < k)
      convert_word(terms[w], scale, planes + line * p.pitch + first + w * step, p);
  }
}
