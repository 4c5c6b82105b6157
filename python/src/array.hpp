// Python's arrays, whichever library they come from.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <string>
#include <tuple>

#include "tilemul/tilemul.hpp"
#include "tools/broadcast.hpp"
#include "tools/support.hpp"

namespace tilemul::python {

namespace nb = nanobind;

class Library;

// The shape and strides point into `object` or `lease`.
struct Array : Tensor {
  // An aggregate of this size is cleared with a string instruction, a twentieth of a small call.
  Array(const Tensor& tensor, const Library* kind, nb::object array)
      : Tensor(tensor), library(kind), object(std::move(array)) {}

  const Library* library;
  nb::object object;
  nb::ndarray<nb::ro> lease;  // A DLPack export, which lasts as long as this does.
  bool packed = false;        // `object` holds the bytes of packed weights.
};

// What a product needs from an array library. `name` is the argument's, for messages.
class Library {
 public:
  virtual ~Library() = default;

  // Both copy only an array whose elements tilemul cannot address.
  virtual Array input(nb::handle object, const char* name) const = 0;
  virtual Array output(nb::handle object) const = 0;

  // Where an array of any type is. Refuses one whose memory does not hold its values.
  virtual Device device(nb::handle object, const char* name) const = 0;

  // A new array with the same values. Elements that share a place may do so in the copy too.
  virtual Array copy(const Array& array, DType dtype) const = 0;

  // A new row-major array on the device of `like`.
  virtual Array empty(const Array& like, Shape shape, DType dtype) const = 0;

  // Whether GPU products join the library's streams. If so, they may use memory from `empty` after
  // its array has gone, since the library reuses it only later in the same stream.
  virtual bool has_streams() const = 0;

  // The stream in which a GPU product follows the caller's work so far.
  virtual Stream stream(Device device) const = 0;

  // What the caller gets once the product into `result` is queued. `out` is the caller's, or None.
  virtual nb::object finish(Array& result, nb::handle out) const = 0;
};

const Library& numpy_library();

// The library of a DLPack array; NumPy for its own arrays and for all else, such as lists.
const Library& library_of(nb::handle object);

bool is_numpy_array(nb::handle object);
bool is_number(nb::handle object);  // Python's or NumPy's.
void import_numpy();

// Memory of tilemul's own as a DLPack array, for libraries whose arrays must not be written.
nb::object allocate(nb::handle like, const nb::tuple& shape, std::string_view dtype);

// The start of a buffer as a row-major DLPack array, which keeps `owner` alive.
nb::object exported(const Buffer& buffer, const nb::capsule& owner,
                    std::span<const std::size_t> shape, DType dtype);

// Hands an object over to Python.
template <class T>
nb::capsule owner_of(std::unique_ptr<T> object) {
  nb::capsule owner(object.get(), [](void* owned) noexcept { delete static_cast<T*>(owned); });
  std::ignore = object.release();
  return owner;
}

// A tensor that is mapped from a file may start at any byte. `bytes` is a power of two.
inline bool is_aligned(const Tensor& x, int bytes) {
  return ((reinterpret_cast<std::uintptr_t>(x.data) + x.byte_offset) & (bytes - 1)) == 0;
}

inline Stream stream_of(const Array& array) {
  return array.device.backend == Backend::cpu ? nullptr : array.library->stream(array.device);
}

// An array of one to three axes. A vector is a row.
View view_of(const Tensor& tensor);

// Refuses an array that cannot take part in a product with `a`.
void check_together(const Array& a, const char* name, const Array& other);

// Runs code that was written for `matmul`, and puts another function's name on its refusals.
template <class Action>
auto on_behalf_of(const char* function, const Action& action) try {
  return action();
} catch (const Error& error) {
  constexpr std::string_view usual = "matmul:";
  const std::string_view message = error.what();
  if (!message.starts_with(usual)) throw;
  fail(error.code(), function, ":", message.substr(usual.size()));
}

[[noreturn]] inline void refuse_type(const char* name, const std::string& type) {
  fail(ErrorCode::unsupported_type, "matmul: ", name, " is ", type,
       "; convert it to float64, float32, "
       "complex128, complex64, float16, bfloat16, float8_e4m3fn, float8_e5m2 or int8");
}

[[noreturn]] inline void refuse_read_only() {
  refuse("matmul: out is read-only; pass a writable array, or leave it out");
}

}  // namespace tilemul::python
