#include "gpu/run/compile_ahead.hpp"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <future>
#include <iterator>
#include <mutex>
#include <set>
#include <system_error>
#include <utility>

#include "gpu/drivers/kernel_cache.hpp"
#include "gpu/plan/kernel_set.hpp"
#include "gpu/plan/tuning.hpp"
#include "runtime/thread_pool.hpp"
#include "runtime/worker_masks.hpp"
#include "tilemul/error.hpp"

namespace tilemul::gpu {
namespace {

using std::int64_t;

// NVRTC parses one program at a time, for a fifteenth of each compile, so more would only queue.
constexpr int most_workers = 15;

// One worker parses while the next waits for NVRTC's lock. If all waited there, a call's own
// compile and an exit would wait behind them, and so would a likelier kernel that is queued later.
constexpr int most_parsing = 2;

constexpr std::size_t most_layers = 64;

struct Job {
  KernelSource kernel;
  Description target;
  int uses = 0;  // How many plans need it, in the sweeps of M that have been queued.
};

// Whether the cache lacks the kernel, and would keep it.
bool is_worth_compiling(const KernelSource& kernel, const Description& device) try {
  const std::filesystem::path folder = cache_directory();
  return access(folder.c_str(), W_OK) == 0 &&
         !KernelCache(folder).find(kernel, device, compiler_for(device.backend));
} catch (const std::exception&) {
  return false;  // There is no compiler.
}

void compile_into_cache(const KernelSource& kernel, const Description& device,
                        const IsCancelled& is_cancelled) try {
  const Compiler& compiler = compiler_for(device.backend);
  const std::string binary = compiler.compile_unless(is_cancelled, kernel, device).binary;
  KernelCache(cache_directory()).store(kernel, device, compiler, binary);
} catch (const std::exception&) {
  // A call that needs this kernel compiles it again, and gets the error.
}

// The threads, and the kernels that they have yet to compile.
class Workers {
 public:
  // Never destroyed, since a static destructor may multiply.
  static Workers& get() {
    static Workers* const workers = [] {
      pthread_atfork([] { get().drain().release(); }, unlock, unlock);
      return new Workers;
    }();
    return *workers;
  }

  // Takes the kernel out of the queue, or waits for the thread that has it. Returns whether this is
  // the first caller to ask for it.
  bool claim(const KernelSource& kernel) {
    std::unique_lock lock(mutex_);
    std::erase_if(queue_, [&](const Job& job) { return job.kernel.text == kernel.text; });
    changed_.wait(lock, [&] { return !compiling_.contains(kernel.text); });
    return claimed_.insert(kernel.text).second;
  }

  // Queues the kernel of each step. Those that most steps use come first.
  void add(const std::vector<Step>& steps, const Description& target, int threads) {
    const WorkerMasks masks(openmp_binding());
    const std::lock_guard lock(mutex_);
    if (is_closed_) return;
    for (const Step& step : steps) {
      const std::string& text = step.kernel.text;
      if (claimed_.contains(text) || compiling_.contains(text)) continue;
      auto job = std::ranges::find_if(queue_, [&](const Job& x) { return x.kernel.text == text; });
      if (job == queue_.end()) job = queue_.insert(job, {step.kernel, target});
      ++job->uses;
    }
    std::ranges::stable_sort(queue_, std::greater{}, &Job::uses);
    if (running_ == 0) threads_.clear();
    try {
      for (; running_ < std::min<int64_t>(threads, std::ssize(queue_)); ++running_)
        threads_.push_back(std::async(std::launch::async, [this] { work(); }));
    } catch (const std::system_error&) {
      // The system grants no more threads. A call compiles what it needs itself.
    }
  }

  // Cancels all that it can and ends the threads, so that none is inside the compiler at an exit or
  // a fork.
  std::unique_lock<std::mutex> drain() {
    std::unique_lock lock(mutex_);
    has_lost_jobs_ = has_lost_jobs_ || running_ != 0;
    ++draining_;
    changed_.notify_all();
    changed_.wait(lock, [&] { return running_ == 0; });
    --draining_;
    queue_.clear();
    threads_.clear();
    return lock;
  }

  // Drains for good. A static destructor may still multiply, but nothing would end new threads.
  void close() {
    const std::unique_lock lock = drain();
    is_closed_ = true;
  }

  // Whether `drain` has cancelled any work since the last call.
  bool has_lost_jobs() {
    const std::lock_guard lock(mutex_);
    return std::exchange(has_lost_jobs_, false);
  }

 private:
  static void unlock() { get().mutex_.unlock(); }

  void work() {
    const bool reports_parsing = compiler_for(Backend::cuda).can_cancel();
    const auto is_over = [&] { return queue_.empty() || draining_ != 0; };
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return is_over() || parsing_ < most_parsing; });
      if (is_over()) break;
      const Job job = std::move(queue_.front());
      queue_.pop_front();
      compiling_.insert(job.kernel.text);
      int own_parsing = reports_parsing ? 1 : 0;
      parsing_ += own_parsing;
      lock.unlock();
      const auto is_cancelled = [&] {
        const std::lock_guard guard(mutex_);
        if (own_parsing != 0) changed_.notify_all();
        parsing_ -= std::exchange(own_parsing, 0);
        return draining_ != 0;
      };
      if (is_worth_compiling(job.kernel, job.target))
        compile_into_cache(job.kernel, job.target, is_cancelled);
      lock.lock();
      parsing_ -= own_parsing;
      compiling_.erase(job.kernel.text);
      changed_.notify_all();
    }
    --running_;
    changed_.notify_all();
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job> queue_;
  std::set<std::string> compiling_;  // Kernels go by their text.
  std::set<std::string> claimed_;
  std::vector<std::future<void>> threads_;  // Destroying one joins its thread.
  int running_ = 0;
  int parsing_ = 0;
  int draining_ = 0;  // Threads that are in `drain`.
  bool has_lost_jobs_ = false;
  bool is_closed_ = false;
};

// The key without M, and without the strides and offsets that may follow it.
ProblemKey layer_of(ProblemKey key) {
  Problem& p = key.problem;
  if (p.swapped) p = p.transposed();
  p.m = 0;
  p.a = p.c = {};
  for (EpilogueOperand& x : p.epilogue.operands) x = {{x.data}, x.dtype};
  return key;
}

// Whether the caller's B is stored as a model's weights are: quantised, or N x K with K contiguous.
bool is_linear_layer(const Problem& problem) {
  const Problem p = problem.swapped ? problem.transposed() : problem;
  return (p.batch == 1 || p.grouped()) && p.m <= largest_m_of_sets && p.n > 1 &&
         (problem.quantized() || p.b.row_stride == 1);
}

// The layers that were first seen most recently.
class Layers {
 public:
  static Layers& get() {
    static auto* const layers = new Layers;
    return *layers;
  }

  // Notes the call, and returns the layers to compile for. Those that began with the same M are
  // taken for one model. All of it is due when a call with another M must compile. Its linear
  // layers are due from the first call that must, but only if an exit could cancel that guess.
  std::vector<Task> note(Task task, bool must_compile) {
    const std::lock_guard lock(mutex_);
    const ProblemKey key = layer_of(task);
    const int64_t m = callers_m(task.problem);
    auto own = std::ranges::find(layers_, key, &Layer::key);
    if (own == layers_.end()) {
      if (layers_.size() == most_layers) layers_.pop_front();
      own = layers_.insert(layers_.end(), {key, task, m});
    }
    const bool has_begun = std::ranges::any_of(
        layers_, [&](const Layer& x) { return x.first_m == own->first_m && x.is_done; });
    const bool all_are_due = must_compile && m != own->first_m;
    const bool linear_are_due = (must_compile || has_begun) && is_linear_layer(task.problem) &&
                                compiler_for(Backend::cuda).can_cancel();
    if (!all_are_due && !linear_are_due) return {};
    own->task = task;
    std::vector<Task> tasks;
    for (Layer& layer : layers_) {
      if (layer.first_m == own->first_m && (all_are_due || is_linear_layer(layer.task.problem)) &&
          !std::exchange(layer.is_done, true))
        tasks.push_back(layer.task);
    }
    return tasks;
  }

  // Lets every layer become due again.
  void reopen() {
    const std::lock_guard lock(mutex_);
    for (Layer& layer : layers_) layer.is_done = false;
  }

 private:
  struct Layer {
    ProblemKey key;
    Task task;
    int64_t first_m;
    bool is_done = false;
  };

  std::mutex mutex_;
  std::deque<Layer> layers_;
};

// The steps of the layer's plans over a sweep of M.
std::vector<Step> steps_of(Task layer, const Description& device) {
  std::vector<Step> steps;
  for (int64_t m = 1; m <= largest_m_of_sets; m += std::min<int64_t>(m, m < 1024 ? 16 : 64)) {
    callers_m(layer.problem) = m;
    try {
      std::ranges::move(make_tuned_plan(layer, device).steps, std::back_inserter(steps));
    } catch (const Error&) {
      // A forced kernel does not take every M.
    }
  }
  return steps;
}

}  // namespace

void compile_ahead(const Task& task, const Plan& plan, const Description& device) {
  if (device.backend != Backend::cuda) return;
  const KernelSource* missing = nullptr;
  for (const Step& step : plan.steps) {
    if (Workers::get().claim(step.kernel) && is_worth_compiling(step.kernel, device))
      missing = &step.kernel;
  }
  if (task.problem.symmetry != Symmetry::none) return;  // It is no layer, whose M alone varies.
  if (Workers::get().has_lost_jobs()) Layers::get().reopen();
  const std::vector<Task> layers =
      Layers::get().note(task, missing != nullptr && default_threads() > 1);
  if (layers.empty()) return;
  for (const Task& layer : layers) {
    Workers::get().add(steps_of(layer, device), device,
                       std::min(default_threads() - 1, most_workers));
  }
  if (missing == nullptr) return;

  // The compiler registers exit handlers during its first compile. Handlers run in reverse order,
  // so the one that ends the threads is registered after a whole compile, even one that fails.
  compile_into_cache(*missing, device, {});
  std::atexit([] { Workers::get().close(); });
}

}  // namespace tilemul::gpu
