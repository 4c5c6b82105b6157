// One product to measure, tune or compile for. Its operands are dense, or packed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "tools/calls.hpp"

namespace tilemul::cli {

constexpr int operand_alignment = 256;  // What a GPU's allocator gives.
constexpr int most_threads = 4096;

// What a case has beyond C = A B in one type. Its groups share the rows evenly, its scales are
// those of both A and B, and its bias and residual have C's type.
struct Variant : CallKind {
  // Throws, naming the field, unless the text is one of its values.
  void set(std::string_view field, std::string_view text);

  // Empty if the field has its default.
  std::string get(std::string_view field) const;

  bool is_default() const {
    return !out_dtype && quantization.bits == 0 && groups == 0 && !is_fused();
  }

  // The products for each matrix of C.
  int products() const { return gate ? 2 : 1; }

  // Such as "bits=4 bias=yes", or empty.
  std::string name() const;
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
  Variant variant{};

  // By default `dtype`. For the 8-bit types bf16, but i32 for i8 with nothing fused.
  DType out_dtype() const;

  // Whether it is C = A B in one type, as in BLAS.
  bool is_plain() const;

  // The same work for a library that has no packed weights and no groups: on the weights as they
  // were before packing, and with groups of one size as a batch.
  Case for_peers() const;

  // Doubles, since a typed shape may overflow any integer.
  double flops() const;
  double a_bytes() const;
  double b_bytes() const;  // With the gate's.
  double c_bytes() const;
  double bytes() const { return a_bytes() + b_bytes() + c_bytes(); }
  std::int64_t vector_bytes()
      const;  // The memory that the epilogue's operands and the offsets span.

  std::string shape() const;       // "MxNxK" or "BxMxNxK".
  std::string short_name() const;  // "f16 NT MxNxK".
  std::string name() const;        // The same with its variant; it identifies the product.

  // A, B and C all start at `base`, for the caller to move. The vectors follow one another from
  // there.
  Call call(Device device, void* base, const Options& options = {}) const;

  // Puts the gate, if there is one, right after wherever `x.b` has been moved.
  void place_gate(Call& x) const;

  // Aligned operands that exist nowhere: enough for `explain` and `prepare`.
  Call placeholders(Device device, const Options& options = {}) const;
};

// Takes any letter case. Throws unless it is NN, NT, TN or TT.
std::string parse_layout(std::string_view text);

// As `parse_dtype`, but in any letter case, and also "fp16", "half", "torch.float16" and the like.
DType parse_type(std::string_view text);

// Keeps cases in order, and merges those of a suite that are the same product, adding their counts.
class CaseList {
 public:
  void add(const Case& product);
  std::vector<Case> take() { return std::move(cases_); }

 private:
  std::vector<Case> cases_;
  std::unordered_map<std::string, std::size_t> places_;  // In `cases_`, by name and suite.
};

}  // namespace tilemul::cli
