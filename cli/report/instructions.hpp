// The catalogue of matrix instructions as text for people, and as JSON.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "mma/instruction.hpp"

namespace tilemul::cli {

std::string format_catalogue(const std::vector<std::string_view>& archs);
void write_catalogue_json(const std::string& path, const std::vector<std::string_view>& archs);

// Draws each operand. Unless `whole`, a large one is cut off after its first rows and columns.
std::string format_instruction(const mma::Instruction& instruction, std::string_view arch,
                               bool whole);
void write_instruction_json(const std::string& path, const mma::Instruction& instruction,
                            std::string_view arch);

}  // namespace tilemul::cli
