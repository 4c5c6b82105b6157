#include "api/staging.hpp"

#include <cstdint>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "core/elements.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "gpu/driver.hpp"

namespace tilemul {
namespace {

constexpr int operand_c = 2;
constexpr std::int64_t alignment = 256;

// Stands for the workspace where nothing is run. No operand lives in the first page.
void* const no_memory = reinterpret_cast<void*>(alignment);  // NOLINT(performance-no-int-to-ptr)

std::size_t dense_bytes(const ConstView& view) {
  return static_cast<std::size_t>(view.batch * view.rows * view.cols * size_of(view.dtype));
}

// The same shape without gaps, in the order that it nearly has.
View dense_like(const ConstView& view, void* data) {
  const bool by_columns = std::abs(view.row_stride) < std::abs(view.col_stride);
  return (by_columns ? col_major(view.dtype, data, view.rows, view.cols)
                     : row_major(view.dtype, data, view.rows, view.cols))
      .batched(view.batch);
}

bool is_dense(const ConstView& view) {
  const View dense = dense_like(view, nullptr);
  return (view.rows == 1 || view.row_stride == dense.row_stride) &&
         (view.cols == 1 || view.col_stride == dense.col_stride) &&
         (view.batch == 1 || view.batch_stride == dense.batch_stride);
}

View writable(const ConstView& view) {
  return {view.dtype,       view.device,     const_cast<void*>(view.data),
          view.byte_offset, view.rows,       view.cols,
          view.row_stride,  view.col_stride, view.batch,
          view.batch_stride};
}

void copy_in(const ConstView& host, const View& copy, Stream stream) {
  if (copy.device.backend == Backend::cpu) return copy_elements(host, copy);
  const Buffer bounce(Device::cpu(), is_dense(host) ? 0 : dense_bytes(host));
  if (bounce.size() != 0) copy_elements(host, dense_like(host, bounce.data()));
  const void* from = bounce.size() != 0 ? bounce.data() : element_address(host, 0, 0, 0);
  gpu::driver_for(copy.device)
      .write({copy.data, copy.byte_offset}, from, dense_bytes(host), stream);
}

void copy_out(const View& copy, const View& host, Stream stream) {
  if (copy.device.backend == Backend::cpu) return copy_elements(copy, host);
  const Buffer bounce(Device::cpu(), is_dense(host) ? 0 : dense_bytes(host));
  void* to = bounce.size() != 0 ? bounce.data() : element_address(host, 0, 0, 0);
  gpu::driver_for(copy.device).read(to, {copy.data, copy.byte_offset}, dense_bytes(host), stream);
  if (bounce.size() != 0) copy_elements(dense_like(host, bounce.data()), host);
}

}  // namespace

Staging::Staging(const ConstView& a, const ConstView& b, const ConstView& c, Device device,
                 const Options& options)
    : host_{a, b, c}, device_(device), options_(options) {
  options_.device.reset();
  for (int operand = 0; operand < 3; ++operand) {
    if (operand != operand_c && host_[operand].batch_stride == 0) host_[operand].batch = 1;
    const auto bytes = static_cast<std::int64_t>(dense_bytes(host_[operand]));
    offsets_[operand + 1] =
        offsets_[operand] + (is_copied(operand) ? round_up(bytes, alignment) : 0);
  }
}

bool Staging::is_copied(int operand) const {
  return operand == operand_c || (device_.backend != Backend::cpu && options_.alpha != 0);
}

ConstView Staging::staged(int operand, void* base) const {
  if (!is_copied(operand)) return host_[operand].on(device_);
  View view = dense_like(host_[operand], base).on(device_);
  const auto address = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(base));
  const std::int64_t to_boundary =
      device_.backend == Backend::metal ? 0 : -address & (alignment - 1);
  view.byte_offset = to_boundary + static_cast<std::int64_t>(offsets_[operand]);
  return view;
}

std::array<ConstView, 3> Staging::placeholders() const {
  return {staged(0, no_memory), staged(1, no_memory), staged(2, no_memory)};
}

std::size_t Staging::workspace_size() const {
  const auto [a, b, c] = placeholders();
  return offsets_.back() + alignment + tilemul::workspace_size(a, b, c, options_);
}

void Staging::matmul(const View& c) const {
  const std::size_t copies = offsets_.back() + alignment;
  Options options = options_;
  // A handle cannot be offset, so there the copies get a buffer of their own.
  const bool in_workspace = options.workspace.data != nullptr && device_.backend != Backend::metal;
  const Buffer owned(device_, in_workspace ? 0 : copies);
  void* base = in_workspace ? options.workspace.data : owned.data();
  if (in_workspace) {
    check_workspace(options.workspace, workspace_size());
    options.workspace = {static_cast<char*>(base) + copies, options.workspace.bytes - copies};
  }
  for (int operand = 0; operand < 3; ++operand) {
    const bool is_read = operand != operand_c || options.beta != 0;
    if (is_copied(operand) && is_read && dense_bytes(host_[operand]) != 0) {
      copy_in(host_[operand], writable(staged(operand, base)), options.stream);
    }
  }
  const View result = writable(staged(operand_c, base));
  tilemul::matmul(staged(0, base), staged(1, base), result, options);
  copy_out(result, c, options.stream);
}

void Staging::prepare() const {
  const auto [a, b, c] = placeholders();
  tilemul::prepare(a, b, c, options_);
}

Explanation Staging::explain() const {
  const auto [a, b, c] = placeholders();
  Explanation explanation = tilemul::explain(a, b, c, options_);
  explanation.text +=
      device_.backend == Backend::cpu
          ? "\nc overlaps an input, so the product goes through a copy"
          : concat("\nthe operands are copied to ", to_string(device_), ", and the result back");
  explanation.workspace_bytes = workspace_size();
  return explanation;
}

}  // namespace tilemul
