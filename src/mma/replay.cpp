#include "mma/replay.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/arithmetic.hpp"
#include "core/problem.hpp"
#include "core/text.hpp"
#include "mma/catalogue.hpp"
#include "runtime/thread_pool.hpp"

namespace tilemul::mma {
namespace {

using std::int64_t;

constexpr int mma_k = 16;

// Columns of B that are summed side by side. Every loop over them is written for the compiler to
// vectorise with the baseline's instructions.
constexpr int panel_width = 32;

template <class T>
using Lanes = std::array<T, panel_width>;

const Format& format_of(DType dtype) {
  if (dtype == DType::f32) return f32;
  return dtype == DType::f16 ? f16 : bf16;
}

// Lines of K values in groups of `width`, as [group][k][line], padded with zeros. A value is its
// significand, below 2 in size, times two to its exponent.
struct Packed {
  Packed(int64_t lines, int group_width, int64_t k)
      : width(group_width),
        depth(round_up(k, mma_k)),
        significands(round_up(lines, width) * depth),
        exponents(significands.size(), zero_exponent),
        finite(round_up(lines, width), 1) {}

  int64_t index(int64_t line, int64_t k) const {
    return (line / width * depth + k) * width + line % width;
  }

  void set_line(int64_t line, const Format& format, const std::uint16_t* from, int64_t stride,
                int64_t count) {
    finite[line] = 1;
    for (int64_t k = 0, at = index(line, 0); k < count; ++k, at += width) {
      const Number number = decode(format, from[k * stride]);
      const double scale = number.value == 0 ? 1 : power_of_two(-number.exponent);
      significands[at] = static_cast<float>(number.value * scale);
      exponents[at] = static_cast<std::int16_t>(number.exponent);
      if (!std::isfinite(number.value)) finite[line] = 0;
    }
  }

  std::array<Number, mma_k> block(int64_t line, int64_t first_k) const {
    std::array<Number, mma_k> numbers;
    for (int64_t k = 0, at = index(line, first_k); k < mma_k; ++k, at += width) {
      const double scale = significands[at] == 0 ? 1 : power_of_two(exponents[at]);
      numbers[k] = {significands[at] * scale, exponents[at]};
    }
    return numbers;
  }

  int width;
  int64_t depth;
  std::vector<float> significands;
  std::vector<std::int16_t> exponents;
  std::vector<char> finite;
};

// NVIDIA's rule for one row of A and one panel of B, as long as every sum is zero or a normal f32.
class PanelSums {
 public:
  PanelSums(const Arithmetic& arithmetic, const Packed& a, const Packed& b, int64_t row,
            int64_t first_col)
      : arithmetic_(arithmetic) {
    exponents_.fill(zero_exponent);
    for (int64_t k = 0; k < a.depth; k += arithmetic.block) {
      const int64_t in_a = a.index(row, k);
      const int64_t in_b = b.index(first_col, k);
      add_block(&a.significands[in_a], &a.exponents[in_a], &b.significands[in_b],
                &b.exponents[in_b]);
    }
  }

  bool stayed_normal(int j) const { return abnormal_[j] == 0; }

  std::uint64_t bits(int j) const {
    return significands_[j] == 0 ? 0 : encode(f32, significands_[j] * power_of_two(exponents_[j]));
  }

 private:
  static constexpr int bias = f32.bias();
  static constexpr int fraction_bits = f32.fraction_bits;

  // Truncates significand * 2^shift. A significand is below 4, so any shift below -1 gives zero.
  static std::int32_t units(float significand, std::int16_t shift) {
    const auto field = static_cast<std::uint16_t>(std::max<std::int16_t>(shift, -2) + bias);
    return static_cast<std::int32_t>(significand *
                                     std::bit_cast<float>(std::uint32_t{field} << fraction_bits));
  }

  void add_block(const float* a, const std::int16_t* a_exponents, const float* b,
                 const std::int16_t* b_exponents) {
    const int block = arithmetic_.block;
    const auto lowest = static_cast<std::int16_t>(arithmetic_.lowest_exponent);
    Lanes<std::int16_t> unit;
    for (int j = 0; j < panel_width; ++j) unit[j] = std::max(exponents_[j], lowest);
    for (int k = 0; k < block; ++k) {
      for (int j = 0; j < panel_width; ++j) {
        unit[j] =
            std::max<std::int16_t>(unit[j], a_exponents[k] + b_exponents[k * panel_width + j]);
      }
    }
    for (std::int16_t& exponent : unit) exponent -= arithmetic_.aligned_bits;

    Lanes<std::int32_t> products{};  // Sixteen terms below 2^27 just fit.
    for (int k = 0; k < block; ++k) {
      for (int j = 0; j < panel_width; ++j) {
        const int at = k * panel_width + j;
        products[j] += units(a[k] * b[at], a_exponents[k] + b_exponents[at] - unit[j]);
      }
    }
    add_to_sums(products, unit);
  }

  void add_to_sums(const Lanes<std::int32_t>& products, const Lanes<std::int16_t>& unit) {
    constexpr std::uint64_t f32_digits = ~std::uint64_t{0} << (f64.fraction_bits - fraction_bits);
    constexpr std::uint32_t exponent_field = 0xffU << fraction_bits;
    for (int j = 0; j < panel_width; ++j) {
      const double exact =
          static_cast<double>(products[j]) + units(significands_[j], exponents_[j] - unit[j]);
      const auto total = std::bit_cast<std::uint32_t>(static_cast<float>(
          std::bit_cast<double>(std::bit_cast<std::uint64_t>(exact) & f32_digits)));
      const std::int32_t field = (total & exponent_field) >> fraction_bits;
      const std::int32_t nonzero = field != 0 ? -1 : 0;
      const std::int32_t exponent = field - bias + unit[j];
      significands_[j] =
          std::bit_cast<float>(((total & ~exponent_field) | bias << fraction_bits) & nonzero);
      // Clamped, so that a sum that has overflowed cannot run out of 16 bits.
      exponents_[j] = (std::min(exponent, bias) & nonzero) | (zero_exponent & ~nonzero);
      abnormal_[j] |= nonzero & (exponent > bias || exponent < f32.min_exponent() ? -1 : 0);
    }
  }

  const Arithmetic& arithmetic_;
  Lanes<float> significands_{};
  Lanes<std::int16_t> exponents_{};
  Lanes<std::int32_t> abnormal_{};
};

class Replay {
 public:
  Replay(const Problem& problem, const Instruction& instruction)
      : problem_(problem),
        instruction_(instruction),
        team_{default_threads()},
        a_(problem.m, 1, problem.k),
        b_(problem.n, panel_width, problem.k) {}

  void run(int64_t batch) {
    pack(a_, problem_.a, problem_.m, batch);
    pack(b_, problem_.b.transposed(), problem_.n, batch);
    // Neighbouring tasks share a panel, which stays in the cache.
    parallel_for(ceil_div(problem_.n, panel_width) * problem_.m, team_, [&](int64_t task, int) {
      multiply(batch, task % problem_.m, task / problem_.m * panel_width);
    });
  }

 private:
  void pack(Packed& packed, const tilemul::Operand& from, int64_t lines, int64_t batch) const {
    if (problem_.k == 0 || (batch > 0 && from.batch_stride == 0)) return;
    const auto* matrix =
        static_cast<const std::uint16_t*>(from.address()) + batch * from.batch_stride;
    parallel_for(lines, team_, [&](int64_t line, int) {
      packed.set_line(line, instruction_.a.format, matrix + line * from.row_stride, from.col_stride,
                      problem_.k);
    });
  }

  std::uint64_t modelled_sum(int64_t row, int64_t col) const {
    std::uint64_t sum = 0;
    for (int64_t k = 0; k < a_.depth; k += mma_k) {
      sum = accumulate(instruction_.arithmetic, f32, a_.block(row, k), b_.block(col, k), sum);
    }
    return sum;
  }

  void multiply(int64_t batch, int64_t row, int64_t first_col) const {
    std::optional<PanelSums> sums;
    if (instruction_.arithmetic.rule == Rule::nvidia && a_.finite[row] != 0) {
      sums.emplace(instruction_.arithmetic, a_, b_, row, first_col);
    }
    for (int j = 0; j < std::min<int64_t>(panel_width, problem_.n - first_col); ++j) {
      const int64_t col = first_col + j;
      const bool is_done = sums && sums->stayed_normal(j) && b_.finite[col] != 0;
      store(batch, row, col, is_done ? sums->bits(j) : modelled_sum(row, col));
    }
  }

  void store(int64_t batch, int64_t row, int64_t col, std::uint64_t sum) const {
    const tilemul::Operand& c = problem_.c;
    const int64_t at = batch * c.batch_stride + row * c.row_stride + col * c.col_stride;
    const int bytes = size_of(problem_.output);
    const std::uint64_t bits = encode(format_of(problem_.output), decode(f32, sum).value);
    static_assert(std::endian::native == std::endian::little);
    std::memcpy(static_cast<char*>(c.address()) + at * bytes, &bits, bytes);
  }

  const Problem& problem_;
  const Instruction& instruction_;
  Team team_;
  Packed a_;
  Packed b_;
};

const Instruction* find_replayed(std::string_view arch, const Format& input) {
  for (const Instruction* instruction : instructions(arch)) {
    const bool fits = instruction->a.format == input && instruction->c.format == f32 &&
                      instruction->k() == mma_k && !instruction->index;
    if (fits && instruction->arithmetic.evidence != Evidence::idealised) return instruction;
  }
  return nullptr;
}

}  // namespace

const Instruction& replayed_instruction(std::string_view arch, DType input) {
  if (input != DType::f16 && input != DType::bf16) {
    fail(ErrorCode::unsupported_type, "replay: a and b are ", to_string(input),
         "; only f16 and bf16 products can be replayed");
  }
  if (const Instruction* found = find_replayed(arch, format_of(input))) return *found;
  std::string known;
  for (const std::string_view other : architectures()) {
    if (find_replayed(other, format_of(input)) == nullptr) continue;
    known.append(known.empty() ? "" : ", ").append(other);
  }
  refuse("replay: there is no exact model of a product on ", arch, "; use one of ", known);
}

void replay(std::string_view arch, const ConstView& a, const ConstView& b, const View& c) {
  const Instruction& instruction = replayed_instruction(arch, a.dtype);
  const Problem problem = make_problem(a, b, c, {});
  if (c.device != Device::cpu()) {
    refuse("replay: the operands are on ", to_string(c.device), "; copy them to the host");
  }
  if (problem.empty()) return;
  if (output_overlaps_input(problem))
    refuse("replay: c overlaps a or b; give it memory of its own");
  Replay replay(problem, instruction);
  for (int64_t batch = 0; batch < problem.batch; ++batch) replay.run(batch);
}

}  // namespace tilemul::mma
