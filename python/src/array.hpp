// Python's arrays, whichever library they come from.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <string>

#include "api/broadcast.hpp"
#include "core/text.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::python {

namespace nb = nanobind;

class Library;

// The shape and strides point into `object` or `lease`.
struct Array : Tensor {
  const Library* library = nullptr;
  nb::object object{};
  nb::ndarray<nb::ro> lease{};  // A DLPack export, which lasts as long as this does.
};

// What a product needs from an array library. `name` is the argument's, for messages.
class Library {
 public:
  virtual ~Library() = default;

  // Both copy only an array whose elements tilemul cannot address.
  virtual Array input(nb::handle object, const char* name) const = 0;
  virtual Array output(nb::handle object) const = 0;

  // A new array with the same values.
  virtual Array copy(const Array& array, DType dtype) const = 0;

  // A new row-major array on the device of `like`.
  virtual Array empty(const Array& like, Shape shape, DType dtype) const = 0;

  // The caller's current stream on a GPU.
  virtual Stream stream(Device device) const = 0;

  // What the caller gets once the product into `result` is queued. `out` is the caller's, or None.
  virtual nb::object finish(Array& result, nb::handle out) const = 0;
};

const Library& numpy_library();

// The library of a DLPack array; NumPy for its own arrays and for all else, such as lists.
const Library& library_of(nb::handle object);

bool is_numpy_array(nb::handle object);
void import_numpy();

// Memory of tilemul's own as a DLPack array, for libraries whose arrays must not be written.
nb::object allocate(nb::handle like, const nb::tuple& shape, std::string_view dtype);

[[noreturn]] inline void refuse_type(const char* name, const std::string& type) {
  fail(ErrorCode::unsupported_type, "matmul: ", name, " is ", type,
       "; convert it to float64, float32, float16 or bfloat16");
}

[[noreturn]] inline void refuse_read_only() {
  refuse("matmul: out is read-only; pass a writable array, or leave it out");
}

}  // namespace tilemul::python
