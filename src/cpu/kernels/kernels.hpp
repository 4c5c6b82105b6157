// What an instruction set gives the loop nest: tables of kernels, and their arguments.
//
// Files compiled with other instruction sets' flags include this, so it defines no function: the
// linker might keep their copy of it. Strides here count bytes. Accumulators are registers, and
// sums are what they leave in memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/epilogue.hpp"
#include "core/format.hpp"

namespace tilemul::cpu {

inline constexpr int cache_line_bytes = 64;
inline constexpr int l1_way_bytes = 4096;  // Addresses this far apart share a set of the L1 cache.
inline constexpr int max_tile_rows = 8;  // Every instruction set has a tile of these by one vector.
inline constexpr int lower_tile_rows = 6;  // The rows of its widest tile.
inline constexpr int max_tile_vectors = 4;
// A flat tile has one vector more and few rows, which spares a B of that width a second pass.
inline constexpr int flat_tile_vectors = max_tile_vectors + 1;
inline constexpr int flat_tile_rows = 4;
inline constexpr int max_axpy_rows = 4;
inline constexpr int max_byte_dot_rows = 3;  // For the 8-bit types.
inline constexpr int short_dot_rows_per_vector = 4;
inline constexpr int max_skinny_rows = short_dot_rows_per_vector * max_tile_vectors;
inline constexpr int dtype_count = static_cast<int>(DType::i32) + 1;  // Of the real types.
inline constexpr int symv_rows = 4;

// A strip prefetches once in this many steps of K. Longer bursts stall it.
inline constexpr int steps_per_prefetch = 8;

// The rounding error of a sum grows with its chain of additions. So an accumulator starts from
// zero, takes at most this many steps, and is then added to a total. That is about OpenBLAS's kc.
inline constexpr int chain_steps = 256;

// For a lone row of f32 or f64, and for tiles that with `batch_invariant` may have one. A BLAS
// would share its terms among many lanes, and lose less than a long chain does.
inline constexpr int short_chain_steps = 64;

// For so few sums, or so short a K, that a BLAS would give each lane only a few terms.
inline constexpr int shortest_chain_steps = 8;

// The least and greatest magnitudes among some bf16, as their bits. Zeros do not count.
struct Magnitudes {
  std::uint16_t least;  // 0 if all are zeros.
  std::uint16_t greatest;
};

// In a quantised B, the stride along K is from one quantised block to the next, and the other is
// one column's share of the blocks.
struct Matrix {
  std::byte* data;
  std::int64_t row_stride;
  std::int64_t col_stride;
};

// The part of the epilogue that most kernels apply themselves.
struct Scalars {
  double alpha;
  double beta;
};

// c = alpha * a * b + beta * c. For a tile kernel, k counts words, the rows of B and C are
// contiguous, C has the accumulators' type, and only the last vector of a row may be ragged.
struct Gemm {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Matrix c;
  Scalars scalars;
};

// Rows that a later strip will read. They are prefetched in the order of their addresses, which
// memory serves fastest.
struct Lookahead {
  const std::byte* data;
  std::int64_t row_stride;
  std::int64_t row_bytes;
  std::int64_t rows;
  std::int64_t burst_bytes;  // Whole cache lines.
};

// A row of tiles that goes on from earlier sums. B is a run of panels, each as wide as a tile. K
// may have several chains, if the strip begins the first of them.
struct Strip : Gemm {
  std::int64_t b_panel_stride;
  Matrix chain;   // The sums of a chain that an earlier block of K began, or null.
  Matrix totals;  // The sums of earlier chains, or null.
  Lookahead ahead;
  bool prefetch_sums;  // Those of the strip below.
  int chain_steps;
};

// A block of any height for AMX, which takes no scalars and no totals. It fetches a burst of each
// lookahead with each instruction's steps.
struct AmxBlock : Strip {
  Lookahead output;  // The part of C that the epilogue will write next.
};

// c (+)= a * b for a few rows, reading B once. A and C have the accumulators' type, and the scalars
// are ignored. For the axpy kernel, C's rows have room for whole vectors.
struct Skinny : Gemm {
  bool accumulate;
  bool prefetch;  // B is in memory, and the processor will not fetch it soon enough.
  bool in_l2;     // B is in the L2 cache.
  int group;      // The rows of a quantised B that share a scale.
  // For the axpy kernel, if it accumulates or K is longer than a chain: as much room as C has.
  std::byte* chain;
  bool short_chains;  // The short_dot kernel is to halve its chains.
};

inline constexpr std::int64_t one_panel = -1;

// Copies an operand into words, as kernels/pack.hpp draws it. Its rows are A's rows or B's
// columns, and its columns are K.
struct Packing {
  Matrix from;
  std::int64_t rows;
  std::int64_t k;
  std::byte* to;
  std::int64_t line_stride;
  std::int64_t panel_words = one_panel;  // In a line of a panel: a multiple of the lanes.
  std::int64_t panel_stride = 0;
  int group = 0;               // The rows of a quantised B that share a scale.
  Magnitudes* seen = nullptr;  // Receives B's, for tiles that flush subnormals.
  bool conjugate = false;      // Of complex elements.
  bool conjugate_a = false;    // A's conjugation, which the 1m method leaves to B's packer.
};

// c = alpha * (the sums of all split-K slices) + beta * c, in any type and with any strides.
struct Finishing {
  std::int64_t m;
  std::int64_t n;
  Matrix sums;
  Matrix c;
  Scalars scalars;
  std::int64_t slices = 1;
  std::int64_t slice_stride = 0;
};

// The same with the whole epilogue of core/epilogue.hpp. All but the sums are f32, or f64 with sums
// of f64, and have room for whole vectors. C is dense and aligned.
struct EpilogueBlock : Finishing {
  // Null if absent. A column stride is 0 or one element. A term with a value for each element is
  // laid out as C is.
  Matrix terms[term::count];
  Activation activation;
  const std::byte* gate = nullptr;  // The finished gate, laid out as C is: a factor of the result.
};

// The block scales of consecutive rows or columns of C. That of line i, in block b of K, is the f32
// at `data + ((first + i) >> log2_lines_per_value) * line_stride + b * block_stride`.
struct LineScales {
  const std::byte* data;
  std::int64_t line_stride = 0;
  std::int64_t block_stride = 0;
  std::int64_t first = 0;
  int log2_lines_per_value = 0;
};

struct BlockScales {
  LineScales of_rows;
  LineScales of_cols;
};

// totals (+)= partial * (a row's scale * a column's scale), in f32, for one block of K. There are
// at most `max_tile_rows` rows, and they are contiguous.
struct PartialSums {
  std::int64_t m;
  std::int64_t n;
  Matrix totals;
  BlockScales scales;
  bool accumulate;
  Matrix partial{};
};

// A lower triangle of up to `lower_tile_rows`, and as many rows of a panel, which it multiplies or
// solves for in place. To solve, it has the reciprocals of its diagonal.
struct SmallTriangle {
  Matrix t;
  Matrix x;
  std::int64_t line_bytes;  // So far after a complex row's solution goes i times that.
  int rows;
  int vectors;
  bool unit_diagonal;
};

// dots = some stored rows of an n x n matrix times x, and y += their mirror images times x. The
// rows and the vectors are contiguous.
struct SymmetricRows {
  const std::byte* a;
  std::int64_t row_stride;
  std::int64_t n;
  std::int64_t begin;
  std::int64_t end;
  bool lower;
  bool conjugates;
  bool conjugates_mirror;
  const std::byte* x;
  std::byte* y;
  std::byte* dots;
};

// The tallest tiles run `count` times, each below the last, and the others once.
using TileKernel = void (*)(const Gemm&, std::int64_t count);
using StripKernel = void (*)(const Strip&);
using AmxKernel = void (*)(const AmxBlock&);
using PackKernel = void (*)(const Packing&);

// What finds the sums that an instruction may have spoiled by flushing subnormals.
struct FlushKernels {
  Magnitudes (*magnitudes)(const Matrix& bf16, std::int64_t rows, std::int64_t cols);
  // Whether all of these f32, whose rows are contiguous, have at least that magnitude.
  bool (*all_reach)(const Matrix& sums, std::int64_t rows, std::int64_t cols, float floor);
};

// One way to multiply tiles. A word is as large as an accumulator's lane, and is what the lane
// multiplies in one step: an element, perhaps widened, or several neighbours in K.
struct TileKernels {
  int depth;                                            // Elements in a word.
  bool a_is_words;                                      // A may be read in place.
  int vectors;                                          // In the widest tile but a flat one, or 0.
  int rows[flat_tile_vectors];                          // In the tallest tile, by vectors - 1.
  StripKernel strip[flat_tile_vectors][max_tile_rows];  // By vectors - 1 and rows - 1.
  TileKernel tile[flat_tile_vectors][max_tile_rows];    // The same for one chain of f32 or f64.
  PackKernel pack_a;
  PackKernel pack_b;
  AmxKernel amx = nullptr;                // AMX has this in place of strips and tiles,
  int steps_at_once = 1;                  // and takes this many words, a power of two. Zeros pad K.
  const FlushKernels* flushes = nullptr;  // Set if the instruction takes subnormals for zero.
};

struct SkinnyKernels {
  int rows = 0;      // The most of A in one pass over B, or 0 if there is no such kernel.
  int row_step = 1;  // A pass takes as long as one of the next multiple of this power of two.
  void (*by_rows[max_skinny_rows])(const Skinny&){};  // By rows - 1. The last takes any more.
};

// For the complex type whose parts are the sums.
struct ComplexKernels {
  PackKernel pack_a;
  PackKernel pack_b;
  void (*finish)(const Finishing&, const Scalars& imaginary_parts);
};

// Each is for real elements, and then for complex ones.
struct StructuredKernels {
  void (*small_triangle[2][2])(const SmallTriangle&);  // To multiply, and to solve.
  void (*symv[2])(const SymmetricRows&);
};

struct SeriesKernels;  // In series.hpp.

// For one format of B.
struct Kernels {
  int lanes;
  int log2_lanes;
  int input_bytes;  // In an element of A.
  int sum_bytes;
  DType sum_type;
  TileKernels packed;    // These read B from `pack_b`.
  TileKernels in_place;  // These read B where it is. The skinny kernels share their `pack_a`.
  SkinnyKernels dot;
  SkinnyKernels short_dot;  // A and C each have contiguous rows or columns.
  SkinnyKernels axpy;
  SkinnyKernels short_axpy;
  void (*finish[dtype_count])(const Finishing&);  // By C's type.
  void (*epilogue)(const EpilogueBlock&);         // Only this turns integer sums into floats.
  PackKernel widen[dtype_count];  // As `pack_a`, for the epilogue's operands, by their type.
  void (*add_partial_sums)(const PartialSums&);  // Only fp8 has this and the next.
  void (*block_scaled_dot[max_byte_dot_rows])(const Skinny&, const BlockScales&);  // As `dot`.
  int k_grain = 1;  // B can be cut only at multiples of these powers of two.
  int n_grain = 1;
  // Set if A is quantised to int8: the size of a packed row's `k_grain`. There is then only `dot`.
  int quantized_a_bytes = 0;
  const SeriesKernels* series = nullptr;    // Only f32 and f64 may have these,
  const ComplexKernels* complex = nullptr;  // and they always have these two.
  const StructuredKernels* structured = nullptr;
  bool needs_amx = false;  // Some of these fault until `allow_amx` has succeeded.
};

// By `Codes` and B's type.
using FormatKernels = std::array<std::array<const Kernels*, dtype_count>, code_formats.size()>;

struct InstructionSet {
  const char* name;
  const Kernels* by_type[dtype_count];  // By B's type.
  const FormatKernels* quantized;
  const FormatKernels* with_int8_activations;   // Only for codes that stand for integers.
  const InstructionSet* without_amx = nullptr;  // Set if any of its kernels need AMX.
};

inline constexpr int amx_side = 32;  // The rows and columns of C in AMX's accumulators.
inline constexpr int amx_steps = 16;
void amx_bf16_block(const AmxBlock& block);
void amx_i8_block(const AmxBlock& block);

// For int8 activations: many products of one tile each, whose B is unsigned. The registers are
// shaped for their rows once before them all, and released after.
void amx_shape_for_codes(std::int64_t rows);
void amx_multiply_codes(const Gemm& tile);
void amx_release();

// AVX-512 without VNNI borrows these, which spares a build many kernels.
extern const Kernels avx2_integer_kernels;
extern const FormatKernels avx2_int8_activation_kernels;

extern const InstructionSet generic_kernels;
extern const InstructionSet avx2_kernels;
extern const InstructionSet avx2_vnni_kernels;
extern const InstructionSet avx512_kernels;
extern const InstructionSet avx512_vnni_kernels;
extern const InstructionSet avx512_bf16_kernels;  // With VNNI.
extern const InstructionSet amx_kernels;
extern const InstructionSet neon_dot_kernels;
extern const InstructionSet neon_kernels;

}  // namespace tilemul::cpu
