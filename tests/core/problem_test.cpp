#include "core/problem.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>
#include <vector>

#include "tilemul/tilemul.hpp"

namespace tilemul {
namespace {

using std::int64_t;

class Problems : public testing::Test {
 protected:
  View matrix(int64_t rows, int64_t cols, int64_t first = 0) {
    return row_major(memory.data() + first, rows, cols);
  }

  std::string refusal(const ConstView& a, const ConstView& b, const View& c,
                      const Options& options = {}) {
    try {
      matmul(a, b, c, options);
    } catch (const Error& error) {
      EXPECT_EQ(memory, std::vector<float>(memory.size(), 1)) << "a refused call wrote something";
      return error.what();
    }
    return "";
  }

  std::vector<float> memory = std::vector<float>(4096, 1);
};

TEST_F(Problems, RefusalsNameTheArgumentItsValueAndTheCure) {
  const View a = matrix(4, 8);
  const View b = matrix(8, 2, 100);
  const View c = matrix(4, 2, 200);
  const auto expect = [](const std::string& message, const char* part) {
    EXPECT_NE(message.find(part), std::string::npos) << message;
  };
  EXPECT_EQ(refusal(a, matrix(6, 2), c),
            "matmul: a is 4x8 but b is 6x2; a's columns must equal b's rows");
  expect(refusal(a, b, matrix(2, 4)), "c must have 4 rows and 2 columns");
  expect(refusal(a.batched(2), b, c.batched(3)), "2, 1 and 3");
  expect(refusal(a, row_major(DType::f16, memory.data(), 8, 2), c), "a is f32 but b is f16");
  expect(refusal(a, b.on(Device::cuda()), c), "cpu, cuda:0 and cpu");
  expect(refusal(row_major(static_cast<float*>(nullptr), 4, 8), b, c),
         "a is 4x8 but its data is null");
  expect(refusal(matrix(-4, 8), b, c), "no size may be negative");
  expect(refusal(a, b, c.batched(2, 0)), "overlaps itself");
  expect(refusal(a, b, c, {.tile = Tile{16, 16, 16, 1}}),
         "tile is 16,16,16,1 but the device is the CPU");
  expect(refusal(a, b, c, {.device = Device::cuda(99)}), "cuda:99 is not available");
  expect(refusal(a, b, c, {.threads = -1}), "threads is -1");
}

TEST_F(Problems, CanonicalFormHasRowMajorOutputAndVectorsFirst) {
  const Problem by_columns =
      make_problem(matrix(4, 8), matrix(8, 2), matrix(2, 4).transposed(), {});
  EXPECT_TRUE(by_columns.swapped && by_columns.m == 2 && by_columns.c.col_stride == 1);
  EXPECT_EQ(make_problem(matrix(4, 8), matrix(8, 1), matrix(4, 1), {}).m, 1);
  EXPECT_EQ(make_problem(matrix(4, 8), matrix(8, 2), matrix(4, 2), {.alpha = 0}).k, 0);
  const Problem folded =
      make_problem(matrix(4, 8).batched(5), matrix(8, 2), matrix(4, 2).batched(5), {});
  EXPECT_TRUE(folded.m == 20 && folded.batch == 1);
}

std::multiset<int64_t> places_of(const View& view) {
  std::multiset<int64_t> places;
  for (int64_t i = 0; i < view.batch * view.rows * view.cols; ++i) {
    places.insert(view.byte_offset / 4 + i / view.cols / view.rows * view.batch_stride +
                  i / view.cols % view.rows * view.row_stride + i % view.cols * view.col_stride);
  }
  return places;
}

TEST_F(Problems, OverlapsAgreeWithListingEveryElement) {
  std::mt19937 random(1);  // NOLINT(cert-msc*)
  const auto pick = [&](int least, int most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  };
  const auto any_view = [&](int64_t batch, int64_t rows, int64_t cols) {
    return View{DType::f32, {},           memory.data(), 4 * pick(500, 530),
                rows,       cols,         pick(-9, 9),   pick(0, 1) == 0 ? 1 : pick(-9, 9),
                batch,      pick(-20, 20)};
  };
  for (int i = 0; i < 20000; ++i) {
    const View c = any_view(pick(1, 2), pick(1, 4), pick(1, 4));
    const View a = any_view(c.batch, c.rows, pick(1, 3));
    const View b = matrix(a.cols, c.cols, 2000);
    const std::multiset<int64_t> outputs = places_of(c);
    if (std::set(outputs.begin(), outputs.end()).size() < outputs.size()) {
      ASSERT_THROW(make_problem(a, b, c, {}), Error);
      continue;
    }
    const bool reported = output_overlaps_input(make_problem(a, b, c, {}));
    for (const int64_t place : places_of(a)) ASSERT_TRUE(reported || !outputs.contains(place));
  }
}

}  // namespace
}  // namespace tilemul
