// `tilemul mul`: multiplies two .npy files by the shape rules of numpy.matmul.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>

#include "cases/selection.hpp"
#include "commands/commands.hpp"
#include "formats/npy.hpp"
#include "output.hpp"
#include "strings.hpp"
#include "tools/broadcast.hpp"
#include "tools/instructions.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;

struct MulArguments {
  std::string a;
  std::string b;
  std::string output;
  std::string dtype;
  std::string out_dtype;
  std::string bias;
  std::string activation = "none";
  std::string replay_arch;
  DeviceChoice device;
  OptionsChoice options;
};

ResultShape result_shape(const Array& a, const Array& b, const MulArguments& arguments) try {
  return {a.shape, b.shape};
} catch (const Error& error) {
  refuse(error.what(), " (a is ", arguments.a, " and b is ", arguments.b, ")");
}

std::optional<DType> optional_type(const char* option, const std::string& name) {
  if (name.empty()) return std::nullopt;
  return parse_option(option, [&] { return parse_type(name); });
}

// The library's refusals name `matmul`'s arguments.
std::string in_own_words(std::string message) {
  constexpr std::pair<const char*, const char*> words[] = {
      {"matmul: c is", "--out-dtype is"},
      {"; make c ", "; use "},
      {"matmul: a and b are", "the inputs, or --dtype, are"},
      {"--replay: replay: a and b are", "--replay: the inputs are"},
      {"--replay: replay: ", "--replay: "},
      {"matmul: bias is", "--bias is"},
      {"matmul: activation is", "--activation is"},
      {", which takes only alpha and beta", "; leave it out"},
      {"matmul: tile is", "--tile is"},
      {"matmul: kernel is", "--kernel is"},
      {"a tile is forced", "--tile is given"},
      {"batch_invariant", "--batch-invariant"},
      {"precision '", "--precision '"},
      {"matmul: ", ""}};
  for (const auto& [theirs, own] : words) message = replace_all(message, theirs, own);
  return message;
}

struct Method {
  std::string description;
  std::function<void(const ConstView&, const ConstView&, const View&)> multiply;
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
  if (is_fused(options))
    refuse("--replay gives a product's own bits, so leave out --bias and --activation");
  set_num_threads(options.threads);
  const auto instruction =
      parse_option("--replay", [&] { return tools::replayed_instruction(arch, dtype); });
  return {concat("with the bits of ", instruction, " on ", arch),
          [arch](auto& a, auto& b, auto& c) { mma::replay(arch, a, b, c); }};
}

void multiply(const Array& a, const Array& b, const Array& c, const Method& method) {
  const auto tensor = [](const Array& array, const std::vector<int64_t>& strides) {
    return Tensor{array.dtype, Device::cpu(), array.data.get(), array.shape, strides.data()};
  };
  const Calls calls(tensor(a, a.strides()), tensor(b, b.strides()), tensor(c, c.strides()));
  for (int64_t i = 0; i < calls.count(); ++i) calls.with(i, method.multiply);
}

// In f32, unless the product is f64.
Array read_bias(const std::string& path, const Array& b, DType dtype, std::optional<DType> as) {
  Array bias = read_npy(path, dtype == DType::f64 ? DType::f64 : DType::f32, as);
  const int64_t columns = b.shape.size() == 1 ? 1 : b.shape.back();
  if (bias.shape != std::vector{columns}) {
    refuse("--bias ", path, " has shape ", to_string(bias.shape), "; save one of shape (", columns,
           ",), with an element for each column");
  }
  return bias;
}

// In the files' own type an overflow is NumPy's result too, and a replay's is the GPU's.
void check_range(const Array& c, const std::vector<Array>& inputs, const MulArguments& arguments) {
  const std::optional<int64_t> position = c.first_non_finite();
  const auto is_finite = [](const Array& input) { return !input.first_non_finite(); };
  if (!position || !std::ranges::all_of(inputs, is_finite)) return;
  const std::string message =
      concat("the product overflows ", to_string(c.dtype), " at ", c.subscript(*position));
  const bool converts = !arguments.dtype.empty() || !arguments.out_dtype.empty();
  if (converts && arguments.replay_arch.empty())
    refuse(message, "; use a wider --out-dtype or --dtype");
  print_note(message);
}

// Other names, such as one without an extension, promise no format.
void check_output_name(const std::string& path) {
  if (path.empty()) refuse("--output is empty; name a file");
  constexpr std::array others{
      ".arrow", ".bin", ".bz2",  ".csv", ".feather", ".gguf",        ".gz",      ".h5",   ".hdf5",
      ".json",  ".mat", ".mtx",  ".nc",  ".npz",     ".onnx",        ".parquet", ".pdf",  ".pickle",
      ".pkl",   ".png", ".pt",   ".pth", ".raw",     ".safetensors", ".tif",     ".tiff", ".tsv",
      ".txt",   ".xls", ".xlsx", ".xz",  ".zarr",    ".zip",         ".zst"};
  std::filesystem::path name(path);
  if (std::ranges::count(others, lower_case(name.extension().string())) != 0) {
    refuse("--output is ", quote(path), ", but mul writes only NumPy's .npy format; name it ",
           quote(name.replace_extension(".npy").string()));
  }
}

ExitCode mul(const MulArguments& arguments) try {
  Options options = arguments.options.resolve();
  options.activation =
      parse_option("--activation", [&] { return parse_activation(arguments.activation); });
  const std::optional<DType> as = optional_type("--dtype", arguments.dtype);
  const std::optional<DType> out_dtype = optional_type("--out-dtype", arguments.out_dtype);
  check_output_name(arguments.output);
  Array a = read_npy(arguments.a, as, as);
  Array b = read_npy(arguments.b, as, as);
  const ResultShape result = result_shape(a, b, arguments);
  const Shape shape = result.shape();
  const DType dtype = promoted(a.dtype, b.dtype);
  const Array bias = arguments.bias.empty() ? Array{} : read_bias(arguments.bias, b, dtype, as);
  if (!arguments.bias.empty())
    options.bias = row_major(bias.dtype, bias.data.get(), 1, bias.elements());
  const Method method = choose_method(arguments, options, dtype);
  a = convert(a, dtype);
  b = convert(b, dtype);

  const Array c = Array::allocate(out_dtype.value_or(default_output(dtype, is_fused(options))),
                                  {shape.begin(), shape.end()});
  if (c.elements() != 0) multiply(a, b, c, method);
  check_range(c, {a, b, bias}, arguments);
  write_npy(arguments.output, c);
  say(fmt::format("{}: {} {}, {}\n", printable(arguments.output), to_string(shape),
                  to_string(c.dtype), method.description));
  return success;
} catch (const Error& error) {
  const std::string message = error.what();
  if (!message.starts_with("matmul: ") && !message.starts_with("--replay: ")) throw;
  throw Error(error.code(), in_own_words(message));
}

}  // namespace

void add_mul(Command& program) {
  Command command = program.subcommand("mul", "Multiply two .npy files, as numpy.matmul would");
  auto& arguments = command.on_run(mul);
  command.add("A", arguments.a, "A vector, a matrix or a batch of matrices").required();
  command.add("B", arguments.b, "Likewise").required();
  command.add_output("-o,--output", arguments.output, "The product; - is standard output")
      .required();
  command.add("--dtype T", arguments.dtype,
              "Convert both inputs to f64, f32, c128, c64, f16, bf16, e4m3, e5m2 or i8 first");
  command.add("--out-dtype T", arguments.out_dtype,
              "The product's type; default: the inputs', but f32 for fp8 and i32 for i8");
  command.add("--bias FILE", arguments.bias, "A vector to add to each row");
  command.add("--activation F", arguments.activation,
              "Applied last: relu, gelu, gelu_tanh or silu");
  command.add("--replay ARCH", arguments.replay_arch,
              "Compute on the CPU the bits that a GPU such as sm_90 gives with --batch-invariant");
  arguments.device.declare(command);
  arguments.options.declare(command);
}

}  // namespace tilemul::cli
