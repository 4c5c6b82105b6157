// One product to measure, tune or compile for. Its operands are dense.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "tilemul/view.hpp"

namespace tilemul::cli {

struct Operands {
  ConstView a;
  ConstView b;
  View c;
};

struct Case {
  std::string suite;
  DType dtype = DType::f32;
  std::string layout = "NN";  // Whether row-major A and B are stored transposed.
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t batch = 1;
  std::int64_t count = 0;  // How often a user's workload makes this call; 0 outside one.
  std::string label{};     // The model's layers that have this shape.

  // Doubles, since a typed shape may overflow any integer.
  double flops() const;
  double a_bytes() const;
  double b_bytes() const;
  double c_bytes() const;
  double bytes() const { return a_bytes() + b_bytes() + c_bytes(); }

  std::string shape() const;  // "MxNxK" or "BxMxNxK".
  std::string name() const;   // "f16 NT MxNxK", which identifies the product.

  // Operands that all start at `base`, for the caller to move.
  Operands operands(Device device, void* base) const;

  // Aligned operands that exist nowhere: enough for `explain` and `prepare`.
  Operands placeholders(Device device) const;
};

// Takes any letter case. Throws unless it is NN, NT, TN or TT.
std::string parse_layout(std::string_view text);

// As `parse_dtype`, but in any letter case, and also "fp16", "half", "torch.float16" and the like.
DType parse_type(std::string_view text);

// Keeps cases in order, and merges those of a suite that are the same product, adding their counts.
class CaseList {
 public:
  void add(const Case& product);
  const std::vector<Case>& all() const { return cases_; }

 private:
  std::vector<Case> cases_;
  std::unordered_map<std::string, std::size_t> places_;
};

}  // namespace tilemul::cli
