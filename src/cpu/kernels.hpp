// What an instruction set gives the loop nest: tables of kernels, and their arguments.
//
// Files compiled with other instruction sets' flags include this, so it defines no function: the
// linker might keep their copy of it. Strides here count bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tilemul::cpu {

inline constexpr int cache_line_bytes = 64;
inline constexpr int max_tile_rows = 8;
inline constexpr int max_tile_vectors = 4;

// A tile kernel prefetches once in this many steps of k: a cache line of f32 in each row of A.
inline constexpr int steps_per_prefetch = 16;

struct Matrix {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t col_stride;
};

// What turns a complete sum into an element of C.
struct Epilogue {
  double alpha;
  double beta;
};

// Memory that a later strip will read. Each prefetch takes the next `step_bytes` of every row.
struct Lookahead {
  const std::byte* data;
  std::int64_t row_stride;
  int rows;
  int step_bytes;
};

// One row of register tiles: c = epilogue(sums + a * b), with each sum in the order of k. B is a
// run of panels, each as wide as a tile; only the last vector of the last one may be ragged.
struct Strip {
  std::int64_t n;
  std::int64_t steps;  // Of k, in words.
  Matrix a;
  const std::byte* b;
  std::int64_t b_row_stride;
  std::int64_t b_panel_stride;
  const std::byte* sums;  // Of earlier blocks of k, or null.
  std::int64_t sums_row_stride;
  std::byte* c;  // Has the type of the sums.
  std::int64_t c_row_stride;
  Epilogue epilogue;
  Lookahead ahead;
  bool prefetch_sums;  // Those of the strip below.
};

// sums (+)= a * b for a few rows, where A and B both run along k. A has the type of the sums.
struct Dots {
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Matrix sums;  // Its rows have room for four more.
  bool accumulate;
  bool prefetch;
};

// Copies an operand into words, as kernels/pack.hpp draws it. Its rows are A's rows or B's
// columns, and its columns are k.
struct Packing {
  Matrix from;
  std::int64_t rows;
  std::int64_t k;
  std::byte* to;
  std::int64_t line_stride;
  std::int64_t panel_words;  // In a line. A multiple of the lanes.
  std::int64_t panel_stride;
};

// c = epilogue(the sum of `parts` matrices of sums), in any type and with any strides.
struct Finishing {
  std::int64_t m;
  std::int64_t n;
  Matrix sums;
  std::int64_t parts;
  std::int64_t part_stride;
  Matrix c;
  Epilogue epilogue;
};

using StripKernel = void (*)(const Strip&);
using DotKernel = void (*)(const Dots&);
using PackKernel = void (*)(const Packing&);
using FinishKernel = void (*)(const Finishing&);

// One way to multiply tiles. A word is as large as a sum, and is what one lane multiplies in one
// step: an element, perhaps widened, or several neighbours in k.
struct TileKernels {
  int depth;                                           // Elements in a word.
  bool a_is_words;                                     // A may be read where it lies.
  int vectors;                                         // In the widest tile.
  int rows[max_tile_vectors];                          // In the tallest tile, by vectors - 1.
  StripKernel strip[max_tile_vectors][max_tile_rows];  // By vectors - 1 and rows - 1.
  PackKernel pack_a;
  PackKernel pack_b;
};

// For one type of A and B.
struct Kernels {
  int lanes;
  int sum_bytes;
  TileKernels packed;    // These read B from `pack_b`.
  TileKernels in_place;  // These read B where it lies. Their depth is 1, as the dots' is.
  int dot_rows;
  DotKernel dots[max_tile_rows];  // By rows - 1.
  FinishKernel finish_as_input;
  FinishKernel finish_as_sum;
};

struct InstructionSet {
  const char* name;
  Kernels by_type[4];  // In the order of `DType`: f64, f32, f16, bf16.
};

extern const InstructionSet generic_kernels;
extern const InstructionSet avx2_kernels;
extern const InstructionSet avx512_kernels;
extern const InstructionSet avx512_bf16_kernels;
extern const InstructionSet neon_kernels;

}  // namespace tilemul::cpu
