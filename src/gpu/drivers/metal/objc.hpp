// Sends Objective-C messages through the runtime's C interface, so that building needs no SDK.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "runtime/shared_library.hpp"

namespace tilemul::gpu::metal {

using Id = void*;
using UInteger = std::uint64_t;

struct Runtime {
  void (*message)();  // To be cast to each method's exact type.
  Id (*selector)(const char*);
  Id (*class_named)(const char*);
  void* (*push_pool)();
  void (*pop_pool)(void*);
  Id (*default_device)();
  Id (*all_devices)();
};

// Throws `device_unavailable` if this is no Mac.
const Runtime& runtime();

// Loads one of the system's, such as "Metal", with its classes.
SharedLibrary open_framework(const char* name);

inline Id class_named(const char* name) { return runtime().class_named(name); }

// The arguments must have exactly the method's types: `UInteger` for an integer, `bool` for a BOOL.
template <class Result = Id, class... Arguments>
Result send(Id receiver, const char* selector, Arguments... arguments) {
  const auto method = reinterpret_cast<Result (*)(Id, Id, Arguments...)>(runtime().message);
  return method(receiver, runtime().selector(selector), arguments...);
}

struct Release {
  void operator()(Id object) const { send<void>(object, "release"); }
};

// Holds the result of a method whose name starts with "new", or of `retain`.
using Owned = std::unique_ptr<void, Release>;

inline Owned retain(Id object) { return Owned(send(object, "retain")); }

// Frees the temporary objects that are made while it lives.
class AutoreleasePool {
 public:
  AutoreleasePool() : pool_(runtime().push_pool()) {}
  ~AutoreleasePool() { runtime().pop_pool(pool_); }  // NOLINT(bugprone-exception-escape)
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;

 private:
  void* pool_;
};

// A temporary NSString.
Id to_ns_string(const std::string& text);
std::string from_ns_string(Id string);

// Throws, with the text of an NSError, which may be nil. `action` completes "Metal could not ...".
[[noreturn]] void report(const std::string& action, Id error);

}  // namespace tilemul::gpu::metal
