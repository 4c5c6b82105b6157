/* Multiplies two N x N matrices that are spread over MPI ranks, with ScaLAPACK's pdgemm.
 * Nothing here names tilemul: linking libtilemul_blas first gives it each rank's local products.
 *
 * usage: mpirun -n RANKS pdgemm [N [BLOCK]] */
#include <stdio.h>
#include <stdlib.h>

/* ScaLAPACK installs no header. */
void Cblacs_pinfo(int* rank, int* ranks);
void Cblacs_get(int context, int what, int* value);
void Cblacs_gridinit(int* context, const char* order, int rows, int cols);
void Cblacs_gridinfo(int context, int* rows, int* cols, int* row, int* col);
void Cblacs_barrier(int context, const char* scope);
void Cblacs_abort(int context, int error);
void Cblacs_exit(int keep_mpi);
double Cdwalltime00(void);
void Cdgsum2d(int context, const char* scope, const char* topology, int m, int n, double* values,
              int leading, int to_row, int to_col);
int numroc_(const int* n, const int* block, const int* place, const int* first, const int* places);
void descinit_(int* descriptor, const int* m, const int* n, const int* block_rows,
               const int* block_cols, const int* first_row, const int* first_col,
               const int* context, const int* leading, int* info);
void pdgemm_(const char* transa, const char* transb, const int* m, const int* n, const int* k,
             const double* alpha, const double* a, const int* ia, const int* ja, const int* desca,
             const double* b, const int* ib, const int* jb, const int* descb, const double* beta,
             double* c, const int* ic, const int* jc, const int* descc);

/* Replaces ScaLAPACK's panel width of 32. It is the K of each local product, which passes over all
 * of the rank's C. */
int pilaenv_(const int* context, const char* precision) {
  (void)context;
  (void)precision;
  return 256;
}

/* One side of the grid. Blocks are dealt to its places in turn. */
typedef struct {
  int block;
  int places;
  int place;
  int length; /* Of this rank's part. */
} Side;

static int global_index(Side side, int local) {
  return (local / side.block * side.places + side.place) * side.block + local % side.block;
}

/* Small integers, so that every sum is exact. Rows of A repeat, and so do columns of B, which
 * lets each rank check all its elements against a few plain sums. */
enum { A_PERIOD = 7, B_PERIOD = 11 };
static double a_element(long i, long k) { return (double)((i % A_PERIOD + 1) * k % 13 - 6); }
static double b_element(long k, long j) { return (double)((j % B_PERIOD + 1) * k % 17 - 8); }

static double* make_part(int context, Side rows, Side cols, double (*element)(long, long)) {
  double* part = calloc((size_t)rows.length * cols.length + 1, sizeof *part);
  if (part == NULL) {
    fprintf(stderr, "pdgemm: out of memory; use a smaller N or more machines\n");
    Cblacs_abort(context, 1);
    return NULL;
  }
  for (int j = 0; element != NULL && j < cols.length; ++j) {
    for (int i = 0; i < rows.length; ++i) {
      part[(size_t)j * rows.length + i] = element(global_index(rows, i), global_index(cols, j));
    }
  }
  return part;
}

static double count_wrong(const double* c, Side rows, Side cols, int n) {
  double expected[A_PERIOD][B_PERIOD] = {{0}};
  for (int i = 0; i < A_PERIOD; ++i) {
    for (int j = 0; j < B_PERIOD; ++j) {
      for (int k = 0; k < n; ++k) expected[i][j] += a_element(i, k) * b_element(k, j);
    }
  }
  double wrong = 0;
  for (int j = 0; j < cols.length; ++j) {
    for (int i = 0; i < rows.length; ++i) {
      wrong += c[(size_t)j * rows.length + i] !=
               expected[global_index(rows, i) % A_PERIOD][global_index(cols, j) % B_PERIOD];
    }
  }
  return wrong;
}

int main(int argc, char** argv) {
  const int n = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 2048;
  const int block = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 256;
  if (n < 1 || block < 1) {
    fprintf(stderr, "usage: pdgemm [N [BLOCK]], both 1 or more\n");
    return 2;
  }

  /* The grid is as square as the number of ranks allows. */
  int rank = 0, ranks = 0, context = 0;
  Cblacs_pinfo(&rank, &ranks);
  Side rows = {block, 1, 0, 0}, cols = rows;
  for (int divisor = 1; divisor * divisor <= ranks; ++divisor) {
    if (ranks % divisor == 0) rows.places = divisor;
  }
  Cblacs_get(-1, 0, &context);
  Cblacs_gridinit(&context, "Row", rows.places, ranks / rows.places);
  Cblacs_gridinfo(context, &rows.places, &cols.places, &rows.place, &cols.place);

  const int zero = 0, one = 1;
  rows.length = numroc_(&n, &block, &rows.place, &zero, &rows.places);
  cols.length = numroc_(&n, &block, &cols.place, &zero, &cols.places);
  const int leading = rows.length > 1 ? rows.length : 1;
  int layout[9], info = 0;
  descinit_(layout, &n, &n, &block, &block, &zero, &zero, &context, &leading, &info);
  double* a = make_part(context, rows, cols, a_element);
  double* b = make_part(context, rows, cols, b_element);
  double* c = make_part(context, rows, cols, NULL);

  const double alpha = 1, beta = 0;
  Cblacs_barrier(context, "All");
  const double start = Cdwalltime00();
  pdgemm_("N", "N", &n, &n, &n, &alpha, a, &one, &one, layout, b, &one, &one, layout, &beta, c,
          &one, &one, layout);
  Cblacs_barrier(context, "All");
  const double seconds = Cdwalltime00() - start;

  double wrong = count_wrong(c, rows, cols, n);
  Cdgsum2d(context, "All", " ", 1, 1, &wrong, 1, -1, -1);
  if (rank == 0) {
    printf("N = %d on a %d x %d grid: %.1f GFLOP/s, %.0f wrong elements\n", n, rows.places,
           cols.places, 2e-9 * n * n * n / seconds, wrong);
  }
  free(a);
  free(b);
  free(c);
  Cblacs_exit(0);
  return wrong != 0;
}
