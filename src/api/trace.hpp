// TILEMUL_TRACE=FILE.csv: a row for each product, from every interface.
#pragma once

#include <atomic>

#include "tilemul/options.hpp"
#include "tilemul/view.hpp"

namespace tilemul {
namespace detail {

// True until the first product finds that the environment asks for no trace.
[[gnu::visibility("hidden")]] extern std::atomic<bool> may_trace;

[[gnu::cold]] void append_trace(const ConstView& a, const ConstView& b, const View& c,
                                const Options& options);

}  // namespace detail

// Records a valid call that is about to run. Throws if the file cannot be written.
inline void trace(const ConstView& a, const ConstView& b, const View& c, const Options& options) {
  if (detail::may_trace.load(std::memory_order_relaxed)) detail::append_trace(a, b, c, options);
}

}  // namespace tilemul
