// Feeds any bytes to each parser of a file that comes from elsewhere.
#pragma once

#include <string_view>

namespace tilemul::fuzz {

// `parser` names a folder of the corpus. Returns whether it took the bytes. A refusal is no fault:
// a crash is, and so is an exception, which says what promise was broken.
bool feed(std::string_view parser, std::string_view bytes);

}  // namespace tilemul::fuzz
