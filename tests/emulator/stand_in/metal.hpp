// What the stand-ins for Metal and for its Performance Shaders share.
#pragma once

#include <cstddef>
#include <functional>

#include "emulator/stand_in/objects.hpp"

namespace tilemul::emulator::objc {

class MetalBuffer : public Object {
 public:
  explicit MetalBuffer(std::size_t size);  // Full of NaN.
  MetalBuffer(char* host_pages, std::size_t size) : data_(host_pages), bytes_(size) {}

  Reply receive(const Message& m) override;
  char* at(std::uint64_t offset, std::uint64_t length) const;
  std::size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> storage_;
  char* data_;
  std::size_t bytes_;
};

// Each requires an argument of the message to be what its name says.
void require_device(const Message& m, int index);
void add_to_command_buffer(const Message& m, int index, const std::function<void()>& work);

// A message to a class whose name starts with "MPS".
Reply receive_as_mps_class(std::string_view name, const Message& m);

}  // namespace tilemul::emulator::objc
