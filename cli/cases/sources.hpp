// Where cases come from: a named suite, a typed shape, a user's table of shapes, or a model.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "cases/case.hpp"

namespace tilemul::cli {

// The matrix-vector sweep holds one length at each of these while the other varies.
constexpr std::array<std::int64_t, 4> gemv_fixed_lengths{128, 512, 2048, 4096};

std::vector<std::string> suite_names();

// Empty if there is no such suite. `seed` draws the shapes of the random suites.
std::vector<Case> suite_cases(const std::string& name, Backend backend, std::uint64_t seed);

// MxNxK or BxMxNxK, whose sides may be ranges, or one range for cubes. The layouts are left empty.
std::vector<Case> parse_shapes(const std::string& text, DType dtype);

// A trace, or a table typed by hand. Repeated rows are merged, and rows that do no work are
// dropped. `usual` is the type of a row that names none.
std::vector<Case> read_shapes_file(const std::string& path, DType usual);

// One suite for each number of tokens, whose counts make one forward pass. Q, K and V are one
// product, and so are gate and up, as inference engines fuse them. `path` is config.json or its
// folder; `usual` is the type of a model that names none.
std::vector<Case> read_model(const std::string& path, const std::vector<std::int64_t>& tokens,
                             DType usual);

}  // namespace tilemul::cli
