#include "api/tune.hpp"

#include <algorithm>
#include <future>
#include <memory>
#include <numeric>

#include "api/calls.hpp"
#include "api/staging.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "gpu/plan/tuning.hpp"
#include "gpu/run/foreign_kernel.hpp"
#include "gpu/run/run.hpp"
#include "runtime/thread_pool.hpp"
#include "verify/accuracy.hpp"

namespace tilemul {
namespace {

using std::int64_t;

constexpr double turn_us = 500;
constexpr int64_t most_calls = 64;  // In a turn.
constexpr int rounds = 3;

// The cost model's choice stays unless another wins by more than the noise, over this many rounds.
constexpr double worthwhile_gain = 1.015;
constexpr int deciding_rounds = 9;

constexpr int64_t accuracy_budget = int64_t{1} << 20;    // Multiplications, for each result.
constexpr int64_t most_result_bytes = int64_t{1} << 30;  // That wait to be checked.

// Enough copies that none is still in the cache when its turn comes again.
int64_t copies_for(const ConstView& a, const ConstView& b, const gpu::Description& device) {
  const int64_t bytes =
      extent_of(a).end - extent_of(a).begin + extent_of(b).end - extent_of(b).begin;
  return std::clamp<int64_t>(ceil_div(3 * device.cache_bytes(), bytes), 1, most_calls);
}

// By the shipped costs, so that a saved profile has no say in how a product is timed.
int64_t calls_per_turn(const gpu::Task& task, const gpu::Description& device,
                       const std::vector<gpu::Plan>& plans) {
  double least_us = turn_us;
  for (const gpu::Plan& plan : plans)
    least_us = std::min(least_us, predict_us(task, device, plan.config));
  return std::clamp<int64_t>(static_cast<int64_t>(turn_us / least_us), 2, most_calls);
}

gpu::Driver& gpu_driver(Device device) {
  if (device.backend == Backend::cpu)
    refuse("tune: the device is the CPU, which has one plan for each product; tune on a GPU");
  return gpu::driver_for(device);
}

}  // namespace

gpu::Task tuning_task(const Call& call) {
  const Problem problem = make_problem(call);
  if (problem.empty() || problem.k == 0)
    refuse("tune: the product has no terms; pass sides of 1 or more, and an alpha other than 0");
  gpu::Task task = gpu::make_task(problem, call.options);
  task.through_copy = false;
  task.problem.symmetry = Symmetry::none;  // The random copies are apart.
  return task;
}

// One product's candidates, on the tuner's operands.
class Tuner::Contest {
 public:
  Contest(Tuner& tuner, const Call& call, const std::vector<gpu::Plan>& plans)
      : tuner_(tuner),
        on_host_(call),
        calls_(calls_per_turn(tuning_task(call), tuner.driver_.description(), plans)) {
    const int64_t copies = copies_for(call.a, call.b, tuner.driver_.description());
    std::size_t index = 0;
    on_host_.for_each_operand([&](ConstView& view) {
      if (index == tuner.operands_.size()) tuner.operands_.emplace_back(index + 1);
      RandomOperand& operand = tuner.operands_[index];
      if (call.offsets && &view == &*on_host_.offsets) {
        operand.imitate_offsets(view, call.a.rows);
      } else {
        operand.imitate(view, on_host_.is_factor(view) ? copies : 1);
      }
      view = operand.on_host();
      ++index;
    });
    const int64_t bytes = old_c().pitch_bytes();
    checks_.resize(std::clamp<int64_t>(most_result_bytes / bytes, 1, default_threads()));
    make_room(tuner.output_, call.c.device, bytes);
    make_room(tuner.results_, Device::cpu(), std::ssize(checks_) * bytes);
    // A C that is read would overflow as the calls repeat, and only whether it is read matters.
    on_host_.options.alpha = 1;
    if (reads_c(call.options) && call.c.dtype != DType::i32) on_host_.options.beta = 0.5;
    on_host_.options.beta_imag = 0;
  }

  // Checks each plan's result, and times them all. Throws if a result is wrong.
  std::vector<gpu::Timing> time(const std::vector<gpu::Plan>& plans) {
    for (const gpu::Plan& plan : plans) enter(plan);
    for (std::future<void>& check : checks_) {
      if (check.valid()) check.get();
    }
    std::vector<std::size_t> everyone(plans.size());
    std::iota(everyone.begin(), everyone.end(), 0);
    const std::vector<double> times = race(everyone, rounds);
    std::vector<gpu::Timing> timings;
    timings.reserve(plans.size());
    for (const std::size_t i : everyone) timings.push_back({plans[i].config, times[i]});
    return timings;
  }

  // The median microseconds per call of those entrants. They take turns, since clocks sag under
  // load.
  std::vector<double> race(const std::vector<std::size_t>& chosen, int turns) const {
    std::vector<std::vector<double>> times(chosen.size());
    for (int round = 0; round < turns; ++round) {
      for (std::size_t place = 0; place < chosen.size(); ++place) {
        const std::size_t i = round % 2 == 0 ? place : chosen.size() - 1 - place;

        times[i].push_back(tuner_.timer_.seconds(*entrants_[chosen[i]]) * 1e6 /
                           static_cast<double>(calls_));
      }
    }
    std::vector<double> medians;
    for (std::vector<double>& own : times) {
      std::sort(own.begin(), own.end());
      medians.push_back(own[own.size() / 2]);
    }
    return medians;
  }

 private:
  static constexpr std::size_t operand_c = 2;

  const RandomOperand& old_c() const { return tuner_.operands_[operand_c]; }

  Call on_device(int64_t index) const {
    Call call = on_host_;
    auto operand = tuner_.operands_.begin();
    call.for_each_operand([&](ConstView& view) { view = operand++->on_device(index); });
    call.c = old_c().in(tuner_.output_);
    return call;
  }

  // Starts to check the plan's result, and records a turn of it.
  void enter(const gpu::Plan& plan) {
    const gpu::Executable executable(tuner_.driver_, plan);
    const auto run = [&](int64_t call, Stream stream) {
      executable.run(make_problem(on_device(call)), {}, stream);
    };
    tuner_.driver_.copy({tuner_.output_.data()}, {old_c().on_device(0).data}, old_c().pitch_bytes(),
                        nullptr);
    run(0, nullptr);
    start_check(plan.config);
    const gpu::ForeignKernel foreign(tuner_.driver_);
    entrants_.push_back(tuner_.driver_.record([&](Stream stream) {
      for (int64_t call = 0; call < calls_; ++call) {
        run(call, stream);
        foreign.run({tuner_.output_.data()}, old_c().pitch_bytes(), stream);
      }
    }));
  }

  // Fetches the output into the oldest of the results' places, and judges it on another thread.
  void start_check(const gpu::Config& config) {
    const int64_t place = std::ssize(entrants_) % std::ssize(checks_);
    if (checks_[place].valid()) checks_[place].get();
    const int64_t bytes = old_c().pitch_bytes();
    tuner_.output_.read(static_cast<char*>(tuner_.results_.data()) + place * bytes, bytes);
    Call finished = on_host_;
    finished.b.quantization.activations = ActivationFormat::unchanged;  // A GPU ignores it.
    finished.c = old_c().in(tuner_.results_, place);
    checks_[place] = std::async([finished, before = on_host_.c, config] {
      const verify::Accuracy accuracy = verify::measure_accuracy(finished, accuracy_budget, before);
      if (accuracy.passed()) return;
      fail(ErrorCode::runtime_failure, "tune: ", to_string(config), " gave a wrong result (",
           accuracy.failure, "); please report this");
    });
  }

  Tuner& tuner_;
  Call on_host_;
  int64_t calls_;  // In a turn. All have as many, so that its fixed costs weigh alike on each.
  std::vector<std::unique_ptr<gpu::Recording>> entrants_;
  std::vector<std::future<void>> checks_;
};

Tuner::Tuner(Device device, int candidates)
    : driver_(gpu_driver(device)), candidates_(candidates), timer_(driver_) {}

std::vector<gpu::Plan> Tuner::plans_for(const Call& call) const {
  const gpu::Task task = tuning_task(call);
  std::vector<gpu::Plan> plans;
  for (const gpu::Candidate& candidate : candidates(task, as_tuned(driver_.description()))) {
    if (std::ssize(plans) == candidates_) break;
    plans.push_back(make_plan(task, driver_.description(), candidate.config));
  }
  return plans;
}

std::vector<gpu::Timing> Tuner::time(const Call& call, const std::vector<gpu::Plan>& plans) {
  driver_.faults().report();
  std::vector<gpu::Timing> timings = Contest(*this, call, plans).time(plans);
  driver_.faults().take(gpu::FaultWords::shared);  // The turns may have overflowed an i32 C.
  return timings;
}

void Tuner::compile(const std::vector<gpu::Plan>& plans) const {
  gpu::for_each_kernel(plans, [&](const gpu::KernelSource& kernel) { driver_.load(kernel); });
}

TuneResult Tuner::tune(const Call& call, std::vector<gpu::Timing>& timings) {
  const gpu::Task task = tuning_task(call);
  const std::filesystem::path file = gpu::tuning_file(driver_.description());
  if (file.empty())
    refuse("tune: there is no private cache folder to save to; set TILEMUL_CACHE_DIR to one");
  driver_.faults().report();
  std::vector<gpu::Plan> plans = plans_for(call);
  compile(plans);
  std::erase_if(plans, [&](const gpu::Plan& plan) { return !has_room(driver_, plan); });
  if (plans.empty())
    refuse("tune: this share of the GPU has room for none of the candidates; ask for more");

  Contest contest(*this, call, plans);
  timings = contest.time(plans);
  const std::size_t fastest =
      std::ranges::min_element(timings, {}, &gpu::Timing::us) - timings.begin();
  const double default_us = timings[0].us;
  const bool challenged = default_us > worthwhile_gain * timings[fastest].us;
  const std::vector<double> duel = challenged ? contest.race({0, fastest}, deciding_rounds)
                                              : std::vector{default_us, default_us};
  const bool improves = duel[0] > worthwhile_gain * duel[1];
  const gpu::Config& winner = plans[improves ? fastest : 0].config;
  driver_.faults().take(gpu::FaultWords::shared);  // The turns may have overflowed an i32 C.
  gpu::save_tuning(file, task, winner);
  return {to_string(winner), duel[improves ? 1 : 0],         to_string(plans[0].config),
          duel[0],           static_cast<int>(plans.size()), file.string()};
}

TuneResult tune(const ConstView& a, const ConstView& b, const ConstView& c,
                const Options& options) {
  const Call call{a, b, c, options};
  const Device device = explain(call).device;
  std::vector<gpu::Timing> timings;
  Tuner tuner(device, default_tuning_candidates);
  return tuner.tune(device == c.device ? call : Staging(call, device).placeholder(), timings);
}

}  // namespace tilemul
