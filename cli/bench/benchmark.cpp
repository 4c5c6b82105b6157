#include "bench/benchmark.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <optional>
#include <set>

#include "interrupts.hpp"
#include "output.hpp"
#include "progress.hpp"
#include "report/table.hpp"
#include "tools/calls.hpp"
#include "tools/devices.hpp"
#include "tools/probes.hpp"
#include "tools/support.hpp"

namespace tilemul::cli {
namespace {

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%TZ", gmtime_r(&now, &parts));
  return text.data();
}

Limits measure_limits(DeviceInfo info, int threads, const std::set<DType>& dtypes,
                      Precision precision) {
  const bool on_cpu = info.device.backend == Backend::cpu;
  if (on_cpu) info.compute_units = threads;
  const double seconds = on_cpu ? 0.1 : 0.04;  // Other programs disturb a CPU.
  Limits limits{.gb_s = tools::memory_rate(info, seconds).burst * 1e-9, .of_cpu = on_cpu};
  const auto gflops = [&](DType dtype) {
    return tools::peak_operations_per_second(info, dtype, seconds) * 1e-9;
  };
  // A GPU may run f32 on its tensor cores: as tf32, which is not probed here, or as the six bf16
  // products of the bf16×3 split. It may run f64 as 16 products of int8, and c128 as 33 where plain
  // arithmetic has four.
  for (const DType dtype : dtypes) {
    const DType part = part_type(dtype);
    if (!on_cpu && part == DType::f32 && precision == Precision::tf32) continue;
    double rate = gflops(part);
    if (!on_cpu && precision != Precision::fma && part == DType::f32)
      rate = std::max(rate, gflops(DType::bf16) / 6);
    if (!on_cpu && precision != Precision::fma && part == DType::f64)
      rate = std::max(rate, gflops(DType::i8) / (is_complex(dtype) ? 33.0 / 4 : 16));
    if (rate > 0) limits.gflops[dtype] = rate;
  }
  return limits;
}

class Run {
 public:
  explicit Run(const Benchmark& benchmark)
      : plan_(benchmark),
        device_(benchmark.device.device),
        threads_(benchmark.rules.options.threads),
        obstacles_(benchmark.cases.size()) {}

  Results finish() {
    prepare_cases();

    stopwatch_ = make_stopwatch(device_, plan_.calls);
    describe();
    results_.limits = probe();
    say(format_preamble(results_));
    if (plan_.peers.found.empty()) {
      for (const std::string& why : plan_.peers.missing) say("no peer " + why + "\n");
    }
    catch_interrupts();
    measure_cases();
    say(format_verdict(results_));
    return results_;
  }

 private:
  bool on_cpu() const { return device_.backend == Backend::cpu; }

  // Compiles every kernel ahead, and finds the cases that cannot run.
  void prepare_cases() {
    Progress progress({1});
    progress.show(0, "preparing kernels");
    parallel_for(std::ssize(plan_.cases), {get_num_threads()}, [&](std::int64_t i, int /*thread*/) {
      try {
        Arena::require_room(plan_.cases[i], plan_.device);
        prepare(plan_.cases[i].placeholders(device_, plan_.rules.options));
      } catch (const Error& error) {
        obstacles_[i] = error;
      } catch (const std::exception& error) {
        obstacles_[i] = Error(ErrorCode::runtime_failure, error.what());
      }
    });
    const auto is_refusal = [](const std::optional<Error>& error) {
      return error && error->code() != ErrorCode::out_of_memory;
    };
    if (std::all_of(obstacles_.begin(), obstacles_.end(), is_refusal)) {
      throw Error(*obstacles_.front());
    }
  }

  void describe() {
    results_.tilemul_version = version();
    results_.date = utc_now();
    results_.device = to_string(device_);
    results_.device_name = plan_.device.name;
    results_.arch = plan_.device.arch;
    results_.driver = tools::driver_version(device_);
    for (const auto& peer : plan_.peers.found) results_.peers.push_back(peer->info());

    const Options& options = plan_.rules.options;
    auto& method = results_.method;
    method["description"] = "median of interleaved rounds; " + stopwatch_.description;
    method["calls"] = call_mode_names.at(static_cast<std::size_t>(plan_.calls));
    method["rounds"] = concat(plan_.rules.rounds);
    if (plan_.calls != CallMode::lone) method["turn_ms"] = concat(plan_.rules.turn_seconds * 1e3);
    method["precision"] = to_string(options.precision);
    if (on_cpu()) method["threads"] = concat(threads_);
    if (plan_.rules.planned) method["planned"] = "yes";
    if (options.batch_invariant) method["batch_invariant"] = "yes";
    if (options.kernel != Kernel::automatic) method["kernel"] = to_string(options.kernel);
    if (const auto& t = options.tile)
      method["tile"] = concat(t->m, ",", t->n, ",", t->k, ",", t->warps);
    const auto is_drawn = [](const Case& product) { return product.suite.starts_with("random"); };
    if (std::any_of(plan_.cases.begin(), plan_.cases.end(), is_drawn)) {
      method["seed"] = concat(plan_.seed);
    }
  }

  std::set<DType> runnable_types() const {
    std::set<DType> dtypes;
    for (std::size_t i = 0; i < plan_.cases.size(); ++i) {
      if (!obstacles_[i]) dtypes.insert(plan_.cases[i].dtype);
    }
    return dtypes;
  }

  Limits probe() const {
    return measure_limits(plan_.device, threads_, runnable_types(), plan_.rules.options.precision);
  }

  // A row that beats a limit suggests that another program disturbed the probe.
  void revise_limits(const Row& row) {
    Limits& limits = results_.limits;
    if (!limits.is_beaten_by(row) || revisions_left_ == 0) return;
    --revisions_left_;
    const Limits again = probe();
    limits.gb_s = std::max(limits.gb_s, again.gb_s);
    for (const auto& [dtype, rate] : again.gflops)
      limits.gflops[dtype] = std::max(limits.gflops[dtype], rate);
  }

  // Each case's seconds, for the progress bar, by a rough guess at the device's speed.
  std::vector<double> expected_costs() const {
    const double flops_per_second = on_cpu() ? 1e11 * threads_ : 3e14;
    const double bytes_per_second = on_cpu() ? 3e10 : 1e12;
    std::vector<double> costs;
    for (std::size_t i = 0; i < plan_.cases.size(); ++i) {
      const Case& product = plan_.cases[i];
      const double call = product.flops() / flops_per_second + product.bytes() / bytes_per_second;
      costs.push_back(obstacles_[i] ? 1e-9 : 2 * plan_.rules.turn_seconds + call);
    }
    return costs;
  }

  // One arena serves a case and those of its type that follow, unless that is too much memory.
  Arena& arena_for(std::size_t index) {
    const Case& product = plan_.cases[index];
    if (arena_ && arena_->serves(product)) return *arena_;
    arena_.reset();
    std::vector<Case> served;
    for (std::size_t i = index; i < plan_.cases.size(); ++i) {
      if (plan_.cases[i].dtype != product.dtype) break;
      if (!obstacles_[i]) served.push_back(plan_.cases[i]);
    }
    try {
      return arena_.emplace(plan_.device, served, plan_.rules.options);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::out_of_memory) throw;
      return arena_.emplace(plan_.device, std::span(&product, 1), plan_.rules.options);
    }
  }

  Row measure(std::size_t index) {
    std::optional<Error> obstacle = obstacles_[index];
    try {
      if (!obstacle)
        return race(plan_.cases[index], plan_.peers.found, plan_.rules, arena_for(index),
                    stopwatch_);
    } catch (const Error& error) {
      obstacle = error;
      // After a fault, a GPU's context fails every later call too.
      if (error.code() == ErrorCode::runtime_failure) results_.complete = false;
    }
    Row row{plan_.cases[index]};
    const bool broken = obstacle->code() == ErrorCode::runtime_failure;
    (broken ? row.ours.failure : row.ours.skipped) = obstacle->what();
    return row;
  }

  void measure_cases() {
    Progress progress(expected_costs());
    std::string suite;
    const auto end_suite = [&] {
      if (!results_.rows_of(suite).empty()) say(format_suite_summary(results_, suite));
    };
    for (std::size_t i = 0; i < plan_.cases.size() && results_.complete; ++i) {
      if (plan_.cases[i].suite != suite) {
        end_suite();
        suite = plan_.cases[i].suite;
        say(format_heading(suite));
      }
      progress.show(i, plan_.cases[i].name());
      const Row row = measure(i);
      progress.hide();
      if (stop_requested()) {
        results_.complete = false;
      } else {
        results_.rows.push_back(row);
        revise_limits(row);
        say(format_row(row, results_.limits));
      }
    }
    end_suite();
  }

  const Benchmark& plan_;
  Device device_;
  int threads_;
  std::vector<std::optional<Error>> obstacles_;  // Why each case cannot run.

  Stopwatch stopwatch_;
  std::optional<Arena> arena_;
  int revisions_left_ = 3;
  Results results_;
};

Benchmark with_threads(Benchmark benchmark, int threads) {
  set_num_threads(threads);
  benchmark.rules.options.threads = threads;
  std::erase_if(benchmark.peers.found, [&](const std::shared_ptr<Peer>& peer) {
    try {
      peer->set_threads(threads);
      return false;
    } catch (const Error& error) {
      print_note(concat("leaving out ", peer->info().name, ": ", error.what()));
      return true;
    }
  });
  return benchmark;
}

}  // namespace

Runs run_benchmark(const Benchmark& benchmark, const std::vector<int>& thread_counts) {
  Runs runs;
  for (const int threads : thread_counts) {
    if (!runs.empty() && !runs.back().complete) {  // The count is recorded, with nothing measured.
      Results unreached = runs.back();
      unreached.method["threads"] = concat(threads);
      unreached.limits = {};
      unreached.rows.clear();
      runs.push_back(unreached);
      continue;
    }
    if (!runs.empty()) say("\n");
    const Benchmark one = thread_counts.size() > 1 ? with_threads(benchmark, threads) : benchmark;
    runs.push_back(Run(one).finish());
  }
  return runs;
}

}  // namespace tilemul::cli
