#include "gpu/plan/config.hpp"

#include <array>
#include <charconv>

#include "core/text.hpp"

namespace tilemul::gpu {

std::string to_string(const Config& config) {
  constexpr std::array complex_forms{"", "_1m", "_1mt", "_4m", "_4mt"};
  const Tile& tile = config.tile;
  const auto unless_one = [](const char* label, int value) {
    return value == 1 ? "" : concat(label, value);
  };
  return concat(to_string(config.family), "_", tile.m, "x", tile.n, "x", tile.k, "_w", tile.warps,
                unless_one("_wk", config.warp_slices), unless_one("_s", config.stages),
                unless_one("_c", config.cluster), unless_one("_k", config.splits),
                config.swapped ? "_swap" : "",
                config.realigned != 0 ? concat("_r", config.realigned) : "",
                config.triangular ? "_tri" : "", complex_forms.at(static_cast<int>(config.complex)),
                config.moduli != 0 ? concat("_mod", config.moduli) : "");
}

std::optional<Config> parse_config(std::string_view name) {
  // Finding the numbers loosely is enough, since the result must spell the name again.
  const auto number_after = [name](std::size_t position, int otherwise) {
    if (position < name.size())
      std::from_chars(&name[position], name.data() + name.size(), otherwise);
    return otherwise;
  };
  const auto labelled = [&](std::string_view label, int otherwise) {
    const std::size_t position = name.find(label);
    return position == std::string_view::npos ? otherwise
                                              : number_after(position + label.size(), otherwise);
  };
  const std::size_t m = name.find('_') + 1;
  const std::size_t n = name.find('x', m) + 1;
  const std::size_t k = name.find('x', n) + 1;
  Config config{
      .tile = {number_after(m, 0), number_after(n, 0), number_after(k, 0), labelled("_w", 0)},
      .stages = labelled("_s", 1),
      .cluster = labelled("_c", 1),
      .splits = labelled("_k", 1),
      .swapped = name.find("_swap") != std::string_view::npos,
      .realigned = labelled("_r", 0),
      .warp_slices = labelled("_wk", 1),
      .triangular = name.find("_tri") != std::string_view::npos,
      .moduli = labelled("_mod", 0)};
  for (const Kernel family : {Kernel::portable, Kernel::gemv, Kernel::hopper}) {
    config.family = family;
    for (int form = 0; form <= static_cast<int>(ComplexForm::parts_of_b); ++form) {
      config.complex = ComplexForm{form};
      if (to_string(config) == name) return config;
    }
  }
  return std::nullopt;
}

}  // namespace tilemul::gpu
