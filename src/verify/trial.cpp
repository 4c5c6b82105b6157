#include "verify/trial.hpp"

#include <algorithm>
#include <cstring>

#include "core/arithmetic.hpp"
#include "core/elements.hpp"
#include "core/text.hpp"
#include "verify/accuracy.hpp"

namespace tilemul::verify {
namespace {

using std::int64_t;

constexpr int64_t guard_bytes = 256;
constexpr int nan_byte = 0xff;  // All ones is a NaN in every floating-point type.

std::string describe(const char* name, const Storage& s) {
  const std::string traits = concat(
      s.padding != 0 ? concat(",pad", s.padding) : "",
      s.offset != 0 ? concat(",offset", s.offset) : "", s.step != 1 ? concat(",step", s.step) : "",
      s.reversed ? ",reversed" : "", s.broadcast ? ",broadcast" : "", s.shared ? ",shared" : "");
  return traits.empty() ? "" : concat(" ", name, ":", traits.substr(1));
}

GuardedMatrix make_matrix(const Case& test, DType dtype, int64_t rows, int64_t cols,
                          const Storage& storage, bool filled, int which) {
  GuardedMatrix matrix(dtype, test.batch, rows, cols, storage);
  if (filled) fill_random(matrix.view(), test.seed * 3 + which, test.values);
  return matrix;
}

}  // namespace

std::string describe(const Case& t) {
  const Options& o = t.options;
  return concat(
      to_string(t.input), t.f32_output ? "->f32 " : " ", t.a.transposed ? "T" : "N",
      t.b.transposed ? "T " : "N ", t.m, "x", t.n, "x", t.k,
      t.batch != 1 ? concat(" batch=", t.batch) : "", describe("a", t.a), describe("b", t.b),
      t.c.transposed ? " c:transposed" : "", describe("c", t.c),
      o.alpha != 1 ? concat(" alpha=", o.alpha) : "", o.beta != 0 ? concat(" beta=", o.beta) : "",
      o.precision != Precision::full ? concat(" ", to_string(o.precision)) : "",
      o.batch_invariant ? " batch_invariant" : "",
      o.kernel != Kernel::automatic ? concat(" ", to_string(o.kernel)) : "",
      o.tile ? concat(" tile=", o.tile->m, ",", o.tile->n, ",", o.tile->k, ",", o.tile->warps) : "",
      t.values == Values::small_integers ? " integers" : "");
}

GuardedMatrix::GuardedMatrix(DType dtype, int64_t batch, int64_t rows, int64_t cols,
                             const Storage& storage) {
  if (storage.transposed) std::swap(rows, cols);
  if (storage.shared) batch = 1;
  const int64_t line = cols * storage.step + storage.padding;
  const int64_t row_stride = storage.broadcast ? 0 : line;
  const int64_t batch_stride = storage.broadcast ? line : rows * line;
  const int64_t bytes = (storage.offset + batch * batch_stride) * size_of(dtype);
  lines_.resize(ceil_div(bytes + 2 * guard_bytes, sizeof(Line)));
  std::memset(lines_.data(), nan_byte, this->bytes());

  int64_t first = storage.offset;
  const int sign = storage.reversed ? -1 : 1;
  if (storage.reversed && batch * rows * cols != 0) {
    first += (batch - 1) * batch_stride + (rows - 1) * row_stride + (cols - 1) * storage.step;
  }
  view_ = {.dtype = dtype,
           .data = lines_.data(),
           .byte_offset = guard_bytes + first * size_of(dtype),
           .rows = rows,
           .cols = cols,
           .row_stride = sign * row_stride,
           .col_stride = int64_t{sign} * storage.step,
           .batch = batch,
           .batch_stride = sign * batch_stride};
  if (storage.transposed) view_ = view_.transposed();
}

GuardedMatrix::GuardedMatrix(const GuardedMatrix& other)
    : lines_(other.lines_), view_(other.view_) {
  view_.data = lines_.data();
}

Trial::Trial(const Case& test)
    : test_(test),
      a_(make_matrix(test, test.input, test.m, test.k, test.a, test.options.alpha != 0, 0)),
      b_(make_matrix(test, test.input, test.k, test.n, test.b, test.options.alpha != 0, 1)),
      c_(make_matrix(test, test.f32_output ? DType::f32 : test.input, test.m, test.n, test.c,
                     test.options.beta != 0, 2)),
      c_before_(c_) {}

std::string Trial::judge() const {
  const Options& options = test_.options;
  const Accuracy accuracy = measure_accuracy({a_.view(), b_.view(), c_.view(), c_before_.view(),
                                              options.alpha, options.beta, options.precision});
  if (!accuracy.passed()) return accuracy.failure;
  // A 16-bit output rounds integers above 256; the bound above already holds it to that rounding.
  const bool exact = test_.values == Values::small_integers && size_of(c_.view().dtype) >= 4;
  if (exact && accuracy.largest_error != 0) {
    return concat("a sum of small integers is off by ", accuracy.largest_error);
  }
  const GuardedMatrix expected = c_before_;
  copy_elements(c_.view(), expected.view());
  if (std::memcmp(expected.view().data, c_.view().data, c_.bytes()) != 0) {
    return "a byte outside c's elements was written";
  }
  return "";
}

}  // namespace tilemul::verify
