// trmm and trsm halve the triangle until it fits in L2, with a plain product for each rectangle
// between two halves. A thread then packs some panels of B and works on them in place, strip by
// strip: a tile takes the rows that lie beyond the strip, and a small kernel the strip's own.
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>

#include "cpu/run/sequence.hpp"
#include "cpu/structured/stored_triangle.hpp"
#include "cpu/structured/structured.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;
using Scalar = std::complex<double>;

// Of B's rows in a task, which is enough to read memory in runs.
constexpr int64_t task_row_bytes = 512;

class TriangularProduct {
 public:
  TriangularProduct(const Planner& planner, const Problem& p, Structure of_a, bool solves)
      : planner_(planner),
        kernels_(planner.machine.kernels({part_type(p.output)})),
        p_(p),
        lower_(of_a.side == Triangle::lower),
        unit_diagonal_(of_a.unit_diagonal),
        solves_(solves),
        bytes_(size_of(p.output)),
        parts_(parts_of(p.output)),
        tiling_(widest_tiling(kernels_, kernels_.packed, p.n * parts_)),
        line_bytes_(int64_t{tiling_.nr} * kernels_.sum_bytes),
        // One chain of a tile. Few columns do not repay packing a large triangle.
        leaf_(std::min({p.m, chain_steps / parts_, std::max<int64_t>(rows_in_common, 8 * p.n)})),
        pitch_(padded_row_bytes(leaf_ * bytes_)),
        team_(
            team_for(planner, leaf_ * leaf_ * parts_ * vectors_for(kernels_, p.n * parts_) / 4.0)),
        task_cols_(std::clamp<int64_t>(ceil_div(p.n * bytes_, line_bytes_ * team_.threads), 1,
                                       ceil_div(task_row_bytes, line_bytes_)) *
                   line_bytes_ / bytes_),
        task_bytes_(whole_lines(leaf_ * parts_ * task_cols_ * bytes_)) {}

  void run() const {
    Sequence::run(planner_, leaf_ * pitch_ + team_.threads * task_bytes_, {}, [&](Sequence& steps) {
      run(steps, {0, p_.m}, {p_.epilogue.alpha, p_.epilogue.alpha_imag});
    });
  }

 private:
  // The rows of the leading half depend on no others.
  void run(Sequence& sequence, Range rows, Scalar alpha) const {
    if (rows.size <= leaf_) {
      if (!sequence.is_dry()) run_leaf(sequence.own(), rows, alpha);
      return;
    }
    const int64_t half = round_up(rows.size / 2, rows_in_common / 2);
    const Range halves[]{{rows.begin, half}, {rows.begin + half, rows.size - half}};
    const Range leading = halves[lower_ ? 0 : 1];
    const Range trailing = halves[lower_ ? 1 : 0];
    Problem between = block_of(p_, 0, trailing.begin, 0, trailing.size, p_.n);
    between.k = leading.size;
    between.a = between.a.from(0, 0, leading.begin, bytes_);
    between.b = p_.c.from(0, leading.begin, 0, bytes_);
    const Scalar factor = solves_ ? -1 : alpha;
    const Scalar beta = solves_ ? alpha : 1;
    between.epilogue = {.alpha = factor.real(),
                        .beta = beta.real(),
                        .alpha_imag = factor.imag(),
                        .beta_imag = beta.imag()};
    run(sequence, solves_ ? leading : trailing, alpha);
    sequence.multiply(between);
    run(sequence, solves_ ? trailing : leading, solves_ ? 1 : alpha);
  }

  void run_leaf(std::byte* memory, Range rows, Scalar alpha) const {
    const Matrix t{memory, pitch_, bytes_};
    const StoredTriangle stored{from(matrix_of(p_.a, 0, bytes_), rows.begin, rows.begin), p_.output,
                                lower_, p_.a_format.conjugate};
    for_blocks({0, rows.size}, strip_height(rows.size), [&](Range strip) {
      stored.copy(kernels_, strip, {0, rows.size}, from(t, strip.begin, 0));
    });
    for (int64_t i = 0; solves_ && !unit_diagonal_ && i < rows.size; ++i)
      invert(from(t, i, i).data);

    const Range all{0, p_.n};
    parallel_for(all.blocks(task_cols_), team_, [&](int64_t task, int thread) {
      const Range cols = all.block(task, task_cols_);
      const Matrix b = from(matrix_of(p_.c, 0, bytes_), rows.begin, cols.begin);
      const Panels panels{memory + leaf_ * pitch_ + thread * task_bytes_, rows.size,
                          cols.size * parts_};
      pack(b, panels);
      if (solves_) scale(panels, alpha);  // First, as in the reference, or X might overflow.
      const Range triangle{0, rows.size};
      const int64_t strips = triangle.blocks(lower_tile_rows);
      for (int64_t i = 0; i < strips; ++i)
        run_strip(t, triangle.block(lower_ == solves_ ? i : strips - 1 - i, lower_tile_rows),
                  panels);
      if (!solves_) scale(panels, alpha);
      unpack(panels, b);
    });
  }

  void invert(std::byte* element) const {
    with_part_type(p_.output, [&]<class T>(T /*type*/) {
      T* parts = reinterpret_cast<T*>(element);
      if (parts_ == 1) {
        parts[0] = 1 / parts[0];
        return;
      }
      // Smith's method, which squares nothing.
      const int larger = std::abs(parts[0]) >= std::abs(parts[1]) ? 0 : 1;
      const T ratio = parts[1 - larger] / parts[larger];
      parts[larger] = 1 / (parts[larger] + ratio * parts[1 - larger]);
      parts[1 - larger] = ratio * parts[larger];
      parts[1] = -parts[1];
    });
  }

  // Packed as the nest's B is. `cols` counts real columns.
  struct Panels {
    std::byte* data;
    int64_t rows;
    int64_t cols;
  };

  int64_t panel_bytes(const Panels& x) const { return x.rows * parts_ * line_bytes_; }

  // Calls `body(panel, cols)`. The panel's rows skip the lines that hold i times a complex row.
  template <class Body>
  void for_panels(const Panels& x, const Body& body) const {
    Matrix panel{x.data, parts_ * line_bytes_, kernels_.sum_bytes};
    for_blocks({0, x.cols}, tiling_.nr, [&](Range cols) {
      body(panel, cols);
      panel.data += panel_bytes(x);
    });
  }

  void pack(const Matrix& b, const Panels& x) const {
    if (parts_ == 2 && (x.cols & (kernels_.lanes - 1)) != 0)  // Whole vectors are multiplied.
      std::memset(x.data + x.cols / tiling_.nr * panel_bytes(x), 0, panel_bytes(x));
    (parts_ == 2 ? kernels_.complex->pack_b
                 : kernels_.packed.pack_b)({{b.data, b.col_stride / parts_, b.row_stride / parts_},
                                            x.cols,
                                            x.rows * parts_,
                                            x.data,
                                            line_bytes_,
                                            tiling_.nr,
                                            panel_bytes(x)});
  }

  void run_strip(const Matrix& t, Range strip, const Panels& x) const {
    const Range beyond = lower_ ? Range{0, strip.begin} : Range{strip.end(), x.rows - strip.end()};
    const auto multiply_tiles = [&] {
      if (beyond.size == 0) return;
      for_panels(x, [&](const Matrix& panel, Range cols) {
        const int64_t vectors = vectors_for(kernels_, cols.size);
        kernels_.packed.tile[vectors - 1][strip.size - 1](
            {strip.size,
             vectors * kernels_.lanes,
             beyond.size * parts_,
             {from(t, strip.begin, beyond.begin).data, pitch_, kernels_.sum_bytes},
             {from(panel, beyond.begin, 0).data, line_bytes_, kernels_.sum_bytes},
             from(panel, strip.begin, 0),
             {solves_ ? -1.0 : 1.0, 1}},
            1);
      });
    };
    if (solves_) multiply_tiles();
    // An upper triangle is a lower one, read from its other end.
    const int64_t first = lower_ ? strip.begin : strip.end() - 1;
    const int64_t sign = lower_ ? 1 : -1;
    for_panels(x, [&](const Matrix& panel, Range cols) {
      kernels_.structured->small_triangle[parts_ - 1][solves_ ? 1 : 0](
          {{from(t, first, first).data, sign * pitch_, sign * bytes_},
           {from(panel, first, 0).data, sign * panel.row_stride, 0},
           line_bytes_,
           static_cast<int>(strip.size),
           static_cast<int>(vectors_for(kernels_, cols.size)),
           unit_diagonal_});
    });
    if (!solves_) multiply_tiles();
  }

  void copy(const Matrix& panel, int64_t rows, int64_t cols, const Matrix& to, Scalar alpha) const {
    finish_as(kernels_, p_.output, {rows, cols, panel, to, {alpha.real(), 0}}, {alpha.imag(), 0});
  }

  void scale(const Panels& x, Scalar alpha) const {
    if (alpha == 1.0) return;
    for_panels(
        x, [&](const Matrix& panel, Range cols) { copy(panel, x.rows, cols.size, panel, alpha); });
  }

  void unpack(const Panels& x, const Matrix& b) const {
    const Matrix real_b{b.data, b.row_stride, b.col_stride / parts_};
    for_panels(x, [&](const Matrix& panel, Range cols) {
      const Matrix to = from(real_b, 0, cols.begin);
      if (parts_ == 1 || b.col_stride == bytes_) return copy(panel, x.rows, cols.size, to, 1);
      // Only the packer transposes complex elements.
      kernels_.complex->pack_a(
          {{panel.data, bytes_, line_bytes_}, cols.size / 2, 2 * x.rows, to.data, b.col_stride});
    });
  }

  const Planner& planner_;
  const Kernels& kernels_;
  const Problem& p_;
  bool lower_;
  bool unit_diagonal_;
  bool solves_;
  int64_t bytes_;
  int64_t parts_;
  Tiling tiling_;
  int64_t line_bytes_;
  int64_t leaf_;   // The most rows of a triangle that is not halved,
  int64_t pitch_;  // and the bytes from one to the next, once it is packed.
  Team team_;
  int64_t task_cols_;
  int64_t task_bytes_;
};

template <class T>
bool has_normal_reciprocals(const Problem& p) {
  constexpr T least = 4 * std::numeric_limits<T>::min();
  const Matrix a = matrix_of(p.a, 0, size_of(p.output));
  for (int64_t i = 0; i < p.m; ++i) {
    const T* parts = reinterpret_cast<const T*>(from(a, i, i).data);
    const T size = std::abs(parts[0]) / 2 + (is_complex(p.output) ? std::abs(parts[1]) / 2 : 0);
    if (!std::isgreater(size, least) || !std::isless(size, 1 / least)) return false;
  }
  return true;
}

}  // namespace

void multiply_triangular(const Planner& planner, const Problem& problem, Structure of_a) {
  TriangularProduct(planner, problem, of_a, false).run();
}

void solve_triangular(const Planner& planner, const Problem& problem, Structure of_a) {
  TriangularProduct(planner, problem, of_a, true).run();
}

bool can_solve_triangular(const Problem& problem, Structure of_a) {
  const auto is_safe = [&]<class T>(T /*type*/) { return has_normal_reciprocals<T>(problem); };
  return of_a.unit_diagonal || problem.empty() || with_part_type(problem.output, is_safe);
}

}  // namespace tilemul::cpu
