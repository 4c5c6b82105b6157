// Stands in for the matrix classes of Metal Performance Shaders, with the rules of their headers.
#include "emulator/stand_in/metal.hpp"

namespace tilemul::emulator::objc {
namespace {

using std::make_shared;

DType dtype_for(std::uint64_t word) {
  const auto type = static_cast<std::uint32_t>(word);
  require(type == 0x10000020 || type == 0x10000010, "MPS multiplies no floats but f32 and f16");
  return type == 0x10000020 ? DType::f32 : DType::f16;
}

bool as_bool(std::uint64_t word) { return static_cast<std::uint8_t>(word) != 0; }

// A vector is a column.
template <bool is_vector>
struct Descriptor : Object {
  explicit Descriptor(const View& shape) : view(shape) {}
  View view;
};

Result matrix_descriptor(const Message& m) {
  const auto [rows, cols, matrices, row_bytes] = m.registers;
  const std::uint64_t matrix_bytes = m.stack.words[0];
  const DType dtype = dtype_for(m.stack.words[1]);
  const std::uint64_t size = size_of(dtype);
  require(row_bytes % size == 0 && row_bytes >= cols * size, "rowBytes must hold whole elements");
  require(matrix_bytes % row_bytes == 0 && matrix_bytes >= rows * row_bytes,
          "matrixBytes must hold whole rows");
  View view = row_major(dtype, static_cast<void*>(nullptr), rows, cols)
                  .batched(matrices, matrix_bytes / size);
  view.row_stride = row_bytes / size;
  return temporary(make_shared<Descriptor<false>>(view));
}

Result vector_descriptor(const Message& m) {
  return temporary(make_shared<Descriptor<true>>(
      row_major(dtype_for(m.registers[1]), static_cast<void*>(nullptr), m.registers[0], 1)));
}

// MPSMatrix and MPSVector.
template <bool is_vector>
struct Array : Object {
  Reply receive(const Message& m) override {
    if (m.selector != "initWithBuffer:offset:descriptor:") return std::nullopt;
    buffer = m.object<MetalBuffer>(0);
    view = m.object<Descriptor<is_vector>>(2)->view;
    const std::int64_t elements =
        (view.batch - 1) * view.batch_stride + (view.rows - 1) * view.row_stride + view.cols;
    view.data = buffer->at(m.registers[1], elements * size_of(view.dtype));
    return address(this);
  }
  std::shared_ptr<MetalBuffer> buffer;
  View view;
};

// MPSMatrixMultiplication and MPSMatrixVectorMultiplication.
template <bool of_vector>
class Multiplication : public Object {
 public:
  Reply receive(const Message& m) override {
    if (m.selector == (of_vector ? "initWithDevice:transpose:rows:columns:alpha:beta:"
                                 : "initWithDevice:transposeLeft:transposeRight:resultRows:"
                                   "resultColumns:interiorColumns:alpha:beta:")) {
      return initialize(m);
    }
    if (m.selector == (of_vector ? "encodeToCommandBuffer:inputMatrix:inputVector:resultVector:"
                                 : "encodeToCommandBuffer:leftMatrix:rightMatrix:resultMatrix:")) {
      return encode(m);
    }
    return std::nullopt;
  }

 private:
  Result initialize(const Message& m) {
    require_device(m, 0);
    require(m.reals[0] == 1 && m.reals[1] == 0, "the race is C = A B");
    transposes_left_ = as_bool(m.registers[1]);
    transposes_right_ = !of_vector && as_bool(m.registers[2]);
    m_ = m.registers[of_vector ? 2 : 3];
    n_ = of_vector ? 1 : m.stack.words[0];
    k_ = of_vector ? m.registers[3] : m.stack.words[1];
    return address(this);
  }

  Result encode(const Message& m) const {
    const auto left = m.object<Array<false>>(1);
    const auto right = m.object<Array<of_vector>>(2);
    const auto result = m.object<Array<of_vector>>(3);
    const View a = transposes_left_ ? left->view.transposed() : left->view;
    const View b = transposes_right_ ? right->view.transposed() : right->view;
    const View c = result->view;
    require(a.rows == m_ && a.cols == k_ && b.rows == k_ && b.cols == n_ && c.rows == m_ &&
                c.cols == n_ && a.batch == c.batch && b.batch == c.batch,
            "the operands must have the kernel's sizes");
    add_to_command_buffer(
        m, 0, [a, b, c, kept = std::array{left->buffer, right->buffer, result->buffer}] {
          multiply_slowly(a, b, c);
        });
    return {};
  }

  bool transposes_left_ = false;
  bool transposes_right_ = false;
  std::int64_t m_ = 0;
  std::int64_t n_ = 0;
  std::int64_t k_ = 0;
};

}  // namespace

Reply receive_as_mps_class(std::string_view name, const Message& m) {
  if (name == "MPSMatrixDescriptor" &&
      m.selector == "matrixDescriptorWithRows:columns:matrices:rowBytes:matrixBytes:dataType:") {
    return matrix_descriptor(m);
  }
  if (name == "MPSVectorDescriptor" && m.selector == "vectorDescriptorWithLength:dataType:") {
    return vector_descriptor(m);
  }
  if (m.selector != "alloc") return std::nullopt;
  if (name == "MPSMatrix") return owned(make_shared<Array<false>>());
  if (name == "MPSVector") return owned(make_shared<Array<true>>());
  if (name == "MPSMatrixMultiplication") return owned(make_shared<Multiplication<false>>());
  if (name == "MPSMatrixVectorMultiplication") return owned(make_shared<Multiplication<true>>());
  return std::nullopt;
}

}  // namespace tilemul::emulator::objc
