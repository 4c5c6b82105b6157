#include "bench/stopwatch.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "tools/support.hpp"
#include "tools/timing.hpp"

namespace tilemul::cli {
namespace {

using std::int64_t;
using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Whether another thread of this process is on a core, or waiting for one.
bool others_are_running(const std::vector<std::string>& thread_files) {
  const auto is_running = [](const std::string& path) {
    const std::string status = read_file(path).value_or("");  // "id (name) state ..."
    return status.find(") R ") != std::string::npos;
  };
  return std::count_if(thread_files.begin(), thread_files.end(), is_running) > 1;
}

// A library's workers spin for a while after a call, on the cores that the next library needs.
void wait_for_other_threads() {
  const std::vector<std::string> thread_files = expand_pattern("/proc/self/task/*/stat");
  if (thread_files.empty()) return std::this_thread::sleep_for(10ms);
  const Clock::time_point deadline = Clock::now() + 300ms;  // LLVM's OpenMP spins for 200 ms.
  while (others_are_running(thread_files) && Clock::now() < deadline) {
    std::this_thread::sleep_for(200us);
  }
}

// The calls' operands, up to where they repeat. Each turn goes on where the last one stopped.
class OperandCycle {
 public:
  explicit OperandCycle(const OperandSource& operands) : all_{operands(0)} {
    for (Call x = operands(1); x.b.byte_offset != all_[0].b.byte_offset;
         x = operands(std::ssize(all_)))
      all_.push_back(x);
  }

  void run(const Job& call, int64_t calls) {
    if (all_.size() == 1) {  // A tiny product would notice the stepping.
      const Call& x = all_[0];
      for (int64_t i = 0; i < calls; ++i) call(x, nullptr);
      return;
    }
    for (int64_t i = 0; i < calls; ++i) call(all_[next_++ % all_.size()], nullptr);
  }

 private:
  std::vector<Call> all_;
  std::size_t next_ = 0;
};

Stopwatch cpu_stopwatch(bool lone) {
  const auto stage = [lone](const Job& call, const OperandSource& operands, int64_t calls) {
    return [&call, cycle = OperandCycle(operands), calls, lone, last = 0.0]() mutable {
      // A call of more than 20 ms gets no warm-up: waking threads and refilling caches is under 1 %
      // of it.
      constexpr double longest_warmed = 0.02;
      wait_for_other_threads();
      const int64_t warm_ups = lone || last > longest_warmed ? 0 : 1 + calls / 4;
      cycle.run(call, warm_ups);
      const Clock::time_point start = Clock::now();
      cycle.run(call, calls);
      const std::chrono::duration<double> elapsed = Clock::now() - start;
      return last = elapsed.count() / static_cast<double>(calls);
    };
  };
  const char* warmth = "; warm operands, but packed weights from 1 MiB rotate through memory";
  if (lone)
    return {concat("one call by the wall clock, once all threads are at rest", warmth), 1, stage};
  return {concat("back-to-back calls by the wall clock, after other libraries' threads have come "
                 "to rest and a warm-up",
                 warmth),
          int64_t{1} << 24, stage};
}

Stopwatch gpu_stopwatch(Device device, CallMode mode) {
  const tools::GpuTimer record = tools::make_gpu_timer(device);
  const auto foreign_kernel =
      mode == CallMode::between ? tools::load_foreign_kernel(device) : nullptr;
  const auto stage = [=](const Job& call, const OperandSource& operands, int64_t calls) {
    const Turn replay = record([&](Stream stream) {
      for (int64_t i = 0; i < calls; ++i) {
        const Call x = operands(i);
        call(x, stream);
        if (foreign_kernel) foreign_kernel(writable(x.c), stream);
      }
    });
    return [replay, calls] { return replay() / static_cast<double>(calls); };
  };
  if (mode == CallMode::lone)
    return {"one call between two device timers, whose own cost is included; cache flushed", 1,
            stage};
  // Recording a call costs ten times the shortest kernel, and with this many the timers' few
  // microseconds are already under 1 % of a turn.
  constexpr int64_t most_calls = 256;
  return {concat(foreign_kernel
                     ? "calls, each followed by a small foreign kernel whose time is included,"
                     : "back-to-back calls",
                 " replayed from a graph between device timers; cache flushed before each turn, "
                 "and operands rotated through four times its size"),
          most_calls, stage};
}

}  // namespace

Stopwatch make_stopwatch(Device device, CallMode calls) {
  return device.backend == Backend::cpu ? cpu_stopwatch(calls == CallMode::lone)
                                        : gpu_stopwatch(device, calls);
}

}  // namespace tilemul::cli
