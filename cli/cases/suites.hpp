// The named lists of cases.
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

}  // namespace tilemul::cli
