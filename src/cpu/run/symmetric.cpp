// The product of a matrix and its own transpose or adjoint: one triangle, and its mirror image.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/type_rules.hpp"
#include "cpu/run/run.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

constexpr int64_t square = 32;  // Its lines stay in L1 while it is transposed.

// An element is `parts` of T, which for a real type only has its size.
template <class T, int parts>
void mirror_rows(const Matrix& c, int64_t first, int64_t m, bool conjugates) {
  const int64_t end = std::min(first + square, m);
  for (int64_t col = first; col < m; col += square) {
    for (int64_t i = first; i < end; ++i) {
      for (int64_t j = std::max(col, i + 1); j < std::min(col + square, m); ++j) {
        T element[parts];
        std::memcpy(element, from(c, j, i).data, sizeof element);
        if (parts == 2 && conjugates) element[parts - 1] = -element[parts - 1];
        std::memcpy(from(c, i, j).data, element, sizeof element);
      }
    }
  }
  // Fused multiply-adds leave a rounding error where the two terms of a sum should cancel.
  for (int64_t i = first; conjugates && i < end; ++i) {
    T& imaginary = reinterpret_cast<T*>(from(c, i, i).data)[parts - 1];
    if (std::isfinite(imaginary)) imaginary = 0;
  }
}

void mirror(const Problem& p, int threads) {
  const int bytes = size_of(p.output);
  const auto rows = p.output == DType::c128  ? mirror_rows<double, 2>
                    : p.output == DType::c64 ? mirror_rows<float, 2>
                    : bytes == 8             ? mirror_rows<std::uint64_t, 1>
                    : bytes == 4             ? mirror_rows<std::uint32_t, 1>
                                             : mirror_rows<std::uint16_t, 1>;
  const int64_t each = ceil_div(p.m, square);
  constexpr int64_t elements_per_thread = 1 << 15;
  const int64_t useful = ceil_div(p.batch * p.m * p.m, elements_per_thread);
  parallel_for(p.batch * each, {static_cast<int>(std::min<int64_t>(threads, useful))},
               [&](int64_t task, int /*thread*/) {
                 rows(matrix_of(p.c, task / each, bytes), task % each * square, p.m,
                      p.symmetry == Symmetry::hermitian);
               });
}

}  // namespace

// Mirroring an element takes about as long as 8 of a tile's steps over a vector of them. The tiles
// on the diagonal are computed whole, so there must be several.
bool repays_mirroring(const Planner& planner, const Problem& p) {
  if (p.symmetry == Symmetry::none) return false;
  const Kernels& kernels = planner.machine.kernels({part_type(p.b_type())});
  const int64_t parts = parts_of(p.output);
  const int64_t terms = int64_t{kernels.lanes} * terms_at_once(kernels.packed);
  return p.k * parts * parts >= 16 * terms &&
         p.m * parts >= std::max(3 * kernels.packed.vectors * kernels.lanes, 48);
}

// A workspace may have been sized for operands that were apart.
void run_symmetric(const Planner& planner, const Problem& problem, const Workspace& workspace) {
  const Problem half = lower_triangle_of(problem);
  if (!repays_mirroring(planner, problem) ||
      (workspace.data != nullptr && workspace.bytes < workspace_for(planner, half)))
    return plan_and_run(planner, without_symmetry(problem), workspace);
  plan_and_run(planner, half, workspace);
  mirror(problem, planner.threads);
}

std::size_t workspace_for_symmetric(const Planner& planner, const Problem& problem) {
  const std::size_t whole = workspace_for(planner, without_symmetry(problem));
  if (!repays_mirroring(planner, problem)) return whole;
  return std::max(whole, workspace_for(planner, lower_triangle_of(problem)));
}

}  // namespace tilemul::cpu
