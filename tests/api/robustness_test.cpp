// Faults that other libraries have had, which concern the front door rather than a kernel.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <vector>

#if defined(__GLIBC__)
#include <malloc.h>
#endif

#include "api/check.hpp"
#include "core/elements.hpp"
#include "core/views.hpp"
#include "emulator/sample.hpp"
#include "refusals.hpp"

namespace tilemul {
namespace {

using std::int64_t;
using verify::Case;
using verify::Trial;

TEST(Robustness, ASideOfLengthOneMayHaveAnyStride) {
  for (const int64_t stride : {int64_t{0}, int64_t{-3}, int64_t{1} << 62}) {
    for (int ones = 0; ones < 16; ++ones) {
      const auto side = [&](int bit, int64_t length) {
        return (ones >> bit & 1) != 0 ? 1 : length;
      };
      Case test{.m = side(0, 19), .n = side(1, 37), .k = side(2, 23), .batch = side(3, 2)};
      const auto multiply = [&](Call call) {
        call.for_each_operand([&](ConstView& view) {
          if (view.rows == 1) view.row_stride = stride;
          if (view.cols == 1) view.col_stride = stride;
          if (view.batch == 1) view.batch_stride = stride;
        });
        run(call);
      };
      EXPECT_EQ(run_trial(Trial(test), Device::cpu(), multiply), "") << describe(test);
      test.bias = DType::f32;
      test.scale_a = test.scale_b = Scale::vector;
      EXPECT_EQ(run_trial(Trial(test), Device::cpu(), multiply), "") << describe(test);
    }
  }
}

TEST(Robustness, TheOutputMayLieOverAnyOperand) {
  const Case test{.m = 70,
                  .n = 60,
                  .k = 40,
                  .bits = 4,
                  .groups = 3,
                  .bias = DType::f32,
                  .scale_a = Scale::vector,
                  .scale_b = Scale::vector};
  for (int moved = 0; moved < 7; ++moved) {
    const auto multiply = [&](Call call) {
      const View c = writable(call.c);
      int index = 0;
      call.for_each_operand([&](ConstView& view) {
        if (index++ != moved || &view == &call.c) return;
        const View inside_c = dense_like(view, element_address(c, 0, 0, 0));
        ASSERT_LE(dense_bytes(view), dense_bytes(c));
        copy_elements(view, inside_c);
        view = inside_c;
      });
      run(call);
    };
    EXPECT_EQ(run_trial(Trial(test), Device::cpu(), multiply), "") << "operand " << moved;
  }
}

TEST(Robustness, WithoutTermsOnlyTheOldOutputAndTheBiasRemain) {
  for (const int bits : {0, 4}) {
    for (const int groups : {0, 3}) {
      Case test{.m = 9,
                .n = 21,
                .k = 50,
                .bits = bits,
                .groups = groups,
                .bias = DType::f32,
                .scale_a = Scale::vector,
                .options = {.alpha = 0, .beta = 2}};
      EXPECT_EQ(run_trial(Trial(test), Device::cpu()), "") << describe(test);
      test.k = 0;
      test.options = {.activation = Activation::silu};
      EXPECT_EQ(run_trial(Trial(test), Device::cpu()), "") << describe(test);
    }
  }
}

TEST(Robustness, AGroupedProductIsPlannedWithoutItsOffsets) {
  const auto multiply = [](Call call) {
    auto& [a, b, c, options, offsets] = call;
    ConstView unreadable = offsets.value();
    unreadable.byte_offset = int64_t{1} << 60;
    std::vector<char> workspace(grouped_workspace_size(a, b, unreadable, c, options));
    EXPECT_EQ(grouped_explain(a, b, unreadable, c, options).workspace_bytes, workspace.size());
    grouped_prepare(a, b, unreadable, c, options);
    options.workspace = {workspace.data(), workspace.size()};
    run(call);
  };
  const Trial trial({.m = 50, .n = 40, .k = 30, .groups = 4, .options = {.threads = 1}});
  EXPECT_EQ(run_trial(trial, Device::cpu(), multiply), "");
}

TEST(Robustness, EveryKindOfProductStaysWithin32MiBAThread) {
  alignas(64) static char nowhere;
  int64_t offset = 0;
  const auto apart = [&](View view) {
    view.byte_offset = offset = (offset + (int64_t{1} << 56)) % (int64_t{1} << 60);
    return view;
  };
  const std::array<int64_t, 5> sides{1, 9, 200, 5000, 1 << 24};
  for (int shape = 0; shape < 125; ++shape) {
    const int64_t m = sides[shape % 5];
    const int64_t n = sides[shape / 5 % 5];
    const int64_t k = sides[shape / 25];
    for (int kind = 0; kind < 32; ++kind) {
      const DType type = std::array{DType::bf16, DType::bf16, DType::i8, DType::e4m3}[kind % 4];
      const int64_t groups = (kind & 4) != 0 ? 8 : 1;
      Call call{apart(row_major(type, &nowhere, m, k)),
                apart(kind % 4 == 0 ? quantized_view(type, &nowhere, groups, k, n, {4, 32})
                                    : col_major(type, &nowhere, k, n).batched(groups)),
                apart(row_major(DType::bf16, &nowhere, m, n)),
                {.bias = apart(row_major(DType::f32, &nowhere, 1, n)),
                 .batch_invariant = (kind & 8) != 0,
                 .threads = (kind & 16) != 0 ? 3 : 1}};
      if (groups > 1) call.offsets = apart(row_major(DType::i32, &nowhere, 1, groups));
      ASSERT_LT(workspace_size(call) / call.options.threads, std::size_t{32} << 20)
          << m << "x" << n << "x" << k << ", kind " << kind;
    }
  }
}

// Pages that were never written are all one page of zeros, so this takes no memory.
TEST(Robustness, AnOperandMayHaveMoreThanTwoToThe31Elements) {
  if (!emulator::runs_everything()) GTEST_SKIP() << "reads 2 GiB; set TILEMUL_TEST_FULL=1";
  constexpr int64_t k = 1 << 16;
  constexpr int64_t n = (1 << 15) + 3;
  void* pages = mmap(nullptr, k * n, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(pages, MAP_FAILED);
  auto* b = static_cast<std::int8_t*>(pages);
  b[k * n - 1] = 7;
  const std::vector<std::int8_t> a(k, 3);
  std::vector<std::int32_t> expected(n);
  expected.back() = 21;
  for (const View& weights : {row_major(b, k, n), col_major(b, k, n)}) {
    std::vector<std::int32_t> c(n, -1);
    matmul(row_major(a.data(), 1, k), weights, row_major(c.data(), 1, n));
    EXPECT_TRUE(c == expected);
  }
  munmap(pages, k * n);
}

// With a stride of 0, a side of any length takes no memory.
TEST(Robustness, ASideMayBeLongerThanTwoToThe31) {
  if (!emulator::runs_everything()) GTEST_SKIP() << "fills 4 GiB; set TILEMUL_TEST_FULL=1";
  constexpr int64_t length = (int64_t{1} << 31) + 77;
  const auto repeated = [](const auto* x, int64_t rows, int64_t cols) {
    ConstView view = row_major(x, rows, cols);
    view.row_stride = view.col_stride = 0;
    return view;
  };
  const double one = 1;
  double sum = 0;
  matmul(repeated(&one, 1, length), repeated(&one, length, 1), row_major(&sum, 1, 1));
  EXPECT_EQ(sum, length);

  const Buffer c(Device::cpu(), length * 2);
  const auto* bits = static_cast<const std::uint16_t*>(c.data());
  for (const auto& [m, n, value] : {std::array<int64_t, 3>{length, 1, 2}, {1, length, 3}}) {
    const Float16 x = Float16::from(static_cast<double>(value));
    matmul(repeated(&x, m, 1), repeated(&x, 1, n), c.view(DType::f16, m, n));
    EXPECT_EQ(load_element(DType::f16, bits), value * value);
    EXPECT_EQ(std::memcmp(bits, bits + 1, (length - 1) * 2), 0) << m << "x" << n;
  }
}

TEST(Robustness, RunningOutOfHostMemoryIsAnErrorThatPasses) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "the sanitizers stop at an allocation that fails";
#endif
  float x = 3;
  const auto repeated = [&](int64_t rows, int64_t cols) {
    return View{.data = &x, .rows = rows, .cols = cols, .row_stride = 0, .col_stride = 0};
  };
  constexpr int64_t side = 1 << 24;
  expect_error([&] { pack(repeated(side, side)); }, "no room", ErrorCode::out_of_memory);
  // This C overlaps its inputs, so the product needs a copy of it.
  expect_error([&] { matmul(repeated(side, 1), repeated(1, side), row_major(&x, side, side)); },
               "no room", ErrorCode::out_of_memory);
  matmul(repeated(1, 1), repeated(1, 1), repeated(1, 1));
  EXPECT_EQ(x, 9);
}

TEST(Robustness, AMillionCallsLeakNothing) {
#if defined(__GLIBC__) && (__GLIBC__ > 2 || __GLIBC_MINOR__ >= 33)
  const Trial plain({.m = 4, .n = 4, .k = 4});
  const Trial fused({.m = 3, .n = 8, .k = 8, .input = DType::i8, .bias = DType::f32});
  const Trial grouped({.m = 4, .n = 8, .k = 8, .bits = 4, .groups = 2});
  const std::vector<Call> calls{plain.call(), fused.call(), plain.call()};
  Call in_place = plain.call();
  in_place.options.bias = row_major(DType::f32, element_address(plain.c().view(), 0, 0, 0), 1, 4);
  const auto make_calls = [&](int count) {
    for (int i = 0; i < count; ++i) {
      run(calls[i % calls.size()]);
      if (i % 1000 != 0) continue;
      run(grouped.call());
      run(in_place);
      unpack(pack(plain.b().view(), {.bits = 8}), plain.c().view());
      EXPECT_THROW(matmul(plain.a().view(), fused.b().view(), plain.c().view()), Error);
    }
    const struct mallinfo2 heap = mallinfo2();
    return heap.uordblks + heap.hblkhd;
  };
  const std::size_t warm = make_calls(20'000);
  // The allocator's own caches count as in use. A leak in any kind of call would be far larger.
  EXPECT_LE(make_calls(1'000'000), warm + 8192);
#else
  GTEST_SKIP() << "needs glibc's count of the heap";
#endif
}

}  // namespace
}  // namespace tilemul
