#include "gpu/residues/moduli.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

namespace tilemul::gpu::residues {
namespace {

using std::int64_t;
__extension__ using Wide = __int128;

// The largest that are coprime and fit a byte. Both products are between 2^117 and 2^118.
constexpr std::array<int, moduli_for(1)> real_moduli{256, 255, 253, 251, 247, 241, 239, 233,
                                                     229, 227, 223, 217, 211, 199, 197};

// The largest of those in which -1 has a square root.
constexpr std::array<int, moduli_for(2)> complex_moduli{241, 233, 229, 221, 205, 197, 193, 181,
                                                        173, 157, 149, 137, 113, 109, 101, 97};

Wide product_of(std::span<const int> moduli) {
  Wide product = 1;
  for (const int modulus : moduli) product *= modulus;
  return product;
}

// The least x for which `holds(x) % modulus` is 0.
template <class Function>
int solve(int modulus, Function holds) {
  int x = 0;
  while (holds(int64_t{x}) % modulus != 0) ++x;
  return x;
}

int root_of_minus_one(int modulus) {
  return solve(modulus, [](int64_t x) { return x * x + 1; });
}

Wide centred(Wide x, Wide modulus) {
  x %= modulus;
  return 2 * x > modulus ? x - modulus : 2 * x < -modulus ? x + modulus : x;
}

// What is 0 in the other moduli, and in this one the inverse of `divisor`.
Wide weight_of(std::span<const int> moduli, int modulus, int divisor) {
  const Wide others = product_of(moduli) / modulus;
  const auto residue = static_cast<int64_t>(others % modulus) * divisor;
  return centred(others * solve(modulus, [&](int64_t x) { return x * residue - 1; }),
                 others * modulus);
}

void split(Wide x, double (&parts)[limbs]) {
  for (int limb = 0; limb < limbs; ++limb) {
    const Wide own = limb + 1 < limbs ? centred(x, Wide{1} << limb_bits) : x;
    parts[limb] = std::ldexp(static_cast<double>(own), limb * limb_bits);
    x = (x - own) / (Wide{1} << limb_bits);
  }
}

}  // namespace

Moduli::Moduli(int parts)
    : parts_(parts), all_(parts == 1 ? std::span<const int>(real_moduli) : complex_moduli) {}

// By Cauchy and Schwarz. The hundredth is room for rounding, and for `rebuilt`'s quotient.
double Moduli::squared_limit() const { return 0.49 * static_cast<double>(product_of(all_)); }

void Moduli::fill(ConvertParams& params, bool conjugate) const {
  for (std::size_t i = 0; i < all_.size(); ++i) {
    params.moduli[i] = all_[i];
    params.reciprocals[i] = 1.0F / static_cast<float>(all_[i]);
  }
  for (std::size_t first = 0; first < all_.size(); first += moduli_in_group) {
    // The last is filled up from the one before, which keeps its quotients small.
    const auto group =
        all_.subspan(std::min(first, all_.size() - moduli_in_group), moduli_in_group);
    const Wide modulus = product_of(group);
    Wide root = 0;
    for (const int x : group)
      root += parts_ == 1 ? 0 : root_of_minus_one(x) * weight_of(group, x, 1);
    params.groups[first / moduli_in_group] = {
        static_cast<double>(modulus), 1 / static_cast<double>(modulus),
        static_cast<double>(centred(conjugate ? -root : root, modulus))};
  }
}

void Moduli::fill(VerdictParams& params) const {
  params.products = products_for(parts_);
  for (int i = 0; i < params.products; ++i) {
    const int modulus = all_[i % all_.size()];
    params.moduli[i] = {static_cast<unsigned>(modulus),
                        static_cast<unsigned>(std::lround(0x1p32 / modulus))};
  }
}

// The sum of a complex product's two residues is twice its real part, and their difference is twice
// the root times its imaginary part.
void Moduli::fill(RebuildParams& params) const {
  for (std::size_t i = 0; i < all_.size(); ++i) {
    split(weight_of(all_, all_[i], parts_), params.weights[0][i]);
    if (parts_ == 2)
      split(weight_of(all_, all_[i], 2 * root_of_minus_one(all_[i])), params.weights[1][i]);
  }
  split(product_of(all_), params.whole);
  params.reciprocal = 1 / static_cast<double>(product_of(all_));
}

}  // namespace tilemul::gpu::residues
