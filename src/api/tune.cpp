#include "api/tune.hpp"

#include <algorithm>
#include <cstring>
#include <memory>

#include "api/staging.hpp"
#include "core/arithmetic.hpp"
#include "core/text.hpp"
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
    view_ = {like.dtype, Device::cpu(),   host_.data(),    origin,     like.rows,
             like.cols,  like.row_stride, like.col_stride, like.batch, like.batch_stride};
    verify::fill_random(view_, seed);
    for (int64_t copy = 0; copy < copies; ++copy) upload(copy);
  }

  const View& on_host() const { return view_; }

  View on_device(int64_t call) const {
    View view = view_.on(device_.device());
    view.data = device_.data();
    view.byte_offset += call % copies_ * pitch_;
    return view;
  }

  void upload(int64_t copy) { device_.write(host_.data(), pitch_, copy * pitch_); }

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
  Contest(const ConstView& a, const ConstView& b, const ConstView& c, const Options& options)
      : driver_(gpu::driver_for(c.device)),
        options_(options),
        copies_(copies_for(a, b, driver_.description())),
        a_(a, copies_, 1),
        b_(b, copies_, 2),
        c_(c, 1, 3),
        timer_(driver_) {
    // A C that is read would overflow as the calls repeat, and only whether it is read matters.
    options_.alpha = 1;
    options_.beta = options.beta == 0 ? 0 : 0.5;
  }

  // Checks the plan's result, and records a turn of it.
  void enter(const gpu::Plan& plan, double predicted_us) {
    const gpu::Executable executable(driver_, plan);
    const auto run = [&](int64_t call, Stream stream) {
      executable.run(
          make_problem(a_.on_device(call), b_.on_device(call), c_.on_device(call), options_), {},
          stream);
    };
    c_.upload(0);
    run(0, nullptr);
    const verify::Accuracy accuracy =
        verify::measure_accuracy({a_.on_host(), b_.on_host(), c_.download(result_), c_.on_host(),
                                  options_.alpha, options_.beta, options_.precision},
                                 int64_t{1} << 21);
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

  gpu::Driver& driver_;
  Options options_;
  int64_t copies_;
  StandIn a_;
  StandIn b_;
  StandIn c_;
  Buffer result_;
  gpu::ColdTimer timer_;
  std::vector<Entrant> entrants_;
};

}  // namespace

TuneResult tune_among(const ConstView& a, const ConstView& b, const ConstView& c,
                      const Options& options, int candidates, std::vector<Timing>& timings) {
  const Device device = explain(a, b, c, options).device;
  const Problem problem = make_problem(a, b, c, options);
  if (device.backend == Backend::cpu)
    refuse("tune: the device is the CPU, which has one plan for each product; tune on a GPU");
  if (problem.empty() || problem.k == 0)
    refuse("tune: the product has no terms; pass sides of 1 or more, and an alpha other than 0");
  if (device != c.device) {
    const auto [staged_a, staged_b, staged_c] = Staging(a, b, c, device, options).placeholders();
    return tune_among(staged_a, staged_b, staged_c, options, candidates, timings);
  }
  gpu::Driver& driver = gpu::driver_for(device);
  const std::filesystem::path file = gpu::tuning_file(driver.description());
  if (file.empty())
    refuse("tune: there is no private cache folder to save to; set TILEMUL_CACHE_DIR to one");

  gpu::Task task = gpu::make_task(problem, options);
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

  Contest contest(a, b, c, options);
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
  return tune_among(a, b, c, options, default_tuning_candidates, timings);
}

}  // namespace tilemul
