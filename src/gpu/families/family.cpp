#include "gpu/families/family.hpp"

#include <bit>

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

int row_alignment(const Operand& x, DType dtype) {
  if (x.col_stride != 1) return 0;
  const std::int64_t starts = x.byte_offset | (x.row_stride | x.batch_stride) * size_of(dtype) | 16;
  return static_cast<int>(starts & -starts);
}

void add_copy(const Operand& /*from*/, const Operand& /*to*/, DType /*dtype*/,
              std::int64_t /*batch*/, std::int64_t /*rows*/, std::int64_t /*cols*/,
              const Description& /*device*/, Plan& /*plan*/) {
  refuse("matmul: c overlaps an input; on a GPU, give it memory of its own");
}

}  // namespace tilemul::gpu
