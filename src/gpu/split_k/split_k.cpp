#include "gpu/split_k/split_k.hpp"

#include <algorithm>
#include <bit>

#include "core/text.hpp"
#include "gpu/plan/passes.hpp"

namespace tilemul::gpu {

SplitK::SplitK(const Problem& problem, int count)
    : problem_(problem),
      count_(count),
      accumulator_(accumulator_of(problem.a_type())),
      pitch_(round_up(problem.n, 16 / size_of(accumulator_))) {}

int SplitK::required(const Problem& p) {
  constexpr std::int64_t longest_tile = 8192;  // Slices are rounded up to whole tiles of K.
  if (p.a_type() != DType::i8 || p.k == 0) return 0;
  if (p.k >= overflowing_k) return static_cast<int>(ceil_div(p.k, overflowing_k - longest_tile));
  return p.output == DType::i32 && p.epilogue.reads_c() ? 1 : 0;
}

std::int64_t SplitK::stride() const { return matrices_of_c(problem_) * problem_.m * pitch_; }

std::int64_t SplitK::workspace_bytes() const { return count_ * stride() * size_of(accumulator_); }

Problem SplitK::first_pass(Pointer workspace) const {
  Problem p = problem_;
  p.c = dense_c(p, workspace, pitch_);
  p.output = accumulator_;
  p.epilogue = block_scales_of(p.epilogue);
  p.epilogue.triangle = problem_.epilogue.triangle;
  return p;
}

void SplitK::add_second_pass(Pointer workspace, Plan& plan) const {
  plan.steps.back().launch.takes_scalars = false;  // The first pass only sums.
  Problem p = problem_;
  p.a = dense_c(p, workspace, pitch_);
  p.k = count_;
  for (EpilogueOperand& x : p.epilogue.operands) {
    if (x.is_block_scale()) x = {};
  }
  Step& step = plan.steps.emplace_back(
      make_reduce_step(p, accumulator_, stride(), groups(),
                       count_ == 1 ? "add c, and check for overflow"
                                   : concat("add up the ", count_, " split-K slices")));
  if (p.output == DType::i32 && required(problem_) != 0) {
    step.launch.buffers.at(2) = {slot_base(Slot::fault), 0};
    plan.report = Report::at_once;
  }
  if (required(problem_) > 1) plan.shortest_k = overflowing_k;
}

Step make_reduce_step(const Problem& p, DType accumulator, std::int64_t stride, int groups,
                      const std::string& summary) {
  constexpr int threads = 256;
  const int outputs = threads / groups;  // At least a line of f32.
  const int width = groups == 1 ? 16 / size_of(accumulator) : 1;
  const auto runs = static_cast<unsigned>(std::min<std::int64_t>(ceil_div(p.n, width), outputs));
  const int runs_log2 = static_cast<int>(std::bit_width(runs - 1));
  const std::int64_t blocks_n = ceil_div(p.n, width << runs_log2);
  const std::int64_t blocks_m = ceil_div(p.m, outputs >> runs_log2);
  const bool stores_vectors = row_alignment(p.c, p.output) >= width * size_of(p.output);
  Launch launch = launch_of_pass(matrices_of_c(p) * blocks_m * blocks_n, threads);
  launch.shared_bytes = threads * (accumulator == DType::f32 ? 4 : 8);
  launch.buffers = {pointer_to(p.a), pointer_to(p.c), pointer_to(p.c)};
  launch.set_params(ReduceParams{params_of(p), stride, divisor_of(blocks_n), divisor_of(blocks_m),
                                 runs_log2, stores_vectors ? 1 : 0});
  Step step{instantiate("split_k/device/reduce.cu", {{"ACCUMULATOR", to_string(accumulator)},
                                                     {"OUTPUT", to_string(p.output)},
                                                     {"OUTPUTS", outputs},
                                                     {"WIDTH", width},
                                                     {"GROUPS", groups},
                                                     {"GATED", p.gated()}}),
            launch, summary};
  add_epilogue(p, step);
  return step;
}

}  // namespace tilemul::gpu
