// Facts about one view, and checks of it.
#pragma once

#include <cstdint>
#include <string>

#include "tilemul/view.hpp"

namespace tilemul {

// "64x128", or "3x64x128" for a batch.
[[gnu::cold]] std::string shape_of(const ConstView& view);

inline bool has_elements(const ConstView& view) {
  return view.rows != 0 && view.cols != 0 && view.batch != 0;
}

inline bool is_quantized(const ConstView& view) { return view.quantization.bits != 0; }

inline View writable(const ConstView& view) {
  return {view.dtype,        view.device,       const_cast<void*>(view.data),
          view.byte_offset,  view.rows,         view.cols,
          view.row_stride,   view.col_stride,   view.batch,
          view.batch_stride, view.quantization, view.conjugate};
}

// Quantised matrices at `data`, one after the other. Their strides only reveal a transposition.
View quantized_view(DType dtype, void* data, std::int64_t batch, std::int64_t rows,
                    std::int64_t cols, Quantization quantization);

// What a view holds in memory: itself, or a row of i8 for each quantised matrix.
ConstView storage_of(const ConstView& view);

// The same shape at `data` on the host, without gaps, in the order that it nearly has.
View dense_like(const ConstView& view, void* data);
std::int64_t dense_bytes(const ConstView& view);
bool is_dense(const ConstView& view);

// Whether two elements share a place.
[[gnu::pure]] bool overlaps_itself(const ConstView& view);

// Each `name` starts the message of a refusal, as "matmul: a" does.

// The sizes and strides of a view that is not quantised.
void validate_sides(const char* name, const ConstView& view);

// The same for one that may be.
void validate_weights(const char* name, const ConstView& view);

void validate_quantization(const char* name, DType dtype, int bits, int group,
                           WeightFormat format = WeightFormat::by_bits);

// Refuses an unknown format of activations, and int8 beside weights that are not quantised.
void validate_activations(const char* name, Quantization quantization);

[[noreturn, gnu::cold]] void refuse_overlap(const char* name, const ConstView& view);
[[noreturn, gnu::cold]] void refuse_address(const char* name, const ConstView& view, int alignment,
                                            std::uintptr_t address);

// Quantised blocks are read 16 bytes at a time.
inline constexpr int block_alignment = 16;

// These two are for a view that has elements.
inline void validate_address(const char* name, const auto& view) {
  const int alignment = is_quantized(view) ? block_alignment : size_of(part_type(view.dtype));
  const auto address = reinterpret_cast<std::uintptr_t>(view.data) + view.byte_offset;
  if (view.data == nullptr || (address & (alignment - 1U)) != 0)
    refuse_address(name, view, alignment, address);
}

inline void validate_output(const char* name, const auto& view) {
  validate_address(name, view);
  const bool plain = view.batch == 1 && ((view.col_stride == 1 && view.row_stride >= view.cols) ||
                                         (view.row_stride == 1 && view.col_stride >= view.rows));
  if (plain) [[likely]]
    return;
  if (overlaps_itself(view)) refuse_overlap(name, view);
}

}  // namespace tilemul
