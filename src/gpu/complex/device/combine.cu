// Makes a complex C, of any strides, from a real product's sums, with a complex alpha and beta.
// With PARTS_AS_ROWS an element has four sums, as core/real_form.hpp draws. PART is their type.
#include "gpu/complex/device/params.h"
#include "gpu/device/squares.h"

namespace tilemul::gpu {

using Complex = Vector<PART, 2>;

TM_FUNCTION Complex times_i(Complex z) {
  const Complex turned = {{-z.at[1], z.at[0]}};
  return turned;
}

// A factor of 0 takes no part, so a real scalar keeps an infinity to its own part.
TM_FUNCTION Complex add_multiple(Complex sum, PART factor, Complex z) {
  TM_UNROLL
  for (int i = 0; i < 2; ++i)
    sum.at[i] = factor == 0 ? sum.at[i] : multiply_add(factor, z.at[i], sum.at[i]);
  return sum;
}

}  // namespace tilemul::gpu

using namespace tilemul::gpu;

// Four sums of f64 for each element would spill with four blocks on an SM.
TM_KERNEL(tilemul_combine, square_threads, PARTS_AS_ROWS ? 3 : 4, TM_BUFFER(0, const PART, sums),
          TM_BUFFER(1, PART, c), TM_PARAMS(2, CombineParams, p)) {
  using Share = SquareShare<sizeof(Complex)>;
  const Place place = TM_PLACE;
  const Share share(p.squares, place);
  Complex alpha;
  Complex beta;
  read_scalar(p.product.alpha, alpha.at[0]);
  read_scalar(p.imaginary.alpha, alpha.at[1]);
  read_scalar(p.product.beta, beta.at[0]);
  read_scalar(p.imaginary.beta, beta.at[1]);
  const bool reads_c = beta.at[0] != 0 || beta.at[1] != 0;
  wait_for_previous_kernel();
  allow_next_kernel();
  Complex first[Share::count] = {};
  Complex second[Share::count] = {};
  Complex old[Share::count] = {};
  TM_UNROLL
  for (int i = 0; i < Share::count; ++i) {
    if (i >= share.inside) break;
    TM_GLOBAL const PART* own = sums + share.offset(i, p.product.a);
    first[i] = load_global<2>(own);
    if (PARTS_AS_ROWS) second[i] = load_global<2>(own + p.product.a.row / 2);
    if (reads_c) old[i].at[0] = c[share.offset(i, p.product.c)];
    if (reads_c) old[i].at[1] = c[share.offset(i, p.product.c) + 1];
  }
  TM_UNROLL
  for (int i = 0; i < Share::count; ++i) {
    if (i >= share.inside) break;
    Complex sum = first[i];
    if (PARTS_AS_ROWS) {
      sum.at[0] = sum.at[0] - p.sign_a * p.sign_b * second[i].at[1];
      sum.at[1] = p.sign_b * sum.at[1] + p.sign_a * second[i].at[0];
    }
    Complex z = {{alpha.at[0] * sum.at[0], alpha.at[0] * sum.at[1]}};
    z = add_multiple(z, alpha.at[1], times_i(sum));
    z = add_multiple(add_multiple(z, beta.at[0], old[i]), beta.at[1], times_i(old[i]));
    c[share.offset(i, p.product.c)] = z.at[0];
    c[share.offset(i, p.product.c) + 1] = z.at[1];
  }
}
