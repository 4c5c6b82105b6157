#include "gpu/unpack/unpack.hpp"

#include "core/quantized_block.hpp"
#include "core/views.hpp"
#include "gpu/copy/copy.hpp"
#include "gpu/plan/passes.hpp"
#include "gpu/unpack/device/params.h"

namespace tilemul::gpu {
namespace {

constexpr int threads = 128;

// Planners read an operand's alignment from its byte offset alone.
Operand from_aligned_base(const ConstView& x) {
  const std::int64_t skip = misalignment(x.data, 0, x.device.backend == Backend::metal, 16);
  Operand operand = operand_of(x);
  operand.data = static_cast<char*>(operand.data) - skip;
  operand.byte_offset += skip;
  return operand;
}

Step dequantize(const ConstView& packed, const Operand& from, const Operand& to) {
  const QuantizedBlock block{format_of(packed)};
  const int width = 16 / size_of(packed.dtype);
  const int line_rows = 8 * QuantizedBlock::line_bytes / block.low_bits();
  const std::int64_t blocks_n = ceil_div(packed.cols, threads / 4 * width);
  const std::int64_t blocks_k = ceil_div(packed.rows, line_rows);
  Launch launch = launch_of_pass(blocks_n * blocks_k * packed.batch, threads);
  launch.buffers = {pointer_to(from), pointer_to(to)};
  launch.set_params(UnpackParams{packed.rows, packed.cols, block.panel_bytes(packed.rows),
                                 from.batch_stride, strides_of(to), divisor_of(blocks_n),
                                 divisor_of(blocks_k)});
  const bool stores_vectors = row_alignment(to, packed.dtype) == 16 && packed.cols % width == 0;
  return {instantiate("unpack/device/unpack.cu", {{"WEIGHTS", block_type(block.format)},
                                                  {"COMPACT", block.format.is_compact()},
                                                  {"THREADS", threads},
                                                  {"STORES_VECTORS", stores_vectors}}),
          launch, "dequantise the weights"};
}

}  // namespace

Step plan_unpack(const ConstView& packed, const View& values, const Description& device) {
  const Operand from = from_aligned_base(packed);
  const Operand to = from_aligned_base(values);
  Plan plan;
  if (is_quantized(packed)) {
    plan.steps.push_back(dequantize(packed, from, to));
  } else {
    const bool in_words =
        row_alignment(to, values.dtype) == 16 && values.cols * size_of(values.dtype) % 16 == 0;
    add_copy({from, to, values.batch, values.rows, values.cols, in_words}, std::nullopt,
             values.dtype, "copy the weights", device, plan);
  }
  return ready_to_launch(std::move(plan), device).steps.front();
}

}  // namespace tilemul::gpu
