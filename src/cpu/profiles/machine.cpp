// To add an instruction set:
// 1. Write isa/NAME.cpp with the primitives that kernels/simd.hpp lists, and declare its table in
//    kernels/kernels.hpp. Without masked loads, it can build on isa/unmasked.hpp.
// 2. Add it, with its flags, to src/cpu/CMakeLists.txt.
// 3. Detect it in runtime/processor.cpp, and list it here.
#include "cpu/profiles/machine.hpp"

#include <strings.h>

#include <string>

#include "core/text.hpp"
#include "runtime/environment.hpp"
#include "runtime/processor.hpp"
#include "runtime/topology.hpp"

namespace tilemul::cpu {

std::vector<const InstructionSet*> supported_instruction_sets() {
  [[maybe_unused]] const ProcessorFeatures has = processor_features();
  std::vector<const InstructionSet*> sets;
#if defined(__x86_64__)
  if (has.amx) sets.push_back(&amx_kernels);
  if (has.avx512_vnni && has.avx512_bf16) sets.push_back(&avx512_bf16_kernels);
  if (has.avx512_vnni) sets.push_back(&avx512_vnni_kernels);
  if (has.avx512) sets.push_back(&avx512_kernels);
  if (has.avx_vnni) sets.push_back(&avx2_vnni_kernels);
  if (has.avx2) sets.push_back(&avx2_kernels);
#elif defined(__aarch64__)
  if (has.neon_dot) sets.push_back(&neon_dot_kernels);
  if (has.neon) sets.push_back(&neon_kernels);
#endif
  sets.push_back(&generic_kernels);
  return sets;
}

const InstructionSet& choose_instruction_set(std::string_view name) {
  std::string names;
  for (const InstructionSet* isa : supported_instruction_sets()) {
    if (name.empty() || strcasecmp(std::string(name).c_str(), isa->name) == 0) return *isa;
    if (!names.ends_with(isa->name)) names += concat(names.empty() ? "" : ", ", isa->name);
  }
  refuse("TILEMUL_ISA is '", name, "' but this processor runs ", names,
         "; name one of those, or unset it");
}

Machine Host::detect() {
  const Machine machine{&choose_instruction_set(environment("TILEMUL_ISA")), l2_cache_bytes(),
                        &profile_for(processor_id())};
  l2_bytes_ = machine.l2_bytes;
  profile_ = machine.profile;
  isa_ = machine.isa;
  return machine;
}

}  // namespace tilemul::cpu
