// The ways to multiply. Each says whether it applies, within the profile's limits, and how many
// cycles it takes on operands in cache; the cheapest wins. On random small products on Zen 5 that
// is within 1 % of the fastest on average.
//
// All is inline, since a tiny product is planned in a few nanoseconds.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "core/arithmetic.hpp"
#include "cpu/gemm.hpp"
#include "cpu/plan/plan.hpp"

namespace tilemul::cpu {

// A tiny product has this much of the stack, for a transposed B and for sums.
inline constexpr std::int64_t tiny_buffer_bytes = 16 << 10;

// Whether tiles are over before any method could be weighed, if B's rows are contiguous. K is then
// one chain by `chain_steps_for`, whatever A's strides. `bytes` is the size of an element.
[[gnu::always_inline]] inline bool is_surely_tiny(std::int64_t m, std::int64_t n, std::int64_t k,
                                                  std::int64_t bytes, const bool& batch_invariant) {
  const auto sides = static_cast<std::uint64_t>((m - 1) | (n - 1) | (k - 1));
  if (sides < 8) [[likely]]
    return true;
  if (sides < 16)
    return k < 2 * shortest_chain_steps || (!batch_invariant && m > 1 && (bytes == 4 || n > 4));
  return sides < 128 && m > 1 && (k <= 8 || (!batch_invariant && n > 8 && sides < 64));
}

// Whether a complex product is one block, whose expanded B, and A if its rows are not contiguous,
// fit on the stack.
[[gnu::always_inline]] inline bool is_tiny_complex(const Gemm& x, std::int64_t bytes) {
  if (static_cast<std::uint64_t>((x.m - 1) | (x.n - 1) | (x.k - 1)) >= 64 ||
      x.c.col_stride != bytes)
    return false;
  const std::int64_t of_a = x.a.col_stride == bytes ? 0 : x.m * bytes;
  return x.k * (2 * whole_lines(x.n * bytes) + of_a) <= tiny_buffer_bytes;
}

// Weighs the methods for one orientation of a product. It reads the strides, but no address.
class Methods {
 public:
  using int64_t = std::int64_t;

  Methods(const Gemm& gemm, DType output, const Kernels& kernels, const Machine& machine)
      : gemm_(gemm),
        output_(output),
        kernels_(kernels),
        machine_(machine),
        profile_(*machine.profile),
        costs_(profile_.costs),
        m_(gemm.m),
        n_(gemm.n),
        k_(gemm.k),
        bytes_(kernels.input_bytes) {}

  // With `batch_invariant` only tiles apply, since they alone sum in the order of K. A quantised A
  // has one kernel, whose order is the same for any number of rows.
  Choice cheapest(bool batch_invariant) {
    bound_sides();
    if (quantizes_a(kernels_)) return {int8_dot_cycles(), Method::dot, true};
    if (batch_invariant) return tile(true);
    const Choice skinny =
        least<&Methods::short_axpy, &Methods::axpy, &Methods::dot, &Methods::short_dot>(0);
    // Tiles do not apply where they would spend the product waiting for B, which no cost counts.
    const bool waits =
        is_axpy(skinny.method) || is_quantized() || (m_ == 1 && k_ >= kernels_.lanes);
    return skinny.applies() && waits ? skinny : cheaper(tile(false), skinny);
  }

  // For a triangle of C, which tiles alone can skip, and for the parts of complex operands. Those
  // are packed in pairs, unless A's rows are contiguous.
  Choice tiles_only(bool complex_parts) {
    bound_sides();
    const bool packs = complex_parts || source_of_b(false) != Method::resident;
    Choice choice = tile_from(packs ? Method::packed : Method::resident);
    if (complex_parts && !has_rows(gemm_.a)) choice.pack_a = true;
    return choice;
  }

  // Among those that need no blocks and no second thread. For f32 or f64, and a C with contiguous
  // rows.
  Choice cheapest_tiny(bool batch_invariant) const {
    if (has_rows(gemm_.b) && is_surely_tiny(m_, n_, k_, bytes_, batch_invariant))
      return {tile_cycles(k_), Method::resident};
    const auto sides = static_cast<std::uint64_t>((m_ - 1) | (n_ - 1) | (k_ - 1));
    if (sides >= tiny_buffer_bytes / sizeof(double)) return {};
    if (!batch_invariant && is_few_dots()) return few_dots();
    if (((m_ + n_) * k_ + m_ * n_) * bytes_ >= profile_.least_shared_cycles * l2_bytes_per_cycle)
      return {};
    if (batch_invariant) return tiny_tile();
    return least<&Methods::short_axpy, &Methods::tiny_axpy, &Methods::tiny_tile, &Methods::tiny_dot,
                 &Methods::tiny_short_dot>(
        has_rows(gemm_.b) ? profile_.negligible_cycles : profile_.negligible_cycles_with_packing);
  }

  // Whether C' = B' A' could beat that choice: not if it already reads a matrix once for a vector,
  // nor if all rows are contiguous and fill a narrow tile.
  bool is_worth_transposing(const Choice& choice) const {
    if (is_quantized() || (m_ == 1 && is_skinny(choice.method))) return false;
    return !has_rows(gemm_.a) || !has_rows(gemm_.b) || gemm_.c.col_stride != size_of(output_) ||
           n_ < 2 * kernels_.lanes;
  }

 private:
  // Longer sides choose as this one does, and no cost can overflow.
  static constexpr int64_t longest_side = 1 << 19;

  void bound_sides() {
    m_ = std::min(m_, longest_side);
    n_ = std::min(n_, longest_side);
    k_ = std::min(k_, longest_side);
  }

  // A tie goes to the earlier method.
  static Choice cheaper(Choice x, Choice y) {
    if (y.cycles < x.cycles) return y;
    return x;
  }

  // Stops at the first that takes fewer than `enough` cycles.
  template <auto... method>
  Choice least(int64_t enough) const {
    Choice best;
    static_cast<void>((((best = cheaper(best, (this->*method)())).cycles >= enough) && ...));
    return best;
  }

  // The axpy kernel adds scaled rows of B to sums in L1. It reads a distant B faster than tiles do,
  // but loads and stores its sums more often, so it takes more rows the further away B is.
  Choice axpy() const {
    const int64_t most_rows = b_exceeds_l2(profile_.four_axpy_rows_l2s) ? max_axpy_rows
                              : is_crowded()                            ? profile_.crowded_axpy_rows
                              : k_ * n_ * bytes_ * profile_.two_axpy_rows_per_l2 > machine_.l2_bytes
                                  ? 2
                                  : 1;
    if (!has_rows(gemm_.b) || m_ > std::min<int64_t>(most_rows, kernels_.axpy.rows) ||
        n_ < m_ * m_ * kernels_.lanes || (k_ < profile_.least_axpy_k && !widens()) ||
        (is_one_wide_tile() && (b_is_dense() || !b_exceeds_half_l2(n_))))
      return {};
    return {axpy_cycles(), Method::axpy, widens()};
  }

  // For a B whose rows are one vector. A narrower B is better transposed, for the dot kernel.
  Choice short_axpy() const {
    if (!has_rows(gemm_.b) || k_ < profile_.least_axpy_k || m_ > kernels_.short_axpy.rows)
      return {};
    const int least_cols = m_ == 1 || kernels_.lanes == 4 ? 4 : 5;
    if (n_ < least_cols || n_ > kernels_.lanes || b_is_in_memory()) return {};
    return {axpy_cycles(), Method::short_axpy};
  }

  Choice dot() const {
    const int most_rows = is_quantized()               ? profile_.quantized_dot_rows
                          : !b_is_in_memory()          ? profile_.dot_rows
                          : has_narrow_tiles(kernels_) ? profile_.narrow_dot_rows_from_memory
                                                       : profile_.dot_rows_from_memory;
    if (m_ > most_rows || !(has_columns(gemm_.b) || is_quantized())) return {};
    // Packing also aligns A's rows, which repays itself where they are read this often.
    constexpr int aligning_cols = 64;
    const bool pack_a = widens() || !has_rows(gemm_.a) || (m_ > 1 && n_ >= aligning_cols);
    int64_t cycles = dot_cycles(m_, n_);
    if (m_ > lower_tile_rows) cycles += whole(cycles * costs_.tall_dot_share);
    return {cycles + (pack_a ? copy_cycles(m_, k_, gemm_.a, bytes_) : 0), Method::dot, pack_a};
  }

  Choice short_dot() const {
    const int most_rows = b_exceeds_l2(profile_.distant_short_dot_l2s)
                              ? profile_.distant_short_dot_rows
                              : profile_.short_dot_rows;
    if (m_ > most_rows || b_is_in_memory()) return {};
    return short_dot_of(gemm_.a, gemm_.b, m_, n_);
  }

  Choice tile(bool batch_invariant) const { return tile_from(source_of_b(batch_invariant)); }

  Choice tile_from(Method method) const {
    const TileKernels& tiles = method == Method::packed ? kernels_.packed : kernels_.in_place;
    const bool pack_a = must_pack_a(tiles);
    const int64_t steps = k_ >> __builtin_ctz(tiles.depth);
    int64_t cycles = tiles.amx != nullptr ? amx_cycles(steps) : tile_cycles(steps);
    if (pack_a) cycles += copy_cycles(m_, k_, gemm_.a, bytes_);
    // Columns of A that outnumber the ways of their L1 set are fetched anew by each strip.
    if (!pack_a && k_ > profile_.l1_ways && gemm_.a.col_stride % l1_way_bytes == 0)
      cycles += m_ * k_ / costs_.refetches_per_cycle;
    if (method == Method::packed) cycles += copy_cycles(k_, n_, gemm_.b, bytes_);
    const int64_t c_bytes = size_of(output_);
    if (gemm_.c.col_stride != c_bytes || output_ != kernels_.sum_type) {
      // However few its rows, a transposed C is stored in whole squares.
      const bool transposes =
          m_ > 1 && gemm_.c.row_stride == c_bytes && gemm_.c.col_stride != c_bytes;
      cycles += copy_cycles(transposes ? std::max<int64_t>(m_, kernels_.lanes) : m_, n_, gemm_.c,
                            c_bytes);
    }
    return {cycles, method, pack_a, false, tiling_for(method, tiles)};
  }

  // Where tiles read B. All three ways sum in one order, if their words are single elements.
  Method source_of_b(bool batch_invariant) const {
    const int64_t elements = k_ * n_;
    if (kernels_.in_place.vectors == 0 || !has_rows(gemm_.b) ||
        (batch_invariant && kernels_.packed.depth > 1) || (widens() && m_ > most_widening_rows()))
      return Method::packed;
    if (elements <= profile_.l1_elements && (m_ <= profile_.resident_rows || n_ <= kernels_.lanes))
      return Method::resident;
    if (has_narrow_tiles(kernels_) && elements > 4 * profile_.l1_elements &&
        m_ > (is_crowded() ? profile_.crowded_tile_rows : profile_.narrow_tile_rows))
      return Method::packed;
    const int64_t spanned_cols = std::abs(gemm_.b.row_stride) >> __builtin_ctzll(bytes_);
    if (!b_exceeds_half_l2(std::clamp(spanned_cols, n_, longest_side)))
      return m_ <= most_resident_rows() ? Method::resident : Method::packed;
    // One tile reads a dense B from end to end, which the processor prefetches by itself.
    if (is_one_wide_tile() && b_is_dense()) return Method::resident;
    if (m_ > profile_.streamed_rows) return Method::packed;
    // An A of several strips that is as large as B needs the deep blocks and the prefetching more.
    // A narrow, dense B then lies as if it were packed.
    if (m_ >= 2 * max_tile_rows && m_ >= n_)
      return b_is_dense() ? Method::resident : Method::packed;
    return Method::streamed;
  }

  int most_widening_rows() const {
    if (kernels_.packed.amx != nullptr) return profile_.widening_rows_beside_amx;
    return kernels_.packed.depth > 1 ? profile_.widening_rows_beside_pairs : profile_.widening_rows;
  }

  int most_resident_rows() const {
    if (k_ * n_ > 2 * profile_.l1_elements && gemm_.b.row_stride % l1_way_bytes == 0)
      return profile_.resident_rows_on_one_set;
    const bool aligned = (gemm_.b.row_stride & (kernels_.lanes * bytes_ - 1)) == 0;
    return aligned ? profile_.resident_rows_on_whole_lines : profile_.resident_rows;
  }

  Tiling tiling_for(Method method, const TileKernels& tiles) const {
    if (method != Method::packed && is_one_flat_tile(kernels_, m_, n_))
      return tiling_of(kernels_, tiles, flat_tile_vectors);
    const Tiling widest = widest_tiling(kernels_, tiles, n_);
    if (widest.nr < n_ && (widest.nr & (kernels_.n_grain - 1)) != 0)
      return tiling_of(kernels_, tiles, tiles.vectors);
    // Where each of a few strips reads B from beyond L1, a taller tile pays if it saves a strip.
    const bool rereads =
        method == Method::streamed || (method == Method::resident && m_ <= 3 * max_tile_rows &&
                                       k_ * n_ > 2 * profile_.l1_elements);
    if (!rereads || widest.vectors <= 2 || n_ <= 4 * int64_t{widest.nr}) return widest;
    const Tiling taller = tiling_of(kernels_, tiles, widest.vectors - 1);
    return ceil_div(m_, taller.mr) < ceil_div(m_, widest.mr) ? taller : widest;
  }

  bool must_pack_a(const TileKernels& tiles) const {
    if (!tiles.a_is_words) return true;
    constexpr int amx_steps_in_l1 = 256;
    if (tiles.amx != nullptr && n_ > profile_.amx_a_cols && k_ > amx_steps_in_l1 * tiles.depth)
      return true;
    if (tiles.depth > 1) return !has_rows(gemm_.a) || gemm_.k % terms_at_once(tiles) != 0;
    // A strip of a strided A reads a cache line for each step, of which this many stay in L1.
    constexpr int64_t few_lines = 64;
    return std::abs(gemm_.a.col_stride) > line_elements / 2 * bytes_ && m_ > 2 && k_ > few_lines &&
           (m_ * k_ * bytes_ > machine_.l2_bytes / 2 || n_ > profile_.strided_a_cols);
  }

  // The same kernels for a tiny product, which may transpose B on the stack but never packs A.

  Choice tiny_axpy() const {
    if (m_ > 1 || n_ < profile_.tiny_short_side || k_ < profile_.least_axpy_k ||
        !has_rows(gemm_.b) || is_one_wide_tile())
      return {};
    // A later chain needs as much of the buffer as the sums do.
    if (k_ > chain_steps && 2 * whole_lines(n_ * bytes_) > tiny_buffer_bytes) return {};
    return {axpy_cycles(), Method::axpy};
  }

  Choice tiny_tile() const {
    // A narrow B leaves lanes idle, which the columns of a strided A would fill in C' = B' A'.
    const int64_t idle_lanes = m_ * k_ * (kernels_.lanes - n_);
    if (!has_rows(gemm_.a) &&
        idle_lanes >
            (profile_.transposing_cost + m_ * profile_.transposing_cost_per_row) * kernels_.lanes)
      return {};
    if (has_rows(gemm_.b)) return if_brief({tile_cycles(k_), Method::resident});
    if (k_ * whole_lines(n_ * bytes_) > tiny_buffer_bytes) return {};
    return if_brief({tile_cycles(k_) + transpose_cycles(k_, n_), Method::packed});
  }

  // A shorter K does not repay adding up the lanes of more than a few sums.
  bool is_few_dots() const {
    return has_rows(gemm_.a) && has_columns(gemm_.b) && k_ >= kernels_.lanes &&
           (k_ >= 8 || m_ * n_ <= 8) && m_ * n_ <= profile_.tiny_few_dots;
  }

  // The kernel takes `dot_cols` columns at a time, so fewer are better made its rows.
  Choice few_dots() const {
    const bool transposes =
        n_ < dot_cols && m_ > (has_narrow_tiles(kernels_) ? n_ : lower_tile_rows);
    return {dot_cycles(m_, n_), Method::dot, false, transposes};
  }

  Choice tiny_dot() const {
    const int64_t room = room_beside_dots();
    if (room < 0 || !has_rows(gemm_.a)) return {};
    int64_t copy = 0;
    if (!has_columns(gemm_.b)) {
      if (!has_rows(gemm_.b) || n_ > 2 * dot_cols || n_ * whole_lines(k_ * bytes_) > room)
        return {};
      // Two or three interleaved columns are separated in whole vectors.
      copy =
          n_ <= 3 && b_is_dense() ? costs_.copy_call + vectors(k_) * n_ : transpose_cycles(n_, k_);
    }
    const Choice plain{copy + dot_cycles(m_, n_), Method::dot};
    if (n_ >= m_ || n_ % dot_cols == 0) return if_brief(plain);
    const int64_t stores = whole(m_ * n_ * costs_.strided_store);
    return if_brief(cheaper(plain, {copy + dot_cycles(n_, m_) + stores, Method::dot, false, true}));
  }

  Choice tiny_short_dot() const {
    if (room_beside_dots() < 0) return {};
    Choice plain;
    Choice other;
    if (m_ <= profile_.tiny_short_side) plain = short_dot_of(gemm_.a, gemm_.b, m_, n_);
    if (n_ <= profile_.tiny_short_side)
      other = short_dot_of(transposed(gemm_.b), transposed(gemm_.a), n_, m_);
    other.transposed = true;
    return if_brief(cheaper(plain, other));
  }

  // What the sums leave of the buffer, since dot kernels cannot apply alpha and beta. Negative if
  // those kernels do not apply: K is too short, or tiles would have full rows.
  int64_t room_beside_dots() const {
    if (k_ < profile_.least_tiny_dot_k || (has_rows(gemm_.b) && n_ > profile_.tiny_short_side))
      return -1;
    return tiny_buffer_bytes - (is_unscaled(gemm_.scalars) ? 0 : m_ * n_ * bytes_);
  }

  Choice if_brief(Choice choice) const {
    if (choice.cycles < profile_.least_shared_cycles) return choice;
    return {};
  }

  // The kernels' cycles.

  static constexpr int64_t dot_cols = 4;

  int64_t tile_cycles(int64_t steps) const {
    const int64_t products = m_ * vectors(n_);
    const int64_t tiles = ((m_ + 7) >> 3) * ((vectors(n_) + 3) >> 2);
    const Fixed step = std::max(products * costs_.multiply_add, tiles * costs_.least_tile_step);
    const int64_t cycles = whole(steps * step) + products + tiles * costs_.tile;
    if (vectors(n_) > 1) return cycles;
    const Fixed broadcast = has_narrow_tiles(kernels_) ? costs_.narrow_broadcast : costs_.broadcast;
    return cycles + whole(steps * m_ * broadcast);
  }

  int64_t amx_cycles(int64_t steps) const {
    const int64_t tile = ((steps + 15) >> 4) * costs_.amx_instruction + costs_.amx_tile;
    return ((m_ + 15) >> 4) * ((n_ + 15) >> 4) * tile + costs_.amx_call;
  }

  int64_t axpy_cycles() const { return whole(k_ * vectors(n_) * (m_ + 1) * costs_.axpy_vector); }

  int64_t dot_cycles(int64_t m, int64_t n) const {
    const Fixed step =
        std::max(m * costs_.dot_step, m * costs_.dot_row_load + costs_.dot_column_loads);
    // Only wide vectors have a kernel for the last two columns.
    const int64_t columns = has_narrow_tiles(kernels_) ? (n + 3) & -4 : (n + 1) & -2;
    const int64_t tile = whole(vectors(k_) * step) + m * costs_.dot_sum_lanes;
    return (columns * tile >> 2) + costs_.dot_call;
  }

  int64_t int8_dot_cycles() const {
    const int64_t groups = ceil_div(vectors(k_) * n_, activation_group);
    return groups * (m_ * costs_.int8_dot_row + costs_.int8_dot_decode) + costs_.dot_call;
  }

  // This kernel packs A itself, from rows or columns. A lone row's row stride is arbitrary.
  Choice short_dot_of(const Matrix& a, const Matrix& b, int64_t m, int64_t n) const {
    if (kernels_.short_dot.rows == 0 || !has_columns(b) ||
        !(has_rows(a) || (m > 1 && has_columns(a))))
      return {};
    const int64_t steps = vectors(k_ * short_dot_rows_per_vector);
    const int64_t of_a = (m + 3) >> 2;
    const Fixed step =
        std::max(of_a * costs_.short_dot_step + costs_.short_dot_loop, costs_.least_short_dot_step);
    const int64_t tile =
        whole(steps * step) + of_a * costs_.short_dot_store + costs_.short_dot_tile;
    return {((n + 3) >> 2) * tile + steps * of_a * costs_.short_dot_pack + costs_.short_dot_call,
            Method::short_dot};
  }

  // To turn `rows` x `cols` elements that lie by columns into rows of vectors, or back.
  int64_t transpose_cycles(int64_t rows, int64_t cols) const {
    const int64_t columns = vectors(cols) * kernels_.lanes;
    if (4 * rows <= kernels_.lanes) return costs_.thin_transpose_call + columns;
    return costs_.transpose_call + whole(vectors(rows) * columns * costs_.transpose_vector);
  }

  // The same for any strides, and with the wait for what is not in L2.
  int64_t copy_cycles(int64_t rows, int64_t cols, const Matrix& x, int64_t element_bytes) const {
    const int64_t all = rows * vectors(cols);
    const int64_t wait = rows * cols * bytes_ > machine_.l2_bytes / 2 ? all * costs_.l2_miss : 0;
    if (x.col_stride == element_bytes) return costs_.copy_call + all * costs_.copy_vector + wait;
    if (x.row_stride != element_bytes || rows == 1)
      return costs_.copy_call + rows * cols * costs_.copy_element;
    return whole(transpose_cycles(rows, cols) * costs_.strided_transpose_factor) + wait;
  }

  int64_t vectors(int64_t elements) const { return vectors_for(kernels_, elements); }
  bool has_rows(const Matrix& x) const { return x.col_stride == bytes_; }
  bool has_columns(const Matrix& x) const { return x.row_stride == bytes_; }
  bool widens() const { return !kernels_.in_place.a_is_words; }
  bool is_quantized() const { return kernels_.k_grain > 1; }
  bool is_crowded() const { return crowds_tiles(kernels_, gemm_.b.row_stride); }
  bool b_is_dense() const { return gemm_.b.row_stride == n_ * bytes_; }
  bool b_exceeds_half_l2(int64_t cols) const { return k_ * cols * bytes_ > machine_.l2_bytes / 2; }
  bool b_exceeds_l2(int times) const { return k_ * n_ * bytes_ > machine_.l2_bytes * times; }
  bool b_is_in_memory() const { return b_exceeds_l2(profile_.l2s_in_last_cache); }

  // Such a tile reads B in order and keeps its sums in registers, so it suits even one row.
  bool is_one_wide_tile() const {
    return m_ <= flat_tile_rows && !widens() &&
           (is_one_flat_tile(kernels_, m_, n_) ||
            (!has_narrow_tiles(kernels_) && vectors(n_) == max_tile_vectors));
  }

  const Gemm& gemm_;
  DType output_;
  const Kernels& kernels_;
  const Machine& machine_;
  const Profile& profile_;
  const Costs& costs_;
  int64_t m_;
  int64_t n_;
  int64_t k_;
  int64_t bytes_;  // In an element of A.
};

}  // namespace tilemul::cpu
