// The Objective-C objects of the stand-in for Metal, and the messages that they get.
#pragma once

#include <bit>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>

#include "emulator/stand_in/stand_in.hpp"

namespace tilemul::emulator::objc {

// It comes back in rax and xmm0, so the caller finds whichever it expects.
struct Result {
  std::uint64_t integer;
  double real;
};

// Empty if the receiver has no such method.
using Reply = std::optional<Result>;

struct Message;

class Object : public std::enable_shared_from_this<Object> {
 public:
  virtual ~Object() = default;
  virtual Reply receive(const Message& /*message*/) { return std::nullopt; }
};

// The driver must hold a reference to it, or a pool must.
std::shared_ptr<Object> live_object(std::uint64_t id);

// The driver owns a reference to the first kind, and the innermost autorelease pool to the second.
Result owned(const std::shared_ptr<Object>& object);
Result temporary(const std::shared_ptr<Object>& object);

inline Result integer(std::uint64_t value) { return {value, 0}; }
inline Result address(const void* pointer) {
  return integer(std::bit_cast<std::uint64_t>(pointer));
}

// The arguments are where x86-64 passes them: four integers or pointers in registers, and doubles
// too. Any others, and structs of more than 16 bytes, are on the stack.
struct Message {
  struct Stack {
    std::uint64_t words[6];
  };

  std::string_view selector;
  std::uint64_t registers[4];
  double reals[2];
  Stack stack;

  template <class T>
  T* pointer(int index) const {
    return std::bit_cast<T*>(registers[index]);
  }

  template <class Class>
  std::shared_ptr<Class> object(int index) const {
    auto found = std::dynamic_pointer_cast<Class>(live_object(registers[index]));
    require(found != nullptr, "an argument must have the class that its method documents");
    return found;
  }
};

}  // namespace tilemul::emulator::objc
