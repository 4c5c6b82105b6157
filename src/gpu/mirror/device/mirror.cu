// Copies the lower triangle of C to the upper. An element is PARTS of PART. With HERMITIAN the copy
// is its conjugate, and the diagonal becomes real: fused multiply-adds leave a rounding error
// there.
#include "gpu/device/squares.h"
#include "gpu/mirror/device/params.h"

using namespace tilemul::gpu;

TM_KERNEL(tilemul_mirror, square_threads, 4, TM_BUFFER(0, PART, c), TM_PARAMS(1, MirrorParams, p)) {
  using Share = SquareShare<PARTS * sizeof(PART)>;
  const Place place = TM_PLACE;
  const Share share(p.squares, place);
  const Strides transposed = {p.c.col, p.c.row, p.c.batch};
  wait_for_previous_kernel();
  allow_next_kernel();
  PART parts[Share::count][PARTS] = {};
  TM_UNROLL
  for (int i = 0; i < Share::count; ++i) {
    if (i >= share.inside || share.row(i) > share.col) break;
    TM_UNROLL
    for (int e = 0; e < PARTS; ++e) parts[i][e] = c[share.offset(i, transposed) + e];
  }
  TM_UNROLL
  for (int i = 0; i < Share::count; ++i) {
    if (i >= share.inside || share.row(i) > share.col) break;
#if HERMITIAN
    parts[i][1] = share.row(i) == share.col && is_finite(parts[i][1]) ? 0 : -parts[i][1];
#endif
    TM_UNROLL
    for (int e = 0; e < PARTS; ++e) c[share.offset(i, p.c) + e] = parts[i][e];
  }
}
