// The CPU back end as a whole: its processor, its memory, and the ways into it.
#include <pthread.h>

#include <atomic>
#include <cmath>
#include <csignal>

#include "api/check.hpp"
#include "api/shortcut.hpp"
#include "cpu/support.hpp"
#include "tilemul/tilemul.hpp"
#include "verify/accuracy.hpp"

namespace tilemul::cpu {
namespace {

// Each death test's child starts afresh. Linux refuses AMX where a signal stack could not hold it.
TEST(MachineDeathTest, AsksForAmxOnlyForItsTypesAndDoesWithout) {
  if (Host::machine().isa->without_amx == nullptr) GTEST_SKIP() << "no AMX";
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto is_right = [](DType type, std::string_view kernel) {
    const Trial trial({.m = 200, .n = 200, .k = 200, .input = type});
    return run_trial(trial, Device::cpu()).empty() &&
           explain(trial.a().view(), trial.b().view(), trial.c().view()).kernel.starts_with(kernel);
  };
  const auto takes_a_small_stack = [] {
    static std::array<char, 8192> memory;
    const stack_t stack{memory.data(), 0, memory.size()};
    return sigaltstack(&stack, nullptr) == 0;
  };
  EXPECT_EXIT(_exit(is_right(DType::bf16, "amx") && !takes_a_small_stack() ? 0 : 1),
              testing::ExitedWithCode(0), "");
  EXPECT_EXIT(_exit(is_right(DType::f32, "avx512") && takes_a_small_stack() &&
                            is_right(DType::bf16, "avx512")
                        ? 0
                        : 1),
              testing::ExitedWithCode(0), "");
}

TEST(Machine, RefusesAnInstructionSetThatItLacks) {
  EXPECT_EQ(&choose_instruction_set("generic"), &generic_kernels);
  EXPECT_EQ(&choose_instruction_set(""), supported_instruction_sets().front());
  try {
    choose_instruction_set("mmx");
    FAIL() << "accepted";
  } catch (const Error& error) {
    EXPECT_TRUE(
        std::string(error.what()).starts_with("TILEMUL_ISA is 'mmx' but this processor runs"))
        << error.what();
  }
}

TEST(Machine, HasTheFirstProfileThatMatchesOrElseTheDefault) {
  EXPECT_STREQ(profile_for("AuthenticAMD-26-2").name, "zen5");
  EXPECT_EQ(&profile_for("unheard-of"), default_profile());
  for (const Profile& profile : profiles())
    EXPECT_EQ(&profile_for(profile.processors), &profile)
        << "an earlier one hides " << profile.name;
}

// Emulators name their processor's best instruction set in the variable.
TEST(Machine, DetectsTheEmulatedProcessor) {
  if (!emulated()) GTEST_SKIP() << "not under emulation";
  EXPECT_STREQ(Host::machine().isa->name, std::getenv("TILEMUL_TEST_EMULATED"));
}

TEST(Cpu, TheReferenceCaseIsWithinAThousandthEverywhere) {
  if (emulated()) GTEST_SKIP() << "too slow under emulation";
  constexpr int64_t n = 2048;
  std::array<std::vector<float>, 3> narrow;
  std::array<std::vector<double>, 3> wide;
  for (int i = 0; i < 3; ++i) {
    narrow[i].resize(n * n);
    verify::fill_random(row_major(narrow[i].data(), n, n), i);
    wide[i].assign(narrow[i].data(), narrow[i].data() + n * n);
  }
  const auto view = [](auto& elements) { return row_major(elements.data(), n, n); };
  matmul(view(narrow[0]), view(narrow[1]), view(narrow[2]), {.threads = 64});
  // Our f64 product stands in for the plain loop, once a sample of it has matched that loop.
  matmul(view(wide[0]), view(wide[1]), view(wide[2]));
  ASSERT_EQ(verify::measure_accuracy({view(wide[0]), view(wide[1]), view(wide[2])}).failure, "");
  const float* c = narrow[2].data();
  const double* reference = wide[2].data();
  for (int64_t i = 0; i < n * n; ++i) {
    if (!(std::abs(c[i] - reference[i]) < 1e-3)) FAIL() << "element " << i << " is " << c[i];
  }
}

TEST(Cpu, ABatchOf100000IsRight) {
  for (const DType type : {DType::f32, DType::f16}) {
    const Trial trial(
        {.m = 2, .n = 3, .k = 2, .batch = 100000, .input = type, .options = {.threads = 3}});
    EXPECT_EQ(run_trial(trial, Device::cpu()), "");
  }
}

TEST(Cpu, UsesAWorkspaceOfAnyAlignmentAndStaysInside) {
  for (Case test : cases_of_each_method(DType::f16)) {
    test.options = {.beta = 1, .threads = 3};
    const Trial trial(test);
    Options options = test.options;
    const std::size_t bytes =
        workspace_size(trial.a().view(), trial.b().view(), trial.c().view(), options);
    constexpr std::size_t margin = 67;
    std::string memory(bytes + 2 * margin, '#');
    if (bytes > 0) {
      options.workspace = {&memory[margin], bytes - 1};
      EXPECT_THROW(matmul(trial.a().view(), trial.b().view(), trial.c().view(), options), Error);
    }
    options.workspace = {&memory[margin], bytes};
    matmul(trial.a().view(), trial.b().view(), trial.c().view(), options);
    EXPECT_EQ(trial.judge(), "") << describe(test);
    EXPECT_EQ(memory.substr(0, margin) + memory.substr(margin + bytes),
              std::string(2 * margin, '#'));
    EXPECT_EQ(memory.find_first_not_of('#') != std::string::npos, bytes > 0) << describe(test);
  }
}

TEST(Cpu, Serves32CallersAtOnceOnSmallStacks) {
  static std::atomic<int> right;
  right = 0;
  const auto call = [](void* /*nothing*/) -> void* {
    static std::atomic<int> next;
    std::vector<Case> cases = cases_of_each_method(DType::f32);
    Case test = cases[next++ % cases.size()];
    test.options.threads = 4;
    const Trial trial(test);
    for (int i = 0; i < sample_size(20); ++i)
      matmul(trial.a().view(), trial.b().view(), trial.c().view(), test.options);
    if (trial.judge().empty()) ++right;
    return nullptr;
  };
  pthread_attr_t small_stack;
  pthread_attr_init(&small_stack);
#if defined(__SANITIZE_ADDRESS__)  // Its red zones surround every vector that a kernel has.
  constexpr int stack_bytes = 512 << 10;
#else
  constexpr int stack_bytes = 128 << 10;
#endif
  ASSERT_EQ(pthread_attr_setstacksize(&small_stack, stack_bytes), 0);
  std::array<pthread_t, 32> callers{};
  for (pthread_t& caller : callers)
    ASSERT_EQ(pthread_create(&caller, &small_stack, call, nullptr), 0);
  for (const pthread_t caller : callers) pthread_join(caller, nullptr);
  pthread_attr_destroy(&small_stack);
  EXPECT_EQ(right, 32);
}

// The first product that goes the usual way opens the shortcut.
void open_shortcut() {
  std::array<float, 3> x{};
  matmul(row_major(x.data(), 1, 1), row_major(&x[1], 1, 1), row_major(&x[2], 1, 1), {.alpha = 0});
  ASSERT_NE(detail::shortcut_kernels, nullptr);
}

TEST(Shortcut, GivesTheSameBitsAsTheUsualWay) {
  open_shortcut();
  RandomCases random(6);
  int tiny = 0;
  for (int i = 0; i < sample_size(3000); ++i) {
    Case test = random.next(100'000);
    if (test.batch != 1 || size_of(test.input) == 2) continue;
    test.values = verify::Values::normal;
    const Trial quick(test);
    if (!make_plan(make_problem(quick.call()), Host::machine()).tiny) continue;
    ++tiny;
    matmul(quick.a().view(), quick.b().view(), quick.c().view(), test.options);
    const Trial usual(test);
    multiply(Host::machine(), usual);
    ASSERT_EQ(quick.judge(), "") << describe(test);
    ASSERT_TRUE(bits_of(quick.c().view()) == bits_of(usual.c().view())) << describe(test);
  }
  EXPECT_GT(tiny, sample_size(200));
}

TEST(Shortcut, ChangesNothingForBadAndUnusualCalls) {
  struct Call {
    View a, b, c;
    Options options;
  };
  const std::vector<void (*)(Call&)> changes{
      [](Call& x) { x.a.data = nullptr; },
      [](Call& x) { x.c.data = nullptr; },
      [](Call& x) { x.b.byte_offset = 2; },
      [](Call& x) { x.a.cols = 3; },
      [](Call& x) { x.c.rows = 3; },
      [](Call& x) { x.a.rows = x.c.rows = -4; },
      [](Call& x) { x.a.cols = x.b.rows = 0; },
      [](Call& x) { x.b.dtype = DType::i32; },
      [](Call& x) { x.b.batch = 2; },
      [](Call& x) { x.a.device = Device::cuda(); },
      [](Call& x) { x.a.row_stride = int64_t{1} << 62; },
      [](Call& x) { x.c.row_stride = 3; },
      [](Call& x) { x.c.rows = x.a.rows = 9; },  // Two tiles, and C shares elements with A.
      [](Call& x) { x.b = (x.c = x.b).transposed(); },
      [](Call& x) { x.options.alpha = 0; },
      [](Call& x) { x.options.threads = -1; },
      [](Call& x) { x.options.tile.emplace(); },
      [](Call& x) { x.options.kernel = Kernel::gemv; },
      [](Call& x) { x.options.device = Device::cuda(99); },
      [](Call& x) { x.options.workspace.bytes = 1; },
      [](Call& x) { x.options.bias = x.a; },
      [](Call& x) { x.options.scale_a = x.a; },
      [](Call& x) { x.options.scale_b = x.a; },
      [](Call& x) { x.options.activation = Activation::relu; },
      [](Call& x) { x.a.quantization.bits = 4; },
      [](Call& x) { x.b.quantization.bits = 8; },
      [](Call& x) { x.c.quantization.group = 32; },
  };
  const auto outcome = [](void (*change)(Call&)) {
    std::vector<float> memory(80);
    verify::fill_random(row_major(memory.data(), 1, 80), 1);
    const auto square = [&](std::size_t index) { return row_major(&memory[16 * index], 4, 4); };
    Call call{square(0), square(1), square(2), {}};
    change(call);
    std::string refusal;
    try {
      matmul(call.a, call.b, call.c, call.options);
    } catch (const Error& error) {
      refusal = error.what();
    }
    return std::pair{refusal, memory};
  };
  for (std::size_t i = 0; i < changes.size(); ++i) {
    detail::shortcut_kernels = nullptr;
    const auto usual = outcome(changes[i]);
    open_shortcut();
    EXPECT_EQ(outcome(changes[i]), usual) << "change " << i;
  }
}

// Blocks, rows and columns of one matrix, against a map of the elements that each one has.
TEST(Overlap, IsFoundWheneverPartsOfOneMatrixShareAnElement) {
  constexpr int side = 8;
  std::array<float, 64> matrix{};
  std::array<float, 64> elsewhere{};
  RandomCases random(7);
  for (int i = 0; i < sample_size(5000); ++i) {
    const auto part = [&](int rows, int cols, std::uint64_t& elements) {
      const bool transposed = random.below(2) == 0;
      if (transposed) std::swap(rows, cols);
      const int first = random.below(side - rows + 1) * side + random.below(side - cols + 1);
      for (int e = 0; e < rows * cols; ++e)
        elements |= std::uint64_t{1} << (first + e / cols * side + e % cols);
      View view = row_major(&matrix[first], rows, cols);
      view.row_stride = side;
      return transposed ? view.transposed() : view;
    };
    const int m = 1 + random.below(4);
    const int n = 1 + random.below(4);
    const int k = 1 + random.below(4);
    std::uint64_t read = 0;
    std::uint64_t written = 0;
    const View a = part(m, k, read);
    const Problem p = make_problem(a, row_major(elsewhere.data(), k, n), part(m, n, written), {});
    ASSERT_EQ(output_overlaps_input(p), (read & written) != 0)
        << std::hex << read << " " << written;
  }
}

}  // namespace
}  // namespace tilemul::cpu
