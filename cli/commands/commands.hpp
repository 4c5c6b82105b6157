// Each command has a file in this folder, and a line in main.cpp.
#pragma once

#include "arguments.hpp"

namespace tilemul::cli {

void add_bench(Command& program);

}  // namespace tilemul::cli
