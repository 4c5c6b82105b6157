#include "api/staging.hpp"

#include <cstdint>

#include "api/transfer.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "core/views.hpp"

namespace tilemul {
namespace {

constexpr std::int64_t alignment = 256;

// Stands for the workspace where nothing is run. No operand lives in the first page.
void* const no_memory = reinterpret_cast<void*>(alignment);  // NOLINT(performance-no-int-to-ptr)

}  // namespace

template <class Visit>
Call Staging::staged(void* base, Visit visit) const {
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(base));
  std::int64_t next = device_.backend == Backend::metal ? 0 : -address & (alignment - 1);
  Call call = host_;
  call.for_each_operand([&](ConstView& view) {
    const bool is_c = &view == &call.c;
    const bool is_factor = &view == &call.a || &view == &call.b;
    if (!is_c && (device_.backend == Backend::cpu || (is_factor && call.options.alpha == 0))) {
      view.device = device_;
      return;
    }
    const bool repeats = view.batch > 1 && view.batch_stride == 0;
    const ConstView host = repeats ? view.batched(1) : view;
    View copy = dense_like(host, base).on(device_);
    copy.byte_offset = next;
    next += round_up(dense_bytes(host), alignment);
    visit(host, copy, !is_c || call.options.beta != 0);
    view = repeats ? copy.batched(view.batch, 0) : copy;
  });
  return call;
}

Staging::Staging(const Call& call, Device device) : host_(call), device_(device) {
  host_.options.device.reset();
  staged(no_memory, [&](const ConstView& host, const View& copy, bool /*is_read*/) {
    bytes_ = round_up(copy.byte_offset + dense_bytes(host), alignment) + alignment;
  });
}

Call Staging::placeholder() const {
  return staged(no_memory, [](const auto&... /*copy*/) {});
}

std::size_t Staging::workspace_size() const {
  return bytes_ + tilemul::workspace_size(placeholder());
}

void Staging::run() const {
  const Options& options = host_.options;
  // A handle cannot be offset, so there the copies get a buffer of their own.
  const bool in_workspace = options.workspace.data != nullptr && device_.backend != Backend::metal;
  if (in_workspace) check_workspace(options.workspace, workspace_size());
  const Buffer owned(device_, in_workspace ? 0 : bytes_);
  void* base = in_workspace ? options.workspace.data : owned.data();
  Call call = staged(base, [&](const ConstView& host, const View& copy, bool is_read) {
    if (is_read) copy_in(host, copy, options.stream);
  });
  if (in_workspace)
    call.options.workspace = {static_cast<char*>(base) + bytes_, options.workspace.bytes - bytes_};
  tilemul::run(call);
  copy_out(call.c, writable(host_.c), options.stream);
}

Explanation Staging::explain() const {
  Explanation explanation = tilemul::explain(placeholder());
  explanation.text +=
      device_.backend == Backend::cpu
          ? "\nc overlaps an input, so the product goes through a copy"
          : concat("\nthe operands are copied to ", to_string(device_), ", and the result back");
  explanation.workspace_bytes = workspace_size();
  return explanation;
}

}  // namespace tilemul
