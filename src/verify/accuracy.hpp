// Judges a product against a plain reference in higher precision. Tests, `check`, `tune` and the
// benchmark all use this one bound.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tilemul/options.hpp"
#include "tilemul/view.hpp"

namespace tilemul::verify {

struct Accuracy {
  double relative_error = 0;  // |c - reference| / |reference|, in the 2-norm over what was checked.
  double largest_error = 0;   // The largest |c - reference|.
  std::string failure;        // The first element outside its bound. Empty if there is none.

  bool passed() const { return failure.empty(); }
};

// Host views. `c_before` is needed when beta is not 0.
struct Product {
  ConstView a;
  ConstView b;
  ConstView c;
  std::optional<ConstView> c_before{};
  double alpha = 1;
  double beta = 0;
  Precision precision = Precision::full;
};

// Checks every element where that takes at most `budget` multiplications. Otherwise it checks where
// evenly spread rows and columns cross, the first and last included, and that no other element is a
// NaN: fill C with NaN beforehand, and an element that was never written fails.
Accuracy measure_accuracy(const Product& product, std::int64_t budget = std::int64_t{1} << 25);

}  // namespace tilemul::verify
