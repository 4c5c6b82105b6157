// One product with hostile surroundings, for `check` and the tests. Every byte between and around
// the operands' elements is part of a NaN, and so is C itself when beta is 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "tilemul/options.hpp"
#include "tilemul/view.hpp"
#include "verify/random.hpp"

namespace tilemul::verify {

// How a matrix lies in memory. A line is a row, or a column when `transposed`.
struct Storage {
  bool transposed = false;
  int padding = 0;         // Unused elements after each line.
  int offset = 0;          // Elements between a 64-byte boundary and the first element.
  int step = 1;            // Elements from one to the next in a line.
  bool reversed = false;   // Every stride is negative.
  bool broadcast = false;  // Inputs only: one line stands for all.
  bool shared = false;     // Inputs only: one matrix serves the whole batch.
};

struct Case {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  DType input = DType::f32;
  bool f32_output = false;
  Storage a{};
  Storage b{};
  Storage c{};
  Options options{};
  Values values = Values::normal;  // Small integers must come out exactly.
  std::uint64_t seed = 1;
};

// Such as "f16 NT 107x233x311 a:padded beta=2".
std::string describe(const Case& test);

// A host matrix and its surroundings.
class GuardedMatrix {
 public:
  GuardedMatrix(DType dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols,
                const Storage& storage);
  GuardedMatrix(const GuardedMatrix& other);
  GuardedMatrix& operator=(const GuardedMatrix&) = delete;
  ~GuardedMatrix() = default;

  // `view().data` is 64-byte aligned and has `bytes()` bytes: copy those to a device, and replace
  // `data`, to get the same view there.
  const View& view() const { return view_; }
  std::size_t bytes() const { return lines_.size() * sizeof(Line); }

 private:
  struct alignas(64) Line {
    std::byte bytes[64];
  };
  std::vector<Line> lines_;
  View view_;
};

class Trial {
 public:
  explicit Trial(const Case& test);

  const Case& test() const { return test_; }
  const GuardedMatrix& a() const { return a_; }
  const GuardedMatrix& b() const { return b_; }
  const GuardedMatrix& c() const { return c_; }

  // What is wrong with C or its surroundings after the product. Empty if nothing is.
  std::string judge() const;

 private:
  Case test_;
  GuardedMatrix a_;
  GuardedMatrix b_;
  GuardedMatrix c_;
  GuardedMatrix c_before_;
};

}  // namespace tilemul::verify
