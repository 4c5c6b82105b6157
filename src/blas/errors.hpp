// What the overlay says of bad arguments, where it has no host to say it, and of its own failures.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>

namespace tilemul::blas {

// Either is null unless the program defines it. A wide position serves a narrow integer too.
using Xerbla = void(const char* routine, const std::int64_t* position, std::size_t routine_length);
using CblasXerbla = void(std::int64_t position, const char* routine, const char* format, ...);

struct ErrorHandlers {
  Xerbla* xerbla;
  CblasXerbla* cblas_xerbla;
};

void report(ErrorHandlers handlers, std::string routine, std::int64_t position);

// Says why tilemul failed. After any cause but a lack of memory it stays out, since it would fail
// again, and an exception takes as long as a thousand tiny products.
void note_failure(const std::exception& error);
bool has_given_up();

}  // namespace tilemul::blas
