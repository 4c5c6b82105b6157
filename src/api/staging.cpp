#include "api/staging.hpp"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "api/transfer.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "gpu/drivers/driver.hpp"

namespace tilemul {
namespace {

constexpr std::int64_t alignment = 256;

// Stands for the workspace where nothing is run. No operand lives in the first page.
void* const no_memory = reinterpret_cast<void*>(alignment);

// A shared operand's pages are pinned, gaps and all. Beyond this many times its size, a copy is
// less.
constexpr std::int64_t most_shared_spread = 4;

// Host memory that a GPU may use until the scope ends.
class Loans {
 public:
  Loans(Device device, Stream stream) : device_(device), stream_(stream) {}
  Loans(const Loans&) = delete;
  Loans& operator=(const Loans&) = delete;

  ~Loans() {
    if (handles_.empty()) return;
    gpu::Driver& driver = gpu::driver_for(device_);
    try {
      driver.synchronize(stream_);  // After an error, earlier launches may still be running.
    } catch (const Error&) {
      // That error is on its way to the caller.
    }
    for (void* handle : handles_) driver.free(handle);
  }

  gpu::Pointer add(const void* address, std::size_t bytes) {
    const gpu::Pointer pointer = gpu::driver_for(device_).share(address, bytes);
    if (pointer.base != nullptr) handles_.push_back(pointer.base);
    return pointer;
  }

 private:
  Device device_;
  Stream stream_;
  std::vector<void*> handles_;
};

}  // namespace

Staging::Staging(const Call& call, Device device) : host_(call), device_(device) {
  host_.options.device.reset();
}

bool Staging::may_share(const ConstView& view, bool is_c) const {
  if (device_.backend != Backend::metal || !has_elements(view)) return false;
  const Extent own = extent_of(view);
  bool may = own.end - own.begin <= most_shared_spread * dense_bytes(view);
  if (!is_c) return may;
  // Behind two handles, an overlap would go unseen.
  Call call = host_;
  call.for_each_operand([&](const ConstView& input) {
    if (&input == &call.c || !has_elements(input)) return;
    const Extent other = extent_of(input);
    may = may && (other.end <= own.begin || own.end <= other.begin);
  });
  return may;
}

template <class Share>
Call Staging::shared(Share share) const {
  Call call = host_;
  call.for_each_operand([&](ConstView& view) {
    if (!may_share(view, &view == &call.c)) return;
    const auto [begin, end] = extent_of(view);
    const std::int64_t lowest = begin - reinterpret_cast<std::intptr_t>(view.data);
    const gpu::Pointer start = share(static_cast<const char*>(view.data) + lowest, end - begin);
    if (start.base == nullptr) return;
    view.device = device_;
    view.data = start.base;
    view.byte_offset += start.byte_offset - lowest;
  });
  return call;
}

template <class Visit>
Call Staging::staged(Call call, void* base, Visit visit) const {
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(base));
  std::int64_t next = device_.backend == Backend::metal ? 0 : -address & (alignment - 1);
  call.for_each_operand([&](ConstView& view) {
    if (view.device.backend != Backend::cpu) return;
    const bool is_c = &view == &call.c;
    const bool is_unread = call.is_factor(view) && !has_product(call.options);
    if (!is_c && (device_.backend == Backend::cpu || is_unread)) {
      view.device = device_;
      return;
    }
    const bool repeats = view.batch > 1 && view.batch_stride == 0;
    const ConstView host = repeats ? view.batched(1) : view;
    View copy = dense_like(host, base).on(device_);
    copy.byte_offset = next;
    next += round_up(dense_bytes(host), alignment);
    visit(host, copy, !is_c || reads_c(call.options));
    view = repeats ? copy.batched(view.batch, 0) : copy;
  });
  return call;
}

std::size_t Staging::copied_bytes(const Call& call) const {
  std::size_t bytes = 0;
  staged(call, no_memory, [&](const ConstView& host, const View& copy, bool /*is_read*/) {
    bytes = round_up(copy.byte_offset + dense_bytes(host), alignment) + alignment;
  });
  return bytes;
}

Call Staging::placeholder() const {
  // Each shared operand gets a handle of its own.
  char* handle = static_cast<char*>(no_memory);
  const Call call = shared([&](const void* address, std::size_t /*bytes*/) {
    return gpu::Pointer{handle += alignment, reinterpret_cast<std::intptr_t>(address) % alignment};
  });
  return staged(call, no_memory, [](const auto&... /*copy*/) {});
}

std::size_t Staging::workspace_size() const {
  const std::size_t of_product = tilemul::workspace_size(placeholder());
  if (device_.backend != Backend::metal) return copied_bytes(host_) + of_product;
  // Metal may yet decline to share.
  const Call copied = staged(host_, no_memory, [](const auto&... /*copy*/) {});
  return std::max(of_product, tilemul::workspace_size(copied));
}

void Staging::run() const {
  const Options& options = host_.options;
  Loans loans(device_, options.stream);
  const Call partly =
      shared([&](const void* address, std::size_t bytes) { return loans.add(address, bytes); });
  const std::size_t bytes = copied_bytes(partly);
  // A handle cannot be offset, so there the copies get a buffer of their own.
  const bool in_workspace = options.workspace.data != nullptr && device_.backend != Backend::metal;
  if (in_workspace) check_workspace(options.workspace, workspace_size());
  const Buffer owned(device_, in_workspace ? 0 : bytes);
  void* base = in_workspace ? options.workspace.data : owned.data();
  Call call = staged(partly, base, [&](const ConstView& host, const View& copy, bool is_read) {
    if (is_read) copy_in(host, copy, options.stream);
  });
  if (in_workspace)
    call.options.workspace = {static_cast<char*>(base) + bytes, options.workspace.bytes - bytes};
  tilemul::run(call);
  if (partly.c.device.backend == Backend::cpu) {
    copy_out(call.c, writable(host_.c), options.stream);
  } else {
    synchronize(device_, options.stream);
  }
}

Explanation Staging::explain() const {
  Explanation explanation = tilemul::explain(placeholder());
  if (device_.backend == Backend::cpu) {
    explanation.text += "\nc overlaps an input, so the product goes through a copy";
  } else if (device_.backend == Backend::metal) {
    explanation.text += "\nthe operands are shared with metal, or copied where they cannot be";
  } else {
    explanation.text +=
        concat("\nthe operands are copied to ", to_string(device_), ", and the result back");
  }
  explanation.workspace_bytes = workspace_size();
  return explanation;
}

}  // namespace tilemul
