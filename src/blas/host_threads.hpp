// How many threads the program allows its own BLAS, and so the overlay; and that BLAS's own.
#pragma once

#include <initializer_list>
#include <string>

#include "runtime/borrowed_threads.hpp"
#include "runtime/loaded_libraries.hpp"

namespace tilemul::blas {

// What a build of a BLAS puts around its symbols, as in scipy_dgemm_64_.
struct Affixes {
  const char* prefix;
  const char* suffix;

  std::string around(const char* name) const { return prefix + std::string(name) + suffix; }
};

class HostThreads {
 public:
  // `blas` may be null.
  HostThreads(const LoadedLibrary* blas, Affixes affixes);

  // For a product that this thread starts now. Throws as `default_threads` does.
  int limit() const;

  // False for the reference BLAS, and true for the tuned ones.
  bool has_count() const { return count_ != nullptr || mkl_count_ != nullptr; }

  // The BLAS's threads, if it lends them and has that many.
  const detail::ForeignThreads& lent_for(int threads) const;

 private:
  // Each is false if the BLAS is of another kind.
  bool follow_openblas(const LoadedLibrary& blas, Affixes affixes);
  bool follow_openmp(const LoadedLibrary& blas);
  bool follow_mkl(const LoadedLibrary& blas);
  bool follow(const LoadedLibrary& blas, const char* count, const char* variable);
  void read_variables(std::initializer_list<const char*> names);
  int count() const;

  int (*count_)() = nullptr;  // The BLAS's present count of threads.
  int (*mkl_count_)(int domain) = nullptr;
  int (*openmp_count_)() = nullptr;
  int (*in_parallel_)() = nullptr;  // Set if the BLAS runs on OpenMP's threads.
  int variable_ = 0;                // From the first of its variables that is set.
  int bound_count_ = 0;             // OpenBLAS's count if it saw only one of OpenMP's places.
  bool starts_serial_ = false;      // Without a variable, it has one thread.
  int cores_ = 0;                   // Set if `TILEMUL_NUM_THREADS` is.
  detail::ForeignThreads lent_;
};

}  // namespace tilemul::blas
