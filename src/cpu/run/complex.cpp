// A complex product takes the nest by the 1m method, which expands B as it packs it. But where one
// side of C is short, packing would take longer than multiplying. The large operand is then read in
// place, as a real matrix, by whichever method suits that.
#include <algorithm>
#include <array>
#include <optional>

#include "core/real_form.hpp"
#include "cpu/plan/methods.hpp"
#include "cpu/run/sequence.hpp"

namespace tilemul::cpu {
namespace {

using std::int64_t;

// Expanding an element takes about as long as multiplying it by two to four rows.
constexpr int64_t short_side = 8;

// Below these, a second plan costs more than it saves. A batch goes a matrix at a time.
constexpr int64_t least_elements = 1 << 10;
constexpr int64_t least_batched_elements = 1 << 16;

constexpr int64_t most_expanded_bytes = 8 << 20;
constexpr int64_t most_sums_bytes = 1 << 20;

// Rows of real and imaginary parts by B's real parts, and the same by its imaginary ones.
template <class T>
void combine(T* by_real, const T* by_imaginary, int64_t count, bool conjugate_a) {
  const T sign = conjugate_a ? -1 : 1;
  for (int64_t i = 0; i < 2 * count; i += 2) {
    by_real[i] -= sign * by_imaginary[i + 1];
    by_real[i + 1] = sign * by_real[i + 1] + by_imaginary[i];
  }
}

// Of a k x n B, into rows.
Packing expansion(const Matrix& b, int64_t k, int64_t n, Conjugation conjugation, std::byte* to,
                  int64_t line_bytes) {
  return {{b.data, b.col_stride / 2, b.row_stride / 2},
          2 * n,
          2 * k,
          to,
          line_bytes,
          one_panel,
          0,
          0,
          nullptr,
          conjugation.of_b,
          conjugation.of_a};
}

bool is_tiny(const Problem& p) {
  return p.k != 0 && !p.epilogue.has_imaginary_scalars() && !p.epilogue.triangle &&
         is_tiny_complex(gemm_of(p, 0), size_of(p.output));
}

void run_tiny_batch(const Planner& planner, const Problem& p) {
  constexpr int64_t cycles_per_call = 100;
  const Kernels& kernels = planner.machine.kernels({part_type(p.output)});
  const int64_t cycles = cycles_per_call + p.m * p.k * vectors_for(kernels, 2 * p.n);
  const Team team = team_for(planner, p.batch * cycles);
  for_batch_tasks(planner, {0, p.batch}, cycles, team, [&](Range own) {
    for (int64_t i = own.begin; i < own.end(); ++i)
      run_tiny_complex(gemm_of(p, i), kernels, {p.a_format.conjugate, p.b_format.conjugate},
                       planner.batch_invariant);
  });
}

// B is the small operand.
class SkinnyProduct {
 public:
  static std::optional<SkinnyProduct> of(const Planner& planner, const Problem& call) {
    const Problem p = call.n < call.m ? call : call.transposed();
    const bool pays = p.n <= short_side &&
                      p.m * p.k >= (p.batch == 1 ? least_elements : least_batched_elements) &&
                      2 * p.k * p.n * size_of(p.output) <= most_expanded_bytes;
    if (!pays || planner.batch_invariant || p.epilogue.triangle ||
        (p.a.row_stride != 1 && p.a.col_stride != 1))
      return std::nullopt;
    return SkinnyProduct(planner, p);
  }

  int64_t own_bytes() const { return sums_offset_ + 2 * rows_ * p_.n * bytes_; }

  void operator()(Sequence& sequence) const {
    for (int64_t batch = 0; batch < (sequence.is_dry() ? 1 : p_.batch); ++batch) {
      if (!sequence.is_dry()) pack_b(batch, sequence.own());
      for (int64_t row = 0; row < p_.m; row += rows_) {
        const Problem block = block_of(p_, batch, row, 0, rows_, p_.n);
        sequence.multiply(real_product(block, sequence.own()));
        if (!sequence.is_dry()) finish(block, sequence.own() + sums_offset_);
      }
    }
  }

  Problem first_real_product() const {
    Problem real = real_product(block_of(p_, 0, 0, 0, rows_, p_.n), nullptr);
    canonicalise(real);
    return real;
  }

 private:
  SkinnyProduct(const Planner& planner, const Problem& p)
      : p_(p),
        kernels_(*planner.machine.kernels({part_type(p.output)}).complex),
        expands_(p.a.col_stride == 1),
        bytes_(size_of(p.output)),
        rows_(even_block(p.m, most_sums_bytes / (2 * p.n * bytes_), line_elements)),
        sums_offset_(whole_lines(2 * p.k * p.n * bytes_)) {}

  Problem real_product(const Problem& block, std::byte* memory) const {
    const RealForm form(block, expands_ ? ComplexMethod::expanded_b : ComplexMethod::parts_as_rows);
    return form.bare_product(form.a_in_place(), {memory, 0, form.n(), 1},
                             expands_ ? Operand{memory, sums_offset_, form.n(), 1}
                                      : Operand{memory, sums_offset_, 1, form.m()});
  }

  void pack_b(int64_t batch, std::byte* to) const {
    const Matrix b = matrix_of(p_.b, batch, bytes_);
    const Conjugation conjugation{p_.a_format.conjugate, p_.b_format.conjugate};
    if (expands_) return kernels_.pack_b(expansion(b, p_.k, p_.n, conjugation, to, p_.n * bytes_));
    Packing copy{{b.data, b.row_stride, b.col_stride / 2}, p_.k, 2 * p_.n, to, p_.n * bytes_};
    copy.conjugate = conjugation.of_b;
    kernels_.pack_a(copy);
  }

  void finish(const Problem& block, std::byte* sums) const {
    const int64_t column_bytes = block.m * bytes_;
    for (int64_t j = 0; !expands_ && j < block.n; ++j) {
      with_part_type(p_.output, [&]<class T>(T /*type*/) {
        T* by_real = reinterpret_cast<T*>(sums + 2 * j * column_bytes);
        combine(by_real, by_real + 2 * block.m, block.m, p_.a_format.conjugate);
      });
    }
    const bool by_rows = expands_ && block.n > 1;
    const Problem p = by_rows ? block : block.transposed();
    kernels_.finish({p.m,
                     2 * p.n,
                     {sums, by_rows ? p.n * bytes_ : 2 * column_bytes, bytes_ / 2},
                     matrix_of(with_parts_as_columns(p.c), 0, bytes_ / 2),
                     {p.epilogue.alpha, p.epilogue.beta}},
                    {p.epilogue.alpha_imag, p.epilogue.beta_imag});
  }

  Problem p_;
  const ComplexKernels& kernels_;
  bool expands_;
  int64_t bytes_;
  int64_t rows_;  // In a block.
  int64_t sums_offset_;
};

// The order of a sum's terms depends on which operand is expanded.
Problem with_b_to_expand(const Planner& planner, const Problem& p) {
  return planner.batch_invariant && p.swapped ? p.transposed() : p;
}

}  // namespace

void run_tiny_complex(const Gemm& x, const Kernels& kernels, Conjugation conjugation,
                      bool batch_invariant) {
  alignas(cache_line_bytes) std::array<std::byte, tiny_buffer_bytes> buffer;
  const int64_t part_bytes = kernels.sum_bytes;
  const int64_t line_bytes = whole_lines(2 * x.n * part_bytes);
  kernels.complex->pack_b(expansion(x.b, x.k, x.n, conjugation, buffer.data(), line_bytes));
  Gemm real{x.m,
            2 * x.n,
            2 * x.k,
            {x.a.data, x.a.row_stride, x.a.col_stride / 2},
            {buffer.data(), line_bytes, part_bytes},
            {x.c.data, x.c.row_stride, part_bytes},
            {x.scalars.alpha, x.scalars.beta}};
  if (real.a.col_stride != part_bytes) {
    const Matrix rows{&buffer[real.k * line_bytes], real.k * part_bytes, part_bytes};
    kernels.complex->pack_a({real.a, real.m, real.k, rows.data, rows.row_stride});
    real.a = rows;
  }
  run_tiny_tiles(real, kernels, chain_steps_for(real, part_bytes, batch_invariant));
}

void run_complex(const Planner& planner, const Problem& problem, const Workspace& workspace) {
  const Problem p = with_b_to_expand(planner, problem);
  if (is_tiny(p)) return run_tiny_batch(planner, p);
  if (const auto skinny = SkinnyProduct::of(planner, p))
    return Sequence::run(planner, skinny->own_bytes(), workspace, *skinny);
  plan_and_run(planner, with_complex_parts(p), workspace);
}

std::size_t workspace_for_complex(const Planner& planner, const Problem& problem) {
  const Problem p = with_b_to_expand(planner, problem);
  if (is_tiny(p)) return 0;
  if (const auto skinny = SkinnyProduct::of(planner, p))
    return Scratch::workspace_for(Sequence::scratch_bytes(planner, skinny->own_bytes(), *skinny));
  return workspace_for(planner, with_complex_parts(p));
}

Problem first_real_product(const Planner& planner, const Problem& problem) {
  const Problem p = with_b_to_expand(planner, problem);
  const auto skinny = is_tiny(p) ? std::nullopt : SkinnyProduct::of(planner, p);
  return skinny ? skinny->first_real_product() : with_complex_parts(p);
}

}  // namespace tilemul::cpu
