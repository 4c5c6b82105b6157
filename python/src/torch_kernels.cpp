// The products of tilemul.torch: its layers, their gradients, and PyTorch's own operators.
#include <array>
#include <cstdint>
#include <utility>

#include "bindings.hpp"
#include "packed.hpp"
#include "product.hpp"
#include "tools/types.hpp"
#include "torch.hpp"

namespace tilemul::python {
namespace {

using detail::BorrowedThreads;
using detail::ForeignThreads;

// Python functions that tell PyTorch's settings, or make an event of its profiler.
struct Settings {
  Method is_profiling, new_event, allows_tf32;
};
const Settings* settings = nullptr;  // Never freed, since Python ends first.

// PyTorch's OpenMP runtime, if it has one and this is no forked child.
ForeignThreads torch_threads;

void set_threads(std::uintptr_t parallel, std::uintptr_t thread_number) {
  torch_threads = {reinterpret_cast<decltype(ForeignThreads::parallel)>(parallel),
                   reinterpret_cast<decltype(ForeignThreads::thread_number)>(thread_number)};
}

Precision torch_precision(const Array& a) {
  const bool may_round = a.dtype == DType::f32 && a.device.backend != Backend::cpu;
  return may_round && settings->allows_tf32().is(Py_True) ? Precision::tf32 : Precision::full;
}

// Runs a product as PyTorch runs its own: on its threads, in its precision, and in its profile,
// unless `event_name` is null.
nb::object run(const char* event_name, Product& product, const Array& a, const Array& b,
               Options& options) {
  options.precision = torch_precision(a);
  const BorrowedThreads borrowing(torch_threads);
  if (event_name == nullptr || !settings->is_profiling().is(Py_True)) return product.matmul();
  // If the product throws, the event ends as it is destroyed.
  const nb::object event = settings->new_event(event_name, nb::make_tuple(a.object, b.object));
  event.attr("__enter__")();
  nb::object result = product.matmul();
  event.attr("__exit__")(nb::none(), nb::none(), nb::none());
  return result;
}

// Another shape and strides for an array, which points into this from then on.
struct Matrix {
  std::array<std::int64_t, 2> shape, strides;

  Matrix transposed() const { return {{shape[1], shape[0]}, {strides[1], strides[0]}}; }

  void describe(Array& array) const {
    array.shape = shape;
    array.strides = strides.data();
  }
};

// All axes but the last, as rows. An array whose rows are unevenly spaced is replaced by a copy.
Matrix rows_of(Array& x) {
  const int last = x.axes() - 1;
  if (last == 0) return {{1, x.shape[0]}, {0, x.strides[0]}};
  std::int64_t rows = x.shape[last - 1];
  for (int axis = last - 2; axis >= 0; --axis) {
    if (x.shape[axis] != 1 && x.strides[axis] != rows * x.strides[last - 1]) {
      x = x.library->input(x.object.attr("flatten")(0, -2), "x");
      return rows_of(x);
    }
    rows *= x.shape[axis];
  }
  return {{rows, x.shape[last]}, {x.strides[last - 1], x.strides[last]}};
}

// `weight` is packed, or (out, in) if `transposed`, or else (in, out). `gate` is packed or (in,
// out). An operator's call is in the profile already.
template <bool is_operator>
nb::object linear(nb::handle x, nb::handle weight, nb::handle bias, int activation,
                  bool batch_invariant, bool transposed, bool into_f32, nb::handle residual,
                  nb::handle gate) {
  const InTorchKernel in_kernel;
  return on_behalf_of("linear", [&] {
    Array a = library_of(x).input(x, "x");
    Array b = right_operand(weight, "weight");
    transposed = transposed && !b.packed;
    if (a.axes() == 0 || b.axes() != 2 || a.shape.back() != b.shape[transposed ? 1 : 0]) {
      refuse("linear: x has shape ", to_string(a.shape), " and weight has shape ",
             to_string(b.shape), "; pass (..., in) and ", b.packed ? "packed weights of " : "",
             transposed ? "(out, in)" : "(in, out)");
    }
    if (a.dtype != b.dtype || eight_bit_types.has(a.dtype) || is_complex(a.dtype)) {
      fail(ErrorCode::unsupported_type, "linear: x is ", to_string(a.dtype), " and weight is ",
           to_string(b.dtype), "; give both one real type of 16 bits or more");
    }
    const Matrix in_by_out = rows_of(b).transposed();
    if (transposed) in_by_out.describe(b);
    Options options;
    options.activation = static_cast<Activation>(activation);
    options.batch_invariant = batch_invariant;
    Arguments arguments;
    arguments.terms[term::bias] = bias;
    arguments.terms[term::residual] = residual;
    arguments.gate = gate;
    if (into_f32) arguments.out_dtype = DType::f32;
    Product product(a, b, ResultShape(a.shape, b.shape).shape(), arguments, options);
    const char* name = b.packed ? "tilemul::packed_linear" : "tilemul::linear";
    return run(is_operator ? nullptr : name, product, a, b, options);
  });
}

// Sums the outer products of the rows of `left`, (..., m), and of `right`, (..., n).
nb::object weight_gradient(nb::handle left, nb::handle right, bool into_f32) {
  const InTorchKernel in_kernel;
  Array a = library_of(left).input(left, "a");
  Array b = library_of(right).input(right, "b");
  if (a.axes() == 0 || b.axes() == 0) refuse("linear: x or the gradient has no axes");
  const Matrix columns = rows_of(a).transposed();
  const Matrix rows = rows_of(b);
  columns.describe(a);
  rows.describe(b);
  Options options;
  Arguments arguments;
  if (into_f32) arguments.out_dtype = DType::f32;
  Product product(a, b, ResultShape(a.shape, b.shape).shape(), arguments, options);
  return run("tilemul::weight_gradient", product, a, b, options);
}

// `b` and `gate` are packed, or (groups, K, N).
nb::object grouped(nb::handle left, nb::handle b, nb::handle offsets, nb::handle gate,
                   int activation, bool batch_invariant) {
  const InTorchKernel in_kernel;
  const BorrowedThreads borrowing(torch_threads);
  Options options;
  options.activation = static_cast<Activation>(activation);
  options.batch_invariant = batch_invariant;
  return on_behalf_of("grouped_matmul", [&] {
    Array a = library_of(left).input(left, "a");
    options.precision = torch_precision(a);
    return grouped_product(a, b, offsets, {.gate = gate}, options);
  });
}

// PyTorch's mm and addmm, with 2 axes, or bmm, with 3, on floats. Returns None, with nothing
// written, for arguments that PyTorch's own kernel must take or refuse.
nb::object aten_product(int axes, nb::handle left, nb::handle right, nb::handle out,
                        nb::handle bias, double alpha, double beta) {
  const InTorchKernel in_kernel;
  bool is_taken = false;
  try {
    Array a = library_of(left).input(left, "a");
    Array b = library_of(right).input(right, "b");
    const bool broadcasts =
        a.axes() != axes || b.axes() != axes || (axes == 3 && a.shape[0] != b.shape[0]);
    if (broadcasts || a.dtype != b.dtype) return nb::none();
    Options options;
    options.alpha = alpha;
    options.beta = beta;
    Arguments arguments;
    arguments.out = out;
    arguments.out_dtype = a.dtype;
    arguments.terms[term::bias] = bias;
    Product product(a, b, ResultShape(a.shape, b.shape).shape(), arguments, options);
    is_taken = true;
    return run("tilemul::matmul", product, a, b, options);
  } catch (const Error&) {
    if (is_taken) throw;
  } catch (const nb::python_error& error) {
    if (is_taken || !(error.matches(PyExc_TypeError) || error.matches(PyExc_ValueError))) throw;
  }
  return nb::none();
}

}  // namespace

void bind_torch_kernels(nb::module_& module) {
  using namespace nb::literals;  // NOLINT(google-build-using-namespace): literals only
  nb::module_ kernels = module.def_submodule("torch_kernels");
  kernels.def("set_threads", set_threads);
  kernels.def("set_settings", [](const nb::callable& is_profiling, const nb::callable& new_event,
                                 const nb::callable& allows_tf32) {
    settings = new Settings{Method(is_profiling), Method(new_event), Method(allows_tf32)};
  });
  for (const auto& [name, function] :
       {std::pair{"linear", &linear<false>}, {"linear_operator", &linear<true>}}) {
    kernels.def(name, function, "x"_a, "weight"_a, "bias"_a.none(), "activation"_a,
                "batch_invariant"_a, "transposed"_a = true, "into_f32"_a = false,
                "residual"_a = nb::none(), "gate"_a = nb::none());
  }
  kernels.def("weight_gradient", weight_gradient);
  kernels.def("grouped", grouped, "a"_a, "b"_a, "offsets"_a, "gate"_a.none(), "activation"_a,
              "batch_invariant"_a);
  kernels.def("aten_product", aten_product, "axes"_a, "a"_a, "b"_a, "out"_a.none(), "bias"_a.none(),
              "alpha"_a, "beta"_a);
}

}  // namespace tilemul::python
