// Device memory, for programs that have no allocator of their own.
#pragma once

#include <cstddef>
#include <cstdint>

#include "tilemul/device.hpp"
#include "tilemul/export.h"
#include "tilemul/view.hpp"

namespace tilemul {

/// Owns uninitialised memory on any device, aligned to at least 64 bytes.
class TILEMUL_API Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, std::size_t bytes);
  Buffer(Buffer&& other) noexcept;
  Buffer& operator=(Buffer&& other) noexcept;
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  Device device() const { return device_; }
  std::size_t size() const { return bytes_; }
  void* data() const { return data_; }

  /// Copies from the host, after the work that is in `stream`, and waits for the copy.
  void write(const void* host, std::size_t bytes, std::size_t offset = 0, Stream stream = nullptr);

  /// Copies to the host, after the work that is in `stream`, and waits for the copy.
  void read(void* host, std::size_t bytes, std::size_t offset = 0, Stream stream = nullptr) const;

  /// The start of the buffer as a dense row-major matrix.
  View view(DType dtype, std::int64_t rows, std::int64_t cols) const;

 private:
  Device device_{};
  void* data_ = nullptr;
  std::size_t bytes_ = 0;
};

}  // namespace tilemul
