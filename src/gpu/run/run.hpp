// Runs products on a GPU. Problems are not empty.
#pragma once

#include <cstddef>
#include <functional>
#include <vector>

#include "core/problem.hpp"
#include "gpu/drivers/driver.hpp"
#include "gpu/plan/plan.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul::gpu {

// Whether the device can launch the plan's clusters. Loads the kernels that have any.
bool has_room(Driver& driver, const Plan& plan);

// A plan whose kernels are loaded.
class Executable {
 public:
  Executable(Driver& driver, Plan plan);

  // `problem` is the one that was planned, or differs from it in its slots' addresses, in alpha,
  // and in a beta other than 0.
  void run(const Problem& problem, Workspace workspace, Stream stream) const;

  std::size_t workspace_size() const;

 private:
  Driver* driver_;
  Plan plan_;
  std::vector<KernelHandle> kernels_;
};

// Calls `work` once for each of the plans' distinct kernels, on all cores: compiling is slow.
void for_each_kernel(const std::vector<Plan>& plans,
                     const std::function<void(const KernelSource&)>& work);

// Plans, or finds the plan of an earlier call, and launches. First it throws any fault of an
// earlier product. `driver` must outlive the thread.
void matmul(Driver& driver, const Problem& problem, const Options& options);

void prepare(Driver& driver, const Problem& problem, const Options& options);

// Launches `plan_unpack`'s kernel, and does not wait for it.
void unpack(Driver& driver, const ConstView& packed, const View& values, Stream stream);

// Its `device` is left for the caller to set.
Explanation explain(const Description& device, const Problem& problem, const Options& options);

}  // namespace tilemul::gpu
