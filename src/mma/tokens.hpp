// Splits Metal source into tokens, which is all the parsing that a rewrite needs.
#pragma once

#include <string_view>
#include <vector>

namespace tilemul::mma {

// Views of `text`: words, numbers, quoted literals, whole preprocessor directives, and single
// signs. Comments and white space are left out.
std::vector<std::string_view> tokenize(std::string_view text);

bool is_identifier(std::string_view token);

}  // namespace tilemul::mma
