// Apart from the fused chains and the wide sum, every floating-point operation here is exact.
#include "mma/arithmetic.hpp"

#include <algorithm>
#include <array>
#include <cmath>

namespace tilemul::mma {
namespace {

constexpr int longest_block = 32;

// The exact products of one step. An exponent is the sum of the factors', so it is not normalised.
using Terms = std::span<const Number>;

Number product(Number a, Number b) { return {a.value * b.value, a.exponent + b.exponent}; }

// Lower than the exponent of any product that is not zero, and a valid power of two.
constexpr int below_all_products = -512;

int largest_exponent(Terms terms, int at_least = below_all_products) {
  for (const Number& term : terms) at_least = std::max(at_least, term.exponent);
  return at_least;
}

// To a multiple of 2^unit.
double toward_zero(double value, int unit) {
  return static_cast<double>(static_cast<std::int64_t>(value * power_of_two(-unit))) *
         power_of_two(unit);
}

double downward(double value, int unit) {
  return std::floor(value * power_of_two(-unit)) * power_of_two(unit);
}

int leading_exponent(double value) { return value == 0 ? below_all_products : std::ilogb(value); }

double flush_subnormal(double value) {
  return std::abs(value) < power_of_two(f32.min_exponent()) ? std::copysign(0.0, value) : value;
}

double rounded(const Format& format, double value) {
  return decode(format, encode(format, value)).value;
}

// Rounds to 24 bits however small the value is, and then flushes.
double normal_f32(double value) {
  const int lift = std::abs(value) < 1 ? 64 : 0;
  return flush_subnormal(rounded(f32, value * power_of_two(lift)) * power_of_two(-lift));
}

std::uint64_t positive_if_zero(const Format& format, std::uint64_t bits) {
  return bits == format.sign_bit() ? 0 : bits;
}

std::uint64_t nvidia_step(const Arithmetic& arithmetic, const Format& sum, Terms terms, Number c) {
  const int unit = largest_exponent(terms, std::max(c.exponent, arithmetic.lowest_exponent)) -
                   arithmetic.aligned_bits;
  const double scale = power_of_two(-unit);
  auto units = static_cast<std::int64_t>(c.value * scale);
  for (const Number& term : terms) units += static_cast<std::int64_t>(term.value * scale);
  const double total = static_cast<double>(units) * power_of_two(unit);
  if (sum.bits == 16) return positive_if_zero(sum, encode(sum, total));
  const int dropped = sum.fraction_bits - arithmetic.result_bits;
  return positive_if_zero(sum, encode(sum, total, Rounding::toward_zero) >> dropped << dropped);
}

// RDNA rounds a step to f32, and narrows that.
std::uint64_t narrow_rdna(const Format& sum, double single) {
  return positive_if_zero(
      sum, encode(sum, single, sum == bf16 ? Rounding::toward_zero : Rounding::nearest_even));
}

std::uint64_t rdna3_step(const Format& sum, Terms terms, Number c) {
  const double start = flush_subnormal(c.value);
  int leading = leading_exponent(start);
  for (const Number& term : terms) leading = std::max(leading, leading_exponent(term.value));
  const int unit = std::max(largest_exponent(terms) - 24, leading - 26);
  double total = toward_zero(start, unit);
  for (const Number& term : terms) {
    total += toward_zero(term.value, unit);
    // The adder negates in ones' complement, which is one unit too much.
    if (std::signbit(term.value) != std::signbit(start)) {
      total += std::copysign(power_of_two(unit), term.value);
    }
  }
  return narrow_rdna(sum, normal_f32(total));
}

std::uint64_t rdna4_step(const Format& sum, Terms terms, Number c) {
  const int unit = std::max(largest_exponent(terms) - 24, c.exponent - 26);
  const bool drops_c = std::abs(c.value) < power_of_two(unit) && unit > f32.min_exponent();
  double total = drops_c ? 0 : downward(c.value, unit);
  for (std::size_t first = 0; first < terms.size(); first += 2) {
    const Terms pair = terms.subspan(first, 2);
    const int pair_unit = largest_exponent(pair) - 24;
    total +=
        downward(downward(pair[0].value, pair_unit) + downward(pair[1].value, pair_unit), unit);
  }
  return narrow_rdna(sum, rounded(f32, total));
}

std::uint64_t cdna3_step(const Format& sum, Terms terms, Number c) {
  const int largest = largest_exponent(terms);
  double products = 0;
  for (const Number& term : terms) products += toward_zero(term.value, largest - 24);
  const int top = std::max(largest, c.exponent);
  return encode(sum, downward(products, top - 31) + downward(c.value, top - 24));
}

std::uint64_t step(const Arithmetic& arithmetic, const Format& sum, Terms terms, Number c) {
  double plain = c.value;
  for (const Number& term : terms) plain += term.value;
  if (!std::isfinite(plain)) return encode(sum, plain);
  switch (arithmetic.rule) {
    case Rule::rdna3:
      return rdna3_step(sum, terms, c);
    case Rule::rdna4:
      return rdna4_step(sum, terms, c);
    case Rule::cdna3:
      return cdna3_step(sum, terms, c);
    default:
      return nvidia_step(arithmetic, sum, terms, c);
  }
}

std::uint64_t in_blocks(const Arithmetic& arithmetic, const Format& sum, Terms a, Terms b,
                        std::uint64_t c) {
  const auto factor = [&](Number x) {
    const bool flushed = arithmetic.rule == Rule::rdna3 && flush_subnormal(x.value) == 0;
    return flushed ? Number{flush_subnormal(x.value), zero_exponent} : x;
  };
  std::array<Number, longest_block> terms;
  for (std::size_t first = 0; first < a.size(); first += arithmetic.block) {
    const std::size_t count = std::min<std::size_t>(arithmetic.block, a.size() - first);
    for (std::size_t i = 0; i < count; ++i) {
      terms[i] = product(factor(a[first + i]), factor(b[first + i]));
    }
    c = step(arithmetic, sum, Terms(terms).first(count), decode(sum, c));
  }
  return c;
}

// The compiler widens fp8 to f16 and issues two f16 instructions from zero, one for the low half of
// each register and one for the high half. An ordinary addition brings in c.
std::uint64_t via_f16(const Arithmetic& arithmetic, const Format& sum, Terms a, Terms b,
                      std::uint64_t c) {
  const auto widen = [](Number x) { return decode(f16, encode(f16, x.value)); };
  std::array<Number, longest_block> terms;
  std::uint64_t products = 0;
  for (const std::size_t half : {0, 1}) {
    std::size_t count = 0;
    for (std::size_t k = 0; k < a.size(); ++k) {
      if (k / 2 % 2 == half) terms[count++] = product(widen(a[k]), widen(b[k]));
    }
    products = step(arithmetic, sum, Terms(terms).first(count), decode(sum, products));
  }
  // A double has over twice the digits of a float, so rounding twice does no harm.
  return encode(sum, decode(sum, products).value + decode(sum, c).value);
}

template <class Float>
double fused_chain(Terms a, Terms b, double c) {
  auto total = static_cast<Float>(c);
  for (std::size_t k = 0; k < a.size(); ++k) {
    total = std::fma(static_cast<Float>(a[k].value), static_cast<Float>(b[k].value), total);
  }
  return total;
}

double nvidia_fma(double a, double b, double c) {
  constexpr std::uint64_t quiet_bit = std::uint64_t{1} << (f64.fraction_bits - 1);
  constexpr std::uint64_t invalid = ~(quiet_bit - 1);
  for (const double input : {b, c, a}) {
    if (std::isnan(input)) return std::bit_cast<double>(std::bit_cast<std::uint64_t>(input) | quiet_bit);
  }
  const double result = std::fma(a, b, c);
  return std::isnan(result) ? std::bit_cast<double>(invalid) : result;
}

double nvidia_f64(Terms a, Terms b, double c) {
  for (std::size_t k = 0; k < a.size(); ++k) c = nvidia_fma(a[k].value, b[k].value, c);
  return c;
}

double x86_pairs(Terms a, Terms b, double c) {
  double total = flush_subnormal(c);
  for (std::size_t k = a.size(); k-- > 0;) {
    total += flush_subnormal(a[k].value) * flush_subnormal(b[k].value);
    total = normal_f32(total);
  }
  return total;
}

double wide_sum(Terms a, Terms b, double c) {
  for (std::size_t k = 0; k < a.size(); ++k) c += a[k].value * b[k].value;
  return c;
}

}  // namespace

std::string_view to_string(Evidence evidence) {
  constexpr std::array<std::string_view, 5> names{"verified", "recorded", "specified",
                                                  "unconfirmed", "idealised"};
  return names.at(static_cast<std::size_t>(evidence));
}

std::string_view meaning(Evidence evidence) {
  constexpr std::array<std::string_view, 5> meanings{
      "no bit differs from the hardware's in a million hostile results",
      "it matches published recordings of the hardware, which hold ordinary values",
      "the maker's manual defines every bit of a result that is not a NaN",
      "it follows a published rule or a related chip, and no recording confirms it",
      "only the layout is the hardware's"};
  return meanings.at(static_cast<std::size_t>(evidence));
}

std::uint64_t accumulate(const Arithmetic& arithmetic, const Format& sum, Terms a, Terms b,
                         std::uint64_t c) {
  switch (arithmetic.rule) {
    case Rule::wide_sum:
      return encode(sum, wide_sum(a, b, decode(sum, c).value));
    case Rule::fused_chain:
      return encode(
          sum, (sum == f64 ? fused_chain<double> : fused_chain<float>)(a, b, decode(sum, c).value));
    case Rule::nvidia_f64:
 return encode(sum, nvidia_f64(a, b, decode(sum, c).value));
 case Rule::x86_pairs:
      return encode(sum, x86_pairs(a, b, decode(sum, c).value));
    case Rule::nvidia_via_f16:
      return via_f16(arithmetic, sum, a, b, c);
    default:
      return in_blocks(arithmetic, sum, a, b, c);
  }
}

}  // namespace tilemul::mma
