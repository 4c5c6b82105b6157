// What CUDA and HIP agree on about capturing a stream into a graph.
#pragma once

namespace tilemul::gpu {

constexpr int capture_mode_relaxed = 2;

// Lets this thread allocate and load kernels while some stream is being captured. `api` returns the
// runtime's entry points.
template <auto api>
class BasicRelaxedCapture {
 public:
  BasicRelaxedCapture() { api().capture_mode_exchange(&mode_); }
  ~BasicRelaxedCapture() { api().capture_mode_exchange(&mode_); }
  BasicRelaxedCapture(const BasicRelaxedCapture&) = delete;
  BasicRelaxedCapture& operator=(const BasicRelaxedCapture&) = delete;

 private:
  int mode_ = capture_mode_relaxed;
};

}  // namespace tilemul::gpu
