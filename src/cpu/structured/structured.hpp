// BLAS's products of symmetric, Hermitian and triangular matrices. Each takes one product of f32,
// f64 or a complex type, which is not empty and need not be canonical. Each of its matrices has
// contiguous rows or columns. None touches the other triangle, or changes C if it throws.
#pragma once

#include "core/problem.hpp"
#include "cpu/plan/plan.hpp"

namespace tilemul::cpu {

struct Structure {
  Triangle::Side side = Triangle::whole;  // The part that is stored.
  bool hermitian = false;
  bool unit_diagonal = false;
};

// gemmt and syrk, for a C of that structure. With `adds_mirror_image`, as in syr2k, it also gets
// the product's transpose or adjoint.
void update_triangle(const Planner& planner, const Problem& problem, Structure of_c,
                     bool adds_mirror_image);

// symm and hemm.
void multiply_symmetric(const Planner& planner, const Problem& problem, Structure of_a);

// symv and hemv, for one column of B and C, with any strides.
void multiply_symmetric_by_vector(const Planner& planner, const Problem& problem, Structure of_a);

// trmm, and trsm. B is C, and beta is 0.
void multiply_triangular(const Planner& planner, const Problem& problem, Structure of_a);
void solve_triangular(const Planner& planner, const Problem& problem, Structure of_a);

// Solving multiplies by the reciprocals of the diagonal, which must be normal numbers.
bool can_solve_triangular(const Problem& problem, Structure of_a);

}  // namespace tilemul::cpu
