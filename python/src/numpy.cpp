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
#include <vector>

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

// NumPy's own types, and their numbers there.
constexpr std::pair<DType, int> own_types[] = {{DType::f32, NPY_FLOAT},   {DType::f64, NPY_DOUBLE},
                                               {DType::f16, NPY_HALF},    {DType::i8, NPY_INT8},
                                               {DType::i32, NPY_INT32},   {DType::c64, NPY_CFLOAT},
                                               {DType::c128, NPY_CDOUBLE}};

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
  for (const auto& [dtype, number] : own_types) {
    if (PyArray_TYPE(array) == number) return dtype;
  }
  PyArray_Descr* type = PyArray_DESCR(array);
  const nb::handle scalar(reinterpret_cast<PyObject*>(type->typeobj));
  for (const AddedType& added : added_types) {
    if (scalar.ptr() == added.type) return added.dtype;
  }
  const nb::str scalar_name = nb::type_name(scalar);
  for (AddedType& added : added_types) {
    if (!std::string_view(scalar_name.c_str()).ends_with(added.name)) continue;
    if (added.type == nullptr) added.type = scalar.inc_ref().ptr();
    return added.dtype;
  }
  refuse_type(name, nb::str(nb::handle(reinterpret_cast<PyObject*>(type))).c_str());
}

// A new reference, which the functions that take it steal.
PyArray_Descr* descriptor(DType dtype) {
  for (const auto& [own, number] : own_types) {
    if (own == dtype) return PyArray_DescrFromType(number);
  }
  AddedType& added = *std::ranges::find(added_types, dtype, &AddedType::dtype);
  if (added.type == nullptr) {
    added.type = nb::object(nb::module_::import_("ml_dtypes").attr(added.name)).release().ptr();
  }
  return PyArray_DescrFromTypeObject(added.type);
}

// A list, a subclass of ndarray or another object, as an array.
nb::object numpy_array(nb::handle object, const char* name) {
  static nb::handle convert;  // Not a guarded static: an import can release the GIL.
  if (!convert)
    convert = nb::object(nb::module_::import_("tilemul._operands").attr("numpy_array")).release();
  return with_daemon_guard([&] { return convert(object, name); });
}

// An aligned copy in the machine's byte order.
nb::object converted(nb::handle object, DType dtype) {
  constexpr int flags = NPY_ARRAY_ENSURECOPY | NPY_ARRAY_ENSUREARRAY | NPY_ARRAY_FORCECAST;
  const auto cast = [&] { return PyArray_FromArray(as_array(object), descriptor(dtype), flags); };
  return checked(with_daemon_guard(cast));
}

// Starts `first` elements after `base` does, and keeps it alive. Null strides are dense.
nb::object view(nb::handle base, npy_intp first, int axes, const npy_intp* lengths,
                const npy_intp* strides) {
  PyArrayObject* array = as_array(base);
  Py_INCREF(reinterpret_cast<PyObject*>(PyArray_DESCR(array)));
  nb::object result = checked(
      PyArray_NewFromDescr(&PyArray_Type, PyArray_DESCR(array), axes, lengths, strides,
                           PyArray_BYTES(array) + first * PyArray_ITEMSIZE(array), 0, nullptr));
  if (PyArray_SetBaseObject(as_array(result), base.inc_ref().ptr()) < 0) throw nb::python_error();
  return result;
}

// An aligned complex array may still have strides of half an element.
bool has_whole_strides(PyArrayObject* array) {
  const npy_intp* strides = PyArray_STRIDES(array);
  return std::all_of(strides, strides + PyArray_NDIM(array),
                     [&](npy_intp step) { return step % PyArray_ITEMSIZE(array) == 0; });
}

class NumPy final : public Library {
 public:
  Array input(nb::handle object, const char* name) const override {
    nb::object array =
        PyArray_CheckExact(object.ptr()) ? nb::borrow(object) : numpy_array(object, name);
    const DType dtype = dtype_of(as_array(array), name);
    if (!PyArray_ISBEHAVED_RO(as_array(array)) ||
        (is_complex(dtype) && !has_whole_strides(as_array(array))))
      return copy(described(array, dtype), dtype);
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

  Device device(nb::handle /*object*/, const char* /*name*/) const override {
    return Device::cpu();
  }

  // A broadcast array or a sliding window spans fewer elements than it has, so the span is copied.
  Array copy(const Array& array, DType dtype) const override {
    PyArrayObject* source = as_array(array.object);
    const int bytes = size_of(array.dtype);
    const auto [begin, end] = extent_of(array, bytes);
    const npy_intp span = (end - begin) / bytes;
    if (span >= PyArray_SIZE(source) || !has_whole_strides(source))
      return described(converted(array.object, dtype), dtype);

    const npy_intp first = (reinterpret_cast<std::intptr_t>(array.data) - begin) / bytes;
    const nb::object line = converted(view(array.object, -first, 1, &span, nullptr), dtype);
    std::vector<npy_intp> strides(array.axes());
    for (int axis = 0; axis < array.axes(); ++axis)
      strides[axis] = array.stride(axis) * size_of(dtype);
    return described(view(line, first, array.axes(), PyArray_DIMS(source), strides.data()), dtype);
  }

  Array empty(const Array& /*like*/, Shape shape, DType dtype) const override {
    const auto* lengths = reinterpret_cast<const npy_intp*>(shape.data());
    return described(checked(PyArray_NewFromDescr(&PyArray_Type, descriptor(dtype),
                                                  static_cast<int>(shape.size()), lengths, nullptr,
                                                  nullptr, 0, nullptr)),
                     dtype);
  }

  bool has_streams() const override { return false; }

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
