// The loops that run one piece of a product.
#pragma once

#include <cstddef>
#include <cstdint>

#include "cpu/kernels.hpp"
#include "cpu/matrix.hpp"
#include "cpu/plan.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::cpu {

// c = epilogue(a * b), for one matrix.
struct Piece {
  std::int64_t m;
  std::int64_t n;
  std::int64_t k;
  Matrix a;
  Matrix b;
  Matrix c;
  Epilogue epilogue;
  bool c_has_sum_type;
};

inline FinishKernel finisher(const Kernels& kernels, const Piece& piece) {
  return piece.c_has_sum_type ? kernels.finish_as_sum : kernels.finish_as_input;
}

// `scratch` has `plan.nest.bytes`.
void run_piece(const Plan& plan, const Piece& piece, std::byte* scratch, Team team);

}  // namespace tilemul::cpu
