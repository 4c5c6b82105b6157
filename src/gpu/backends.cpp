// Finds each maker's driver and compiler.
#include "core/text.hpp"
#include "gpu/compiler.hpp"
#include "gpu/cuda/cuda.hpp"
#include "gpu/driver.hpp"

namespace tilemul::gpu {
namespace {

constexpr const char* no_backend = "this version of tilemul has no driver for it";

}  // namespace

int count_devices(Backend backend, std::string& why_not) {
  if (backend == Backend::cuda) return cuda::count_devices(why_not);
  why_not = no_backend;
  return 0;
}

Driver& driver_for(Device device) {
  std::string why_not;
  const int count = count_devices(device.backend, why_not);
  if (device.index < 0 || device.index >= count) {
    if (count != 0) why_not = concat("the last one is ", to_string({device.backend, count - 1}));
    fail(ErrorCode::device_unavailable, "device ", to_string(device),
         " is not available: ", why_not);
  }
  return cuda::driver(device.index);
}

const Compiler& compiler_for(Backend backend) {
  if (backend == Backend::cuda) return cuda::nvrtc();
  fail(ErrorCode::device_unavailable, "cannot compile for ", to_string({backend, 0}), ": ",
       no_backend);
}

}  // namespace tilemul::gpu
