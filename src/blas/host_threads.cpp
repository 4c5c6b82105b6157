// The BLAS is asked before each product, so every way to limit it counts: its variables, its own
// functions, OpenMP's, and threadpoolctl, which calls those.
#include "blas/host_threads.hpp"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "runtime/affinity.hpp"
#include "runtime/environment.hpp"
#include "runtime/thread_pool.hpp"
#include "runtime/topology.hpp"

namespace tilemul::blas {
namespace {

constexpr int mkl_domain_blas = 1;

// 0 unless it starts with a count. OpenMP's may go on with those of nested teams.
int count_in(const char* variable) {
  const long count = std::strtol(environment(variable).c_str(), nullptr, 10);
  return static_cast<int>(std::clamp<long>(count, 0, max_threads));
}

}  // namespace

HostThreads::HostThreads(const LoadedLibrary* blas, Affixes affixes) {
  if (count_in("TILEMUL_NUM_THREADS") != 0) cores_ = usable_cores();
  if (blas != nullptr) {
    if (follow(*blas, "flexiblas_get_num_threads", "OPENBLAS_NUM_THREADS")) return;
    if (follow_openblas(*blas, affixes) || follow_mkl(*blas)) return;
    starts_serial_ = follow(*blas, "bli_thread_get_num_threads", "BLIS_NUM_THREADS");
    if (starts_serial_ || follow_openmp(*blas)) return;
  }
  // Nothing can be asked. A program that sets any of these means it for whichever BLAS it has.
  read_variables(
      {"OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS"});
}

bool HostThreads::follow(const LoadedLibrary& blas, const char* count, const char* variable) {
  count_ = blas.find<int()>(count);
  if (count_ != nullptr) read_variables({variable, "OMP_NUM_THREADS"});
  return count_ != nullptr;
}

bool HostThreads::follow_openmp(const LoadedLibrary& blas) {
  openmp_count_ = blas.find<int()>("omp_get_max_threads");
  if (openmp_count_ == nullptr) return false;
  in_parallel_ = blas.find<int()>("omp_in_parallel");
  if (count_ == nullptr) count_ = openmp_count_;
  read_variables({"OMP_NUM_THREADS"});
  return true;
}

bool HostThreads::follow_openblas(const LoadedLibrary& blas, Affixes affixes) {
  count_ = blas.find<int()>(affixes.around("openblas_get_num_threads"));
  if (count_ == nullptr) return false;
  enum { serial, own_threads, openmp };
  const int threading = blas.find<int()>(affixes.around("openblas_get_parallel"))();
  starts_serial_ = threading == serial;
  if (threading == openmp) {
    follow_openmp(blas);
  } else if (threading == own_threads) {
    read_variables({"OPENBLAS_NUM_THREADS", "GOTO_NUM_THREADS", "OMP_NUM_THREADS"});
    lent_.call_each = blas.find<int(int, void (*)(void*), void*, int)>("gotoblas_pthread");
    // It sizes its pool by the mask of the thread that loads it, which is no limit of the user's.
    const int* pool_size = blas.find<int>("blas_num_threads");
    const auto binding = openmp_binding();
    if (binding && pool_size != nullptr &&
        std::cmp_less_equal(*pool_size, thread_affinity().count())) {
      binding->runtime.keep();
      bound_count_ = *pool_size;
      openmp_count_ = binding->runtime.find<int()>("omp_get_max_threads");
    }
  }
  return true;
}

bool HostThreads::follow_mkl(const LoadedLibrary& blas) {
  mkl_count_ = blas.find<int(int)>("MKL_Domain_Get_Max_Threads");
  if (mkl_count_ == nullptr) return false;
  // Its sequential layer ignores a request for two threads, and the variables.
  auto* request = blas.find<int(int)>("MKL_Set_Num_Threads_Local");
  const int previous = request(2);
  starts_serial_ = mkl_count_(mkl_domain_blas) == 1;
  request(previous);
  if (starts_serial_) return true;
  read_variables({"MKL_NUM_THREADS", "OMP_NUM_THREADS"});
  // Intel's runtime spins for 200 ms. GCC's is not borrowed, since it hangs in a forked child.
  for (const std::string& path : loaded_copies_of("iomp5")) {
    const LoadedLibrary runtime{path, {}};
    runtime.keep();
    lent_ = {runtime.find<void(void (*)(void*), void*, unsigned, unsigned)>("GOMP_parallel"),
             runtime.find<int()>("omp_get_thread_num")};
  }
  return true;
}

void HostThreads::read_variables(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (variable_ == 0) variable_ = count_in(name);
  }
}

// Below 1 if there is no limit.
int HostThreads::count() const {
  if (mkl_count_ != nullptr) return mkl_count_(mkl_domain_blas);
  if (count_ == nullptr) return variable_;
  const int own = count_();
  if (in_parallel_ != nullptr) return in_parallel_() != 0 ? 1 : std::min(own, openmp_count_());
  if (bound_count_ != 0 && own == bound_count_) return variable_ != 0 ? variable_ : openmp_count_();
  return own;
}

int HostThreads::limit() const {
  const int most = default_threads();
  const int own = most == 1 ? 1 : count();
  if (own < 1 || own >= most) return most;
  // Our own variable replaces the count with which the BLAS starts, but no later limit.
  const bool as_started = variable_ != 0 ? own == variable_ : starts_serial_ && own == 1;
  return cores_ != 0 && (as_started || own >= cores_) ? most : own;
}

const detail::ForeignThreads& HostThreads::lent_for(int threads) const {
  static constexpr detail::ForeignThreads none;
  return lent_.exists() && threads <= (count_ != nullptr ? count_() : count()) ? lent_ : none;
}

}  // namespace tilemul::blas
