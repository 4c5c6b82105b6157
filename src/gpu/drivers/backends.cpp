// A new maker needs what profiles/profile.cpp lists for an architecture, and:
// 1. A `Backend`, with its name in core/names.cpp and its constant in tilemul.h.
// 2. device/dialect/NAME.h, with what the head of dialect.h lists, selected there.
// 3. For matrix instructions, dialect/NAME_mma.h, with the interface at the head of
//    portable/device/multiplier.h, selected in instance.h beside it.
// 4. Its compiler's built-ins in tests/emulator/device/NAME.h, named in tests/emulator/module.cpp.
// 5. A `Driver`, registered here.
#include "gpu/drivers/backends.hpp"

#include "core/text.hpp"

namespace tilemul::gpu {
namespace {

Devices find_none() { return {.why_none = "it is no GPU"}; }

template <Devices (*find)()>
const Devices& found_once() {
  static const auto* const devices = new Devices(find());
  return *devices;
}

const Devices& devices_of(Backend backend) {
  if (backend == Backend::cuda) return found_once<find_cuda_devices>();
  if (backend == Backend::hip) return found_once<find_hip_devices>();
  return backend == Backend::metal ? found_once<find_metal_devices>() : found_once<find_none>();
}

}  // namespace

int count_devices(Backend backend, std::string& why_not) {
  const Devices& devices = devices_of(backend);
  if (devices.drivers.empty()) why_not = devices.why_none;
  return static_cast<int>(devices.drivers.size());
}

Driver& driver_for(Device device) {
  std::string why_not;
  const int count = count_devices(device.backend, why_not);
  if (device.index < 0 || device.index >= count) {
    if (count != 0) why_not = concat("the last one is ", to_string({device.backend, count - 1}));
    fail(ErrorCode::device_unavailable, "device ", to_string(device),
         " is not available: ", why_not);
  }
  return *devices_of(device.backend).drivers[device.index];
}

}  // namespace tilemul::gpu
