// One matrix instruction of one architecture: D (m x n) = A (m x k) * B (k x n) + C.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "mma/arithmetic.hpp"
#include "mma/format.hpp"
#include "mma/layout.hpp"

namespace tilemul::mma {

enum class Family {
  ptx_fma,
  mma_sync,
  wgmma,  // B lies in shared memory. Its "lane" j is the 32 bytes of column j.
  wmma,   // And its sparse form, SWMMAC.
  mfma,
  simdgroup,
  cpu,  // Every lane of a vector computes a 1 x 1 product of its own. AMX's lanes are tile rows.
};

struct Operand {
  Format format;
  Layout layout;
};

struct Instruction {
  std::string name;
  Family family = Family::cpu;
  Operand a;
  Operand b;
  Operand c;  // D has the same format and layout.
  Arithmetic arithmetic{};

  // A 2:4 sparse A holds k / 2 columns. This m x k / 2 matrix says where in its group of four each
  // kept element stands, in ascending order. It fills one more register, after A's.
  std::optional<Layout> index{};

  // A form of a listed instruction with another width, signedness or half of a register.
  bool is_variant = false;

  int m() const { return c.layout.rows(); }
  int n() const { return c.layout.cols(); }
  int k() const { return b.layout.rows(); }
  int products() const { return c.layout.product.size; }  // Independent ones, side by side.
  int lanes() const { return c.layout.lanes(); }
  int a_registers() const { return a.layout.registers() + (index ? 1 : 0); }
  int a_words() const { return lanes() * a_registers(); }

  // With the same layouts, but summing in f64 and rounding once.
  Instruction idealised() const {
    Instruction other = *this;
    other.arithmetic = {};
    return other;
  }

  // A sparse instruction counts the zeros that it skips.
  std::int64_t operations() const { return std::int64_t{2} * m() * n() * k() * products(); }
};

}  // namespace tilemul::mma
