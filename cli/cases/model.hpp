// The weight products of a language model, from its Hugging Face configuration.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cases/case.hpp"

namespace tilemul::cli {

// One suite for each number of tokens, whose counts make one forward pass. Q, K and V are one
// product, and so are gate and up, as inference engines fuse them. `path` is config.json or its
// folder; `usual` is the type of a model that names none.
std::vector<Case> read_model(const std::string& path, const std::vector<std::int64_t>& tokens,
                             DType usual);

}  // namespace tilemul::cli
