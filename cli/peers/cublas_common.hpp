// What the cuBLAS and cuBLASLt peers share.
#pragma once

#include <array>
#include <cstdint>

#include "peers/blas_shape.hpp"
#include "peers/libraries.hpp"
#include "tilemul/buffer.hpp"
#include "tools/support.hpp"

namespace tilemul::cli::cublas {

using std::int64_t;
using std::size_t;
using Status = int;
using Handle = void*;
using In = const void*;

// Four times what NVIDIA recommends for Hopper.
constexpr size_t workspace_bytes = size_t{128} << 20;

inline void check(Status status, const char* function) {
  constexpr Status not_supported = 15;
  if (status == not_supported) fail(ErrorCode::unsupported_type, function, " does not support it");
  if (status != 0) fail(ErrorCode::runtime_failure, function, " returned status ", status);
}

// A case's types in NVIDIA's numbering.
struct Types {
  int input;    // cudaDataType
  int output;   // cudaDataType
  int scale;    // cudaDataType
  int compute;  // cublasComputeType_t
  In one;       // Of the type `scale`.
};

inline int type_code(DType dtype) {
  constexpr std::array codes{1, 0, 2, 14, 28, 29, 3, 10, 4, 5};  // In the order of `DType`.
  return codes.at(static_cast<int>(dtype));
}

inline Types types_of(const Case& product, Precision precision) {
  enum : int { compute_32f = 68, compute_64f = 70, compute_32i = 72, compute_tf32 = 77 };
  const auto with = [&](DType scale, int compute) {
    return Types{type_code(product.dtype), type_code(product.out_dtype()), type_code(scale),
                 compute, one_in(scale)};
  };
  if (part_type(product.dtype) == DType::f64) return with(product.dtype, compute_64f);
  if (product.out_dtype() == DType::i32) return with(DType::i32, compute_32i);
  const bool tf32 = part_type(product.dtype) == DType::f32 && precision == Precision::tf32;
  return with(is_complex(product.dtype) ? DType::c64 : DType::f32,
              tf32 ? compute_tf32 : compute_32f);
}

inline int operation(const BlasMatrix& matrix) { return matrix.transposed ? 1 : 0; }

inline PeerInfo describe(const char* name, const SharedLibrary& library, const char* get_property) {
  std::array<int, 3> parts{};
  for (int i = 0; i < 3; ++i) check(call_symbol(library, get_property, i, &parts[i]), get_property);
  const bool behind = parts[0] < tools::cuda_driver_major();
  return {name, concat(parts[0], ".", parts[1], ".", parts[2]), "", library.path(),
          behind ? "outdated; the driver can run a newer major version" : ""};
}

}  // namespace tilemul::cli::cublas
