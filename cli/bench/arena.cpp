#include "bench/arena.hpp"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "host_memory.hpp"
#include "strings.hpp"
#include "tools/support.hpp"
#include "tools/timing.hpp"
#include "tools/verification.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;

constexpr int nan_byte = 0xff;  // All ones is a NaN in every floating-point type.

int64_t padded(double bytes) { return round_up(static_cast<int64_t>(bytes), operand_alignment); }

// The equal slots of a buffer, which successive calls use in turn so that none finds its operands
// in L2.
struct Rotation {
  int64_t slot_bytes;
  int64_t slots;

  Rotation(int64_t bytes, int64_t cache_bytes)
      : slot_bytes(bytes),
        slots(std::max<int64_t>(1, ceil_div(caches_per_rotation * cache_bytes, bytes))) {}

  int64_t bytes() const { return slot_bytes * slots; }
  int64_t offset(int64_t call) const { return call % slots * slot_bytes; }
};

// Packed weights have a rotation of their own, but keep their place in this one for the peers.
Rotation input_rotation(const Case& product, int64_t cache_bytes) {
  return {padded(product.a_bytes()) + padded(product.for_peers().b_bytes()), cache_bytes};
}

Rotation output_rotation(const Case& product, int64_t cache_bytes) {
  return {padded(product.c_bytes()), cache_bytes};
}

int64_t cache_to_outrun(Device device) {
  return device.backend == Backend::cpu ? 0 : tools::cache_bytes(device);
}

void fill_in_parallel(void* data, DType dtype, int64_t bytes) {
  constexpr int64_t chunk = int64_t{1} << 22;
  parallel_for(ceil_div(bytes, chunk), {get_num_threads()}, [&](int64_t i, int /*thread*/) {
    const int64_t elements = std::min(chunk, bytes - i * chunk) / size_of(dtype);
    tools::fill_random(row_major(dtype, static_cast<char*>(data) + i * chunk, 1, elements), i);
  });
}

// Copies on the device, each at an aligned place. The CPU needs none in place of one.
Buffer upload(const Buffer& host, Device device, int64_t copies) {
  const bool on_cpu = device.backend == Backend::cpu;
  if (on_cpu && copies == 1) return {};
  const int64_t pitch_bytes = padded(static_cast<double>(host.size()));
  Buffer buffer(device, copies * pitch_bytes);
  for (int64_t i = 0; i < (on_cpu ? copies : 1); ++i)
    buffer.write(host.data(), host.size(), i * pitch_bytes);
  if (!on_cpu && copies > 1) tools::repeat_bytes(buffer, 0, pitch_bytes, copies * pitch_bytes);
  return buffer;
}

void require_bytes(double needed, const DeviceInfo& device) {
  constexpr double usable = 0.8;  // The rest is for the libraries' workspaces.
  const auto require = [&](int64_t present, const std::string& where) {
    const double spare = usable * static_cast<double>(present);
    if (present > 0 && needed > spare) {
      fail(ErrorCode::out_of_memory, "needs ", format_bytes(needed), " of memory, and ", where,
           " has ", format_bytes(spare), " to spare");
    }
  };
  if (device.device.backend != Backend::cpu) require(device.memory_bytes, to_string(device.device));
  static const int64_t host_bytes = available_host_memory();
  require(host_bytes, "the host");
}

// `pack` quantises to few named formats, so weights in one are drawn anew.
Packed weights_like(const ConstView& values, Quantization quantization) {
  if (quantization.format == WeightFormat::by_bits)
    return pack(values, {.bits = quantization.bits,
                         .group = quantization.group,
                         .activations = quantization.activations});
  const PackedLayout layout{values.dtype, values.rows, values.cols, values.batch, quantization};
  Buffer bytes(Device::cpu(), layout.bytes());
  tools::fill_random(writable(layout.view(bytes.data())), 0);
  return {layout, std::move(bytes)};
}

}  // namespace

void Arena::require_room(const Case& product, const DeviceInfo& device) {
  const bool packed = product.variant.quantization.bits != 0;
  require_bytes(product.for_peers().bytes() + (packed ? product.b_bytes() : 0), device);
}

Arena::Arena(const DeviceInfo& device, std::span<const Case> cases, const Options& options)
    : device_(device.device),
      options_(options),
      dtype_(cases.front().dtype),
      cache_bytes_(cache_to_outrun(device_)) {
  for (const Case& product : cases) {
    input_bytes_ = std::max(input_bytes_, input_rotation(product, cache_bytes_).bytes());
    output_bytes_ = std::max(output_bytes_, output_rotation(product, cache_bytes_).bytes());
  }
  require_bytes(static_cast<double>(input_bytes_ + output_bytes_), device);
  if (device_.backend == Backend::cpu) {
    host_outputs_ = allocate_host_memory(output_bytes_);
  } else {
    device_inputs_ = Buffer(device_, input_bytes_);
    device_outputs_ = Buffer(device_, output_bytes_);
  }
  host_inputs_ = allocate_host_memory(input_bytes_);
  fill_in_parallel(host_inputs_.get(), dtype_, input_bytes_);
  device_inputs_.write(host_inputs_.get(), device_inputs_.size());
}

bool Arena::serves(const Case& product) const {
  return product.dtype == dtype_ && input_rotation(product, cache_bytes_).bytes() <= input_bytes_ &&
         output_rotation(product, cache_bytes_).bytes() <= output_bytes_;
}

void Arena::load(const Case& product) {
  host_vectors_ = std::make_shared<Buffer>(Device::cpu(), product.vector_bytes());
  tools::fill_epilogue_and_offsets(product.call(Device::cpu(), host_vectors_->data()));
  device_vectors_ = upload(*host_vectors_, device_, 1);

  const Quantization quantization = product.variant.quantization;
  if (quantization.bits == 0) return;
  ConstView values = operands(product.for_peers(), 0, Device::cpu()).b;
  // The weights may serve a later case with more rows, whose A must not repeat their values.
  values.byte_offset = input_bytes_ - padded(product.for_peers().b_bytes());
  values.batch *= product.variant.products();  // The gate's matrices follow B's.
  if (host_weights_) {
    const PackedLayout& old = host_weights_->layout();
    if (old.rows == values.rows && old.cols == values.cols && old.batch == values.batch &&
        old.quantization == quantization && old.dtype == values.dtype)
      return;
  }
  host_weights_.reset();  // The old and the new might not both fit.
  device_weights_ = {};
  Packed weights = weights_like(values, quantization);
  const int64_t bytes = padded(product.b_bytes());
  device_weights_ = upload(weights.buffer(), device_,
                           device_.backend == Backend::cpu ? weight_copies_on_host(bytes)
                                                           : Rotation(bytes, cache_bytes_).slots);
  host_weights_ = std::make_shared<Packed>(std::move(weights));
}

Call Arena::operands(const Case& product, int64_t call, Device where) const {
  const bool on_host = where.backend == Backend::cpu;
  Call x = product.call(where, (on_host ? *host_vectors_ : device_vectors_).data(), options_);
  x.a.data = x.b.data = on_host ? host_inputs_.get() : device_inputs_.data();
  x.a.byte_offset = input_rotation(product, cache_bytes_).offset(call);
  x.b.byte_offset = x.a.byte_offset + padded(product.a_bytes());
  if (product.variant.quantization.bits != 0) {
    const bool rotates = where == device_ && device_weights_.size() != 0;
    const Buffer& weights = rotates ? device_weights_ : host_weights_->buffer();
    const int64_t pitch_bytes = padded(static_cast<double>(host_weights_->buffer().size()));
    x.b = host_weights_->layout().view(weights.data(), where);
    if (rotates) x.b.byte_offset = call * pitch_bytes % static_cast<int64_t>(weights.size());
    x.b.batch /= product.variant.products();
  }
  product.place_gate(x);
  x.c.data = on_host ? host_outputs_.get() : device_outputs_.data();
  x.c.byte_offset = output_rotation(product, cache_bytes_).offset(call);
  return x;
}

void Arena::poison(const Case& product, int64_t call) {
  const View c = writable(operands(product, call).c);
  const auto bytes = static_cast<int64_t>(product.c_bytes());
  if (device_.backend == Backend::cpu) {
    std::memset(c.data, nan_byte, bytes);
    return;
  }
  static const std::string start(std::size_t{1} << 16, static_cast<char>(nan_byte));
  const int64_t uploaded = std::min<int64_t>(bytes, std::ssize(start));
  device_outputs_.write(start.data(), uploaded, c.byte_offset);
  tools::repeat_bytes(device_outputs_, c.byte_offset, uploaded, bytes);
}

std::future<tools::Verdict> Arena::judge(const Case& product, int64_t call, bool by_peer,
                                         const std::shared_ptr<const Packed>& weights) {
  Call x = operands(product, call, Device::cpu());
  if (weights) x.b = *weights;
  HostMemory result = host_outputs_;
  if (device_.backend != Backend::cpu) {
    const auto bytes = static_cast<int64_t>(product.c_bytes());
    result = allocate_host_memory(bytes);
    device_outputs_.read(result.get(), bytes, x.c.byte_offset);
    x.b.quantization.activations = ActivationFormat::unchanged;  // So a GPU's bound stays tight.
  }
  x.c = product.call(Device::cpu(), result.get()).c;
  auto verdict = std::async(
      [x, by_peer, kept = std::tuple(result, host_inputs_, host_vectors_, host_weights_, weights)] {
        return tools::judge(x, by_peer);
      });
  if (device_.backend == Backend::cpu) verdict.wait();
  return verdict;
}

}  // namespace tilemul::cli
