// `tilemul mul`: multiplies two .npy files by the shape rules of numpy.matmul.
#include <fmt/format.h>

#include <algorithm>
#include <memory>

#include "cases/selection.hpp"
#include "commands/commands.hpp"
#include "core/text.hpp"
#include "formats/npy.hpp"
#include "formats/npy_header.hpp"
#include "mma/replay.hpp"
#include "output.hpp"
#include "strings.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;

struct MulArguments {
  std::string a;
  std::string b;
  std::string output;
  std::string dtype;
  std::string out_dtype;
  std::string replay_arch;
  DeviceChoice device;
  OptionsChoice options;
};

// An array as a batch of matrices. A vector is a row on the left, and a column on the right.
struct Stack {
  ConstView matrix;
  std::vector<int64_t> lengths;  // Of the batch's axes.
  std::vector<int64_t> strides;

  Stack(const Array& array, bool on_left) : lengths(array.shape), strides(array.strides()) {
    if (lengths.size() == 1) {
      lengths.insert(on_left ? lengths.begin() : lengths.end(), 1);
      strides.push_back(strides.front());
    }
    const std::size_t axes = lengths.size() - 2;
    matrix = {.dtype = array.dtype,
              .data = array.data.get(),
              .rows = lengths[axes],
              .cols = lengths[axes + 1],
              .row_stride = strides[axes],
              .col_stride = strides[axes + 1]};
    lengths.resize(axes);
    strides.resize(axes);
  }

  // Counts from the innermost axis. An axis that is missing has length 1.
  int64_t length(std::size_t axis) const {
    return axis < lengths.size() ? lengths.rbegin()[static_cast<int64_t>(axis)] : 1;
  }
  int64_t stride(std::size_t axis) const {
    return length(axis) == 1 ? 0 : strides.rbegin()[static_cast<int64_t>(axis)];
  }
};

// One axis of the broadcast batch, and the steps along it in elements.
struct Axis {
  int64_t length;
  int64_t a;
  int64_t b;
  int64_t c;
};

// Innermost first. Neighbours that continue one another are joined, so most batches have one axis.
std::vector<Axis> batch_axes(const Stack& a, const Stack& b) {
  std::vector<Axis> axes{{1, 0, 0, a.matrix.rows * b.matrix.cols}};
  for (std::size_t i = 0; i < std::max(a.lengths.size(), b.lengths.size()); ++i) {
    Axis& inner = axes.back();
    const Axis next{std::max(a.length(i), b.length(i)), a.stride(i), b.stride(i),
                    inner.c * inner.length};
    if (inner.length == 1) {
      inner = next;
    } else if (next.length == 1 ||
               (next.a == inner.a * inner.length && next.b == inner.b * inner.length)) {
      inner.length *= next.length;
    } else {
      axes.push_back(next);
    }
  }
  return axes;
}

using Multiply = std::function<void(const ConstView&, const ConstView&, const View&)>;

// One call covers the innermost axis; the others are loops.
void multiply(const Operands& x, const std::vector<Axis>& axes, std::size_t level,
              const Multiply& product) {
  const Axis& axis = axes[level];
  if (level == 0) {
    return product(x.a.batched(axis.length, axis.a), x.b.batched(axis.length, axis.b),
                   x.c.batched(axis.length, axis.c));
  }
  for (int64_t i = 0; i < axis.length; ++i) {
    Operands part = x;
    part.a.byte_offset += i * axis.a * size_of(x.a.dtype);
    part.b.byte_offset += i * axis.b * size_of(x.b.dtype);
    part.c.byte_offset += i * axis.c * size_of(x.c.dtype);
    multiply(part, axes, level - 1, product);
  }
}

std::vector<int64_t> result_shape(const Array& a, const Array& b, const MulArguments& arguments) {
  const auto mismatch = [&](const auto&... why) {
    refuse(arguments.a, " has shape ", format_shape(a.shape), " and ", arguments.b, " has shape ",
           format_shape(b.shape), "; ", why...);
  };
  if (a.shape.empty() || b.shape.empty()) mismatch("each needs at least one dimension");
  const Stack left(a, true);
  const Stack right(b, false);
  if (left.matrix.cols != right.matrix.rows) {
    mismatch("the first's columns (", left.matrix.cols, ") must equal the second's rows (",
             right.matrix.rows, ")");
  }
  std::vector<int64_t> shape;
  for (std::size_t i = 0; i < std::max(left.lengths.size(), right.lengths.size()); ++i) {
    const int64_t x = left.length(i);
    const int64_t y = right.length(i);
    if (x != y && x != 1 && y != 1)
      mismatch("batch lengths ", x, " and ", y, " must be equal, or 1");
    shape.insert(shape.begin(), x == 1 ? y : x);
  }
  if (a.shape.size() > 1) shape.push_back(left.matrix.rows);
  if (b.shape.size() > 1) shape.push_back(right.matrix.cols);
  return shape;
}

std::optional<DType> optional_type(const std::string& name) {
  return name.empty() ? std::nullopt : std::optional(parse_type(name));
}

struct Method {
  std::string description;
  Multiply multiply;
};

Method choose_method(const MulArguments& arguments, Options options, DType dtype) {
  const std::string& arch = arguments.replay_arch;
  if (arch.empty()) {
    options.device = arguments.device.resolve({dtype}).device;
    return {"computed on " + to_string(*options.device),
            [options](auto& a, auto& b, auto& c) { matmul(a, b, c, options); }};
  }
  if (arguments.device.names_gpu() || options.tile || options.kernel != Kernel::automatic) {
    refuse("--replay runs on the CPU, so leave out --device, --tile and --kernel");
  }
  if (options.threads != 0) set_num_threads(options.threads);
  return {concat("with the bits of ", mma::replayed_instruction(arch, dtype).name, " on ", arch),
          [arch](auto& a, auto& b, auto& c) { mma::replay(arch, a, b, c); }};
}

ExitCode mul(const MulArguments& arguments) {
  const Options options = arguments.options.resolve();
  const std::optional<DType> as = optional_type(arguments.dtype);
  const std::optional<DType> out_dtype = optional_type(arguments.out_dtype);
  if (arguments.output.empty()) refuse("--output is empty; name a file");
  check_output_path("--output", arguments.output);
  Array a = read_npy(arguments.a, as);
  Array b = read_npy(arguments.b, as);
  const std::vector<int64_t> shape = result_shape(a, b, arguments);
  const DType dtype = size_of(a.dtype) >= size_of(b.dtype) ? a.dtype : b.dtype;  // As NumPy does.
  const Method method = choose_method(arguments, options, dtype);
  a = convert(a, dtype);
  b = convert(b, dtype);

  const Array c = Array::allocate(out_dtype.value_or(dtype), shape);
  if (c.elements() != 0) {
    const Stack left(a, true);
    const Stack right(b, false);
    const std::vector<Axis> axes = batch_axes(left, right);
    const View result = row_major(c.dtype, c.data.get(), left.matrix.rows, right.matrix.cols);
    multiply({left.matrix, right.matrix, result}, axes, axes.size() - 1, method.multiply);
  }
  write_npy(arguments.output, c);
  if (arguments.output != "-") {
    fmt::print("{}: {} {}, {}\n", printable(arguments.output), format_shape(shape),
               to_string(c.dtype), method.description);
  }
  return success;
}

}  // namespace

void add_mul(Command& program) {
  const auto arguments = std::make_shared<MulArguments>();
  Command command = program.subcommand("mul", "Multiply two .npy files, as numpy.matmul would");
  command.add("A", arguments->a, "A vector, a matrix or a batch of matrices").required();
  command.add("B", arguments->b, "Likewise").required();
  command.add("-o,--output", arguments->output, "The product; - is standard output")
      .placeholder("FILE")
      .required();
  command.add("--dtype", arguments->dtype, "Convert both inputs to f64, f32, f16 or bf16 first")
      .placeholder("T");
  command.add("--out-dtype", arguments->out_dtype, "f32, to keep the sums of f16 or bf16 inputs")
      .placeholder("T");
  command
      .add("--replay", arguments->replay_arch,
           "Compute on the CPU the bits that a GPU such as sm_90 gives with --batch-invariant")
      .placeholder("ARCH");
  arguments->device.declare(command);
  arguments->options.declare(command);
  command.on_run([arguments] { return mul(*arguments); });
}

}  // namespace tilemul::cli
