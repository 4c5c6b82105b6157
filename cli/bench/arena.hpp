// The memory that a run's operands are carved from. Random data is drawn and uploaded once for all
// the cases of a type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <memory>
#include <span>

#include "cases/case.hpp"
#include "tilemul/tilemul.hpp"
#include "tools/verification.hpp"

namespace tilemul::cli {

class Arena {
 public:
  // Throws `out_of_memory`, with both sizes, if the case cannot be measured on the device.
  static void require_room(const Case& product, const DeviceInfo& device);

  // For cases of one type. Inputs are standard normal, or any i8.
  Arena(const DeviceInfo& device, std::span<const Case> cases, const Options& options);

  bool serves(const Case& product) const;

  // Makes the case's bias, scales, offsets and packed weights. Call it before the methods below,
  // which then serve the case and its `for_peers`.
  void load(const Case& product);

  // The operands of call number `call` of a turn. On a GPU successive calls rotate through memory,
  // and come back to a place only after it has left the cache. On a CPU only packed weights do.
  Call operands(const Case& product, std::int64_t call) const {
    return operands(product, call, device_);
  }

  // Fills that call's C with NaN.
  void poison(const Case& product, std::int64_t call);

  // Judges that call's C as it is now. On a GPU the host does so while the device carries on.
  // `weights`, unless null, were multiplied in place of B.
  std::future<tools::Verdict> judge(const Case& product, std::int64_t call, bool by_peer,
                                    const std::shared_ptr<const Packed>& weights);

 private:
  using HostMemory = std::shared_ptr<void>;

  Call operands(const Case& product, std::int64_t call, Device where) const;

  Device device_;
  Options options_;
  DType dtype_;
  std::int64_t cache_bytes_;
  std::int64_t input_bytes_ = 0;
  std::int64_t output_bytes_ = 0;
  HostMemory host_inputs_;
  HostMemory host_outputs_;                     // Only on a CPU.
  std::shared_ptr<const Buffer> host_vectors_;  // The bias, scales and offsets.
  std::shared_ptr<const Packed> host_weights_;
  Buffer device_inputs_;  // These three only on a GPU.
  Buffer device_outputs_;
  Buffer device_vectors_;
  Buffer device_weights_;  // Copies of `host_weights_`, through which the calls rotate.
};

}  // namespace tilemul::cli
