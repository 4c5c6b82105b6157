/* c = 2 * a * b from C. Build it with: cc multiply.c $(pkg-config --cflags --libs tilemul) */
#include <stdio.h>
#include <tilemul/tilemul.h>

int main(void) {
  const double a[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const double b[3][2] = {{1, 0}, {0, 1}, {1, 1}};
  double c[2][2] = {{0}};

  const tilemul_view a_view = tilemul_row_major(TILEMUL_F64, a, 2, 3);
  const tilemul_view b_view = tilemul_row_major(TILEMUL_F64, b, 3, 2);
  const tilemul_view c_view = tilemul_row_major(TILEMUL_F64, c, 2, 2);
  tilemul_options options = tilemul_default_options();
  options.alpha = 2;

  if (tilemul_matmul(&a_view, &b_view, &c_view, &options) != TILEMUL_OK) {
    fprintf(stderr, "%s\n", tilemul_last_error());
    return 1;
  }
  printf("%g %g\n%g %g\n", c[0][0], c[0][1], c[1][0], c[1][1]);
  return 0;
}
