#include "gpu/config.hpp"

#include "core/text.hpp"

namespace tilemul::gpu {

std::string to_string(const Config& config) {
  const Tile& tile = config.tile;
  const auto unless_one = [](const char* label, int value) {
    return value == 1 ? "" : concat(label, value);
  };
  return concat(to_string(config.family), "_", tile.m, "x", tile.n, "x", tile.k, "_w", tile.warps,
                unless_one("_s", config.stages), unless_one("_c", config.cluster),
                unless_one("_k", config.splits), config.swapped ? "_swap" : "",
 config.realigned != 0 ? concat("_r", config.realigned) : "");
}

}  // namespace tilemul::gpu
