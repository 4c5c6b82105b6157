#include "blas/multiply.hpp"

#include <algorithm>

#include "api/trace.hpp"
#include "blas/errors.hpp"
#include "blas/plain_loop.hpp"

namespace tilemul::blas {
namespace {

template <class T>
bool multiply_on(int threads, const Product<T>& p, const char* name) try {
  const Options options{.alpha = std::real(p.alpha),
                        .alpha_imag = std::imag(p.alpha),
                        .beta = std::real(p.beta),
                        .beta_imag = std::imag(p.beta),
                        .threads = threads};
  if (p.form == Form::plain || (!p.has_terms() && !p.has_triangle_of_c())) {
    matmul(p.a.view(), p.b.view(), p.c.view(), options);
    return true;
  }
  const Problem problem = problem_of(p);
  if (p.form == Form::inverse_of_triangular_a && !cpu::can_solve_triangular(problem, p.structure))
    return false;
  if (detail::may_trace.load(std::memory_order_relaxed))
    append_trace({p.a.view(), p.b.view(), p.c.view(), options}, name);
  if (!problem.empty())
    multiply_structured({cpu::Host::machine(), threads, false}, problem, p.form, p.structure);
  return true;
} catch (const std::exception& error) {
  note_failure(error);
  return false;
}

// Beside a plain product, these take passes and planning that a small call cannot repay. The limits
// are about where tilemul draws level with OpenBLAS on Zen 1.
template <class T>
bool is_better_left_to(const Host& host, const Product<T>& p, int threads) {
  constexpr double least_matrix_bytes = 1 << 19;
  constexpr double least_multiply_adds = 1 << 22;
  const bool has_vector = p.c.rows == 1 || p.c.cols == 1;
  if (p.form == Form::plain && !(is_complex_type<T> && has_vector)) return false;
  if (host.routine == nullptr || !host.threads.has_count()) return false;
  const double terms = 1.0 * p.c.rows * p.c.cols * p.a.cols / threads;
  return has_vector ? terms * sizeof(T) < least_matrix_bytes
                    : terms * (is_complex_type<T> ? 4 : 1) < least_multiply_adds;
}

// Calls `work(host, threads)` with the host's limit, and on the host's threads if it lends them.
template <class Work>
bool with_threads(Origin origin, const Work& work) try {
  if (has_given_up()) return false;
  const Host& host = origin.symbol.latest_host(origin.caller);
  const int threads = host.threads.limit();
  if (threads == 1) return work(host, 1);
  const detail::BorrowedThreads borrowed(host.threads.lent_for(threads));
  return work(host, threads);
} catch (const std::exception& error) {
  note_failure(error);
  return false;
}

// Where a group has several matrices for each thread, they take whole ones.
template <class T>
void multiply_group(const GemmBatch<T>& call, int64_t group, cpu::Range all, int threads) {
  const cpu::Planner planner{cpu::Host::machine(), threads, false};
  const Gemm<T> shape = call.gemm(group);
  const auto side = [](int64_t length) { return std::min<int64_t>(length + 4, 1024); };
  const int64_t cycles = side(shape.m) * side(shape.n) * side(shape.k) * sizeof(T) / 64;
  const Team team =
      all.size >= int64_t{4} * threads ? team_for(planner, all.size * cycles) : Team{};
  cpu::for_batch_tasks(planner, all, cycles, team, [&](cpu::Range own) {
    for (int64_t i = own.begin; i < own.end(); ++i) {
      const Product<T> p = call.product(group, i);
      if (!p.changes_c() || multiply_if_tiny(p)) continue;
      if (!has_usable_addresses(p) || !multiply_on(team.threads > 1 ? 1 : threads, p, nullptr))
        PlainLoop<T>(p).run();
    }
  });
}

}  // namespace

template <class T>
bool Multiplier<T>::plan_and_multiply(const Product<T>& p, Origin origin) {
  return has_usable_addresses(p) && with_threads(origin, [&](const Host& host, int threads) {
           return !is_better_left_to(host, p, threads) &&
                  multiply_on(threads, p, origin.symbol.name());
         });
}

template <class T>
void Multiplier<T>::multiply_somehow(const Product<T>& p, Origin origin) {
  if (p.changes_c() && !plan_and_multiply(p, origin)) PlainLoop<T>(p).run();
}

// Once one product is done, the call can no longer go to the host.
template <class T>
bool Multiplier<T>::multiply_batch(const GemmBatch<T>& call, Origin origin) {
  return with_threads(origin, [&](const Host& /*host*/, int threads) {
    for (int64_t group = 0, first = 0; group < call.groups(); first += call.size(group++))
      multiply_group(call, group, {first, call.size(group)}, threads);
    return true;
  });
}

template struct Multiplier<float>;
template struct Multiplier<double>;
template struct Multiplier<std::complex<float>>;
template struct Multiplier<std::complex<double>>;

}  // namespace tilemul::blas
