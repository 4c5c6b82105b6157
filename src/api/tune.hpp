// Measures a product's configurations on its GPU.
#pragma once

#include <vector>

#include "api/random_operand.hpp"
#include "core/call.hpp"
#include "gpu/fit/timings.hpp"
#include "gpu/run/cold_timer.hpp"
#include "tilemul/tilemul.hpp"

namespace tilemul {

inline constexpr int default_tuning_candidates = 32;

// The task that `tune` times for a call. Refuses one that has nothing to time.
gpu::Task tuning_task(const Call& call);

// Tunes products on one GPU. It keeps its random operands from one to the next, since making them
// takes longer than timing does.
class Tuner {
 public:
  // It times the cost model's best `candidates`.
  Tuner(Device device, int candidates);

  // The plans that `tune` will time. Compiling those of many products at once keeps all cores busy.
  std::vector<gpu::Plan> plans_for(const Call& call) const;
  void compile(const std::vector<gpu::Plan>& plans) const;

  // `timings` gets each candidate's time, in the cost model's order.
  TuneResult tune(const Call& call, std::vector<gpu::Timing>& timings);

  // Checks and times these plans of the call, and saves nothing.
  std::vector<gpu::Timing> time(const Call& call, const std::vector<gpu::Plan>& plans);

  gpu::Driver& driver() const { return driver_; }

 private:
  class Contest;

  gpu::Driver& driver_;
  int candidates_;
  gpu::ColdTimer timer_;
  // As `Call::for_each_operand` has them, with C before a call.
  std::vector<RandomOperand> operands_;
  Buffer output_;
  Buffer results_;  // On the host.
};

}  // namespace tilemul
