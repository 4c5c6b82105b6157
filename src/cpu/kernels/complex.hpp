// What the 1m method of core/real_form.hpp needs beside the real tiles: packing, and complex alpha
// and beta. Sizes and strides are those of real matrices, and no byte beyond a line is written.
//
// A: a line for each row.      B: two lines for each complex k, z and then i z.
//   | r0 i0 r1 i1 |              |  r0 i0  r1 i1 |
//                                | -i0 r0 -i1 r1 |
#pragma once

#include "cpu/kernels/finish.hpp"
#include "cpu/kernels/pairs.hpp"

namespace tilemul::cpu {

template <class S, bool expands>
class ComplexPacker {
 public:
  static void run(const Packing& arguments) {
    const ComplexPacker packer(arguments);
    if (packer.place_stride_ == part_bytes) return packer.copy();
    if (packer.line_stride_ == 2 * part_bytes) return packer.transpose();
    packer.gather();
  }

 private:
  using Z = Pairs<S>;
  using Vector = typename S::Vector;
  static constexpr int64_t part_bytes = sizeof(typename S::Sum);
  static constexpr int pairs = S::lanes / 2;

  TILEMUL_INLINE explicit ComplexPacker(const Packing& p)
      : p_(p),
        lines_(expands ? p.k / 2 : p.rows),
        places_(expands ? p.rows : p.k),
        line_stride_(expands ? 2 * p.from.col_stride : p.from.row_stride),
        place_stride_(expands ? p.from.row_stride : p.from.col_stride),
        conjugate_(Z::conjugating(p.conjugate)),
        turn_(p.conjugate_a ? Z::of_imaginary() : Z::of_real()) {}

  TILEMUL_INLINE const std::byte* source(int64_t line, int64_t place) const {
    return p_.from.data + line * line_stride_ + place * place_stride_;
  }

  TILEMUL_INLINE void store(std::byte* first_line, int64_t line, Vector z, int count) const {
    std::byte* to = first_line + line * (expands ? 2 : 1) * p_.line_stride;
    z = Z::negated(z, conjugate_);
    S::store(to, z, count);
    if (expands) S::store(to + p_.line_stride, Z::negated(Z::swapped(z), turn_), count);
  }

  // Calls `body(to, place, count)` for each vector of the first line.
  template <class Body>
  TILEMUL_INLINE void for_vectors(const Body& body) const {
    std::byte* panel = p_.to;
    for (int64_t place = 0, inside = 0; place < places_; place += S::lanes, inside += S::lanes) {
      if (inside == p_.panel_words) {
        inside = 0;
        panel += p_.panel_stride;
      }
      if (places_ - place >= S::lanes) {
        body(panel + inside * part_bytes, place, S::lanes);
      } else {
        body(panel + inside * part_bytes, place, static_cast<int>(places_ - place));
      }
    }
  }

  // Several lines at a time are as many streams from memory.
  TILEMUL_INLINE void copy() const {
    constexpr int streams = 8;
    for (int64_t first = 0; first < lines_; first += streams) {
      const int64_t end = first + S::fit(lines_ - first, streams);
      for_vectors([&](std::byte * to, int64_t place, int count) __attribute__((always_inline)) {
        for (int64_t line = first; line < end; ++line)
          store(to, line, S::load(source(line, place), count), count);
      });
    }
  }

  TILEMUL_INLINE void transpose() const {
    for_vectors([&](std::byte * to, int64_t place, int count) __attribute__((always_inline)) {
      int64_t line = 0;
      for (; line + pairs <= lines_; line += pairs) transpose_square(to, line, place, pairs, count);
      if (line < lines_) transpose_square(to, line, place, static_cast<int>(lines_ - line), count);
    });
  }

  TILEMUL_INLINE void transpose_square(std::byte* to, int64_t line, int64_t place, int height,
                                       int count) const {
    Vector square[pairs];
    TILEMUL_UNROLL for (int i = 0; i < pairs; ++i) {
      square[i] =
          2 * i < count ? S::load(source(line, place + int64_t{2} * i), 2 * height) : Vector{};
    }
    S::template transpose<2>(square);
    TILEMUL_UNROLL for (int i = 0; i < pairs; ++i) {
      if (i < height) store(to, line + i, square[i], count);
    }
  }

  TILEMUL_INLINE void gather() const {
    for_vectors([&](std::byte * to, int64_t place, int count) __attribute__((always_inline)) {
      for (int64_t line = 0; line < lines_; ++line) {
        typename S::Sum parts[S::lanes] = {};
        for (int i = 0; i < count; i += 2)
          __builtin_memcpy(&parts[i], source(line, place + i), 2 * part_bytes);
        store(to, line, S::load(reinterpret_cast<const std::byte*>(parts)), count);
      }
    });
  }

  Packing p_;
  int64_t lines_;
  int64_t places_;
  int64_t line_stride_;
  int64_t place_stride_;
  typename Z::Signs conjugate_;
  typename Z::Signs turn_;  // With a conjugated A, the second line is -i z.
};

// A part of alpha or beta that is 0 takes no part, so a real one keeps an infinity to its own part.
template <class S>
class ComplexFinisher {
 public:
  static void run(const Finishing& arguments, const Scalars& imaginary) {
    const Finishing f = arguments;
    const Scalars imag = imaginary;
    const bool by_rows = f.c.col_stride == sizeof(Sum);
    for (int64_t i = 0; i < f.m; ++i) {
      int64_t j = 0;
      for (; by_rows && j + S::lanes <= f.n; j += S::lanes) finish(f, imag, i, j, S::lanes);
      for (; j < f.n; j += 2) finish(f, imag, i, j, 2);
    }
  }

 private:
  using Sum = typename S::Sum;
  using Vector = typename S::Vector;

  TILEMUL_INLINE static Vector add_multiple(Vector sum, double factor, Vector z) {
    return factor == 0 ? sum : S::multiply_add(S::broadcast(static_cast<Sum>(factor)), z, sum);
  }

  TILEMUL_INLINE static void finish(const Finishing& f, const Scalars& imag, int64_t i, int64_t j,
                                    int count) {
    std::byte* c = f.c.data + i * f.c.row_stride + j * f.c.col_stride;
    const Vector sums = S::pad(add_slices<S>(f, i, j, count), count);
    Vector z = sums * S::broadcast(static_cast<Sum>(f.scalars.alpha));
    z = add_multiple(z, imag.alpha, Pairs<S>::times_i(sums));
    if (f.scalars.beta != 0 || imag.beta != 0) {
      const Vector old = S::load_factor(c, count);
      z = add_multiple(add_multiple(z, f.scalars.beta, old), imag.beta, Pairs<S>::times_i(old));
    }
    S::store(c, z, count);
  }
};

}  // namespace tilemul::cpu
