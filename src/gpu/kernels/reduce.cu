// Adds up the pieces of a product whose K was split, in a fixed order, and applies the epilogue.
//
// A block takes OUTPUTS elements of a row. Each of its GROUPS sums every GROUPS-th piece.
//
// Other constants: SUM and OUTPUT.
#include "dialect.h"
#include "divide.h"
#include "epilogue.h"
#include "fusion.h"

using namespace tilemul::gpu;

TM_KERNEL(tilemul_reduce, OUTPUTS* GROUPS, 1, TM_BUFFER(0, const SUM, pieces),
          TM_BUFFER(1, OUTPUT, c), TM_FUSED_PARAMS(2, ReduceParams, params)) {
  const Place place = TM_PLACE;
  allow_next_kernel();
  const ProductParams p = params.product;
  const Division across = divide(place.block_x, params.blocks_n);
  const Division down = divide(across.quotient, params.rows);
  const Index col = Index(across.remainder) * OUTPUTS + place.thread_index % OUTPUTS;
  const Index row = down.remainder;
  const Index batch = down.quotient;
  const int group = place.thread_index / OUTPUTS;
  TM_GLOBAL const SUM* from = pieces + batch * p.a.batch + row * p.a.row + col;
  wait_for_previous_kernel();

  const bool stores = group == 0 && col < p.n;
  Terms terms = {};
  if (stores) terms = TM_FUSION(params).from(batch, row, col).at(0, 0);

  constexpr int depth = 8;  // Loads in flight.
  SUM sum = 0;
  for (int first = group; first < p.k && col < p.n; first += depth * GROUPS) {
    SUM parts[depth];
    TM_UNROLL
    for (int d = 0; d < depth; ++d) {
      const int piece = first + d * GROUPS;
      parts[d] = piece < p.k ? from[piece * params.piece_stride] : SUM(0);
    }
    TM_UNROLL
    for (int d = 0; d < depth; ++d) sum += parts[d];
  }

  TM_SHARED SUM* partials = place.shared_as<SUM>();
  partials[place.thread_index] = sum;
  barrier();  // Every group's sum is in.
  if (!stores) return;
  TM_UNROLL
  for (int other = 1; other < GROUPS; ++other)
    sum += partials[other * OUTPUTS + place.thread_index];
  Epilogue<SUM, OUTPUT>(p).store(c + batch * p.c.batch + row * p.c.row + col * p.c.col, sum, terms);
}
