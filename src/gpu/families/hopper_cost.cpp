// The Hopper kernel's cost model.
#include <algorithm>
#include <cmath>

#include "core/arithmetic.hpp"
#include "gpu/families/hopper_setup.hpp"
#include "gpu/families/pieces.hpp"

namespace tilemul::gpu::hopper {

double predict_us(const Setup& s, const Description& device) {
  const Problem& p = s.problem;
  const Shape& shape = s.shape;
  const double jobs = double(s.units) * (s.works_in_pairs() ? 2 : 1);
  const double units = s.config.cluster > 2 ? 124 : device.compute_units;
  const double waves = std::ceil(jobs / units);
  const double k_tiles = double(ceil_div(s.k_tiles, s.config.splits));
  const double mma = shape.consumers() * std::max(2.0 * shape.b.rows, 128.0) * (shape.planes == 3 ? 6 : 1);
  double load = (shape.a.bytes() + shape.b.bytes()) * shape.planes / (s.works_in_pairs() ? 60.0 : 48.0);
  load += ((s.a.route == Route::realigned ? shape.a.bytes() : 0) + (s.b.route == Route::realigned ? shape.b.bytes() : 0)) / 60.0;
  const double compute = waves * (k_tiles * std::max(mma, load) + 300) / 1700;
  const double bytes = double(s.a.matrices * p.m + s.b.matrices * p.n) * p.k * size_of(p.input) + double(p.batch * p.m * p.n) * size_of(p.output);
  double time = 1.8 + std::max(compute, bytes / 2.9e6) + shape.a.rows * shape.b.rows / 16000.0;
  if (s.teamwork == Teamwork::split_k) time += 0.6;
  if (s.through_pieces) time += Pieces(p, s.config.splits).predicted_us();
  if (s.repacked_operands() != 0) time += 1.3 + double(s.a.repacked_bytes + s.b.repacked_bytes) / 2e6;
  return time;
}

}  // namespace tilemul::gpu::hopper
