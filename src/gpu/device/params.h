// Kernel arguments, as both the host and the device see them.
#pragma once

namespace tilemul::gpu {

#if defined(__METAL_VERSION__)
using Index = long;
#else
using Index = long long;
#endif

#if !defined(__METAL_VERSION__)
constexpr int max_cluster = 8;  // Blocks, as every device with clusters allows.
#endif

// How threads read the lines of an operand.
enum class Access {
  aligned,   // Lines are contiguous, and whole 16-byte words.
  shifted,   // Lines are contiguous. They are read as the words that they touch.
  elements,  // One at a time.
};

// What a kernel tells the host where an i32 result cannot show it. See gpu/drivers/faults.hpp.
enum class Fault : unsigned { none, overflow, bad_offsets };

// In elements.
struct Strides {
  Index row;
  Index col;
  Index batch;
};

// Divides a number below 2^31 with a multiplication and a shift. A division would take a hundred
// cycles at the start of a kernel, where nothing hides them.
struct Divisor {
  unsigned value;
  unsigned multiplier;
  unsigned shift;
};

// A number in the type of either kind of sum. Metal has no `double`, so that one travels as bits.
struct Scalar {
  Index f64_bits;
  float f32;
  int is_zero;
};

// C (m x n) = alpha * A (m x k) * B (k x n) + beta * C.
struct ProductParams {
  Index m;
  Index n;
  Index k;
  Index batch;
  Strides a;
  Strides b;
  Strides c;
  Scalar alpha;
  Scalar beta;
};

struct ImaginaryScalars {
  Scalar alpha;
  Scalar beta;
};

// For device/squares.h.
enum { square_side = 32, square_threads = 256 };

struct Squares {
  Index rows;
  Index cols;
  Divisor across;
  Divisor down;
};

enum { cache_line_bytes = 128 };

// Runs of an operand's bytes, in two dimensions. A cache line's index has the place in the run in
// its lowest bits, and then from each shift on the place in that dimension. Strides are in bytes.
struct PrefetchBox {
  unsigned outer_count;
  int outer_stride;
  int outer_shift;
  unsigned middle_count;
  int middle_stride;
  int middle_shift;
  int run_bytes;

#if !defined(__METAL_VERSION__)
  constexpr unsigned outer(unsigned index) const { return index >> outer_shift; }
  constexpr unsigned middle(unsigned index) const {
    return (index & ((1U << outer_shift) - 1)) >> middle_shift;
  }
  constexpr int byte(unsigned index) const {
    return static_cast<int>(index & ((1U << middle_shift) - 1)) * cache_line_bytes;
  }

  // A run that starts inside a cache line may end in one more, which its last byte stands for.
  constexpr bool has(unsigned index) const {
    return outer(index) < outer_count && middle(index) < middle_count &&
           byte(index) < run_bytes - 1 + cache_line_bytes;
  }
  constexpr Index offset_bytes(unsigned index) const {
    return Index{static_cast<int>(outer(index))} * outer_stride +
           Index{static_cast<int>(middle(index))} * middle_stride +
           (byte(index) < run_bytes ? byte(index) : run_bytes - 1);
  }
#endif
};

// For device/head_start.h.
struct HeadStart {
  PrefetchBox a;
  PrefetchBox b;
  unsigned passes;  // Cache lines of each operand for each thread.
};

// The last member of a kernel's parameters: the strides of the epilogue's operands. Only a fused
// product has it, and only on the device: the host's `add_epilogue` appends its bytes.
#if defined(EPILOGUE_TERMS)
#define TM_EPILOGUE_STRIDES Strides terms[EPILOGUE_TERMS];
#else
#define TM_EPILOGUE_STRIDES
#endif

// Where the groups of a grouped product end.
struct GroupParams {
  Index stride;  // Of the offsets.
  unsigned count;
  unsigned rows;  // Below 2^31.
};

// A kernel's buffer for an operand that `LineReader` reads is aligned to 16 bytes. These count
// elements from there.
struct Span {
  Index origin;  // Element (0, 0) of the first matrix.
  Index end;     // One past the highest element.
};

// C = alpha * (the sum of the slices) + beta * C. The slices have the place of A, and k counts
// them.
struct ReduceParams {
  ProductParams product;
  Index slice_stride;
  Divisor blocks_n;
  Divisor blocks_m;
  int runs_log2;       // Of a block, along a row.
  int stores_vectors;  // C's rows are dense, and aligned for the elements that a thread has.
  TM_EPILOGUE_STRIDES
};

// One matrix, or batch, to copy.
struct CopyJob {
  Index rows;
  Index cols;
  Strides from;
  Strides to;
  Span source;
  Index limb_stride;  // Of the target, where values are split.
  Divisor blocks_x;   // Along a row.
  Divisor blocks_y;
  unsigned blocks;
  int width_log2;  // Of a block, in threads.
};

struct CopyParams {
  CopyJob first;
  CopyJob second;
  unsigned first_wave;
};

}  // namespace tilemul::gpu
