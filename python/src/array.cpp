#include "array.hpp"

namespace tilemul::python {

View view_of(const Tensor& tensor) {
  const auto length = [&](int back) {
    return back > tensor.axes() ? 1 : tensor.shape[tensor.axes() - back];
  };
  const auto stride = [&](int back) {
    return back > tensor.axes() ? 0 : tensor.stride(tensor.axes() - back);
  };
  return {.dtype = tensor.dtype,
          .device = tensor.device,
          .data = tensor.data,
          .byte_offset = tensor.byte_offset,
          .rows = length(2),
          .cols = length(1),
          .row_stride = stride(2),
          .col_stride = stride(1),
          .batch = length(3),
          .batch_stride = stride(3),
          .quantization = tensor.quantization};
}

void check_together(const Array& a, const char* name, const Array& other) {
  if (a.device != other.device) {
    refuse("matmul: a is on ", to_string(a.device), " but ", name, " is on ",
           to_string(other.device),
           other.packed ? "; move it with its method to(device)" : "; move them to one device");
  }
  // On a GPU, two libraries would have two current streams. Packed weights wait for neither.
  if (a.device.backend != Backend::cpu && a.library != other.library && !other.packed) {
    fail(ErrorCode::unsupported_type, "matmul: a is a ", nb::inst_name(a.object).c_str(), " but ",
         name, " is a ", nb::inst_name(other.object).c_str(),
         "; on a GPU, use one library's arrays");
  }
}

}  // namespace tilemul::python
