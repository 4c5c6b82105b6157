// Plans the portable tile kernel.
#include "gpu/families/family.hpp"

namespace tilemul::gpu {

const Family portable_family{
    [](const Task& /*task*/, const Description& /*device*/) -> std::string {
      return "no GPU kernel takes this product yet";
    },
    nullptr, nullptr};

}  // namespace tilemul::gpu
