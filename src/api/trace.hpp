// TILEMUL_TRACE=FILE.csv: a row for each product, from every interface.
#pragma once

#include <atomic>

#include "core/call.hpp"

namespace tilemul {
namespace detail {

// True until the first product finds that the environment asks for no trace.
[[gnu::visibility("hidden")]] extern std::atomic<bool> may_trace;

}  // namespace detail

// Whether the environment asks for a trace.
bool is_traced();

// Records a valid call that is about to run. Throws if the file cannot be written. A BLAS routine
// that is no plain product gives its name, which stands in the kernel's place.
[[gnu::cold]] void append_trace(const Call& call, const char* routine = nullptr);

}  // namespace tilemul
