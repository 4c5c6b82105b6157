// Each command has a file in this folder, and a line in main.cpp.
#pragma once

#include "arguments.hpp"

namespace tilemul::cli {

void add_bench(Command& program);
void add_mma(Command& program);
void add_peak(Command& program);

}  // namespace tilemul::cli
