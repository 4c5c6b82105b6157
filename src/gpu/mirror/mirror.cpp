#include "gpu/mirror/mirror.hpp"

#include "gpu/mirror/device/params.h"
#include "gpu/plan/passes.hpp"

namespace tilemul::gpu {

void add_mirror(const Problem& p, Plan& plan) {
  const int parts = parts_of(p.output);
  Launch launch = launch_for_squares(p.m, p.n, p.batch);
  launch.buffers = {pointer_to(p.c)};
  launch.set_params(
      MirrorParams{squares_of(p.m, p.n),
                   {parts * p.c.row_stride, parts * p.c.col_stride, parts * p.c.batch_stride}});
  plan.steps.push_back(
      {instantiate("mirror/device/mirror.cu",
                   {{"PART", size_of(p.output) == 2 ? "u16" : to_string(part_type(p.output))},
                    {"PARTS", parts},
                    {"HERMITIAN", p.symmetry == Symmetry::hermitian}}),
       launch, "b is a's own transpose, so mirror the lower triangle"});
}

// Narrow elements take as many instructions as those of 8 bytes.
double mirror_us(const Problem& p, const Description& device) {
  return pass_us(device, p.batch * p.m * p.n * std::max(size_of(p.output), 8));
}

}  // namespace tilemul::gpu
