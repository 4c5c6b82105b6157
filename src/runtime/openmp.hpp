// Runs CPU products on PyTorch's OpenMP threads, instead of tilemul's own. The shared library has
// the pool, so it exports this for the Python package. It is no part of the public interface.
#pragma once

#include "tilemul/export.h"

namespace tilemul::detail {

// Two entry points that the runtimes of GCC, LLVM and Intel all have. tilemul links none of them.
struct OpenMpRuntime {
  // `GOMP_parallel`.
  void (*parallel)(void (*body)(void*), void* context, unsigned threads, unsigned flags) = nullptr;
  // `omp_get_thread_num`.
  int (*thread_number)() = nullptr;
};

// Until it is called with null, the calling thread's products run on that runtime's team, with the
// same bits. It suits a program whose own workers spin, between its parallel regions, on the cores
// that tilemul's would need. `runtime` must last until then.
TILEMUL_API void use_openmp(const OpenMpRuntime* runtime);

}  // namespace tilemul::detail
