// Complex products and triangles are right. f64 by residues must also pass the tests that plain
// arithmetic passes.
#include <cmath>
#include <limits>

#include "api/check.hpp"
#include "core/text.hpp"
#include "gpu/matrix.hpp"
#include "gpu/method_cases.hpp"
#include "gpu/on_gpu.hpp"
#include "gpu/run/run.hpp"
#include "verify/accuracy.hpp"

namespace tilemul {
namespace {

using gpu::Config;
using std::int64_t;

class Methods : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (!IsSkipped() && device().backend == Backend::metal) GTEST_SKIP() << "Metal has no f64";
  }

  // The first of the task's configurations that is wanted, for a card with that much memory.
  RunCall by(const std::function<bool(const Config&)>& wanted,
             int64_t memory_bytes = int64_t{1} << 36) const {
    return [=, this](const Call& call) {
      gpu::Description card = driver().description();
      card.memory_bytes = memory_bytes;
      const Problem problem = make_problem(call);
      const gpu::Task task = gpu::make_task(problem, call.options);
      const auto all = candidates(task, card);
      const auto found = std::ranges::find_if(all, wanted, &gpu::Candidate::config);
      ASSERT_NE(found, all.end());
      gpu::Executable(driver(), make_plan(task, card, found->config)).run(problem, {}, nullptr);
    };
  }

  static bool has_residues(const Config& config) { return config.moduli != 0; }

  Matrix by_residues(const Matrix& a, const Matrix& b) const {
    Matrix c(device(), a.view().dtype, a.view().rows, b.view().cols);
    by(has_residues)({a.view(), b.view(), c.view()});
    return c;
  }

  static Matrix plainly(const Matrix& a, const Matrix& b) {
    return product(a, b, a.view().dtype,
                   {.precision = Precision::fma, .tile = Tile{64, 64, 16, 4}});
  }

  Matrix changed(int64_t rows, int64_t cols, int seed,
                 const std::function<double(int64_t, int64_t, double)>& change) const {
    Matrix x(device(), DType::f64, rows, cols, seed);
    const ConstView normal = x.download();
    x.fill([&](int64_t i, int64_t j) { return change(i, j, element(normal, 0, i, j)); });
    return x;
  }
};

TEST_F(Methods, ComplexProductsAreRightInEachForm) {
  for (const DType input : {DType::c64, DType::c128}) {
    expect_right(complex_cases(input));
    expect_right_in_each_config(complex_cases(input),
                                [](const Config& x) { return x.tile.m == 32 && x.splits == 1; });
  }
  expect_right({{.m = 700, .n = 520, .k = 300, .input = DType::c64},
                {.m = 600, .n = 1, .k = 9000, .input = DType::c64, .a = {.transposed = true}}});
}

TEST_F(Methods, AComplexProductMayOverwriteItsOperand) {
  const Matrix a(device(), DType::c128, 70, 70, 1);
  const std::string expected = product(a, a, DType::c128).bytes();
  matmul(a.view(), a.view(), a.view());
  EXPECT_TRUE(a.bytes() == expected);
}

TEST_F(Methods, ATriangleIsMirrored) {
  expect_right_in_each_config(symmetric_cases(640, 256), [](const Config& x) {
    return x.triangular && x.tile.m >= 128 && x.tile.n % 64 == 0 && x.realigned == 0;
  });
  expect_right_in_each_config(symmetric_cases(136, 9000), [](const Config& x) {
    return x.triangular && x.splits > 1 && x.tile.m == 64 && x.tile.n == 64;
  });
  const verify::Case large{
      .m = 3000, .n = 3000, .k = 4096, .input = DType::f16, .b_is_a_transposed = true};
  expect_right({large});
  EXPECT_TRUE(make_plan(task_of(verify::Trial(large)), driver().description()).config.triangular);
}

TEST_F(Methods, ResiduesAreRight) {
  std::vector<verify::Case> cases = residue_cases();
  for (verify::Case test : residue_cases()) {
    test.options.kernel = Kernel::portable;
    cases.push_back(test);
  }
  expect_right_in_each_config(cases, has_residues);
}

TEST_F(Methods, ResiduesGoInBlocksWhereMemoryIsShort) {
  for (const verify::Case& test : std::vector<verify::Case>{
           {.m = 1500, .n = 4100, .k = 1300, .input = DType::f64, .bias = DType::f64},
           {.m = 1300, .n = 1100, .k = 1200, .input = DType::c128, .options = complex_scalars},
           {.m = 2100, .n = 2100, .k = 1100, .input = DType::f64, .b_is_a_transposed = true}}) {
    const auto wanted = [&](const Config& x) {
      return has_residues(x) && x.triangular == test.b_is_a_transposed;
    };
    EXPECT_EQ(run_trial(verify::Trial(test), device(), by(wanted, 0)), "") << describe(test);
  }
}

// Error-free products and sums make the reference good to about 2^-100 of |A| |B|.
double largest_error(const Matrix& a, const Matrix& b, const Matrix& c) {
  const ConstView x = a.download();
  const ConstView y = b.download();
  const ConstView z = c.download();
  double worst = 0;
  for (int64_t i = 0; i < z.rows; i += 5) {
    for (int64_t j = i % 3; j < z.cols; j += 7) {
      double high = -element(z, 0, i, j);
      double low = 0;
      double size = 0;
      for (int64_t k = 0; k < x.cols; ++k) {
        const double term = element(x, 0, i, k) * element(y, 0, k, j);
        const double sum = high + term;
        const double taken = sum - high;
        low += (high - (sum - taken)) + (term - taken) +
               std::fma(element(x, 0, i, k), element(y, 0, k, j), -term);
        high = sum;
        size += std::abs(term);
      }
      EXPECT_TRUE(std::isfinite(high + low));
      if (high + low != 0) worst = std::max(worst, std::abs(high + low) / size);
    }
  }
  return worst;
}

TEST_F(Methods, ResiduesErrNoMoreThanPlainArithmetic) {
  using Change = std::function<double(int64_t, int64_t, double)>;
  constexpr int side = 256;
  constexpr int k = 1024;
  const auto same = [](int64_t, int64_t, double x) { return x; };
  const auto lognormal = [](double sigma) {
    return [=](int64_t i, int64_t j, double x) {
      return std::copysign(std::exp(sigma * x), (i ^ j) % 3 - 1.0);
    };
  };
  const auto sparse = [](int64_t, int64_t, double x) { return std::abs(x) > 1.3 ? x : 0; };
  const std::vector<std::tuple<const char*, Change, Change>> operands{
      {"normal", same, same},
      {"constant", [](auto...) { return 0.1; }, [](auto...) { return 1.0 / 3; }},
      {"lognormal", lognormal(1), lognormal(1)},
      {"very lognormal", lognormal(8), lognormal(8)},
      {"graded along k", [](auto, int64_t j, double x) { return x * std::pow(1.05, j); },
       [](int64_t i, auto, double x) { return x / std::pow(1.05, i); }},
      {"graded lines", [](int64_t i, auto, double x) { return x * std::pow(2.5, i); },
       [](auto, int64_t j, double x) { return x / std::pow(2.5, j); }},
      {"triangular", [](int64_t i, int64_t j, double x) { return j <= 4 * i ? x : 0; },
       [](int64_t i, int64_t j, double x) { return i <= 4 * j ? x : 0; }},
      {"sparse", sparse, sparse},
      {"cancelling", [](auto, int64_t j, double x) { return (j % 2 == 0 ? 1 : -1) + 1e-9 * x; },
       [](auto, auto, double x) { return 1 + 1e-9 * x; }},
      {"one huge entry", [](int64_t i, int64_t j, double x) { return j == 3 * i ? 1e12 : x; },
       same},
      {"huge entries that meet zeros", [](auto, int64_t j, double x) { return j == 5 ? 1e12 : x; },
       [](int64_t i, auto, double x) { return i == 5 ? 0 : x; }}};
  for (const auto& [name, of_a, of_b] : operands) {
    const Matrix a = changed(side, k, 1, of_a);
    const Matrix b = changed(k, side, 2, of_b);
    const double error = largest_error(a, b, by_residues(a, b));
    const double of_plain = largest_error(a, b, plainly(a, b));
    // The marked tiles may have another order of summation, and so other errors of the same size.
    EXPECT_LE(error, (name == std::string("normal") ? 0.25 : 2) * of_plain) << name;
    RecordProperty(name, concat(error, " against ", of_plain));
  }
}

// Copies of the Hilbert matrix of order 8, and of its inverse, lie along the diagonals.
TEST_F(Methods, ResiduesKeepAHilbertMatrixTimesItsInverse) {
  constexpr int order = 8;
  const auto choose = [](int64_t n, int64_t r) {
    return std::round(std::tgamma(n + 1) / std::tgamma(r + 1) / std::tgamma(n - r + 1));
  };
  const Matrix a = changed(
      128, 128, 1, [](int64_t i, int64_t j, double) { return 1.0 / (i % order + j % order + 1); });
  const Matrix b = changed(128, 128, 2, [&](int64_t row, int64_t col, double) {
    const int64_t i = row % order;
    const int64_t j = col % order;
    return ((i + j) % 2 == 0 ? 1 : -1) * (i + j + 1) * choose(order + i, order - j - 1) *
           choose(order + j, order - i - 1) * std::pow(choose(i + j, i), 2);
  });
  EXPECT_LE(largest_error(a, b, by_residues(a, b)), largest_error(a, b, plainly(a, b)));
}

TEST_F(Methods, ResiduesMultiplyByTheIdentityExactly) {
  for (const int side : {64, 384}) {
    const Matrix identity =
        changed(side, side, 1, [](int64_t i, int64_t j, double) { return i == j ? 1 : 0; });
    for (const int widest : {-1, 0, 3, 30, 1000}) {
      const Matrix a = changed(side, side, 2, [&](int64_t i, int64_t j, double x) {
        return widest < 0
                   ? 2 + x / 8
                   : std::ldexp(x, static_cast<int>((i * 7 + j) % (2 * widest + 1)) - widest);
      });
      EXPECT_TRUE(by_residues(a, identity).bytes() == a.bytes()) << widest;
      EXPECT_TRUE(by_residues(identity, a).bytes() == a.bytes()) << widest;
    }
  }
}

TEST_F(Methods, ResiduesGiveSpecialValuesThePlainBits) {
  using Limits = std::numeric_limits<double>;
  constexpr int row = 200;
  constexpr std::size_t row_bytes = 1030 * sizeof(double);
  const Matrix b = changed(256, 1030, 2, [](auto, int64_t j, double x) { return j == 9 ? 0 : x; });
  for (const double special : {Limits::quiet_NaN(), -Limits::infinity(), Limits::max(),
                               Limits::denorm_min() * 12345, Limits::min(), 0.0}) {
    const Matrix a = changed(1500, 256, 1, [&](int64_t i, int64_t k, double x) {
      return i != row ? x : k == 77 ? special : 0;
    });
    EXPECT_TRUE(by_residues(a, b).bytes().substr(row * row_bytes, row_bytes) ==
                plainly(a, b).bytes().substr(row * row_bytes, row_bytes))
        << special;
  }
}

// The guard decides anew in each replay.
TEST_F(Methods, ResiduesRunInAGraph) {
  Matrix a(device(), DType::f64, 256, 256, 1);
  const Matrix b(device(), DType::f64, 256, 256, 2);
  const Matrix c(device(), DType::f64, 256, 256);
  const Problem problem = make_problem(a.view(), b.view(), c.view(), {});
  const gpu::Task task = gpu::make_task(problem, {});
  const auto all = candidates(task, driver().description());
  const Config config = std::ranges::find_if(all, has_residues, &gpu::Candidate::config)->config;
  const gpu::Executable executable(driver(), make_plan(task, driver().description(), config));
  const auto graph = driver().record([&](Stream stream) { executable.run(problem, {}, stream); });
  for (const double spread : {0, 1, 0}) {
    a.fill([&](int64_t i, int64_t j) { return std::sin(i * 3 + j * j) * std::pow(2, j * spread); });
    graph->replay();
    EXPECT_TRUE(c.bytes() == by_residues(a, b).bytes()) << spread;
  }
}

}  // namespace
}  // namespace tilemul
