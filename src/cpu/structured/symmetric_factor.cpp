// symm fills in slabs of its matrix, which the tiles then read as they would a packed one. symv
// would spend longer on that than on multiplying, so it has a kernel.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/real_form.hpp"
#include "core/type_rules.hpp"
#include "cpu/run/sequence.hpp"
#include "cpu/structured/stored_triangle.hpp"
#include "cpu/structured/structured.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

StoredTriangle triangle_of(const Problem& p, Structure of_a) {
  return {matrix_of(p.a, 0, size_of(p.output)), p.output, of_a.side == Triangle::lower,
          p.a_format.conjugate};
}

// The lower triangle goes first, since each copy may spill to the right.
void fill_in(const Planner& planner, const StoredTriangle& stored, bool hermitian, Range rows,
             Range cols, const Matrix& to) {
  const Kernels& kernels = planner.machine.kernels({part_type(stored.dtype)});
  StoredTriangle mirror = stored.transposed();
  mirror.conjugate = stored.conjugate != hermitian;
  const int64_t height = strip_height(std::max(rows.size, cols.size));
  const int64_t bytes = rows.size * cols.size * to.col_stride;
  parallel_for(
      rows.blocks(height), team_for(planner, bytes / 4.0), [&](int64_t task, int /*thread*/) {
        const Range strip = rows.block(task, height);
        const Matrix target = from(to, strip.begin - rows.begin, 0);
        (stored.lower ? stored : mirror).copy(kernels, strip, cols, target);
        (stored.lower ? mirror : stored).copy(kernels, strip, cols, target);
        const int64_t end = hermitian ? std::min(strip.end(), cols.end()) : 0;
        for (int64_t i = std::max(strip.begin, cols.begin); i < end; ++i)
          clear_imaginary_part(stored.dtype, from(target, i - strip.begin, i - cols.begin).data);
      });
}

// Each slab packs B again, so it should have more rows than B has columns. Short of that it stays
// in L2.
int64_t slab_rows(const Problem& p, const Machine& machine) {
  constexpr int64_t most_bytes = 16 << 20;
  const int64_t row_bytes = p.k * size_of(p.output);
  const int64_t wanted = std::max(2 * p.n, machine.l2_bytes / 2 / row_bytes);
  return even_block(p.m, std::max(std::min(wanted, most_bytes / row_bytes), rows_in_common),
                    rows_in_common);
}

}  // namespace

void multiply_symmetric(const Planner& planner, const Problem& p, Structure of_a) {
  const int64_t bytes = size_of(p.output);
  const int64_t most_rows = slab_rows(p, planner.machine);
  const bool by_rows = p.c.col_stride == 1;  // Otherwise A becomes the kernels' B.
  const int64_t pitch = padded_row_bytes((by_rows ? p.k : most_rows) * bytes);
  const StoredTriangle stored = triangle_of(p, of_a);
  Sequence::run(planner, (by_rows ? most_rows : p.k) * pitch, {}, [&](Sequence& sequence) {
    for_blocks({0, p.m}, most_rows, [&](Range rows) {
      const Range all{0, p.k};
      if (!sequence.is_dry()) {
        fill_in(planner, by_rows ? stored : stored.transposed(), of_a.hermitian,
                by_rows ? rows : all, by_rows ? all : rows, {sequence.own(), pitch, bytes});
      }
      Problem slab = block_of(p, 0, rows.begin, 0, rows.size, p.n);
      const Operand filled = sequence.matrix(0, pitch / bytes);
      slab.a = by_rows ? filled : filled.transposed();
      slab.a_format.conjugate = false;
      sequence.multiply(slab);
    });
  });
}

// Slices of the rows with equal areas each add to a y of their own. The size alone decides them.
void multiply_symmetric_by_vector(const Planner& planner, const Problem& p, Structure of_a) {
  constexpr int64_t slice_bytes = 1 << 17;
  constexpr int64_t rows_per_slice = 128;  // Adding up the slices then takes 2 % of the time.
  const Kernels& kernels = planner.machine.kernels({part_type(p.output)});
  const int64_t bytes = size_of(p.output);
  const int64_t parts = parts_of(p.output);
  const int64_t matrix_bytes = p.m * p.m / 2 * bytes;
  const int64_t slices = std::bit_floor(static_cast<std::uint64_t>(
      std::clamp<int64_t>(std::min(matrix_bytes / slice_bytes, p.m / rows_per_slice), 1, 32)));
  const int64_t pitch = padded_row_bytes(p.m * bytes);
  const Scratch scratch((slices + 2) * pitch, {});
  std::byte* const dots = scratch.data() + slices * pitch;  // They count as one more slice.
  std::byte* const x = dots + pitch;
  const Matrix b = matrix_of(p.b, 0, bytes);
  row_packer(kernels, p.output)({{b.data, 0, b.row_stride / parts}, 1, parts * p.m, x, pitch});

  StoredTriangle a = triangle_of(p, of_a);
  if (a.matrix.col_stride != bytes) {
    a = a.transposed();
    a.conjugate = a.conjugate != of_a.hermitian;
  }
  const auto first_row = [&](int64_t slice) {
    if (slice == 0 || slice == slices) return slice / slices * p.m;
    const double share = static_cast<double>(slice) / static_cast<double>(slices);
    const double depth = a.lower ? std::sqrt(share) : 1 - std::sqrt(1 - share);
    return static_cast<int64_t>(depth * static_cast<double>(p.m)) & -symv_rows;
  };
  const Team team = team_for(planner, 2.0 * matrix_bytes / l2_bytes_per_cycle);
  parallel_for(slices, team, [&](int64_t slice, int /*thread*/) {
    std::byte* y = scratch.data() + slice * pitch;
    std::memset(y, 0, pitch);
    kernels.structured->symv[parts - 1]({a.matrix.data, a.matrix.row_stride, p.m, first_row(slice),
                                         first_row(slice + 1), a.lower, a.conjugate,
                                         a.conjugate != of_a.hermitian, x, y, dots});
  });

  const Matrix c = matrix_of(p.c, 0, bytes);
  const Finishing sums{1,
                       parts * p.m,
                       {scratch.data(), 0, bytes / parts},
                       {c.data, 0, c.row_stride / parts},
                       {p.epilogue.alpha, p.epilogue.beta},
                       slices + 1,
                       pitch};
  finish_as(kernels, p.output, sums, {p.epilogue.alpha_imag, p.epilogue.beta_imag});
}

}  // namespace tilemul::cpu
