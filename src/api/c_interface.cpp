// The C interface: checks what C's types cannot, and turns exceptions into status codes.
#include <algorithm>
#include <cstddef>
#include <cstring>
#include <new>
#include <string>
#include <utility>

#include "api/calls.hpp"
#include "api/prepared_call.hpp"
#include "core/text.hpp"
#include "tilemul/tilemul.h"
#include "tilemul/tilemul.hpp"

struct tilemul_packed {
  tilemul::Packed weights;
  tilemul_view view;
};

struct tilemul_matmul_plan : tilemul::detail::PreparedCall {
  using PreparedCall::PreparedCall;
};

namespace tilemul {
namespace {

// C's constants are the values of the C++ enumerators.
static_assert(TILEMUL_C128 == static_cast<int>(DType::c128));
static_assert(TILEMUL_FORMAT_FP8 == static_cast<int>(WeightFormat::fp8));
static_assert(TILEMUL_ACTIVATIONS_INT8 == static_cast<int>(ActivationFormat::int8));
static_assert(TILEMUL_METAL == static_cast<int>(Backend::metal));
static_assert(TILEMUL_PRECISION_TF32 == static_cast<int>(Precision::tf32));
static_assert(TILEMUL_KERNEL_HOPPER == static_cast<int>(Kernel::hopper));
static_assert(TILEMUL_ACTIVATION_SILU == static_cast<int>(Activation::silu));
static_assert(TILEMUL_RUNTIME_FAILURE == static_cast<int>(ErrorCode::runtime_failure));

thread_local std::string last_error;
thread_local const char* last_error_text = "";

tilemul_status record(tilemul_status status, const char* message) noexcept {
  try {
    last_error = message;
    last_error_text = last_error.c_str();
  } catch (const std::bad_alloc&) {
    last_error_text = "the host is out of memory";
  }
  return status;
}

template <class Call>
tilemul_status guarded(Call call) noexcept {
  try {
    call();
    return TILEMUL_OK;
  } catch (const Error& error) {
    return record(static_cast<tilemul_status>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return record(TILEMUL_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return record(TILEMUL_RUNTIME_FAILURE, error.what());
  }
}

template <class T>
T& required(const char* name, T* pointer) {
  if (pointer == nullptr) refuse(name, " is null; pass its address");
  return *pointer;
}

// Out of line, so that the way to a tiny product's kernel needs no stack frame.
[[gnu::noinline]] int run_by_matmul(const tilemul_matmul_plan* plan, const void* a, const void* b,
                                    void* c) noexcept {
  return guarded([&] { required("plan", plan).run_matmul(a, b, c); });
}

// A later header's struct is longer, and its new fields are zero unless they ask for something new.
// An earlier header's may be as short as `least_size`, and has no fields beyond its `struct_size`.
template <class Struct>
const Struct& sized(const char* name, const Struct* pointer, const char* maker,
                    std::size_t least_size = sizeof(Struct)) {
  constexpr std::uint32_t max_size = 4096;  // Anything above it is uninitialised memory.
  const std::uint32_t size = required(name, pointer).struct_size;
  if (size < least_size || size % alignof(Struct) != 0 || size > max_size) {
    refuse(name, ".struct_size is ", size, ", not ", sizeof(Struct), "; start from ", maker);
  }
  const auto* bytes = reinterpret_cast<const char*>(pointer);
  if (size > sizeof(Struct) &&
      std::any_of(bytes + sizeof(Struct), bytes + size, [](char byte) { return byte != 0; })) {
    refuse(name, " sets fields that tilemul ", version(), " lacks; upgrade the library");
  }
  return *pointer;
}

template <class Enum>
Enum enumerator(const char* name, const char* field, std::int64_t value, Enum last,
                const char* c_enum) {
  if (value < 0 || value > static_cast<std::int32_t>(last)) {
    refuse(name, ".", field, " is ", value, "; use a constant of enum ", c_enum);
  }
  return static_cast<Enum>(value);
}

// `bits` or `group`, which is checked in earnest where it is used.
std::int16_t small_count(const char* name, const char* field, std::int64_t value) {
  if (!std::in_range<std::int16_t>(value))
    refuse(name, ".", field, " is ", value, "; bits are at most 8, and a group is at most 128");
  return static_cast<std::int16_t>(value);
}

Device device_of(const char* name, tilemul_device device) {
  return {enumerator(name, "backend", device.backend, Backend::metal, "tilemul_backend"),
          device.index};
}

WeightFormat weight_format_of(const char* name, std::int64_t format) {
  return enumerator(name, "format", format, WeightFormat::fp8, "tilemul_weight_format");
}

ActivationFormat activations_of(const char* name, std::int64_t format) {
  return enumerator(name, "activations", format, ActivationFormat::int8,
                    "tilemul_activation_format");
}

View view_of(const char* name, const tilemul_view* pointer) {
  constexpr std::size_t first_size = offsetof(tilemul_view, format);
  const tilemul_view& view = sized(name, pointer, "tilemul_row_major()", first_size);
  const bool has_activations = view.struct_size > offsetof(tilemul_view, activations);
  return {
      .dtype = enumerator(name, "dtype", view.dtype, DType::c128, "tilemul_dtype"),
      .device = device_of(name, view.device),
      .data = const_cast<void*>(view.data),
      .byte_offset = view.byte_offset,
      .rows = view.rows,
      .cols = view.cols,
      .row_stride = view.row_stride,
      .col_stride = view.col_stride,
      .batch = view.batch,
      .batch_stride = view.batch_stride,
      .quantization = {small_count(name, "bits", view.bits), small_count(name, "group", view.group),
                       weight_format_of(name, view.struct_size > first_size ? view.format : 0),
                       activations_of(name, has_activations ? view.activations : 0)},
      .conjugate = view.struct_size > offsetof(tilemul_view, conjugate) && view.conjugate != 0};
}

std::optional<ConstView> optional_view(const char* name, const tilemul_view* pointer) {
  if (pointer == nullptr) return std::nullopt;
  return view_of(name, pointer);
}

tilemul_view c_view_of(const ConstView& view) {
  return {sizeof(tilemul_view),
          static_cast<std::int32_t>(view.dtype),
          {static_cast<std::int32_t>(view.device.backend), view.device.index},
          view.data,
          view.byte_offset,
          view.rows,
          view.cols,
          view.row_stride,
          view.col_stride,
          view.batch,
          view.batch_stride,
          view.quantization.bits,
          view.quantization.group,
          static_cast<std::int64_t>(view.quantization.format),
          static_cast<std::int64_t>(view.quantization.activations),
          view.conjugate ? 1 : 0};
}

std::optional<Tile> optional_tile(const tilemul_tile* tile) {
  if (tile == nullptr) return std::nullopt;
  return Tile{tile->m, tile->n, tile->k, tile->warps};
}

std::optional<Device> optional_device(const tilemul_device* device) {
  if (device == nullptr) return std::nullopt;
  return device_of("options.device", *device);
}

// In one expression. GCC would first clear a variable, which takes longer than a tiny product.
Options options_of(const tilemul_options* pointer) {
  if (pointer == nullptr) return {};
  constexpr std::size_t first_size = offsetof(tilemul_options, residual);
  const tilemul_options& given = sized("options", pointer, "tilemul_default_options()", first_size);
  const bool has_gate = given.struct_size > offsetof(tilemul_options, gate);
  return {
      .alpha = given.alpha,
      .alpha_imag =
          given.struct_size > offsetof(tilemul_options, alpha_imag) ? given.alpha_imag : 0,
      .beta = given.beta,
      .beta_imag = given.struct_size > offsetof(tilemul_options, beta_imag) ? given.beta_imag : 0,
      .bias = optional_view("options.bias", given.bias),
      .activation = enumerator("options", "activation", given.activation, Activation::silu,
                               "tilemul_activation"),
      .scale_a = optional_view("options.scale_a", given.scale_a),
      .scale_b = optional_view("options.scale_b", given.scale_b),
      .residual = optional_view("options.residual",
                                given.struct_size > first_size ? given.residual : nullptr),
      .gate = optional_view("options.gate", has_gate ? given.gate : nullptr),
      .precision =
          enumerator("options", "precision", given.precision, Precision::tf32, "tilemul_precision"),
      .batch_invariant = given.batch_invariant != 0,
      .tile = optional_tile(given.tile),
      .kernel = enumerator("options", "kernel", given.kernel, Kernel::hopper, "tilemul_kernel"),
      .device = optional_device(given.device),
      .stream = given.stream,
      .workspace = {given.workspace, given.workspace_bytes},
      .threads = given.threads};
}

PackOptions options_of(const tilemul_pack_options* pointer) {
  if (pointer == nullptr) return {};
  sized("options", pointer, "tilemul_default_pack_options()",
        offsetof(tilemul_pack_options, dtype));
  tilemul_pack_options given{};
  std::memcpy(&given, pointer, std::min<std::size_t>(pointer->struct_size, sizeof given));
  std::optional<DType> dtype;
  if (given.dtype != nullptr)
    dtype = enumerator("options", "dtype", *given.dtype, DType::c128, "tilemul_dtype");
  return {.bits = given.bits,
          .group = small_count("options", "group", given.group),
          .scales = optional_view("options.scales", given.scales),
          .zeros = optional_view("options.zeros", given.zeros),
          .unsigned_codes = given.unsigned_codes != 0,
          .device = optional_device(given.device),
          .stream = given.stream,
          .dtype = dtype,
          .format = weight_format_of("options", given.format),
          .offsets = optional_view("options.offsets", given.offsets),
          .super_scales = optional_view("options.super_scales", given.super_scales),
          .super_offsets = optional_view("options.super_offsets", given.super_offsets),
          .activations = activations_of("options", given.activations)};
}

Call grouped_call(const tilemul_view* a, const tilemul_view* b, const tilemul_view* offsets,
                  const tilemul_view* c, const tilemul_options* options) {
  return {view_of("a", a), view_of("b", b), view_of("c", c), options_of(options),
          view_of("offsets", offsets)};
}

}  // namespace
}  // namespace tilemul

using namespace tilemul;  // NOLINT(google-build-using-namespace): C's names are global

tilemul_status tilemul_matmul(const tilemul_view* a, const tilemul_view* b, const tilemul_view* c,
                              const tilemul_options* options) {
  return guarded(
      [&] { matmul(view_of("a", a), view_of("b", b), view_of("c", c), options_of(options)); });
}

tilemul_status tilemul_workspace_size(const tilemul_view* a, const tilemul_view* b,
                                      const tilemul_view* c, const tilemul_options* options,
                                      size_t* bytes) {
  return guarded([&] {
    required("bytes", bytes) =
        workspace_size(view_of("a", a), view_of("b", b), view_of("c", c), options_of(options));
  });
}

tilemul_status tilemul_prepare(const tilemul_view* a, const tilemul_view* b, const tilemul_view* c,
                               const tilemul_options* options) {
  return guarded(
      [&] { prepare(view_of("a", a), view_of("b", b), view_of("c", c), options_of(options)); });
}

tilemul_status tilemul_matmul_plan_create(const tilemul_view* a, const tilemul_view* b,
                                          const tilemul_view* c, const tilemul_options* options,
                                          tilemul_matmul_plan** plan) {
  return guarded([&] {
    tilemul_matmul_plan*& result = required("plan", plan);
    result = new tilemul_matmul_plan(
        Call{view_of("a", a), view_of("b", b), view_of("c", c), options_of(options)});
  });
}

tilemul_status tilemul_matmul_plan_run(const tilemul_matmul_plan* plan, const void* a,
                                       const void* b, void* c) {
  const auto by_matmul = [&] { return run_by_matmul(plan, a, b, c); };
  return static_cast<tilemul_status>(plan != nullptr ? plan->run(a, b, c, by_matmul) : by_matmul());
}

void tilemul_matmul_plan_free(tilemul_matmul_plan* plan) { delete plan; }

tilemul_status tilemul_grouped_matmul(const tilemul_view* a, const tilemul_view* b,
                                      const tilemul_view* offsets, const tilemul_view* c,
                                      const tilemul_options* options) {
  return guarded([&] { run(grouped_call(a, b, offsets, c, options)); });
}

tilemul_status tilemul_grouped_workspace_size(const tilemul_view* a, const tilemul_view* b,
                                              const tilemul_view* offsets, const tilemul_view* c,
                                              const tilemul_options* options, size_t* bytes) {
  return guarded(
      [&] { required("bytes", bytes) = workspace_size(grouped_call(a, b, offsets, c, options)); });
}

tilemul_status tilemul_grouped_prepare(const tilemul_view* a, const tilemul_view* b,
                                       const tilemul_view* offsets, const tilemul_view* c,
                                       const tilemul_options* options) {
  return guarded([&] { prepare(grouped_call(a, b, offsets, c, options)); });
}

tilemul_status tilemul_pack(const tilemul_view* b, const tilemul_pack_options* options,
                            tilemul_packed** packed) {
  return guarded([&] {
    tilemul_packed*& result = required("packed", packed);
    Packed weights = pack(view_of("b", b), options_of(options));
    tilemul_view view = c_view_of(weights);
    // Programs copy the view, so it must be no longer than those of the caller's header.
    if (view.format == 0 && view.activations == 0)
      view.struct_size = std::min(view.struct_size, b->struct_size);
    result = new tilemul_packed{std::move(weights), view};
  });
}

const tilemul_view* tilemul_packed_view(const tilemul_packed* packed) {
  return packed != nullptr ? &packed->view : nullptr;
}

size_t tilemul_packed_bytes(const tilemul_packed* packed) {
  return packed != nullptr ? packed->weights.buffer().size() : 0;
}

void tilemul_packed_free(tilemul_packed* packed) { delete packed; }

tilemul_status tilemul_unpack(const tilemul_view* packed, const tilemul_view* values,
                              void* stream) {
  return guarded([&] { unpack(view_of("packed", packed), view_of("values", values), stream); });
}

tilemul_status tilemul_synchronize(tilemul_device device, void* stream) {
  return guarded([&] { synchronize(device_of("device", device), stream); });
}

tilemul_status tilemul_set_num_threads(int threads) {
  return guarded([&] { set_num_threads(threads); });
}

tilemul_status tilemul_get_num_threads(int* threads) {
  return guarded([&] { required("threads", threads) = get_num_threads(); });
}

const char* tilemul_last_error() { return last_error_text; }

const char* tilemul_version() { return TILEMUL_VERSION; }
