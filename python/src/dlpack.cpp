// The arrays of PyTorch and other DLPack libraries. What DLPack does not cover, such as making an
// array, is left to an adapter in tilemul/_adapters.py.
#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "array.hpp"
#include "gil.hpp"
#include "torch.hpp"

namespace tilemul::python {
namespace {

// A library's table of C functions, which are ten times as quick as `__dlpack__`. Null without one.
const DLPackExchangeAPI* exchange_api_in(nb::handle capsule) {
  constexpr const char* name = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  auto* header = static_cast<DLPackExchangeAPIHeader*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION)
    header = header->prev_api;
  const auto* api = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return api != nullptr && api->dltensor_from_py_object_no_sync != nullptr ? api : nullptr;
}

constexpr nb::dlpack::dtype dlpack_type(DType dtype) {
  using Code = nb::dlpack::dtype_code;
  Code code = Code::Float;
  if (dtype == DType::bf16) code = Code::Bfloat;
  if (dtype == DType::e4m3) code = Code::Float8_E4M3FN;
  if (dtype == DType::e5m2) code = Code::Float8_E5M2;
  if (dtype == DType::i8 || dtype == DType::i32) code = Code::Int;
  if (is_complex(dtype)) code = Code::Complex;
  return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_of(nb::dlpack::dtype type, nb::handle object, const char* name) {
  using enum DType;
  for (const DType dtype : {bf16, f16, f32, f64, i8, e4m3, e5m2, i32, c64, c128}) {
    if (type == dlpack_type(dtype)) return dtype;
  }
  refuse_type(name, nb::str(nb::getattr(object, "dtype", nb::str("of another type"))).c_str());
}

DLDeviceType dlpack_device_type(Device device) {
  constexpr std::array types{kDLCPU, kDLCUDA, kDLROCM, kDLMetal};  // In the order of `Backend`.
  return types.at(static_cast<int>(device.backend));
}

Device device_of(int type, int index, const char* name) {
  switch (type) {
    case kDLCPU:
    case kDLCUDAHost:
    case kDLROCMHost:
      return Device::cpu();
    case kDLCUDA:
    case kDLCUDAManaged:
      return Device::cuda(index);
    case kDLROCM:
      return {Backend::hip, index};
    case kDLMetal:
      return {Backend::metal, 0};
    default:
      refuse("matmul: ", name, " is on DLPack device type ", type,
             "; move it to the host, or to a CUDA, ROCm or Metal device");
  }
}

nb::handle name_of(DType dtype) {
  static auto& names = *new std::map<DType, nb::handle>;  // Guarded by the GIL.
  nb::handle& name = names[dtype];
  if (!name) name = nb::str(to_string(dtype).data(), to_string(dtype).size()).release();
  return name;
}

class DlpackLibrary final : public Library {
 public:
  explicit DlpackLibrary(nb::handle adapter)
      : api_(exchange_api_in(nb::object(adapter.attr("exchange_api")))),
        has_streams_(nb::cast<bool>(adapter.attr("has_streams"))),
        admit_(adapter.attr("admit")),
        export_(adapter.attr("export")),
        copy_(adapter.attr("copy")),
        empty_(adapter.attr("empty")),
        stream_(adapter.attr("stream")),
        adopt_(adapter.attr("adopt")),
        written_(adapter.attr("written")),
        byte_type_(adapter.attr("byte_type")),
        byte_offset_(adapter.attr("byte_offset")) {
    if (nb::hasattr(adapter, "refuse_tracers")) torch_.emplace(adapter);
    if (const nb::object other = adapter.attr("on_metal"); !other.is_none()) {
      on_metal_ = std::make_unique<DlpackLibrary>(other);
    }
  }

  Array input(nb::handle object, const char* name) const override {
    if (torch_) torch_->refuse_tracers();
    Array array = admitted(object, name, false);
    if (!is_aligned(array, size_of(part_type(array.dtype)))) array = copy(array, array.dtype);
    return array;
  }

  Array output(nb::handle object) const override {
    if (torch_) torch_->refuse_tracers();
    return admitted(object, "out", true);
  }

  Device device(nb::handle object, const char* name) const override {
    Array array{{}, this, nb::borrow(object)};
    admit(array, name, false);
    return array.device;
  }

  Array copy(const Array& array, DType dtype) const override {
    return admitted(copy_(array.object, name_of(dtype)), "a copy", false);
  }

  Array empty(const Array& like, Shape shape, DType dtype) const override {
    const auto lengths = nb::steal(PyTuple_New(std::ssize(shape)));
    const auto strides = nb::steal(PyTuple_New(std::ssize(shape)));
    if (!lengths || !strides) throw nb::python_error();
    std::uint64_t stride = 1;  // It wraps only for a size that the library refuses.
    for (auto axis = std::ssize(shape) - 1; axis >= 0; --axis) {
      NB_TUPLE_SET_ITEM(lengths.ptr(), axis, nb::int_(shape[axis]).release().ptr());
      NB_TUPLE_SET_ITEM(strides.ptr(), axis, nb::int_(stride).release().ptr());
      stride *= std::max<std::int64_t>(shape[axis], 1);
    }
    const nb::object gpu =
        like.device.backend == Backend::cpu ? nb::none() : nb::cast(like.device.index);
    Array array{{.dtype = dtype}, this, empty_(like.object, gpu, lengths, strides, name_of(dtype))};
    locate(array, "the result", false);
    return array;
  }

  bool has_streams() const override { return has_streams_; }

  Stream stream(Device device) const override {
    if (api_ == nullptr)
      return reinterpret_cast<Stream>(nb::cast<std::uintptr_t>(stream_(device.index)));
    Stream stream = nullptr;
    if (api_->current_work_stream(dlpack_device_type(device), device.index, &stream) != 0) {
      throw nb::python_error();
    }
    return stream;
  }

  nb::object finish(Array& result, nb::handle out) const override {
    if (!out.is_none() && !InTorchKernel::now()) written_(out);
    // Nothing else stops a library without streams from reusing the operands' memory.
    if (!has_streams_) without_gil([&] { synchronize(result.device); });
    if (!out.is_none()) return nb::borrow(out);
    return has_streams_ ? std::move(result.object) : adopt_(result.object);
  }

 private:
  Array admitted(nb::handle object, const char* name, bool writable) const {
    Array array{{}, this, nb::borrow(object)};
    const nb::dlpack::dtype type = admit(array, name, writable);
    array.dtype = dtype_of(type, array.object, name);
    if (torch_ && is_complex(array.dtype))
      array.conjugate = nb::cast<bool>(array.object.attr("is_conj")());
    return array;
  }

  // `locate` for an array of the caller's, which may be refused or replaced.
  nb::dlpack::dtype admit(Array& array, const char* name, bool writable) const {
    if (torch_) torch_->refuse_derivatives(array.object, name);
    if (!torch_ || !torch_->is_ordinary(array.object)) array.object = admit_(array.object, name);
    if (!torch_) return locate(array, name, writable);
    const auto [address, bytes] = torch_->storage_of(array.object, name);
    const nb::dlpack::dtype type = locate(array, name, writable);
    if (const std::int64_t end = extent_of(array, type.bits / 8).second; end > address + bytes) {
      refuse("matmul: ", name, " reaches byte ", end - address, " of a storage that has ", bytes,
             "; restore the storage's size");
    }
    return type;
  }

  // Describes `array.object` in all but its type, which it returns.
  nb::dlpack::dtype locate(Array& array, const char* name, bool writable) const {
    DLTensor tensor{};
    if (api_ == nullptr) {
      const auto& lease = array.lease =
          writable ? leased_for_writing(array.object) : leased(array.object, name);
      const nb::dlpack::dtype type =
          lease.dtype() == dlpack_type(DType::i8)
              ? dlpack_type(parse_dtype(nb::str(byte_type_(array.object)).c_str()))
              : lease.dtype();
      tensor = {.data = lease.data_handle(),
                .device = {static_cast<DLDeviceType>(lease.device_type()), lease.device_id()},
                .ndim = static_cast<std::int32_t>(lease.ndim()),
                .dtype = std::bit_cast<DLDataType>(type),
                .shape = const_cast<std::int64_t*>(lease.shape_ptr()),
                .strides = const_cast<std::int64_t*>(lease.stride_ptr()),
                .byte_offset = lease.byte_offset()};
    } else if (api_->dltensor_from_py_object_no_sync(array.object.ptr(), &tensor) != 0) {
      nb::python_error cause;
      nb::raise_from(cause, PyExc_TypeError, "matmul: %s has no strided memory; make it dense",
                     name);
    }
    array.device = device_of(tensor.device.device_type, tensor.device.device_id, name);
    array.data = tensor.data;  // On Metal, a buffer's handle.
    array.byte_offset = static_cast<std::int64_t>(tensor.byte_offset);
    if (array.device.backend == Backend::metal) {
      if (on_metal_) {
        array.library = on_metal_.get();
        return on_metal_->locate(array, name, writable);
      }
      array.byte_offset += nb::cast<std::int64_t>(byte_offset_(array.object));
    }
    array.shape = {tensor.shape, static_cast<std::size_t>(tensor.ndim)};
    array.strides = tensor.strides;
    return std::bit_cast<nb::dlpack::dtype>(tensor.dtype);
  }

  nb::ndarray<nb::ro> leased(nb::handle object, const char* name) const {
    nb::ndarray<nb::ro> lease;
    if (!nb::try_cast(export_(object, false), lease, false))
      refuse("matmul: ", name, " exports no DLPack 1 tensor; convert it to a NumPy array");
    return lease;
  }

  // Before DLPack 1, a library could neither be told not to copy nor say that it had. But two
  // copies that exist together have different addresses.
  nb::ndarray<nb::ro> leased_for_writing(nb::handle object) const {
    std::array<nb::ndarray<>, 2> leases;
    for (nb::ndarray<>& lease : leases) {
      if (!nb::try_cast(export_(object, true), lease, false)) refuse_read_only();
    }
    if (leases[0].size() != 0 && leases[0].data() != leases[1].data()) {
      refuse("matmul: out exports a copy of its memory, so the result would be lost; leave it out");
    }
    return nb::ndarray<nb::ro>(leases[0]);
  }

  const DLPackExchangeAPI* api_;
  bool has_streams_;
  Method admit_, export_, copy_, empty_, stream_, adopt_, written_, byte_type_, byte_offset_;
  std::optional<TorchChecks> torch_;
  std::unique_ptr<const DlpackLibrary> on_metal_;
};

}  // namespace

const Library& library_of(nb::handle object) {
  if (is_numpy_array(object)) return numpy_library();
  // Guarded by the GIL, and never freed, since Python ends first. Keys are types and adapters.
  static auto& libraries = *new std::unordered_map<PyObject*, const Library*>;
  const nb::handle type = object.type();
  if (const auto known = libraries.find(type.ptr()); known != libraries.end())
    return *known->second;

  const nb::object adapter = nb::module_::import_("tilemul._adapters").attr("adapter_of")(object);
  if (adapter.is_none()) return numpy_library();
  if (!libraries.contains(adapter.ptr()))
    libraries[adapter.inc_ref().ptr()] = new DlpackLibrary(adapter);
  return *(libraries[type.inc_ref().ptr()] = libraries[adapter.ptr()]);
}

nb::object allocate(nb::handle like, const nb::tuple& shape, std::string_view dtype_name) {
  const DType dtype = parse_dtype(dtype_name);
  const Device device = library_of(like).input(like, "like").device;
  std::vector<std::size_t> lengths;
  std::size_t bytes = size_of(dtype);
  for (const nb::handle length : shape) {
    lengths.push_back(nb::cast<std::size_t>(length));
    if (__builtin_mul_overflow(bytes, lengths.back(), &bytes)) throw std::bad_alloc();
  }
  auto buffer = std::make_unique<Buffer>(device, std::max<std::size_t>(bytes, 1));
  const Buffer& memory = *buffer;
  return exported(memory, owner_of(std::move(buffer)), lengths, dtype);
}

nb::object exported(const Buffer& buffer, const nb::capsule& owner,
                    std::span<const std::size_t> shape, DType dtype) {
  return nb::ndarray<nb::array_api>(buffer.data(), shape.size(), shape.data(), owner, nullptr,
                                    dlpack_type(dtype), dlpack_device_type(buffer.device()),
                                    buffer.device().index)
      .cast();
}

}  // namespace tilemul::python
