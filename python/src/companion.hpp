// A bias or a scale: an array with a value for each row, or for each column, of the result.
#pragma once

#include <optional>

#include "array.hpp"

namespace tilemul::python {

class Companion {
 public:
  struct Role {
    const char* name;
    std::optional<ConstView> Options::*option;
    bool follows_rows;
  };
  static constexpr Role bias{"bias", &Options::bias, false};
  static constexpr Role scale_a{"scale_a", &Options::scale_a, true};
  static constexpr Role scale_b{"scale_b", &Options::scale_b, false};

  // Checks the array's shape and device, and converts its type if it must.
  Companion(const Role& role, nb::handle object, const Array& a, const Array& b, const Array& c);

  const Role& role() const { return role_; }
  Array& array() { return array_; }

  // The leading axes, which broadcast to the product's batch.
  Tensor batch() const;

  ConstView first_matrix() const;

 private:
  Role role_;
  Array array_;
  std::int64_t wanted_;  // The result's rows or columns.
  int value_axis_ = 0;   // Along which the values run, or -1 for a scalar.
  int batch_axes_ = 0;
};

}  // namespace tilemul::python
