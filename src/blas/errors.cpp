#include "blas/errors.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>

#include "tilemul/error.hpp"

// The reference CBLAS's flag, by which its `cblas_xerbla` renumbers a row-major call's arguments.
extern "C" [[gnu::weak]] TILEMUL_API int RowMajorStrg;

namespace tilemul::blas {
namespace {

static_assert(std::endian::native == std::endian::little);

constinit std::atomic<bool> given_up{};
constinit std::atomic<bool> lacked_memory{};

}  // namespace

void report(ErrorHandlers handlers, std::string routine, std::int64_t position) {
  if (!routine.starts_with("cblas_")) {
    routine.pop_back();  // Its underscore. Fortran's names are blank-padded to six letters.
    for (char& letter : routine)
      letter = letter >= 'a' ? static_cast<char>(letter - 'a' + 'A') : letter;
    routine.resize(std::max<std::size_t>(routine.size(), 6), ' ');
  } else if (handlers.cblas_xerbla != nullptr) {
    if (&RowMajorStrg != nullptr) RowMajorStrg = 0;  // The position is already the caller's.
    return handlers.cblas_xerbla(position, routine.c_str(), "");
  }
  if (handlers.xerbla != nullptr)
    return handlers.xerbla(routine.c_str(), &position, routine.size());
  std::fprintf(stderr, "tilemul_blas: argument %d of %s has an illegal value\n",
               static_cast<int>(position), routine.c_str());
}

void note_failure(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  const bool passing = ours == nullptr || ours->code() == ErrorCode::out_of_memory;
  if ((passing ? lacked_memory : given_up).exchange(true)) return;
  std::fprintf(stderr, "tilemul_blas: %s. %s products go to the program's own BLAS, if any.\n",
               error.what(), passing ? "Such" : "From now on,");
}

bool has_given_up() { return given_up.load(std::memory_order_relaxed); }

}  // namespace tilemul::blas
