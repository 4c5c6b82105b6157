// The processor, as the planner sees it.
#pragma once

#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "core/problem.hpp"
#include "cpu/kernels/kernels.hpp"
#include "cpu/profiles/profile.hpp"
#include "runtime/processor.hpp"

namespace tilemul::cpu {

struct Machine {
  const InstructionSet* isa;
  std::int64_t l2_bytes;  // Of one core.
  const Profile* profile;

  const Kernels& kernels(const OperandFormat& b) const {
    const int type = static_cast<int>(b.dtype);
    if (!b.quantized()) return *isa->by_type[type];
    const FormatKernels& all = b.int8_activations ? *isa->with_int8_activations : *isa->quantized;
    return *all[static_cast<int>(b.codes)][type];
  }
};

// Those that this processor runs, best first. Several may share a name.
std::vector<const InstructionSet*> supported_instruction_sets();

// The best one of that name, in any case, or of all for an empty name. Throws if there is none.
const InstructionSet& choose_instruction_set(std::string_view name);

// This processor, with the instruction set that `TILEMUL_ISA` named at the first call.
class Host {
 public:
  static Machine machine() {
    const InstructionSet* isa = isa_.load(std::memory_order_acquire);
    if (isa == nullptr) return detect();
    return {isa, l2_bytes_.load(std::memory_order_relaxed),
            profile_.load(std::memory_order_relaxed)};
  }

  // The same, ready to run this problem.
  static Machine machine_for(const Problem& problem) {
    Machine host = machine();
    if (host.isa->without_amx != nullptr && !is_complex(problem.output) &&
        host.kernels(problem.b_format).needs_amx && !allow_amx())
      host.isa = host.isa->without_amx;
    return host;
  }

 private:
  // Threads that race here find the same. A lock could be inherited, held, by a forked child.
  static Machine detect();

  static inline std::atomic<const InstructionSet*> isa_{};
  static inline std::atomic<std::int64_t> l2_bytes_{};
  static inline std::atomic<const Profile*> profile_{};
};

}  // namespace tilemul::cpu
