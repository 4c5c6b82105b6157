// NumPy's arrays, through its C interface: the buffer protocol alone costs more than a small
// product.
#include "array.hpp"

#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>
#include <numpy/arrayscalars.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string_view>

#include "gil.hpp"

namespace tilemul::python {
namespace {

static_assert(sizeof(npy_intp) == sizeof(std::int64_t));

PyArrayObject* as_array(nb::handle object) {
  return reinterpret_cast<PyArrayObject*>(object.ptr());
}

nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// The types that NumPy gets from ml_dtypes.
struct AddedType {
  DType dtype;
  const char* name;
  PyObject* type = nullptr;  // Not a guarded static: an import can release the GIL.
};
constinit std::array added_types{AddedType{DType::bf16, "bfloat16"},
                                 AddedType{DType::e4m3, "float8_e4m3fn"},
                                 AddedType{DType::e5m2, "float8_e5m2"}};

DType dtype_of(PyArrayObject* array, const char* name) {
  switch (PyArray_TYPE(array)) {
    case NPY_DOUBLE:
      return DType::f64;
    case NPY_FLOAT:
      return DType::f32;
    case NPY_HALF:
      return DType::f16;
    case NPY_INT8:
      return DType::i8;
    case NPY_INT32:
      return DType::i32;
    default:
      PyArray_Descr* type = PyArray_DESCR(array);
      for (const AddedType& added : added_types) {
        if (std::string_view(type->typeobj->tp_name).ends_with(added.name)) return added.dtype;
      }
      refuse_type(name, nb::str(nb::handle(reinterpret_cast<PyObject*>(type))).c_str());
  }
}

// A new reference, which the functions that take it steal.
PyArray_Descr* descriptor(DType dtype) {
  if (dtype == DType::f64) return PyArray_DescrFromType(NPY_DOUBLE);
  if (dtype == DType::f32) return PyArray_DescrFromType(NPY_FLOAT);
  if (dtype == DType::f16) return PyArray_DescrFromType(NPY_HALF);
  if (dtype == DType::i8) return PyArray_DescrFromType(NPY_INT8);
  if (dtype == DType::i32) return PyArray_DescrFromType(NPY_INT32);
  AddedType& added = *std::find_if(added_types.begin(), added_types.end(),
                                   [&](const AddedType& each) { return each.dtype == dtype; });
  if (added.type == nullptr) {
    added.type = nb::object(nb::module_::import_("ml_dtypes").attr(added.name)).release().ptr();
  }
  return PyArray_DescrFromTypeObject(added.type);
}

class NumPy final : public Library {
 public:
  Array input(nb::handle object, const char* name) const override {
    nb::object array =
        is_numpy_array(object) ? nb::borrow(object) : checked(PyArray_FROM_O(object.ptr()));
    const DType dtype = dtype_of(as_array(array), name);
    if (!PyArray_ISBEHAVED_RO(as_array(array))) return converted(array, dtype);
    return described(std::move(array), dtype);
  }

  Array output(nb::handle object) const override {
    if (!is_numpy_array(object)) {
      fail(ErrorCode::unsupported_type, "matmul: out is a ", nb::inst_name(object).c_str(),
           "; pass an array");
    }
    if (!PyArray_ISWRITEABLE(as_array(object))) refuse_read_only();
    return input(object, "out");
  }

  Array copy(const Array& array, DType dtype) const override {
    return converted(array.object, dtype);
  }

  Array empty(const Array& /*like*/, Shape shape, DType dtype) const override {
    const auto* lengths = reinterpret_cast<const npy_intp*>(shape.data());
    return described(checked(PyArray_NewFromDescr(&PyArray_Type, descriptor(dtype),
                                                  static_cast<int>(shape.size()), lengths, nullptr,
                                                  nullptr, 0, nullptr)),
                     dtype);
  }

  Stream stream(Device /*device*/) const override { return nullptr; }

  nb::object finish(Array& result, nb::handle out) const override {
    if (out.is_none()) {  // The product of two vectors becomes a scalar.
      return checked(PyArray_Return(as_array(result.object.release())));
    }
    const auto copy_back = [&] { return PyArray_CopyInto(as_array(out), as_array(result.object)); };
    if (!out.is(result.object) && with_daemon_guard(copy_back) < 0) throw nb::python_error();
    return nb::borrow(out);
  }

 private:
  // An aligned copy in the machine's byte order.
  Array converted(nb::handle object, DType dtype) const {
    constexpr int flags = NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ENSUREARRAY | NPY_ARRAY_FORCECAST;
    const auto cast = [&] { return PyArray_FromArray(as_array(object), descriptor(dtype), flags); };
    return described(checked(with_daemon_guard(cast)), dtype);
  }

  Array described(nb::object object, DType dtype) const {
    PyArrayObject* array = as_array(object);
    const Tensor tensor{.dtype = dtype,
                        .data = PyArray_DATA(array),
                        .shape = {reinterpret_cast<const std::int64_t*>(PyArray_DIMS(array)),
                                  static_cast<std::size_t>(PyArray_NDIM(array))},
                        .strides = reinterpret_cast<const std::int64_t*>(PyArray_STRIDES(array)),
                        .stride_shift = std::countr_zero(static_cast<unsigned>(size_of(dtype)))};
    return {tensor, this, std::move(object)};
  }
};

const NumPy numpy;

}  // namespace

const Library& numpy_library() { return numpy; }

bool is_numpy_array(nb::handle object) { return PyArray_Check(object.ptr()); }

bool is_number(nb::handle object) {
  return PyFloat_Check(object.ptr()) || PyLong_Check(object.ptr()) ||
         (PyArray_IsScalar(object.ptr(), Generic) &&
          !PyArray_IsScalar(object.ptr(), ComplexFloating));
}

void import_numpy() {
  if (_import_array() < 0) throw nb::python_error();
}

}  // namespace tilemul::python
