// The C interface: checks what C's types cannot, and turns exceptions into status codes.
#include <algorithm>
#include <new>
#include <string>

#include "core/text.hpp"
#include "tilemul/tilemul.h"
#include "tilemul/tilemul.hpp"

namespace tilemul {
namespace {

// C's constants are the values of the C++ enumerators.
static_assert(TILEMUL_I32 == static_cast<int>(DType::i32));
static_assert(TILEMUL_METAL == static_cast<int>(Backend::metal));
static_assert(TILEMUL_PRECISION_TF32 == static_cast<int>(Precision::tf32));
static_assert(TILEMUL_KERNEL_HOPPER == static_cast<int>(Kernel::hopper));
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

// A later header's struct is longer. Its new fields are zero unless they ask for something new.
template <class Struct>
const Struct& sized(const char* name, const Struct* pointer, const char* maker) {
  constexpr std::uint32_t max_size = 4096;  // Anything above it is uninitialised memory.
  const std::uint32_t size = required(name, pointer).struct_size;
  if (size < sizeof(Struct) || size > max_size) {
    refuse(name, ".struct_size is ", size, ", not ", sizeof(Struct), "; start from ", maker);
  }
  const auto* bytes = reinterpret_cast<const char*>(pointer);
  if (std::any_of(bytes + sizeof(Struct), bytes + size, [](char byte) { return byte != 0; })) {
    refuse(name, " sets fields that tilemul ", version(), " lacks; upgrade the library");
  }
  return *pointer;
}

template <class Enum>
Enum enumerator(const char* name, const char* field, std::int32_t value, Enum last,
                const char* c_enum) {
  if (value < 0 || value > static_cast<std::int32_t>(last)) {
    refuse(name, ".", field, " is ", value, "; use a constant of enum ", c_enum);
  }
  return static_cast<Enum>(value);
}

Device device_of(const char* name, tilemul_device device) {
  return {enumerator(name, "backend", device.backend, Backend::metal, "tilemul_backend"),
          device.index};
}

View view_of(const char* name, const tilemul_view* pointer) {
  const tilemul_view& view = sized(name, pointer, "tilemul_row_major()");
  return {.dtype = enumerator(name, "dtype", view.dtype, DType::i32, "tilemul_dtype"),
          .device = device_of(name, view.device),
          .data = const_cast<void*>(view.data),
          .byte_offset = view.byte_offset,
          .rows = view.rows,
          .cols = view.cols,
          .row_stride = view.row_stride,
          .col_stride = view.col_stride,
          .batch = view.batch,
          .batch_stride = view.batch_stride};
}

Options options_of(const tilemul_options* pointer) {
  if (pointer == nullptr) return {};
  const tilemul_options& given = sized("options", pointer, "tilemul_default_options()");
  Options options{
      .alpha = given.alpha,
      .beta = given.beta,
      .precision =
          enumerator("options", "precision", given.precision, Precision::tf32, "tilemul_precision"),
      .batch_invariant = given.batch_invariant != 0,
      .kernel = enumerator("options", "kernel", given.kernel, Kernel::hopper, "tilemul_kernel"),
      .stream = given.stream,
      .workspace = {given.workspace, given.workspace_bytes},
      .threads = given.threads};
  if (const tilemul_tile* tile = given.tile)
    options.tile = {tile->m, tile->n, tile->k, tile->warps};
  if (given.device != nullptr) options.device = device_of("options.device", *given.device);
  return options;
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
