// What the CPU tests share.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "api/calls.hpp"
#include "core/arithmetic.hpp"
#include "core/elements.hpp"
#include "core/problem.hpp"
#include "cpu/cpu.hpp"
#include "cpu/run/run.hpp"
#include "emulator/sample.hpp"
#include "verify/trial.hpp"

namespace tilemul::cpu {

using std::int64_t;
using verify::Case;
using verify::Trial;

inline constexpr std::array all_types{DType::f64, DType::f32, DType::f16, DType::bf16};

inline bool emulated() { return std::getenv("TILEMUL_TEST_EMULATED") != nullptr; }

// QEMU's masked loads read the whole vector.
inline bool faults_in_masked_lanes(const InstructionSet& isa) {
  return emulated() && std::string_view(isa.name) == "avx2";
}

// `quick` cases, or more in a full run. Emulated processors get fewer.
inline int sample_size(int quick) {
  const int cases = emulator::runs_everything() ? 10 * quick : quick;
  return emulated() ? (cases + 3) / 4 : cases;
}

inline const Profile* default_profile() { return &profiles().back(); }
inline const Profile* intel_profile() { return &profile_for("GenuineIntel-6-143"); }

// Each profile in turn.
inline const Profile* any_profile(int turn) { return &profiles()[turn % profiles().size()]; }

inline Plan make_plan(const Problem& problem, const Machine& machine, int threads = 1,
                      bool batch_invariant = false) {
  return Planner{machine, threads, batch_invariant}(problem);
}

// The product on another instruction set or cache than the host's.
inline void multiply(const Machine& machine, const Call& call) {
  const Problem problem = make_problem(call);
  const Options& options = call.options;
  const int threads = std::max(options.threads, 1);
  if (problem.empty()) return;
  multiply(Planner{machine, threads, options.batch_invariant}, problem, options.workspace);
}

inline void multiply(const Machine& machine, const ConstView& a, const ConstView& b, const View& c,
                     const Options& options) {
  multiply(machine, Call{a, b, c, options});
}

inline void multiply(const Machine& machine, const Trial& trial) {
  multiply(machine, trial.call());
}

inline testing::AssertionResult is_right(const Machine& machine, const Case& test) {
  const Trial trial(test);
  multiply(machine, trial);
  const std::string fault = trial.judge();
  if (fault.empty()) return testing::AssertionSuccess();
  return testing::AssertionFailure() << describe(test) << ": " << fault;
}

// Address space that holds memory only where it is touched, between two unreadable pages.
class Pages {
 public:
  explicit Pages(std::int64_t bytes) : bytes_(round_up(bytes, page_)) {
    void* all = mmap(nullptr, bytes_ + 2 * page_, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (all == MAP_FAILED) throw std::bad_alloc();
    begin_ = static_cast<char*>(all) + page_;
    mprotect(begin_, bytes_, PROT_READ | PROT_WRITE);
  }
  ~Pages() { munmap(begin_ - page_, bytes_ + 2 * page_); }
  Pages(const Pages&) = delete;
  Pages& operator=(const Pages&) = delete;

  char* begin() const { return begin_; }
  char* end() const { return begin_ + bytes_; }

 private:
  std::int64_t page_ = sysconf(_SC_PAGESIZE);
  std::int64_t bytes_;
  char* begin_;
};

// The workspace ends at an unreadable page, and one byte less of it is refused.
inline void expect_to_fit_its_workspace(const Case& test) {
  const Trial trial(test);
  Call call = trial.call();
  const std::size_t bytes = workspace_size(call);
  ASSERT_GT(bytes, 0U) << describe(test);
  const Pages pages(static_cast<int64_t>(bytes));
  call.options.workspace = {pages.end() - bytes, bytes - 1};
  EXPECT_THROW(tilemul::run(call), Error) << describe(test);
  call.options.workspace.bytes = bytes;
  tilemul::run(call);
  EXPECT_EQ(trial.judge(), "") << describe(test);
}

// A view's elements, dense and row-major, to compare bit for bit.
inline std::string bits_of(const ConstView& view) {
  std::string bits(view.batch * view.rows * view.cols * size_of(view.dtype), '\0');
  copy_elements(view, row_major(view.dtype, bits.data(), view.rows, view.cols).batched(view.batch));
  return bits;
}

// A shape and layout for each method, given a cache of `small_l2_bytes`.
inline constexpr std::int64_t small_l2_bytes = 64 << 10;
inline std::vector<Case> cases_of_each_method(DType input) {
  constexpr verify::Storage t{.transposed = true};
  std::vector<Case> cases{
      {.m = 7, .n = 5, .k = 3},
      {.m = 9, .n = 19, .k = 13, .b = t},
      {.m = 3, .n = 7, .k = 83, .b = t},
      {.m = 9, .n = 3, .k = 85},
      {.m = 1, .n = 4, .k = 20011},
      {.m = 3, .n = 7, .k = 45},
      {.m = 1, .n = 48, .k = 71},
      {.m = 150, .n = 37, .k = 71},
      {.m = 3, .n = 531, .k = 67},
      {.m = 2, .n = 301, .k = 77},
      {.m = 15, .n = 299, .k = 141},
      {.m = 101, .n = 135, .k = 139},
      {.m = 67, .n = 71, .k = 141, .a = t, .b = t},
      {.m = 17, .n = 301, .k = 131, .b = t},
      {.m = 7, .n = 101, .k = 1301, .b = t},
      {.m = 1, .n = 203, .k = 1029},
      {.m = 1, .n = 13, .k = 17001, .b = t},
      {.m = 19, .n = 21, .k = 2051},
      {.m = 301, .n = 11, .k = 531},
  };
  for (Case& test : cases) test.input = input;
  return cases;
}

// Each format whose codes stand for integers, with each of its groups, for int8 activations.
inline std::vector<Case> integer_formats(Case test) {
  std::vector<Case> all;
  test.activations = ActivationFormat::int8;
  for (std::size_t i = 0; i < code_formats.size(); ++i) {
    const CodeFormat& row = code_formats.at(i);
    if (row.levels != Levels::integers) continue;
    test.bits = row.bits;
    test.format = OperandFormat{.codes = static_cast<Codes>(i)}.weight_format();
    for (test.group = row.least_group; test.group <= row.most_group; test.group *= 2)
      all.push_back(test);
  }
  return all;
}

// Draws shapes, layouts, types and options from a seed.
class RandomCases {
 public:
  explicit RandomCases(unsigned seed) : random_(seed) {}

  int below(int count) { return static_cast<int>(random_() % count); }

  // With about `products` multiplications at most.
  Case next(std::int64_t products) {
    Case test;
    do {
      test.m = side();
      test.n = side();
      test.k = side();
      test.batch = below(5) == 0 ? 1 + below(9) : 1;
    } while ((test.m + 4) * (test.n + 4) * (test.k + 4) * test.batch > products);
    test.input = all_types[below(4)];
    if (size_of(test.input) == 2 && below(2) == 0) test.output = DType::f32;
    test.a = storage(true);
    test.b = storage(true);
    test.c = storage(false);
    test.options.alpha = below(3) == 0 ? -0.5 : 1;
    test.options.beta = below(3) == 0 ? 2 : 0;
    test.options.batch_invariant = below(6) == 0;
    test.options.threads = 1 + below(4);
    test.values = below(2) == 0 ? verify::Values::normal : verify::Values::small_integers;
    test.seed = random_();
    return test;
  }

  // The same, with 8-bit types, quantised weights, groups, gates and the epilogue.
  Case next_layer(std::int64_t products) {
    constexpr std::array floats{DType::f32, DType::f16, DType::bf16};
    constexpr std::array fp8{DType::e4m3, DType::e5m2};
    Case test = next(products);
    if (const int kind = below(5); kind < 2) {
      test.input = kind == 0 ? DType::i8 : fp8[below(2)];
      if (kind == 1) test.b_input = fp8[below(2)];
      test.output = kind == 0 && below(2) == 0 ? DType::i32 : floats[below(3)];
    } else if (kind < 4) {
      test.input = floats[below(3)];
      test.bits = 4 << below(2);
      test.group = 32 << below(3);
    }
    if (test.batch > 1 && below(2) == 0) {
      test.groups = static_cast<int>(std::exchange(test.batch, 1)) << below(3);
      test.ends = below(2) == 0 ? verify::Ends::early : verify::Ends::at_m;
    }
    if (test.output == DType::i32) {
      test.options.alpha = 1;
      test.options.beta = below(2);
    } else if (below(3) != 0) {
      if (below(2) == 0) test.bias = below(2) == 0 ? DType::f32 : test.output_type();
      const int scales = test.input == DType::f64 ? 1 : 3;
      test.scale_a = static_cast<Scale>(below(scales));
      test.scale_b = static_cast<Scale>(below(scales));
      test.options.activation = static_cast<Activation>(below(5));
      test.vectors = storage(false);
      if (below(3) == 0) {
        test.gate = true;
        test.gate_storage = storage(true);
        test.bias.reset();
        test.options.beta = 0;
      } else if (fp8_types.has(test.input)) {
        if (below(2) == 0) test.scale_a = Scale::block;
        if (below(2) == 0) test.scale_b = Scale::block;
      }
    }
    return test;
  }

 private:
  std::int64_t side() { return 1 + below(2 << below(12)); }

  verify::Storage storage(bool input) {
    return {.transposed = below(input ? 2 : 4) == 0,
            .padding = below(3) == 0 ? below(20) : 0,
            .offset = below(16),
            .step = below(10) == 0 ? 2 : 1,
            .reversed = below(12) == 0,
            .broadcast = input && below(20) == 0,
            .shared = input && below(4) == 0};
  }

  std::mt19937 random_;
};

inline std::string isa_name(const testing::TestParamInfo<const InstructionSet*>& info) {
  const auto depth = [&](DType type) {
    return info.param->by_type[static_cast<int>(type)]->packed.depth;
  };
  const char* extension = depth(DType::bf16) > 1 ? "_bf16" : depth(DType::i8) == 4 ? "_dot" : "";
  return std::string(info.param->name) + (info.param->without_amx != nullptr ? "" : extension);
}

// Runs a test once for each instruction set that this processor has.
class EachIsa : public testing::TestWithParam<const InstructionSet*> {
 protected:
  void SetUp() override {
    if (GetParam()->without_amx != nullptr && !allow_amx()) GTEST_SKIP() << "AMX is refused";
  }

  // With a small cache, small products already have several blocks.
  static Machine machine(std::int64_t l2_bytes = 1 << 20,
                         const Profile* profile = default_profile()) {
    return {GetParam(), l2_bytes, profile};
  }

  static std::string result_of(const Case& test, const Profile* profile = default_profile()) {
    const Trial trial(test);
    multiply(machine(small_l2_bytes, profile), trial);
    return bits_of(trial.c().view());
  }
};

}  // namespace tilemul::cpu
