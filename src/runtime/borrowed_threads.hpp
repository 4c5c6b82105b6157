// Runs CPU products on another library's threads, instead of tilemul's own. The shared library has
// the pool, so it exports this for the Python package. It is no part of the public interface.
#pragma once

#include "tilemul/export.h"

namespace tilemul::detail {

// Entry points of a runtime that tilemul does not link: the first two, or the last.
struct ForeignThreads {
  // `GOMP_parallel` and `omp_get_thread_num`, which the runtimes of GCC, LLVM and Intel all have.
  void (*parallel)(void (*body)(void*), void* context, unsigned threads, unsigned flags) = nullptr;
  int (*thread_number)() = nullptr;

  // OpenBLAS's `gotoblas_pthread`. It calls `body` with each of `threads` arguments that lie
  // `stride` bytes apart, and returns when all are done.
  int (*call_each)(int threads, void (*body)(void*), void* arguments, int stride) = nullptr;

  bool exists() const { return parallel != nullptr || call_each != nullptr; }
};

// Returns what the calling thread had borrowed before. Null borrows none.
TILEMUL_API const ForeignThreads* borrow_threads(const ForeignThreads* threads);

// While it lasts, the calling thread's products run on those threads, if any, with the same bits.
// That suits a program whose own workers spin, between their jobs, on the cores that tilemul's
// would need.
class BorrowedThreads {
 public:
  explicit BorrowedThreads(const ForeignThreads& threads)
      : before_(borrow_threads(threads.exists() ? &threads : nullptr)) {}
  ~BorrowedThreads() { borrow_threads(before_); }
  BorrowedThreads(const BorrowedThreads&) = delete;
  BorrowedThreads& operator=(const BorrowedThreads&) = delete;

 private:
  const ForeignThreads* before_;
};

}  // namespace tilemul::detail
