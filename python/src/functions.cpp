// The signatures of matmul and its relatives.
#include <nanobind/stl/complex.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <array>
#include <optional>

#include "bindings.hpp"
#include "packed.hpp"
#include "product.hpp"
#include "tools/support.hpp"

namespace tilemul::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace): literals only

Tile tile_of(nb::handle tile) {
  std::array<int, 4> sizes{};
  const bool is_sequence = nb::isinstance<nb::tuple>(tile) || nb::isinstance<nb::list>(tile);
  bool valid = is_sequence && nb::len(tile) == sizes.size();
  for (std::size_t i = 0; valid && i < sizes.size(); ++i) valid = nb::try_cast(tile[i], sizes[i]);
  if (!valid) {
    refuse("matmul: tile is ", nb::repr(tile).c_str(), "; pass four integers (TM, TN, TK, warps)");
  }
  return {sizes[0], sizes[1], sizes[2], sizes[3]};
}

// Converting a float by way of a complex number would take longer than a small product.
void read_scalar(const char* name, nb::handle object, double& real, double& imaginary) {
  if (is_number(object) && nb::try_cast(object, real)) return;
  std::complex<double> value;
  if (!nb::try_cast(object, value)) {
    fail(ErrorCode::unsupported_type, "matmul: ", name, " is ", nb::repr(object).c_str(),
         "; pass a number");
  }
  real = value.real();
  imaginary = value.imag();
}

// Calls a function in tilemul/_adapters.py that names an object, and parses the name.
template <auto parse>
auto parsed(const char* namer, nb::handle object) {
  static nb::handle name_of;  // Not a guarded static: an import can release the GIL.
  if (!name_of)
    name_of = nb::object(nb::module_::import_("tilemul._adapters").attr(namer)).release();
  const nb::object name = name_of(object);
  return parse(nb::cast<std::string_view>(name));
}

using Word = std::optional<std::string_view>;
using Action = nb::object (Product::*)();

template <Action action>
nb::object product(nb::handle left, nb::handle right, const Arguments& arguments,
                   Options& options) {
  Array a = library_of(left).input(left, "a");
  Array b = right_operand(right);
  return (Product(a, b, ResultShape(a.shape, b.shape).shape(), arguments, options).*action)();
}

// A function with matmul's signature.
template <Action action>
nb::object with_options(const char* name) {
  const auto function = [](nb::handle left, nb::handle right, nb::handle out, nb::handle out_dtype,
                           nb::handle alpha, nb::handle beta, nb::handle bias, Word activation,
                           nb::handle scale_a, nb::handle scale_b, nb::handle gate,
                           nb::handle residual, std::string_view precision, bool batch_invariant,
                           nb::handle tile, Word kernel, nb::handle device) {
    Options options;  // Braces would clear all of its bytes.
    read_scalar("alpha", alpha, options.alpha, options.alpha_imag);
    read_scalar("beta", beta, options.beta, options.beta_imag);
    options.batch_invariant = batch_invariant;
    if (activation) options.activation = parse_activation(*activation);
    if (precision != "full") options.precision = parse_precision(precision);
    if (!tile.is_none()) options.tile = tile_of(tile);
    if (kernel) options.kernel = parse_kernel(*kernel);
    if (!device.is_none()) options.device = parsed<parse_device>("device_name", device);
    Arguments arguments{out, {scale_a, scale_b, bias, residual}, gate};
    if (!out_dtype.is_none()) arguments.out_dtype = parsed<parse_dtype>("dtype_name", out_dtype);
    return product<action>(left, right, arguments, options);
  };
  return nb::cpp_function(function, nb::name(name), "a"_a.none(), "b"_a.none(), nb::kw_only(),
                          "out"_a = nb::none(), "out_dtype"_a = nb::none(), "alpha"_a = 1.0,
                          "beta"_a = 0.0, "bias"_a = nb::none(), "activation"_a = nb::none(),
                          "scale_a"_a = nb::none(), "scale_b"_a = nb::none(), "gate"_a = nb::none(),
                          "residual"_a = nb::none(), "precision"_a = "full",
                          "batch_invariant"_a = false, "tile"_a = nb::none(),
                          "kernel"_a = nb::none(), "device"_a = nb::none());
}

nb::object grouped(nb::handle left, nb::handle right, nb::handle ends, nb::handle out,
                   nb::handle out_dtype, Word activation, nb::handle scale_a, nb::handle scale_b,
                   nb::handle gate, nb::handle residual) {
  return on_behalf_of("grouped_matmul", [&] {
    Options options;
    if (activation) options.activation = parse_activation(*activation);
    Arguments arguments{.out = out, .terms = {scale_a, scale_b, {}, residual}, .gate = gate};
    if (!out_dtype.is_none()) arguments.out_dtype = parsed<parse_dtype>("dtype_name", out_dtype);
    Array a = library_of(left).input(left, "a");
    return grouped_product(a, right, ends, arguments, options);
  });
}

constexpr const char* matmul_doc =
    R"(matmul($module, a, b, *, out=None, out_dtype=None, alpha=1.0, beta=0.0, bias=None,
       activation=None, scale_a=None, scale_b=None, gate=None, residual=None, precision='full',
       batch_invariant=False, tile=None, kernel=None, device=None)
--

Return ``activation(alpha * (scale_a * a) @ (scale_b * b) + beta * out + bias) + residual``,
rounded once.

Shapes follow ``numpy.matmul``. The product runs where its operands are. On a CUDA or ROCm GPU it
is queued on the current stream of PyTorch or CuPy, and the call does not wait for it. No gradient
is recorded.

Args:
    a, b: NumPy, PyTorch or other DLPack arrays of float64, float32, float16, bfloat16, complex128
        or complex64, with any strides; mixed types are promoted. Or both int8, or both float8
        (e4m3fn or e5m2). ``b`` may come from ``pack``. A complex product takes no ``bias``,
        ``activation``, ``gate``, ``residual`` or arrays of scales.
    out: Receives the result, and is returned. It may overlap ``a`` or ``b``.
    out_dtype: The result's type: the operands', or float32 for float16 and bfloat16.
        8-bit operands give float32, float16 or bfloat16. By default that is float32, but a plain
        product of int8 is exact, in int32.
    alpha: Complex if the product is. With 0, ``a`` and ``b`` are not read.
    beta: Likewise. With 0, ``out`` is not read.
    bias: A value for each column, with shape ``(N,)`` or ``(..., 1, N)``.
    activation: "relu", "gelu", "gelu_tanh" or "silu".
    scale_a: A number, or an array with one value or with one for each row of ``a``: of shape
        ``(M,)``, ``(..., M, 1)`` or ``a.shape[:-1]``. With float8, any other array is a block
        scale, of shape ``(..., M, ceil(K / 128))``: it multiplies each partial sum of 128 terms.
    scale_b: The same for the columns of ``b``: of shape ``(N,)`` or ``(..., 1, N)``, or as a
        block scale ``(..., ceil(K / 128), ceil(N / 128))``.
    gate: A second ``b``, of its shape and type, and quantised alike. The result is then
        ``activation(a @ gate) * (a @ b) + residual``, with ``alpha`` and the scales in both
        products. It takes no ``bias``, ``beta`` or block scales.
    residual: An array of the result's shape. It may be ``out``.
    precision: How float32, float64 and complex types are multiplied: "full" (any method as
        accurate as their own arithmetic), "fma" (only that) or "tf32" (float32 may keep 10
        fraction bits, where that is faster).
    batch_invariant: A row's bits do not depend on the call's other rows.
    tile: ``(TM, TN, TK, warps)``, which forces the portable GPU kernel with that tile.
    kernel: Forces a family of GPU kernels, such as "portable".
    device: Runs host arrays on this device, such as "cuda:0", and brings the result back.

Returns:
    ``out``, or a new row-major array of the kind that was given.

Raises:
    ValueError: A shape or a value is wrong. Nothing was changed.
    TypeError: A type is not supported. Nothing was changed.
    RuntimeError: The device, its driver or its compiler is missing or failed.)";

// Filling in fifteen defaults takes a quarter of a small call, so `matmul(a, b)` goes round them.
nb::handle plain_matmul;
nb::handle matmul_with_options;

PyObject* choose_matmul(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count,
                        PyObject* keywords) {
  const bool plain =
      count == 2 && keywords == nullptr && arguments[0] != Py_None && arguments[1] != Py_None;
  return PyObject_Vectorcall((plain ? plain_matmul : matmul_with_options).ptr(), arguments, count,
                             keywords);
}

void bind_matmul(nb::module_& module) {
  const auto plain = [](nb::handle a, nb::handle b) {
    Options options;
    return product<&Product::matmul>(a, b, {}, options);
  };
  plain_matmul = nb::cpp_function(plain).release();
  matmul_with_options = with_options<&Product::matmul>("matmul").release();
  static std::array<PyMethodDef, 2> methods{
      {{"matmul", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(choose_matmul)),
        METH_FASTCALL | METH_KEYWORDS, matmul_doc}}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) throw nb::python_error();
}

}  // namespace

nb::object grouped_product(Array& a, nb::handle right, nb::handle ends, Arguments arguments,
                           Options& options) {
  Array b = right_operand(right);
  const Array offsets = library_of(ends).input(ends, "offsets");
  if (a.axes() != 2 || b.axes() != 3 || offsets.axes() != 1 || a.shape[1] != b.shape[1] ||
      offsets.shape[0] != b.shape[0]) {
    refuse("grouped_matmul: a, b and offsets have shapes ", to_string(a.shape), ", ",
           to_string(b.shape), " and ", to_string(offsets.shape),
           "; pass (M, K), (groups, K, N) and (groups,)");
  }
  if (offsets.dtype != DType::i32) {
    fail(ErrorCode::unsupported_type, "grouped_matmul: offsets is ", to_string(offsets.dtype),
         "; pass integers");
  }
  check_together(a, "offsets", offsets);
  arguments.is_grouped = true;
  return Product(a, b, std::array{a.shape[0], b.shape[2]}, arguments, options)
      .grouped_matmul(offsets);
}

void bind_products(nb::module_& module) {
  bind_matmul(module);
  module.attr("explain") = with_options<&Product::explain>("explain");
  module.attr("tune") = with_options<&Product::tune>("tune");
  module.def("grouped_matmul", grouped, "a"_a.none(), "b"_a.none(), "offsets"_a.none(),
             "out"_a.none(), "out_dtype"_a.none(), "activation"_a.none(), "scale_a"_a.none(),
             "scale_b"_a.none(), "gate"_a.none(), "residual"_a.none());
}

}  // namespace tilemul::python
