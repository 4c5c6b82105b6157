#include "blas/host.hpp"

#include <dlfcn.h>

#include <new>
#include <span>
#include <vector>

namespace tilemul::blas {
namespace {

using Libraries = std::span<const LoadedLibrary>;

const LoadedLibrary* library_at(Libraries libraries, const void* address) {
  for (const LoadedLibrary& library : libraries) {
    if (library.range.contains(address)) return &library;
  }
  return nullptr;
}

// The library of a definition, unless that is a copy of the overlay, which would hand calls back.
const LoadedLibrary* blas_at(Libraries libraries, const void* definition) {
  const LoadedLibrary* library = library_at(libraries, definition);
  if (library == nullptr || library->path.empty()) return nullptr;
  return library->range.contains(library->find("tilemul_blas_get_num_threads")) ? nullptr : library;
}

const LoadedLibrary* find_blas(Libraries libraries, const LoadedLibrary* caller,
                               const std::string& name) {
  const LoadedLibrary* global = blas_at(libraries, dlsym(RTLD_NEXT, name.c_str()));
  // Python's wheels load theirs with RTLD_LOCAL, as a dependency of the caller.
  const LoadedLibrary* local = caller != nullptr ? blas_at(libraries, caller->find(name)) : nullptr;
  // The loader prefers a global definition, if there was one when it bound the caller.
  if (global != nullptr && (local == nullptr || global < local)) return global;
  if (local != nullptr) return local;
  // The call came through a pointer, as from ctypes or generated code.
  for (const LoadedLibrary& library : libraries) {
    if (const LoadedLibrary* any = blas_at(libraries, library.find(name))) return any;
  }
  return nullptr;
}

// MKL and others have builds of both widths under the same names. This asks for a copy whose length
// is 1 in its low 32 bits, and negative as a whole.
bool has_64_bit_integers(const LoadedLibrary& blas) {
  const auto length = static_cast<std::intptr_t>(1 - (std::int64_t{1} << 32));
  const std::intptr_t step = 1;
  const double from = 1;
  double to = 0;
  using Int = std::intptr_t;
  using Fortran = void(const Int*, const double*, const Int*, double*, const Int*);
  if (auto* copy = blas.find<Fortran>("dcopy_")) {
    copy(&length, &from, &step, &to, &step);
  } else if (auto* c_copy = blas.find<void(Int, const double*, Int, double*, Int)>("cblas_dcopy")) {
    c_copy(length, &from, step, &to, step);
  } else {
    return false;
  }
  return to == 0;
}

// For generated code, which is in no library.
AddressRange page_of(const void* address) {
  constexpr std::uintptr_t bytes = 4096;
  return {reinterpret_cast<std::uintptr_t>(address) & -bytes, bytes};
}

}  // namespace

// It takes no lock, since a library's constructor may call while it holds the loader's. Threads
// that race here add equal hosts.
const Host& Symbol::find_host(const void* caller) {
  const std::uint64_t loads = library_loads();
  const std::vector<LoadedLibrary> libraries = loaded_libraries();
  const std::string name = affixes_.around(name_);
  const LoadedLibrary* calling = library_at(libraries, caller);
  const LoadedLibrary* owner = find_blas(libraries, calling, name);
  // A BLAS that lacks the routine still decides the width of integers, and the threads.
  const LoadedLibrary* blas =
      owner != nullptr ? owner : find_blas(libraries, calling, affixes_.around("dgemm_"));
  if (blas != nullptr) blas->keep();
  auto* host = new Host{calling != nullptr ? calling->range : page_of(caller),
                        hosts_.load(),
                        blas != nullptr && name == name_ && has_64_bit_integers(*blas),
                        owner != nullptr ? owner->find(name) : nullptr,
                        loads,
                        HostThreads(blas, affixes_)};
  while (!hosts_.compare_exchange_weak(host->next, host)) continue;
  return *host;
}

const Host* latest_host(Symbol& symbol, const void* caller) try {
  return &symbol.latest_host(caller);
} catch (const std::bad_alloc&) {
  return nullptr;
}

}  // namespace tilemul::blas
