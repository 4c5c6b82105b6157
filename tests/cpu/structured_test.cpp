// BLAS's symmetric and triangular products, at sizes that Netlib's testers do not reach.
#include "cpu/structured/structured.hpp"

#include <complex>

#include "blas/plain_loop.hpp"
#include "cpu/support.hpp"

namespace tilemul::cpu {
namespace {

using blas::Form;

// Random elements with contiguous rows or columns. All else is NaN.
template <class T>
struct Sample {
  Sample(int64_t rows, int64_t cols, Triangle wanted, RandomCases& random) {
    const int64_t leading = std::max(rows, cols) + random.below(3);
    const bool by_rows = random.below(2) == 0;
    memory.assign(leading * (by_rows ? rows : cols) + 16, T{NAN});
    matrix = {memory.data(), rows, cols, by_rows ? leading : 1, by_rows ? 1 : leading};
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = wanted.begin(i, cols); j < wanted.end(i, cols); ++j)
        *matrix.at(i, j) = draw(random);
    }
  }

  static T draw(RandomCases& random) {
    const auto part = [&] {
      return static_cast<blas::PartOf<T>>(random.below(2001) - 1000) / 1000;
    };
    if constexpr (blas::is_complex_type<T>) return {part(), part()};
    return part();
  }

  blas::Matrix<const T> input(bool conjugate) const {
    return {matrix.data,       matrix.rows,       matrix.cols,
            matrix.row_stride, matrix.col_stride, conjugate && blas::is_complex_type<T>};
  }

  std::vector<T> memory;
  blas::Matrix<T> matrix{};
};

template <class T>
void expect_like_a_plain_loop(const Machine& machine, Form form, RandomCases& random) {
  const bool updates = form <= Form::rank_2k;
  const bool in_place = form >= Form::triangular_a;
  const int64_t m = 1 + random.below(random.below(4) == 0 ? (updates ? 150 : 600) : 70);
  const int64_t other = random.below(4) == 0 ? 1 : 1 + random.below(m > 150 ? 12 : 80);
  const int64_t n = updates ? m : other;
  const int64_t k = updates ? (m < 60 ? 30 : 5) * other : m;
  const Structure structure{random.below(2) == 0 ? Triangle::lower : Triangle::upper,
                            !in_place && blas::is_complex_type<T> && random.below(2) == 0,
                            in_place && random.below(3) == 0};
  const Triangle stored{structure.side};
  const Sample<T> a(m, k, updates ? Triangle{} : stored, random);
  const Sample<T> b(k, n, {}, random);
  Sample<T> c(m, n, updates ? stored : Triangle{}, random);
  for (int64_t i = 0; in_place && i < m; ++i) {  // The triangle is well conditioned.
    for (int64_t j = 0; j < m; ++j) *a.matrix.at(i, j) *= 4 / static_cast<blas::PartOf<T>>(m + 16);
    *a.matrix.at(i, i) = structure.unit_diagonal ? T{NAN} : T{2} + Sample<T>::draw(random);
  }
  const T beta = in_place || random.below(2) == 0 ? T{0}
                 : structure.hermitian            ? T{2}
                                                  : Sample<T>::draw(random);
  blas::Product<T> product{a.input(random.below(2) == 0),
                           in_place ? c.input(false) : b.input(updates),
                           c.matrix,
                           random.below(2) == 0 ? T{1} : Sample<T>::draw(random),
                           beta,
                           form,
                           structure};
  const std::vector<T> before = c.memory;
  blas::PlainLoop<T>(product).run();
  const std::vector<T> expected = c.memory;
  c.memory = before;
  multiply_structured({machine, 1 + random.below(3), false}, problem_of(product), form, structure);
  const double bound = 40 * std::sqrt(k + 8) * std::numeric_limits<blas::PartOf<T>>::epsilon();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_TRUE(std::isnan(std::real(expected[i])) ? std::isnan(std::real(c.memory[i]))
                                                   : std::abs(c.memory[i] - expected[i]) <= bound)
        << "form " << static_cast<int>(form) << " in " << to_string(dtype_of<T>()) << ", " << m
        << "x" << n << "x" << k << ": element " << i << " is " << c.memory[i] << ", not "
        << expected[i];
  }
}

using Structured = EachIsa;

TEST_P(Structured, ProductsAreThoseOfAPlainLoop) {
  RandomCases random(23);
  for (int i = 0; i < sample_size(3) && !HasFatalFailure(); ++i) {
    for (const Form form : {Form::rank_k, Form::rank_2k, Form::symmetric_a, Form::triangular_a,
                            Form::inverse_of_triangular_a}) {
      expect_like_a_plain_loop<float>(machine(small_l2_bytes), form, random);
      expect_like_a_plain_loop<double>(machine(), form, random);
      expect_like_a_plain_loop<std::complex<float>>(machine(), form, random);
      expect_like_a_plain_loop<std::complex<double>>(machine(small_l2_bytes), form, random);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(On, Structured, testing::ValuesIn(supported_instruction_sets()), isa_name);

}  // namespace
}  // namespace tilemul::cpu
