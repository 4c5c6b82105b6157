// gemmt, syrk and syr2k. The nest skips the tiles of the other triangle.
#include "core/real_form.hpp"
#include "cpu/run/sequence.hpp"
#include "cpu/structured/stored_triangle.hpp"
#include "cpu/structured/structured.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// Most tiles of so small a C cross the diagonal. All of it is computed, by any method.
constexpr int64_t most_small_row_bytes = 192;

bool is_small(const Problem& p) { return p.n * size_of(p.output) <= most_small_row_bytes; }

// syr2k's two triangles are one whole product, which has no cut tiles, if that stays in L2.
bool is_added_to_its_image(const Planner& planner, const Problem& p) {
  return p.n * p.n * size_of(p.output) <= planner.machine.l2_bytes / 2 || is_small(p);
}

// The whole product goes to scratch memory, perhaps with its mirror image as a second slice.
void update_from_whole(const Planner& planner, Problem p, bool hermitian, int slices) {
  const Kernels& kernels = planner.machine.kernels({part_type(p.output)});
  const int64_t bytes = size_of(p.output);
  const int64_t parts = parts_of(p.output);
  const int64_t pitch = padded_stride(p.n * bytes);
  Sequence::run(planner, slices * p.m * pitch, {}, [&](Sequence& sequence) {
    Problem whole = p;
    whole.c = sequence.matrix(0, pitch / bytes);
    whole.epilogue = {.alpha = p.epilogue.alpha, .alpha_imag = p.epilogue.alpha_imag};
    sequence.multiply(whole);
    if (sequence.is_dry()) return;
    if (slices == 2) {
      Packing image{{sequence.own(), bytes, pitch / parts},
                    p.m,
                    parts * p.n,
                    sequence.own() + p.m * pitch,
                    pitch};
      image.conjugate = hermitian;
      row_packer(kernels, p.output)(image);
    }
    p.epilogue.alpha = 1;
    p.epilogue.alpha_imag = 0;
    const Problem real = parts == 2 ? with_complex_parts(p) : p;
    finish(kernels, subproblem_of(real, 0), {sequence.own(), pitch, kernels.sum_bytes}, slices,
           p.m * pitch);
  });
}

// Adds the transpose or the adjoint of p's product to C.
Problem mirror_image(const Problem& p, bool hermitian) {
  Problem image = p.transposed();
  image.c = p.c;
  image.a_format.conjugate = image.a_format.conjugate != hermitian;
  image.b_format.conjugate = image.b_format.conjugate != hermitian;
  image.epilogue = {.alpha = p.epilogue.alpha,
                    .beta = 1,
                    .alpha_imag = hermitian ? -p.epilogue.alpha_imag : p.epilogue.alpha_imag,
                    .triangle = p.epilogue.triangle};
  return image;
}

}  // namespace

void update_triangle(const Planner& planner, const Problem& problem, Structure of_c,
                     bool adds_mirror_image) {
  Problem p = problem;
  p.epilogue.triangle.side = of_c.side;
  if (p.c.col_stride != 1) p = p.transposed();
  if (p.k == 0) {
    plan_and_run(planner, p, {});
  } else if (adds_mirror_image ? is_added_to_its_image(planner, p) : is_small(p)) {
    update_from_whole(planner, p, of_c.hermitian, adds_mirror_image ? 2 : 1);
  } else if (adds_mirror_image) {
    Sequence::run(planner, 0, {}, [&](Sequence& sequence) {
      sequence.multiply(p);
      sequence.multiply(mirror_image(p, of_c.hermitian));
    });
  } else {
    canonicalise(p);
    plan_and_run(planner, p, {});
  }
  const Matrix c = matrix_of(p.c, 0, size_of(p.output));
  for (int64_t i = 0; of_c.hermitian && i < p.m; ++i)
    clear_imaginary_part(p.output, from(c, i, i).data);
}

}  // namespace tilemul::cpu
