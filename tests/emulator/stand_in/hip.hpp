// What the stand-in for HIP's runtime offers the one for rocBLAS.
#pragma once

#include <cstddef>
#include <functional>

namespace tilemul::emulator {

struct HipStream;

int current_hip_device();
bool is_on_current_hip_device(const void* address, std::size_t bytes);

// The work runs when someone waits for the stream. Returns a status.
int enqueue(HipStream* handle, const std::function<void()>& work);

}  // namespace tilemul::emulator
