// The way of one call through the overlay. A call that tilemul does not complete goes on to the
// program's own BLAS, with its arguments as they came.
#pragma once

#include <type_traits>

#include "blas/errors.hpp"
#include "blas/multiply.hpp"

namespace tilemul::blas {

// One exported routine.
struct Entry {
  Symbol symbol;
  Integers promised;  // The width that the name promises.
  ErrorHandlers handlers;
};

// `Call` is one of routines.hpp. CBLAS's arguments are Fortran's with the order in front.
template <class Call, class First, class... Rest>
class Server {
 public:
  // The commonest calls of real gemm keep their arguments in registers all the way.
  template <bool wide>
  [[gnu::always_inline]] static void serve(Entry& entry, const void* caller, First first,
                                           Rest... rest) {
    if constexpr (has_tiny_way) {
      const Host* host = entry.symbol.known_host(caller);
      const auto* kernels =
          host != nullptr ? host->tiny_kernels.load(std::memory_order_relaxed) : nullptr;
      if (kernels != nullptr && multiply_if_surely_tiny(parse({wide}, first, rest...), *kernels))
          [[likely]]
        return;
    }
    serve_any(entry, caller, first, rest...);
  }

 private:
  static constexpr bool is_cblas = std::is_same_v<First, int>;
  static constexpr bool has_tiny_way =
      std::is_same_v<Call, Gemm<float>> || std::is_same_v<Call, Gemm<double>>;

  [[gnu::always_inline]] static Call parse(Integers integers, First first, Rest... rest) {
    if constexpr (is_cblas) {
      return Call::parse(integers, Order{first}, rest...);
    } else {
      return Call::parse(integers, Order::col_major, first, rest...);
    }
  }

  [[gnu::always_inline]] static int bad_argument(const Call& call, Rules rules) {
    if (call.order != Order::row_major && call.order != Order::col_major) return 1;
    const int position = call.bad_argument(rules);
    return position != 0 && is_cblas ? position + 1 : position;
  }

  [[gnu::noinline]] static void serve_any(Entry& entry, const void* caller, First first,
                                          Rest... rest) {
    const Host* host = entry.symbol.known_host(caller);
    if (host == nullptr) host = latest_host(entry.symbol, caller);
    const Integers integers{entry.promised.wide || (host != nullptr && host->ilp64)};
    const Call call = parse(integers, first, rest...);
    if constexpr (has_tiny_way) {
      if (host != nullptr && !host->ilp64 &&
          host->tiny_kernels.load(std::memory_order_relaxed) == nullptr)
        host->tiny_kernels = detail::shortcut_kernels_for<decltype(call.alpha)>();
    }
    if (bad_argument(call, Rules::reference) != 0 || !multiply(call, {entry.symbol, caller}))
        [[unlikely]]
      pass_on(entry, caller, integers, first, rest...);
  }

  // A handler may jump or throw past this, as R's and Octave's do.
  [[gnu::noinline]] static void pass_on(Entry& entry, const void* caller, Integers integers,
                                        First first, Rest... rest) {
    if (const Host* host = latest_host(entry.symbol, caller);
        host != nullptr && host->routine != nullptr) {
      // Fortran expects the lengths of its strings last, and C ignores them.
      using Length = std::size_t;
      using Routine = void(First, Rest..., Length, Length, Length, Length);
      return reinterpret_cast<Routine*>(host->routine)(first, rest..., 1, 1, 1, 1);
    }
    const Call call = parse(integers, first, rest...);
    if (const int position = bad_argument(call, Rules::lenient))
      return report(entry.handlers, entry.symbol.name(), position);
    multiply_somehow(call, {entry.symbol, caller});
  }
};

template <class Call, bool wide, class... Arguments>
[[gnu::always_inline]] inline void serve(Entry& entry, const void* caller, Arguments... arguments) {
  Server<Call, Arguments...>::template serve<wide>(entry, caller, arguments...);
}

}  // namespace tilemul::blas
