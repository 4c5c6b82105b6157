/* tilemul's C interface (C99). Every function may be called from any thread.
 *
 * Structs start with their size, so a program keeps working with a later library, whose structs
 * may be longer. The inline functions at the end fill the size in. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "tilemul/export.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum tilemul_status {
  TILEMUL_OK,
  TILEMUL_INVALID_ARGUMENT,   /**< A shape, stride or option is wrong. Nothing was changed. */
  TILEMUL_UNSUPPORTED_TYPE,   /**< The types cannot be multiplied here. Nothing was changed. */
  TILEMUL_DEVICE_UNAVAILABLE, /**< The device, its driver or its compiler is missing. */
  TILEMUL_OUT_OF_MEMORY,      /**< The host or the device ran out of memory. */
  TILEMUL_RUNTIME_FAILURE     /**< A driver, a compiler or the system reported a failure. */
} tilemul_status;

/* Structs hold these as int32_t, since the size of an enum is the compiler's choice. */
enum tilemul_dtype {
  TILEMUL_F64,
  TILEMUL_F32,
  TILEMUL_F16,
  TILEMUL_BF16,
  TILEMUL_E4M3,
  TILEMUL_E5M2,
  TILEMUL_I8,
  TILEMUL_I32,
  TILEMUL_C64, /**< A real part and then an imaginary one, in f32. */
  TILEMUL_C128 /**< The same in f64. */
};
enum tilemul_backend { TILEMUL_CPU, TILEMUL_CUDA, TILEMUL_HIP, TILEMUL_METAL };
enum tilemul_precision { TILEMUL_PRECISION_FULL, TILEMUL_PRECISION_FMA, TILEMUL_PRECISION_TF32 };
enum tilemul_kernel {
  TILEMUL_KERNEL_AUTOMATIC,
  TILEMUL_KERNEL_PORTABLE,
  TILEMUL_KERNEL_GEMV,
  TILEMUL_KERNEL_HOPPER
};
enum tilemul_activation {
  TILEMUL_ACTIVATION_NONE,
  TILEMUL_ACTIVATION_RELU,
  TILEMUL_ACTIVATION_GELU,
  TILEMUL_ACTIVATION_GELU_TANH,
  TILEMUL_ACTIVATION_SILU
};
enum tilemul_weight_format {
  TILEMUL_FORMAT_BY_BITS,
  TILEMUL_FORMAT_UINT4_F16,
  TILEMUL_FORMAT_UINT4_BF16,
  TILEMUL_FORMAT_UINT4_F32,
  TILEMUL_FORMAT_UINT8_F16,
  TILEMUL_FORMAT_UINT8_BF16,
  TILEMUL_FORMAT_UINT8_F32,
  TILEMUL_FORMAT_Q4_0,
  TILEMUL_FORMAT_Q5_0,
  TILEMUL_FORMAT_Q5_1,
  TILEMUL_FORMAT_Q8_0,
  TILEMUL_FORMAT_Q4_K,
  TILEMUL_FORMAT_Q5_K,
  TILEMUL_FORMAT_Q6_K,
  TILEMUL_FORMAT_MXFP4,
  TILEMUL_FORMAT_NVFP4,
  TILEMUL_FORMAT_NF4,
  TILEMUL_FORMAT_FP8
};
enum tilemul_activation_format { TILEMUL_ACTIVATIONS_UNCHANGED, TILEMUL_ACTIVATIONS_INT8 };

typedef struct tilemul_device {
  int32_t backend; /**< A `tilemul_backend`. */
  int32_t index;
} tilemul_device;

/** Element (i, r, c) lies `i * batch_stride + r * row_stride + c * col_stride` elements after
 * `data + byte_offset`. Strides may be negative, and zero in an input. */
typedef struct tilemul_view {
  uint32_t struct_size;
  int32_t dtype; /**< A `tilemul_dtype`. */
  tilemul_device device;
  const void* data; /**< Written through when the view is a product's `c`. */
  int64_t byte_offset;
  int64_t rows;
  int64_t cols;
  int64_t row_stride;
  int64_t col_stride;
  int64_t batch; /**< An input with a batch of 1 serves every matrix of the output. */
  int64_t batch_stride;
  int32_t bits;        /**< Of a code, in weights that `tilemul_pack` has quantised, else 0. */
  int32_t group;       /**< The rows of such weights that share a scale. */
  int64_t format;      /**< Their `tilemul_weight_format`. */
  int64_t activations; /**< Their `tilemul_activation_format`, on which no byte depends. */
  int64_t conjugate;   /**< If not 0, a complex input stands for its elements' conjugates. */
} tilemul_view;

typedef struct tilemul_tile {
  int32_t m;
  int32_t n;
  int32_t k;
  int32_t warps;
} tilemul_tile;

/** Start from `tilemul_default_options()`. */
typedef struct tilemul_options {
  uint32_t struct_size;
  int32_t threads;              /**< At most this many CPU threads; 0 is the library's setting. */
  double alpha;                 /**< With 0, A and B are not read. */
  double beta;                  /**< With 0, C is not read. */
  int32_t precision;            /**< A `tilemul_precision`: how f32 and f64 may be multiplied. */
  int32_t kernel;               /**< A `tilemul_kernel`: forces a family of GPU kernels. */
  int64_t batch_invariant;      /**< If not 0, a row's bits do not depend on the other rows. */
  const tilemul_tile* tile;     /**< If not null, forces the portable GPU kernel with this tile. */
  const tilemul_device* device; /**< If not null, host operands run there and come back. */
  void* stream;                 /**< Orders a GPU product. The call does not wait for it. */
  void* workspace;              /**< If not null, the call allocates nothing. */
  size_t workspace_bytes;
  const tilemul_view* bias; /**< If not null, 1 x n, of C's type or f32: added to each row. */
  /** If not null, f32: 1 x 1, m x 1 for A's rows, or with fp8 m x ceil(k / 128). */
  const tilemul_view* scale_a;
  /** If not null, f32: 1 x 1, 1 x n for B's columns, or with fp8 ceil(k / 128) x ceil(n / 128). */
  const tilemul_view* scale_b;
  int64_t activation; /**< A `tilemul_activation`. */
  /** If not null, m x n, of C's type or f32: added last. It may be C. */
  const tilemul_view* residual;
  /** If not null, a second B, of its shape, type and format: gives activation(a * gate) * (a * b).
   */
  const tilemul_view* gate;
  double alpha_imag; /**< The imaginary parts of alpha and beta, for complex operands. */
  double beta_imag;
} tilemul_options;

/** Start from `tilemul_default_pack_options()`. */
typedef struct tilemul_pack_options {
  uint32_t struct_size;
  int32_t bits;  /**< 4 or 8, or 0 to keep the values as they are. */
  int64_t group; /**< The rows, 32, 64 or 128, over which a column keeps its scale. */
  /** If not null, `b` holds i8 or i32 integers q, and stands for `(q - zeros) * scales`, rounded to
   * the type of `scales`. Both have a row for each group. */
  const tilemul_view* scales;
  const tilemul_view* zeros;    /**< Null stands for zeros of 0. */
  const tilemul_device* device; /**< Where the result lives; if null, where `b` does. */
  void* stream;                 /**< The work in it comes first. The call waits. */
  /** If not null, the `tilemul_dtype` of the values that are multiplied. Without a `format`, it
   * chooses the one that keeps the scales as they are, and admits groups of 16. */
  const int32_t* dtype;
  /** A `tilemul_weight_format`. A named one has its own bits and perhaps its own group. Its codes
   * need `dtype`, and give `(level(b) - zeros) * (scales * super_scales) + offsets *
   * super_offsets`. Give just the terms that it has. */
  int64_t format;
  const tilemul_view* offsets;       /**< A row for each group. */
  const tilemul_view* super_scales;  /**< A row for each 128 rows of `b`. */
  const tilemul_view* super_offsets; /**< Likewise. */
  int64_t unsigned_codes;            /**< If not 0, the bytes of an i8 `b` are from 0 to 255. */
  /** A `tilemul_activation_format`. With int8 and quantised weights, a CPU may quantise `a` too,
   * which is faster and less accurate. */
  int64_t activations;
} tilemul_pack_options;

/** Owns packed weights. */
typedef struct tilemul_packed tilemul_packed;

/** A call of `tilemul_matmul` in which only the addresses change. */
typedef struct tilemul_matmul_plan tilemul_matmul_plan;

/** `c = activation(alpha * (scale_a * a) * (scale_b * b) + beta * c + bias) + residual`, on the
 * device that holds the operands. `options` may be null. `c` may overlap an input, but not itself.
 *
 *     a and b       c
 *     f64, f32      the same
 *     c128, c64     the same, with nothing fused
 *     f16, bf16     the same, or f32
 *     e4m3, e5m2    f32, f16 or bf16; a and b may differ
 *     i8            f32, f16 or bf16; or i32, with alpha 1, beta 0 or 1 and nothing fused
 *
 * With a gate, `c = activation(p(gate)) * p(b) + residual`, where `p(x)` is
 * `alpha * (scale_a * a) * (scale_b * x)`. A gate takes no bias, beta or block scales. */
TILEMUL_API tilemul_status tilemul_matmul(const tilemul_view* a, const tilemul_view* b,
                                          const tilemul_view* c, const tilemul_options* options);

/** Sets `*bytes` to the size of the workspace with which this call allocates nothing. */
TILEMUL_API tilemul_status tilemul_workspace_size(const tilemul_view* a, const tilemul_view* b,
                                                  const tilemul_view* c,
                                                  const tilemul_options* options, size_t* bytes);

/** Plans this call and compiles its kernels, so that the first real one does not stall. */
TILEMUL_API tilemul_status tilemul_prepare(const tilemul_view* a, const tilemul_view* b,
                                           const tilemul_view* c, const tilemul_options* options);

/** Checks and prepares this call once, for many runs. The plan copies the structs, and reads no
 * element. It saves most for tiny products of f32 and f64 on the CPU, but takes any call. */
TILEMUL_API tilemul_status tilemul_matmul_plan_create(const tilemul_view* a, const tilemul_view* b,
                                                      const tilemul_view* c,
                                                      const tilemul_options* options,
                                                      tilemul_matmul_plan** plan);

/** Gives the bits and the errors of `tilemul_matmul`, with these as the views' `data`. The operands
 * among the options stay where they were, except that a residual which was `c` moves with it.
 * Threads may run one plan at once, though they take turns if it has a workspace. */
TILEMUL_API tilemul_status tilemul_matmul_plan_run(const tilemul_matmul_plan* plan, const void* a,
                                                   const void* b, void* c);

/** Takes null too. */
TILEMUL_API void tilemul_matmul_plan_free(tilemul_matmul_plan* plan);

/** A product for each of the `b->batch` groups of `a`'s rows, as in a mixture of experts.
 *
 * `offsets` is i32, 1 x `b->batch`, on the operands' device: the rows of group g end at
 * `offsets[g]`. The rows after the last group have a product of zero. Offsets that are negative,
 * decrease or pass `a->rows` are refused on the CPU. A GPU fills `c` with NaN, or for i32 a later
 * call fails. A gate, and a block scale of `b`, have a matrix for each group too. */
TILEMUL_API tilemul_status tilemul_grouped_matmul(const tilemul_view* a, const tilemul_view* b,
                                                  const tilemul_view* offsets,
                                                  const tilemul_view* c,
                                                  const tilemul_options* options);

/** `tilemul_workspace_size` and `tilemul_prepare` for such a call. */
TILEMUL_API tilemul_status tilemul_grouped_workspace_size(
    const tilemul_view* a, const tilemul_view* b, const tilemul_view* offsets,
    const tilemul_view* c, const tilemul_options* options, size_t* bytes);
TILEMUL_API tilemul_status tilemul_grouped_prepare(const tilemul_view* a, const tilemul_view* b,
                                                   const tilemul_view* offsets,
                                                   const tilemul_view* c,
                                                   const tilemul_options* options);

/** Lays weights out once, and perhaps quantises them. `options` may be null. */
TILEMUL_API tilemul_status tilemul_pack(const tilemul_view* b, const tilemul_pack_options* options,
                                        tilemul_packed** packed);

/** The weights as a `b`, valid until they are freed. */
TILEMUL_API const tilemul_view* tilemul_packed_view(const tilemul_packed* packed);

/** The bytes at that view's `data`. They are the same on every device and in every release: a copy
 * that is aligned to 16 bytes, and a view with the same fields, serve as well. */
TILEMUL_API size_t tilemul_packed_bytes(const tilemul_packed* packed);

/** Takes null too. */
TILEMUL_API void tilemul_packed_free(tilemul_packed* packed);

/** Writes the values that packed weights stand for. `values` has their shape and type. The call
 * waits. */
TILEMUL_API tilemul_status tilemul_unpack(const tilemul_view* packed, const tilemul_view* values,
                                          void* stream);

/** Waits for the work in a GPU's stream. Returns at once for the CPU. */
TILEMUL_API tilemul_status tilemul_synchronize(tilemul_device device, void* stream);

/** The most threads that a CPU product uses. Setting 0 restores the default. */
TILEMUL_API tilemul_status tilemul_set_num_threads(int threads);
TILEMUL_API tilemul_status tilemul_get_num_threads(int* threads);

/** Why this thread's latest failed call failed, or "". Valid until its next failure. */
TILEMUL_API const char* tilemul_last_error(void);

/** The library's version, such as "0.2.0". */
TILEMUL_API const char* tilemul_version(void);

/** alpha = 1, and all else zero. */
static inline tilemul_options tilemul_default_options(void) {
  tilemul_options options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.alpha = 1;
  return options;
}

/** group = 128, and all else zero. */
static inline tilemul_pack_options tilemul_default_pack_options(void) {
  tilemul_pack_options options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.group = 128;
  return options;
}

/** A dense row-major matrix on the host. */
static inline tilemul_view tilemul_row_major(int32_t dtype, const void* data, int64_t rows,
                                             int64_t cols) {
  tilemul_view view;
  memset(&view, 0, sizeof view);
  view.struct_size = sizeof view;
  view.dtype = dtype;
  view.data = data;
  view.rows = rows;
  view.cols = view.row_stride = cols;
  view.col_stride = view.batch = 1;
  return view;
}

/** A dense column-major matrix on the host. */
static inline tilemul_view tilemul_col_major(int32_t dtype, const void* data, int64_t rows,
                                             int64_t cols) {
  tilemul_view view = tilemul_row_major(dtype, data, rows, cols);
  view.row_stride = 1;
  view.col_stride = rows;
  return view;
}

#ifdef __cplusplus
}
#endif
