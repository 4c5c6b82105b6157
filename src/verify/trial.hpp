// One product with hostile surroundings, for `check` and the tests. Every byte between and around
// the operands' elements is part of a NaN, and so is C itself unless it is read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/call_kind.hpp"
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
  bool conjugate = false;  // Complex inputs only.
};

// Where the groups of a grouped product end. With three or more, one is empty.
enum class Ends {
  early,       // A few rows follow the last group.
  at_m,        // The groups cover every row.
  disorderly,  // Some offsets are negative, out of order or beyond the last row: a GPU gives NaN.
};

// Every named format of weights.
std::vector<WeightFormat> named_formats();

struct Case {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  DType input = DType::f32;
  std::optional<DType> b_input{};  // Where B is the other fp8.
  std::optional<DType> output{};   // By default `input`, or f32 for the 8-bit types.
  int bits = 0;                    // Quantises B, of whose storage only `shared` then counts.
  int group = 128;
  WeightFormat format = WeightFormat::by_bits;  // A named one needs no bits, and may fix the group.
  ActivationFormat activations = ActivationFormat::unchanged;
  int groups = 0;  // Makes a grouped product, whose `batch` is 1.
  Ends ends = Ends::early;
  std::optional<DType> bias{};  // Its type.
  Scale scale_a = Scale::none;
  Scale scale_b = Scale::none;
  std::optional<DType> residual{};  // Its type.
  bool in_place = false;            // The residual, which has C's type, is C itself.
  bool gate = false;
  bool b_is_a_transposed = false;  // Of B's storage, only `conjugate` then counts.
  Storage a{};
  Storage b{};
  Storage c{};
  Storage residual_storage{};
  std::optional<Storage> gate_storage{};  // By default B's, whose `shared` it has in any case.
  Storage vectors{};                      // Of the bias, the scales and the offsets.
  Options options{};                      // With the activation, but no views.
  Values values = Values::normal;         // Small integers must come out exactly.
  std::uint64_t seed = 1;

  DType output_type() const { return output.value_or(default_output(input, true)); }
};

// Such as "f16 NT 107x233x311 a:pad3 beta=2".
std::string describe(const Case& test);

// A host matrix and its surroundings.
class GuardedMatrix {
 public:
  GuardedMatrix(DType dtype, std::int64_t batch, std::int64_t rows, std::int64_t cols,
                const Storage& storage, Quantization quantization = {});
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
  Trial(const Trial&) = delete;
  Trial& operator=(const Trial&) = delete;
  ~Trial() = default;

  // Its options hold the host views of the epilogue's operands.
  const Case& test() const { return test_; }
  const GuardedMatrix& a() const { return a_; }
  const GuardedMatrix& b() const { return b_; }
  const GuardedMatrix& c() const { return c_; }

  // The call on the host.
  Call call() const;

  // The call with each operand where `place` puts it. That sees a, b and c first.
  Call call(const std::function<View(const GuardedMatrix&)>& place) const;

  // What is wrong with C or its surroundings after the product. Empty if nothing is.
  std::string judge() const;

 private:
  Case test_;
  GuardedMatrix a_;
  GuardedMatrix b_;
  GuardedMatrix c_;
  GuardedMatrix c_before_;
  std::optional<GuardedMatrix> bias_;
  std::optional<GuardedMatrix> scale_a_;
  std::optional<GuardedMatrix> scale_b_;
  std::optional<GuardedMatrix> residual_;
  std::optional<GuardedMatrix> gate_;
  std::optional<GuardedMatrix> offsets_;
};

}  // namespace tilemul::verify
