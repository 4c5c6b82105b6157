#include "api/tune.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "api/staging.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
#include "core/views.hpp"
#include "gpu/cold_timer.hpp"
#include "gpu/run.hpp"
#include "gpu/tuning.hpp"
#include "verify/accuracy.hpp"
#include "verify/random.hpp"

namespace tilemul {
namespace {

using std::int64_t;

constexpr double turn_us = 400;
constexpr int64_t most_calls = 32;  // In a turn.
constexpr int rounds = 3;

// The cost model's choice stays unless another wins by more than the noise, over this many rounds.
constexpr double worthwhile_gain = 1.015;
constexpr int deciding_rounds = 9;

// Random elements in an operand's shape, strides and alignment: once on the host, and `copies`
// times on the device.
class StandIn {
 public:
  StandIn(const ConstView& like, int64_t copies, std::uint64_t seed) : copies_(copies) {
    const auto [begin, end] = extent_of(like);
    const int64_t skipped = begin & (gpu::slot_alignment - 1);
    pitch_ = round_up(skipped + end - begin, gpu::slot_alignment);
    host_ = Buffer(Device::cpu(), pitch_);
    device_ = Buffer(like.device, copies * pitch_);
    const int64_t origin =
        reinterpret_cast<std::intptr_t>(like.data) + like.byte_offset - begin + skipped;
    view_ = writable(like).on(Device::cpu());
    view_.data = host_.data();
    view_.byte_offset = origin;
    verify::fill_random(view_, seed);
  }

  const View& on_host() const { return view_; }

  View on_device(int64_t call) const {
    View view = view_.on(device_.device());
    view.data = device_.data();
    view.byte_offset += call % copies_ * pitch_;
    return view;
  }

  void upload() {
    for (int64_t copy = 0; copy < copies_; ++copy)
      device_.write(host_.data(), pitch_, copy * pitch_);
  }

  // The first copy as it is now, in `result`.
  View download(Buffer& result) const {
    if (result.size() == 0) result = Buffer(Device::cpu(), pitch_);
    device_.read(result.data(), pitch_);
    View view = view_;
    view.data = result.data();
    return view;
  }

 private:
  int64_t copies_;
  int64_t pitch_ = 0;
  Buffer host_;
  Buffer device_;
  View view_;
};

// Enough copies that none is still in the cache when its turn comes again.
int64_t copies_for(const ConstView& a, const ConstView& b, const gpu::Description& device) {
  const int64_t bytes =
      extent_of(a).end - extent_of(a).begin + extent_of(b).end - extent_of(b).begin;
  return std::clamp<int64_t>(ceil_div(2 * device.l2_bytes, bytes), 1, most_calls);
}

class Contest {
 public:
  explicit Contest(const Call& like)
      : driver_(gpu::driver_for(like.c.device)), on_host_(like), timer_(driver_) {
    const int64_t copies = copies_for(like.a, like.b, driver_.description());
    on_host_.for_each_operand([&](ConstView& view) {
      const std::size_t index = operands_.size();
      view = operands_.emplace_back(view, index < operand_c ? copies : 1, index + 1).on_host();
    });
    if (on_host_.offsets) verify::fill_even_offsets(writable(*on_host_.offsets), like.a.rows);
    for (StandIn& operand : operands_) operand.upload();
    // A C that is read would overflow as the calls repeat, and only whether it is read matters.
    on_host_.options.alpha = 1;
    if (like.options.beta != 0 && like.c.dtype != DType::i32) on_host_.options.beta = 0.5;
  }

  // Checks the plan's result, and records a turn of it.
  void enter(const gpu::Plan& plan, double predicted_us) {
    const gpu::Executable executable(driver_, plan);
    const auto run = [&](int64_t call, Stream stream) {
      executable.run(make_problem(on_device(call)), {}, stream);
    };
    StandIn& c = operands_[operand_c];
    c.upload();
    run(0, nullptr);
    Call finished = on_host_;
    finished.c = c.download(result_);
    const verify::Accuracy accuracy =
        verify::measure_accuracy(finished, int64_t{1} << 21, c.on_host());
    if (!accuracy.passed()) {
      fail(ErrorCode::runtime_failure, "tune: ", to_string(plan.config), " gave a wrong result (",
           accuracy.failure, "); please report this");
    }
    const int64_t calls =
        std::clamp<int64_t>(static_cast<int64_t>(turn_us / predicted_us), 2, most_calls);
    entrants_.push_back({driver_.record([&](Stream stream) {
                           for (int64_t call = 0; call < calls; ++call) run(call, stream);
                         }),
                         calls});
  }

  // The median microseconds per call of those entrants. They take turns, since clocks sag under
  // load.
  std::vector<double> race(const std::vector<std::size_t>& chosen, int turns) const {
    std::vector<std::vector<double>> times(chosen.size());
    for (int round = 0; round < turns; ++round) {
      for (std::size_t place = 0; place < chosen.size(); ++place) {
        const std::size_t i = round % 2 == 0 ? place : chosen.size() - 1 - place;
        const Entrant& entrant = entrants_[chosen[i]];
        times[i].push_back(timer_.seconds(*entrant.recording) * 1e6 /
                           static_cast<double>(entrant.calls));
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
  struct Entrant {
    std::unique_ptr<gpu::Recording> recording;
    int64_t calls;
  };

  static constexpr std::size_t operand_c = 2;

  Call on_device(int64_t index) const {
    Call call = on_host_;
    auto operand = operands_.begin();
    call.for_each_operand([&](ConstView& view) { view = operand++->on_device(index); });
    return call;
  }

  gpu::Driver& driver_;
  Call on_host_;
  std::vector<StandIn> operands_;  // In the order of `Call::for_each_operand`.
  Buffer result_;
  gpu::ColdTimer timer_;
  std::vector<Entrant> entrants_;
};

}  // namespace

TuneResult tune_among(const Call& call, int candidates, std::vector<Timing>& timings) {
  const Device device = explain(call).device;
  const Problem problem = make_problem(call);
  if (device.backend == Backend::cpu)
    refuse("tune: the device is the CPU, which has one plan for each product; tune on a GPU");
  if (problem.empty() || problem.k == 0)
    refuse("tune: the product has no terms; pass sides of 1 or more, and an alpha other than 0");
  if (device != call.c.device)
    return tune_among(Staging(call, device).placeholder(), candidates, timings);
  gpu::Driver& driver = gpu::driver_for(device);
  const std::filesystem::path file = gpu::tuning_file(driver.description());
  if (file.empty())
    refuse("tune: there is no private cache folder to save to; set TILEMUL_CACHE_DIR to one");

  gpu::Task task = gpu::make_task(problem, call.options);
  task.through_copy = false;
  std::vector<gpu::Candidate> ranked = gpu::candidates(task, driver.description());
  ranked.resize(std::min<std::size_t>(ranked.size(), candidates));
  std::vector<gpu::Plan> plans;
  std::vector<std::size_t> everyone;
  for (const gpu::Candidate& candidate : ranked) {
    everyone.push_back(plans.size());
    plans.push_back(make_plan(task, driver.description(), candidate.config));
  }
  gpu::for_each_kernel(plans, [&](const gpu::KernelSource& kernel) { driver.load(kernel); });

  Contest contest(call);
  for (const std::size_t i : everyone) contest.enter(plans[i], ranked[i].predicted_us);
  const std::vector<double> times = contest.race(everyone, rounds);
  for (const std::size_t i : everyone) timings.push_back({ranked[i].config, times[i]});
  const std::size_t fastest = std::min_element(times.begin(), times.end()) - times.begin();
  const std::vector<double> duel = contest.race({0, fastest}, deciding_rounds);
  const bool improves = fastest != 0 && duel[0] > worthwhile_gain * duel[1];
  const gpu::Config& winner = ranked[improves ? fastest : 0].config;
  gpu::save_tuning(file, task, winner);
  return {to_string(winner), duel[improves ? 1 : 0],          to_string(ranked[0].config),
          duel[0],           static_cast<int>(ranked.size()), file.string()};
}

TuneResult tune(const ConstView& a, const ConstView& b, const ConstView& c,
                const Options& options) {
  std::vector<Timing> timings;
  return tune_among({a, b, c, options}, default_tuning_candidates, timings);
}

}  // namespace tilemul
