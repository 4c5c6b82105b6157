// Plans the portable tile kernel.
#include <algorithm>

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/families/portable_design.hpp"

namespace tilemul::gpu {
namespace portable {
namespace {

std::string obstacle(const Task& task, const Description& device) {
  const Problem& p = task.problem;
  if (p.input == DType::f64 && device.backend == Backend::metal) {
    fail(ErrorCode::unsupported_type,
         "matmul: a and b are f64, which Metal does not have; use f32, or the device cpu");
  }
  if (!task.tile) return "";
  const Tile& tile = *task.tile;
  const std::string limit = broken_limit(task, device, tile);
  if (limit.empty()) return "";
  return concat("tile is (", tile.m, ", ", tile.n, ", ", tile.k, ", ", tile.warps, "), but ",
                limit);
}

void propose(const Task& task, const Description& device, std::vector<Candidate>& out) {
  const Problem& p = task.problem;
  const bool large = p.m * p.n * p.batch > 1 << 20;
  const Tile tile = task.tile.value_or(large ? Tile{128, 64, 32, 4} : Tile{32, 32, 32, 4});
  int stages = copies_asynchronously(device) ? 4 : 1;
  while (make_design(task, device, tile, stages).team_bytes > device.shared_bytes_per_block)
    --stages;
  const double flops = 2.0 * double(p.m) * double(p.n) * double(p.k) * double(p.batch);
  out.push_back({{.tile = tile, .stages = stages},
                 2.5 + double(p.k) / 200 + flops / (size_of(p.input) == 2 ? 200e6 : 35e6)});
}

void add_steps(const Task& task, const Description& device, Plan& plan) {
  const Design design = make_design(task, device, plan.config.tile, plan.config.stages);
  plan.steps.push_back(make_step(task, device, design));
}

}  // namespace
}  // namespace portable

void add_marked_portable_step(const Task& task, const Description& device, Pointer marks,
                              Plan& plan) {
  Task plain = task;
  plain.precision = Precision::fma;
  const portable::Design design = portable::make_design(plain, device, {128, 128, 16, 4}, 3);
  plan.steps.push_back(portable::make_step(plain, device, design, marks));
  plan.steps.back().summary.insert(0, "the marked tiles again, by the ");
}

const Family portable_family{portable::obstacle, portable::propose, portable::add_steps};

}  // namespace tilemul::gpu
