// The arguments of a product, checked, and converted where they must be.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "array.hpp"
#include "epilogue_array.hpp"

namespace tilemul::python {

struct Arguments {
  nb::handle out = Py_None;
  std::array<nb::handle, term::count>
      terms{};        // In the order of `epilogue_terms`. Null or None if absent.
  nb::handle gate{};  // The same.
  std::optional<DType> out_dtype{};
  bool is_grouped = false;
};

class Product {
 public:
  // `shape` is the result's. May replace `a` and `b` with copies, and completes `options`.
  Product(Array& a, Array& b, Shape shape, const Arguments& arguments, Options& options);

  nb::object matmul();
  nb::object grouped_matmul(const Array& offsets);
  nb::object explain();
  nb::object tune();

 private:
  Array new_result(Shape shape, const Arguments& arguments) const;
  Array given_result(Shape shape, const Arguments& arguments) const;
  void add_term(const EpilogueTerm& term, nb::handle object, bool is_grouped);
  void add_gate(nb::handle object);
  void join_stream();
  Calls plan_calls() const;
  bool copy_what_c_overlaps();
  bool may_overflow_out() const;
  void run(const Calls& calls);

  // Calls `function(a, b, c, options)` for call `index`.
  template <class Function>
  auto with(const Calls& calls, std::int64_t index, Function function);

  Array& a_;
  Array& b_;
  Options& options_;
  nb::handle out_;
  DType input_;
  Array c_;
  std::vector<EpilogueArray> terms_;
  std::optional<Array> gate_;
  nb::object workspace_;
};

// Checks the operands and the offsets of a grouped product, and runs it.
nb::object grouped_product(Array& a, nb::handle right, nb::handle ends, Arguments arguments,
                           Options& options);

}  // namespace tilemul::python
