// The public entry points, for a call that may be grouped.
#pragma once

#include "core/call.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul {

void run(const Call& call);
void prepare(const Call& call);
Explanation explain(const Call& call);
std::size_t workspace_size(const Call& call);

}  // namespace tilemul
