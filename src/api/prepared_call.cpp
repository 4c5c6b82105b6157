#include "api/prepared_call.hpp"

#include <new>

#include "api/calls.hpp"
#include "api/trace.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "cpu/cpu.hpp"
#include "tilemul/plan.hpp"

namespace tilemul {
namespace detail {

PreparedCall::PreparedCall(const Call& call) : call_(call) {
  prepare(call);
  const auto& [a, b, c, options, offsets] = call;
  if (options.device.value_or(c.device).backend != Backend::cpu ||
      (a.byte_offset | b.byte_offset | c.byte_offset) != 0 || is_traced())
    return;
  const Problem problem = make_problem(call);
  if (problem.empty()) return;
  const auto tiny = cpu::tiny_batch(problem, options);
  if (!tiny) return;
  constexpr std::uintptr_t top_bit = ~(UINTPTR_MAX >> 1);
  tiny_ = *tiny;
  bad_bits_ = top_bit | (size_of(c.dtype) - 1);
  with_a_ = collisions(a, c);
  with_b_ = collisions(b, c);
  swapped_ = problem.swapped;
}

PreparedCall::Collisions PreparedCall::collisions(const ConstView& input, const ConstView& c) {
  const Extent of_input = extent_of(input);
  const Extent of_c = extent_of(c);
  const std::int64_t bytes = (of_input.end - of_input.begin) + (of_c.end - of_c.begin);
  // At the least distance, C's last byte is the input's first.
  return {number_of(c.data) - number_of(input.data) + (of_input.begin - (of_c.end - 1)),
          static_cast<std::uintptr_t>(bytes - 2)};
}

void PreparedCall::run_matmul(const void* a, const void* b, void* c) const {
  const auto at = [](ConstView view, const void* data) {
    view.data = data;
    return view;
  };
  const auto multiply = [&](const Options& options) {
    matmul(at(call_.a, a), at(call_.b, b), writable(at(call_.c, c)), options);
  };
  std::unique_lock turn(workspace_turn_, std::defer_lock);
  if (call_.options.workspace.data != nullptr) turn.lock();
  const auto& residual = call_.options.residual;
  if (!residual || residual->data != call_.c.data || residual->byte_offset != call_.c.byte_offset)
    return multiply(call_.options);
  Options moved = call_.options;
  moved.residual = at(*residual, c);
  multiply(moved);
}

}  // namespace detail

MatmulPlan::MatmulPlan(const ConstView& a, const ConstView& b, const ConstView& c,
                       const Options& options) try
    : prepared_(std::make_shared<const detail::PreparedCall>(Call{a, b, c, options})) {
} catch (const std::bad_alloc&) {
  fail(ErrorCode::out_of_memory, "matmul: the host is out of memory; free some and call again");
}

void MatmulPlan::run(const void* a, const void* b, void* c) const {
  prepared_->run(a, b, c, [&] {
    prepared_->run_matmul(a, b, c);
    return 0;
  });
}

}  // namespace tilemul
