// Copies complex elements into contiguous rows. For the 1m method's B, a second row follows each
// with i times its elements. The constant PART is their parts' type.
#include "gpu/complex/device/params.h"
#include "gpu/device/squares.h"

using namespace tilemul::gpu;

TM_KERNEL(tilemul_expand, square_threads, 4, TM_BUFFER(0, const PART, from), TM_BUFFER(1, PART, to),
          TM_PARAMS(2, ExpandParams, p)) {
  using Share = SquareShare<2 * sizeof(PART)>;
  const Place place = TM_PLACE;
  const Share share(p.squares, place);
  wait_for_previous_kernel();
  allow_next_kernel();
  Vector<PART, 2> z[Share::count] = {};
  TM_UNROLL
  for (int i = 0; i < Share::count; ++i) {
    if (i >= share.inside) break;
    z[i].at[0] = from[share.offset(i, p.from)];
    z[i].at[1] = from[share.offset(i, p.from) + 1];
  }
  TM_UNROLL
  for (int i = 0; i < Share::count; ++i) {
    if (i >= share.inside) break;
    const PART real = z[i].at[0];
    const PART imaginary = p.imaginary_sign < 0 ? -z[i].at[1] : z[i].at[1];
    const Vector<PART, 2> copy = {{real, imaginary}};
    const Vector<PART, 2> turned = {
        {p.turn_sign < 0 ? imaginary : -imaginary, p.turn_sign < 0 ? -real : real}};
    store_global(to + share.offset(i, p.to), copy);
    if (p.turned_offset != 0) store_global(to + share.offset(i, p.to) + p.turned_offset, turned);
  }
}
