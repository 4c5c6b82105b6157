#include "gpu/families/family.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/text.hpp"

namespace tilemul::gpu {

ProductParams params_of(const Problem& p) {
  const auto scalar = [](double value) {
    return Scalar{std::bit_cast<Index>(value), static_cast<float>(value), value == 0 ? 1 : 0};
  };
  return {p.m,
          p.n,
          p.k,
          p.batch,
          strides_of(p.a),
          strides_of(p.b),
          strides_of(p.c),
          scalar(p.alpha),
          scalar(p.beta)};
}

int row_alignment(const Operand& x, DType dtype, int limit) {
  if (x.col_stride != 1) return 0;
  const std::int64_t starts =
      x.byte_offset | (x.row_stride | x.batch_stride) * size_of(dtype) | limit;
  return static_cast<int>(starts & -starts);
}

std::uint32_t grid_size(std::int64_t blocks) {
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    refuse("matmul: the product needs ", blocks,
           " blocks of threads, but a launch has fewer than 2^31; make several calls");
  }
  return static_cast<std::uint32_t>(blocks);
}

Divisor divisor_of(std::int64_t value) {
  const auto d = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<unsigned>(std::bit_width(d - 1));
  const std::uint64_t multiplier = (((std::uint64_t{1} << shift) - d) << 32) / d + 1;
  return {static_cast<unsigned>(d), static_cast<unsigned>(multiplier), shift};
}

Readable readable(const Operand& operand, DType dtype, std::int64_t batch, std::int64_t rows,
                  std::int64_t cols) {
  const std::int64_t skipped_bytes = operand.byte_offset % 16;
  const auto reach = [](std::int64_t length, std::int64_t stride) {
    return std::max<std::int64_t>((length - 1) * stride, 0);
  };
  const Index origin = skipped_bytes / size_of(dtype);
  const Index highest = origin + reach(batch, operand.batch_stride) +
                        reach(rows, operand.row_stride) + reach(cols, operand.col_stride);
  return {{operand.data, operand.byte_offset - skipped_bytes}, {origin, highest + 1}};
}

std::int64_t workspace_limit(const Problem& p) {
  const auto matrices = [&](const Operand& x) { return x.batch_stride == 0 ? 1 : p.batch; };
  return (matrices(p.a) * p.m + matrices(p.b) * p.n) * p.k * size_of(p.input) +
         p.batch * p.m * p.n * size_of(p.output);
}

}  // namespace tilemul::gpu
