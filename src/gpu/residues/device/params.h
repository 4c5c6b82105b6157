// The arguments of the passes of a product by residues, as both the host and the device see them.
#pragma once

#include "gpu/device/params.h"

namespace tilemul::gpu::residues {

constexpr int threads = 256;
constexpr int most_moduli = 16;

// A real product has one int8 product for each modulus, and a complex one has two.
constexpr int moduli_for(int parts) { return parts == 1 ? 15 : 16; }
constexpr int products_for(int parts) { return parts * moduli_for(parts); }

// The product of so many moduli is below 2^24, so a residue of it is exact in f32.
constexpr int moduli_in_group = 3;
constexpr int most_groups = (most_moduli + moduli_in_group - 1) / moduli_in_group;

// Integers up to the product of all moduli are held as three f64, each with this many bits and its
// own weight. That leaves room to add up their multiples exactly.
constexpr int limbs = 3;
constexpr int limb_bits = 39;

// Lines are rows of A, or columns of B.
struct Lines {
  Index count;
  Index k;
  Index line_stride;  // In parts.
  Index k_stride;
};

struct LineScale {
  double scale;  // A power of two that takes the line's 2-norm to just under the limit.
  // The square of the sum of magnitudes that outweighs this line's rounding. It is NaN if the line
  // is unfit, and minus infinity if all of it is 0.
  float need;
};

// How a block of the first two passes shares out its lines, by whether they run along K.
constexpr int lines_to_scale(bool along_k) { return along_k ? 4 : 16; }
constexpr int lines_to_convert(bool along_k) { return along_k ? 8 : 16; }
constexpr int terms_in_word = 4;
constexpr int words_to_convert(int parts) { return 2 / parts; }  // Of each thread.
constexpr int terms_to_convert(bool along_k, int parts) {
  return threads / lines_to_convert(along_k) * words_to_convert(parts) * terms_in_word;
}

struct ScaleParams {
  Lines lines;
  double squared_limit;
  double need_per_squared_norm;
};

struct Group {
  double modulus;
  double reciprocal;
  double root;  // Of -1, or of its negative for a conjugated operand.
};

// The planes of bytes are those of the products, and then that of the magnitudes.
struct ConvertParams {
  Lines lines;
  Index pitch;
  Index plane_stride;
  Divisor blocks_k;
  float magnitude_factor;
  int takes_lesser_part;  // For the magnitude of a complex element. Otherwise it adds the two.
  Group groups[most_groups];
  float reciprocals[most_moduli];
  unsigned moduli[most_moduli];
};

// A byte for each tile of C, which is not zero if plain arithmetic must compute that.
struct Marks {
  Index pitch;
  int rows_log2;  // Of a tile.
  int cols_log2;
  int tiles_m;  // Of this block of C.
  Divisor tiles_n;
};

struct Sums {
  Index m;
  Index n;
  Index pitch;
  int lower_triangle;  // The others may be anything.
};

struct GuardParams {
  Sums sums;
  Marks marks;
};

struct Modulus {
  unsigned value;       // 0 cancels the products.
  unsigned reciprocal;  // Times 2^32.
};

struct VerdictParams {
  Marks marks;
  int most_marked;
  int products;
  Modulus moduli[2 * most_moduli];
};

// C's strides count parts.
struct RebuildParams {
  ProductParams product;
  Sums sums;
  Marks marks;
  Index plane_stride;
  Divisor blocks_n;
  double weights[2][most_moduli][limbs];  // For each part, what a residue of 1 stands for.
  double whole[limbs];                    // The product of all moduli.
  double reciprocal;
  TM_EPILOGUE_STRIDES
};

// A block of the last pass has rows of 32 threads, which each take two elements.
constexpr int rebuilt_rows = threads / 32;
constexpr int rebuilt_cols = 64;

}  // namespace tilemul::gpu::residues
