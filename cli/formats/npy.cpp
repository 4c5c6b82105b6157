#include "formats/npy.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "formats/npy_header.hpp"
#include "host_memory.hpp"
#include "output.hpp"
#include "strings.hpp"
#include "tools/broadcast.hpp"
#include "tools/support.hpp"
#include "tools/types.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;

static_assert(std::endian::native == std::endian::little);

template <class T>
double load(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return static_cast<double>(value);
}

struct ElementType {
  std::string_view code;  // `descr`, less the byte order. Its digits are the size.
  std::optional<DType> dtype;
  double (*load_integer)(const void*) = nullptr;

  int bytes() const { return dtype ? size_of(*dtype) : code[1] - '0'; }
  int parts() const { return dtype && is_complex(*dtype) ? 2 : 1; }
};

constexpr ElementType element_types[] = {
    {"f8", DType::f64},
    {"f4", DType::f32},
    {"f2", DType::f16},
    {"c16", DType::c128},
    {"c8", DType::c64},
    {"V2", DType::bf16},
    {"V1", DType::e4m3},
    {"V1", DType::e5m2},
    {"f1", DType::e5m2},  // As ml_dtypes saves it.
    {"b1", {}, load<std::uint8_t>},
    {"i1", DType::i8},
    {"i2", {}, load<std::int16_t>},
    {"i4", DType::i32},
    {"i8", {}, load<std::int64_t>},
    {"u1", {}, load<std::uint8_t>},
    {"u2", {}, load<std::uint16_t>},
    {"u4", {}, load<std::uint32_t>},
    {"u8", {}, load<std::uint64_t>},
};

const ElementType& element_type(DType dtype) {
  return *std::ranges::find(element_types, dtype, &ElementType::dtype);
}

const char* kind_in_words(std::string_view code) {
  constexpr std::pair<char, const char*> kinds[] = {{'b', "booleans"},
                                                    {'i', "integers"},
                                                    {'u', "unsigned integers"},
                                                    {'c', "complex numbers"},
                                                    {'O', "Python objects"},
                                                    {'U', "text"},
                                                    {'S', "text"},
                                                    {'V', "raw bytes"}};
  for (const auto& [letter, words] : kinds) {
    if (code.starts_with(letter)) return words;
  }
  return "an unsupported type";
}

const ElementType& element_type(const std::string& descr, const std::string& path,
                                std::optional<DType> as, std::optional<DType> raw) {
  const std::string code = descr.substr(descr.find_first_of("<>|=") == 0 ? 1 : 0);
  const char* cure = "save it as float16, float32, float64, complex64 or complex128";
  for (const ElementType& type : element_types) {
    if (type.code != code) continue;
    const bool is_void = code.starts_with('V');
    if (is_void ? raw == type.dtype : as || (type.dtype && type.dtype != DType::i32)) return type;
    cure = !is_void            ? "convert them with --dtype f64, or save them as floats or int8"
           : type.bytes() == 2 ? "if they are bfloat16, say so with --dtype bf16"
                               : "if they are fp8, say so with --dtype e4m3 or e5m2";
  }
  fail(ErrorCode::unsupported_type, path, " holds ", kind_in_words(code), " (", quote(descr), "); ",
       cure);
}

// As a double, since a header can claim anything. A length of 0 counts as `zero_as`.
double count_elements(const std::vector<int64_t>& shape, double zero_as = 0) {
  double count = 1;
  for (const int64_t length : shape) count *= length == 0 ? zero_as : static_cast<double>(length);
  return count;
}

// As in NumPy, even an empty array's strides must fit an integer.
bool is_possible(const std::vector<int64_t>& shape, int element_bytes) {
  return count_elements(shape, 1) * element_bytes < 0x1p62;
}

std::shared_ptr<void> allocate_elements(const std::vector<int64_t>& shape, int element_bytes) {
  const double bytes = count_elements(shape) * element_bytes;
  const auto available = static_cast<double>(available_host_memory());
  if (bytes > available) {
    fail(ErrorCode::out_of_memory, "an array of shape ", to_string(shape), " needs ",
         format_bytes(bytes), " of memory, and the host has ", format_bytes(available));
  }
  if (!is_possible(shape, element_bytes))
    refuse("no array of ", element_bytes, "-byte elements can have shape ", to_string(shape));
  return allocate_host_memory(static_cast<int64_t>(bytes));
}

std::shared_ptr<void> read_elements(InputFile& file, const NpyHeader& header,
                                    const ElementType& type) {
  const int element_bytes = type.bytes();
  const double needed = count_elements(header.shape) * element_bytes;
  const auto require = [&](int64_t present) {
    if (static_cast<double>(present) >= needed) return;
    refuse(file.path(), " is cut off: shape ", to_string(header.shape), " needs ",
           format_bytes(needed), " of data, and ",
           format_bytes(needed - static_cast<double>(present)),
           " of that are missing; save or copy it again");
  };
  if (!is_possible(header.shape, element_bytes)) {
    refuse(file.path(), " claims shape ", to_string(header.shape),
           ", which no array can have; save it again");
  }
  if (file.size()) require(*file.size() - header.data_offset);
  std::shared_ptr<void> data = allocate_elements(header.shape, element_bytes);
  auto* bytes = static_cast<char*>(data.get());
  const int64_t count = file.read(bytes, static_cast<int64_t>(needed));
  require(count);
  if (header.descr.starts_with('>')) {
    const int part_bytes = element_bytes / type.parts();
    for (int64_t i = 0; i < count; i += part_bytes) std::reverse(bytes + i, bytes + i + part_bytes);
  }
  return data;
}

// Whether `stored` is `value`, or a float's rounding of it.
bool stands_for(double stored, double value, DType dtype) {
  if (stored == value) return true;
  if (dtype == DType::i8 || dtype == DType::i32) return false;
  return std::isfinite(stored) || std::isnan(value);
}

// `from` has its shape and data, and elements of `type`.
Array convert(const Array& from, const ElementType& type, DType dtype, const std::string& name) {
  if (type.dtype == dtype) return {dtype, from.shape, from.fortran_order, from.data};
  Array to = Array::allocate(dtype, from.shape, from.fortran_order);
  const int parts = element_type(dtype).parts();
  if (type.parts() > parts) {
    fail(ErrorCode::unsupported_type, name, " holds complex numbers, which ", to_string(dtype),
         " cannot; save their real parts, or use a complex type");
  }
  const DType part = part_type(dtype);
  for (int64_t i = 0, count = from.elements() * parts; i < count; ++i) {
    const void* source = static_cast<const char*>(from.data.get()) + i / parts * type.bytes() +
                         i % type.parts() * type.bytes() / 2;
    const double value = i % parts >= type.parts() ? 0
                         : type.dtype              ? load_element(part_type(*type.dtype), source)
                                                   : type.load_integer(source);
    void* target = static_cast<char*>(to.data.get()) + i * size_of(part);
    store_element(part, target, value);
    if (!stands_for(load_element(part, target), value, part)) {
      refuse(name, from.subscript(i / parts), " is ", fmt::to_string(value), ", which ",
             to_string(dtype), " cannot hold; use a wider --dtype");
    }
  }
  return to;
}

}  // namespace

Array Array::allocate(DType dtype, std::vector<int64_t> shape, bool fortran_order) {
  std::shared_ptr<void> data = allocate_elements(shape, element_type(dtype).bytes());
  return {dtype, std::move(shape), fortran_order, std::move(data)};
}

int64_t Array::elements() const { return static_cast<int64_t>(count_elements(shape)); }

std::vector<int64_t> Array::strides() const {
  std::vector<int64_t> result(shape.size());
  int64_t stride = elements() == 0 ? 0 : 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = fortran_order ? i : shape.size() - 1 - i;
    result[axis] = stride;
    stride *= shape[axis];
  }
  return result;
}

std::string Array::subscript(int64_t position) const {
  std::vector<std::string> indices;
  for (const int64_t stride : strides())
    indices.push_back(std::to_string(position / stride % shape[indices.size()]));
  return "[" + join(indices, ", ") + "]";
}

std::optional<int64_t> Array::first_non_finite() const {
  const auto* bytes = static_cast<const char*>(data.get());
  const DType part = part_type(dtype);
  const int parts = element_type(dtype).parts();
  for (int64_t i = 0, count = data ? elements() * parts : 0; i < count; ++i) {
    if (!std::isfinite(load_element(part, bytes + i * size_of(part)))) return i / parts;
  }
  return std::nullopt;
}

Array read_npy(const std::string& path, std::optional<DType> as, std::optional<DType> raw) {
  InputFile file(path);
  const NpyHeader header = read_npy_header(file);
  const ElementType& type = element_type(header.descr, path, as, raw);
  const Array stored{.shape = header.shape,
                     .fortran_order = header.fortran_order,
                     .data = read_elements(file, header, type)};
  return convert(stored, type, as ? *as : *type.dtype, path);
}

Array convert(const Array& array, DType dtype) {
  return convert(array, element_type(array.dtype), dtype, "array");
}

void write_npy(const std::string& path, const Array& array) {
  const std::string header = format_npy_header(
      {concat('<', element_type(array.dtype).code), array.fortran_order, array.shape});
  const std::string_view data(static_cast<const char*>(array.data.get()),
                              array.elements() * size_of(array.dtype));
  write_output(path, header, data);
}

}  // namespace tilemul::cli
