// matmul, and the functions that take its arguments.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <optional>

#include "array.hpp"
#include "bindings.hpp"

namespace tilemul::python {
namespace {

// A microsecond or so of a core's work. Handing the GIL over would take a tenth as long again.
constexpr double most_work_under_gil = 1 << 16;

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

DType out_dtype_of(nb::handle out_dtype) {
  static nb::handle name_of;  // Not a guarded static: an import can release the GIL.
  if (!name_of) {
    name_of = nb::object(nb::module_::import_("tilemul._adapters").attr("dtype_name")).release();
  }
  const nb::object name = name_of(out_dtype);
  return parse_dtype(nb::cast<std::string_view>(name));
}

// The wider type. Neither half type holds the other's values, so together they make f32.
DType promoted(DType a, DType b) {
  if (a == b) return a;
  return a == DType::f64 || b == DType::f64 ? DType::f64 : DType::f32;
}

void check_result_type(const char* name, DType result, DType input) {
  const bool narrow = size_of(input) == 2;
  if (result == input || (narrow && result == DType::f32)) return;
  fail(ErrorCode::unsupported_type, "matmul: ", name, " is ", to_string(result),
       " but the product is ", to_string(input), "; make it ", to_string(input),
       narrow ? " or f32" : "");
}

// On a GPU, two libraries would have two current streams.
void check_together(const Array& a, const char* name, const Array& other) {
  if (a.device != other.device) {
    refuse("matmul: a is on ", to_string(a.device), " but ", name, " is on ",
           to_string(other.device), "; move them to one device");
  }
  if (a.device.backend != Backend::cpu && a.library != other.library) {
    fail(ErrorCode::unsupported_type, "matmul: a is a ", nb::inst_name(a.object).c_str(), " but ",
         name, " is a ", nb::inst_name(other.object).c_str(),
         "; on a GPU, use one library's arrays");
  }
}

// The arguments of a call, checked, and converted where they must be.
class Product {
 public:
  Product(nb::handle a, nb::handle b, nb::handle out, nb::handle out_dtype, Options& options)
      : a_(library_of(a).input(a, "a")),
        b_(library_of(b).input(b, "b")),
        c_(result(out, out_dtype, options)),
        out_(out),
        options_(options) {
    const DType input = promoted(a_.dtype, b_.dtype);
    if (a_.dtype != input) a_ = a_.library->copy(a_, input);
    if (b_.dtype != input) b_ = b_.library->copy(b_, input);
    if (c_.device.backend != Backend::cpu) options.stream = c_.library->stream(c_.device);
  }

  nb::object matmul() {
    Calls calls(a_, b_, c_);
    // One call sees to its own overlap, but may write what a later one reads.
    if (calls.count() > 1 && (may_overlap(a_, c_) || may_overlap(b_, c_))) {
      for (Array* input : {&a_, &b_}) {
        if (may_overlap(*input, c_)) *input = input->library->copy(*input, input->dtype);
      }
      calls = Calls(a_, b_, c_);
    }
    {
      std::optional<nb::gil_scoped_release> unlocked;
      const bool on_cpu = options_.device.value_or(c_.device).backend == Backend::cpu;
      if (!on_cpu || calls.work() > most_work_under_gil) unlocked.emplace();
      for (std::int64_t index = 0; index < calls.count(); ++index) {
        calls.with(index, [&](const auto&... views) { tilemul::matmul(views..., options_); });
      }
    }
    return c_.library->finish(c_, out_);
  }

  nb::object explain() {
    const Calls calls(a_, b_, c_);
    Explanation plan =
        calls.with(0, [&](const auto&... views) { return tilemul::explain(views..., options_); });
    if (calls.count() > 1) {
      plan.text +=
          concat("\nthe batch axes do not merge into one, so this runs ", calls.count(), " times");
    }
    return nb::make_tuple(plan.text, to_string(plan.device), plan.kernel, plan.workspace_bytes);
  }

  nb::object tune() {
    const Calls calls(a_, b_, c_);
    const TuneResult found = calls.with(0, [&](const auto&... views) {
      const nb::gil_scoped_release unlocked;
      return tilemul::tune(views..., options_);
    });
    return nb::make_tuple(found.kernel, found.microseconds, found.default_kernel,
                          found.default_microseconds, found.candidates, found.file);
  }

 private:
  Array result(nb::handle out, nb::handle out_dtype, const Options& options) const {
    const ResultShape shape(a_.shape, b_.shape);
    check_together(a_, "b", b_);
    const DType input = promoted(a_.dtype, b_.dtype);
    const DType dtype = out_dtype.is_none() ? input : out_dtype_of(out_dtype);
    check_result_type("out_dtype", dtype, input);
    if (!out.is_none())
      return given_result(out, shape.shape(), input,
                          out_dtype.is_none() ? std::nullopt : std::optional(dtype));
    if (options.beta != 0) {
      refuse("matmul: beta is ", options.beta,
             " but there is no out to scale; pass out, or beta=0");
    }
    const Array& like = a_.library == &numpy_library() ? b_ : a_;
    return like.library->empty(like, shape.shape(), dtype);
  }

  Array given_result(nb::handle out, Shape shape, DType input, std::optional<DType> asked) const {
    Array c = library_of(out).output(out);
    check_together(a_, "out", c);
    if (!std::equal(shape.begin(), shape.end(), c.shape.begin(), c.shape.end())) {
      refuse("matmul: out has shape ", to_string(c.shape), "; it must have the product's, ",
             to_string(shape));
    }
    if (asked && asked != c.dtype) {
      fail(ErrorCode::unsupported_type, "matmul: out is ", to_string(c.dtype), " but out_dtype is ",
           to_string(*asked), "; leave out_dtype out");
    }
    check_result_type("out", c.dtype, input);
    return c;
  }

  Array a_;
  Array b_;
  Array c_;
  nb::handle out_;
  const Options& options_;
};

// Defines a function with matmul's signature.
template <nb::object (Product::*action)()>
void define(nb::module_& module, const char* name, const char* doc) {
  using namespace nb::literals;  // NOLINT(google-build-using-namespace): literals only
  const auto function = [](nb::handle a, nb::handle b, nb::handle out, nb::handle out_dtype,
                           double alpha, double beta, std::string_view precision,
                           bool batch_invariant, nb::handle tile,
                           std::optional<std::string_view> kernel, nb::handle device) {
    Options options{.alpha = alpha, .beta = beta, .batch_invariant = batch_invariant};
    if (precision != "full") options.precision = parse_precision(precision);
    if (!tile.is_none()) options.tile = tile_of(tile);
    if (kernel) options.kernel = parse_kernel(*kernel);
    if (!device.is_none()) options.device = parse_device(nb::str(device).c_str());
    return (Product(a, b, out, out_dtype, options).*action)();
  };
  module.def(name, function, "a"_a.none(), "b"_a.none(), nb::kw_only(), "out"_a = nb::none(),
             "out_dtype"_a = nb::none(), "alpha"_a = 1.0, "beta"_a = 0.0, "precision"_a = "full",
             "batch_invariant"_a = false, "tile"_a = nb::none(), "kernel"_a = nb::none(),
             "device"_a = nb::none(), doc);
}

constexpr const char* matmul_doc =
    R"(Return ``alpha * (a @ b) + beta * out``, by the shape rules of ``numpy.matmul``.

The product runs where its operands are. On a GPU it is queued on the current stream of PyTorch
or CuPy, and the call does not wait for it. No gradient is recorded.

Args:
    a, b: NumPy, PyTorch or other DLPack arrays of float64, float32, float16 or bfloat16, with
        any strides. Mixed types are promoted.
    out: Receives the result, and is returned. It may overlap ``a`` or ``b``.
    out_dtype: The result's type: the operands', or float32 for float16 and bfloat16.
    alpha: With 0, ``a`` and ``b`` are not read.
    beta: With 0, ``out`` is not read.
    precision: How float32 is multiplied: "full" (any method as accurate as float32),
        "fma" (plain float32 arithmetic) or "tf32" (10 fraction bits, where that is faster).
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

}  // namespace

void bind_products(nb::module_& module) {
  define<&Product::matmul>(module, "matmul", matmul_doc);
  define<&Product::explain>(module, "explain", "The plan's text, device, kernel and workspace.");
  define<&Product::tune>(module, "tune", "The fields of a TuneResult.");
}

}  // namespace tilemul::python
