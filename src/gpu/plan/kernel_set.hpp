// Keeps the compiles few when only M changes, as it does from one call of a model's layer to the
// next. Of all a family's variants, a layer gets the dozen or so that serve it best.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "gpu/plan/family.hpp"

namespace tilemul::gpu {

// Beyond this M few variants are of any use, so there are no sets.
constexpr std::int64_t largest_m_of_sets = 4096;

inline std::int64_t& callers_m(Problem& p) { return p.swapped ? p.n : p.m; }

// The part of a configuration that costs a compile.
struct Variant {
  int m;
  int n;
  bool swapped;
  int realigned;
  bool through_slices;
  int k = 0;
  int warp_slices = 1;

  friend auto operator<=>(const Variant&, const Variant&) = default;
};

Variant variant_of(const Problem& problem, const Config& config);

// At most `size` of the variants that the family proposes with `Task::any_kernel`. Empty if the
// task is not held to a set.
std::vector<Variant> kernel_set_for(const Task& task, const Description& device,
                                    const Family& family, std::size_t size);

}  // namespace tilemul::gpu
