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
  TILEMUL_I32
};
enum tilemul_backend { TILEMUL_CPU, TILEMUL_CUDA, TILEMUL_HIP, TILEMUL_METAL };
enum tilemul_precision { TILEMUL_PRECISION_FULL, TILEMUL_PRECISION_FMA, TILEMUL_PRECISION_TF32 };
enum tilemul_kernel {
  TILEMUL_KERNEL_AUTOMATIC,
  TILEMUL_KERNEL_PORTABLE,
  TILEMUL_KERNEL_GEMV,
  TILEMUL_KERNEL_HOPPER
};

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
  int32_t precision;            /**< A `tilemul_precision`: how f32 may be multiplied. */
  int32_t kernel;               /**< A `tilemul_kernel`: forces a family of GPU kernels. */
  int64_t batch_invariant;      /**< If not 0, a row's bits do not depend on the other rows. */
  const tilemul_tile* tile;     /**< If not null, forces the portable GPU kernel with this tile. */
  const tilemul_device* device; /**< If not null, host operands run there and come back. */
  void* stream;                 /**< Orders a GPU product. The call does not wait for it. */
  void* workspace;              /**< If not null, the call allocates nothing. */
  size_t workspace_bytes;
} tilemul_options;

/** `c = alpha * a * b + beta * c`, on the device that holds the operands. `options` may be null.
 *
 * `a` and `b` have one type: f64, f32, f16 or bf16. `c` has that type, or f32 for the last two.
 * `c` may overlap an input, but not itself. */
TILEMUL_API tilemul_status tilemul_matmul(const tilemul_view* a, const tilemul_view* b,
                                          const tilemul_view* c, const tilemul_options* options);

/** Sets `*bytes` to the size of the workspace with which this call allocates nothing. */
TILEMUL_API tilemul_status tilemul_workspace_size(const tilemul_view* a, const tilemul_view* b,
                                                  const tilemul_view* c,
                                                  const tilemul_options* options, size_t* bytes);

/** Plans this call and compiles its kernels, so that the first real one does not stall. */
TILEMUL_API tilemul_status tilemul_prepare(const tilemul_view* a, const tilemul_view* b,
                                           const tilemul_view* c, const tilemul_options* options);

/** Waits for the work in a GPU's stream. Returns at once for the CPU. */
TILEMUL_API tilemul_status tilemul_synchronize(tilemul_device device, void* stream);

/** The most threads that a CPU product uses. Setting 0 restores the default. */
TILEMUL_API tilemul_status tilemul_set_num_threads(int threads);
TILEMUL_API tilemul_status tilemul_get_num_threads(int* threads);

/** Why this thread's latest failed call failed, or "". Valid until its next failure. */
TILEMUL_API const char* tilemul_last_error(void);

/** The library's version, such as "0.1.0". */
TILEMUL_API const char* tilemul_version(void);

/** alpha = 1, and all else zero. */
static inline tilemul_options tilemul_default_options(void) {
  tilemul_options options;
  memset(&options, 0, sizeof options);
  options.struct_size = sizeof options;
  options.alpha = 1;
  return options;
}

/** A dense row-major matrix on the host. */
static inline tilemul_view tilemul_row_major(int32_t dtype, const void* data, int64_t rows,
                                             int64_t cols) {
  const tilemul_view view = {sizeof view, dtype, {TILEMUL_CPU, 0}, data, 0, rows, cols, cols, 1,
                             1,           0};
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
