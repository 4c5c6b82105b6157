#include "gpu/families/pieces.hpp"

#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/families/family.hpp"

namespace tilemul::gpu {

Pieces::Pieces(const Problem& problem, int count)
    : problem_(problem),
      count_(count),
      sum_type_(sum_type_of(problem.input)),
      pitch_(round_up(problem.n, 16 / size_of(sum_type_))) {}

std::int64_t Pieces::stride() const { return matrices_of_c(problem_) * problem_.m * pitch_; }

std::int64_t Pieces::workspace_bytes() const { return count_ * stride() * size_of(sum_type_); }

Problem Pieces::first_pass(Pointer workspace) const {
  Problem p = problem_;
  p.c = {workspace.base, workspace.byte_offset, pitch_, 1,
         matrices_of_c(p) == 1 ? 0 : p.m * pitch_};
  p.output = sum_type_;
  p.alpha = 1;
  p.beta = 0;
  p.fusion = {};
  return p;
}

void Pieces::add_second_pass(Pointer workspace, Plan& plan) const {
  plan.steps.back().launch.takes_scalars = false;  // The first pass only sums.
  constexpr int outputs = 32;                      // A line of f32.
  constexpr int groups = 8;
  Problem p = problem_;
  p.a = first_pass(workspace).c;
  p.k = count_;
  Launch launch;
  launch.blocks[0] = grid_size(matrices_of_c(p) * p.m * ceil_div(p.n, outputs));
  launch.threads = outputs * groups;
  launch.shared_bytes = launch.threads * size_of(sum_type_);
  launch.overlaps_previous = true;
  launch.buffers = {workspace, pointer_to(p.c)};
  launch.set_params(
      ReduceParams{params_of(p), stride(), divisor_of(ceil_div(p.n, outputs)), divisor_of(p.m)});
  plan.steps.push_back({instantiate("reduce.cu", {{"SUM", to_string(sum_type_)},
                                                  {"OUTPUT", to_string(p.output)},
                                                  {"OUTPUTS", outputs},
                                                  {"GROUPS", groups}}),
                        launch, concat("add up the ", count_, " pieces of K")});
  add_fusion(p, plan.steps.back());
}

}  // namespace tilemul::gpu
