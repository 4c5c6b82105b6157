// A caller hires idle workers one by one, each with a compare-and-swap, so callers share no lock.
// It never waits for a worker that has not begun: it withdraws the offer.
#include "runtime/thread_pool.hpp"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <thread>
#include <utility>

#include "core/text.hpp"
#include "runtime/borrowed_threads.hpp"
#include "runtime/environment.hpp"
#include "runtime/float_status.hpp"
#include "runtime/processor.hpp"
#include "runtime/topology.hpp"
#include "runtime/worker_masks.hpp"

namespace tilemul {
namespace {

using std::int64_t;
using Clock = std::chrono::steady_clock;

// Data of different threads lies this far apart, since processors fetch 64-byte lines in pairs.
constexpr int false_sharing_bytes = 128;

// Waking a thread takes some 50 us. Spinning for a few times that bridges the gaps between a
// program's products, and wastes little after the last.
constexpr std::chrono::microseconds spin_time{300};

// Spins until `done()` or the deadline. After the first microseconds it lets other threads run.
template <class Done>
bool spin_until(const Done& done, Clock::duration patience) {
  constexpr int spins_per_yield = 512;  // About 10 us.
  Clock::time_point start{};
  for (bool first = true;; first = false) {
    for (int spin = 0; spin < spins_per_yield; ++spin) {
      if (done()) return true;
      relax();
    }
    const Clock::time_point now = Clock::now();
    if (first) start = now;
    if (now - start > patience) return false;
    std::this_thread::yield();
  }
}

// One call of `run_tasks`. It lives on the caller's stack.
class Loop {
 public:
  Loop(int64_t tasks, int threads, TaskFunction function, const void* context)
      : function_(function), context_(context), count_(std::min(threads, max_ranges)) {
    for (int i = 0; i < count_; ++i) {
      ranges_[i].next = tasks * i / count_;
      ranges_[i].end = tasks * (i + 1) / count_;
    }
  }

  void work(int thread) noexcept {
    for (int i = 0; i < count_; ++i) {
      TaskRange& range = ranges_[(thread + i) % count_];
      while (__atomic_load_n(&range.next, __ATOMIC_RELAXED) < range.end) {
        const int64_t task = __atomic_fetch_add(&range.next, 1, __ATOMIC_RELAXED);
        if (task < range.end) function_(context_, task, thread);
      }
    }
  }

  FloatMode mode() const { return mode_; }

 private:
  // The ranges take 8 KiB of the caller's stack. Any further threads share them.
  static constexpr int max_ranges = 64;

  // Not a `std::atomic`, whose constructor would touch all the unused ones.
  struct alignas(false_sharing_bytes) TaskRange {
    int64_t next;
    int64_t end;
  };

  TaskFunction function_;
  const void* context_;
  int count_;
  FloatMode mode_ = float_mode();
  std::array<TaskRange, max_ranges> ranges_;
};

class alignas(false_sharing_bytes) Worker {
 public:
  // Starts the thread. This also works in a forked child, where the parent's thread is gone and may
  // have left any state.
  bool start() {
    state_ = State::idle;
    asleep_ = stopping_ = false;
    pthread_mutex_init(&mutex_, nullptr);
    pthread_cond_init(&wakeup_, nullptr);
    const auto main = [](void* self) -> void* {
      static_cast<Worker*>(self)->serve();
      return nullptr;
    };
    return pthread_create(&handle_, nullptr, main, this) == 0;
  }

  void stop() {
    stopping_ = true;
    wake();
    pthread_join(handle_, nullptr);
  }

  // False if another caller has this worker, or if it sleeps and the loop is too brief to wake it
  // for.
  bool hire(Loop& loop, int thread, bool brief) {
    if (brief && asleep_ && !in_demand()) return false;
    State expected = State::idle;
    if (!state_.compare_exchange_strong(expected, State::hired)) return false;
    loop_ = &loop;
    thread_ = thread;
    state_ = State::offered;
    if (asleep_) wake();
    return true;
  }

  // Afterwards the worker no longer touches the loop, and its exception flags are the caller's.
  void dismiss() {
    State expected = State::offered;
    if (state_.compare_exchange_strong(expected, State::idle)) return;
    const auto finished = [&] { return state_.load(std::memory_order_acquire) == State::finished; };
    spin_until(finished, Clock::duration::max());
    if (raised_ != 0) set_float_flags(float_flags() | raised_);
    state_.store(State::idle, std::memory_order_release);
  }

 private:
  enum class State { idle, hired, offered, working, finished };

  // One brief loop does not repay a wake-up, but a run of them does.
  bool in_demand() {
    const Clock::time_point now = Clock::now();
    return now - last_wanted_.exchange(now) < spin_time;
  }

  void wake() {
    pthread_mutex_lock(&mutex_);
    asleep_ = false;
    pthread_mutex_unlock(&mutex_);
    pthread_cond_signal(&wakeup_);
  }

  bool called() const { return state_ == State::offered || stopping_; }

  void sleep() {
    pthread_mutex_lock(&mutex_);
    asleep_ = true;  // Either `hire` sees this, or `called` sees its offer.
    while (asleep_ && !called()) pthread_cond_wait(&wakeup_, &mutex_);
    asleep_ = false;
    pthread_mutex_unlock(&mutex_);
  }

  void serve() {
    while (!stopping_) {
      set_float_flags(0);
      if (!spin_until([&] { return called(); }, spin_time)) sleep();
      State expected = State::offered;
      if (!state_.compare_exchange_strong(expected, State::working)) continue;
      set_float_mode(loop_->mode());
      loop_->work(thread_);
      raised_ = float_flags();
      state_.store(State::finished, std::memory_order_release);
    }
  }

  std::atomic<State> state_{};
  std::atomic<bool> asleep_{};
  std::atomic<bool> stopping_{};
  Loop* loop_ = nullptr;
  int thread_ = 0;
  int raised_ = 0;
  std::atomic<Clock::time_point> last_wanted_{};
  pthread_t handle_{};
  pthread_mutex_t mutex_{};
  pthread_cond_t wakeup_{};
};

// Nothing here has a destructor, so a product that runs during exit finds it intact.
struct Pool {
  std::array<Worker, max_threads - 1> workers{};
  std::atomic<int> size{};
  std::atomic<bool> resizing{};  // Whoever finds it set carries on with the workers there are.
  std::atomic<Clock::time_point> next_attempt{};  // When to try again after a refused thread.
  std::atomic<int> chosen_threads{};
  std::atomic<int> detected_threads{};
};
constinit Pool pool;

[[gnu::constructor]] void forget_workers_on_fork() {
  pthread_atfork(nullptr, nullptr, [] {
    pool.size = 0;
    pool.resizing = false;
    pool.detected_threads = 0;  // Children are often given cores of their own.
  });
}

// At exit or `dlclose`. `resizing` stays set, so no worker starts afterwards.
[[gnu::destructor]] void stop_workers() {
  spin_until([] { return !pool.resizing.exchange(true); }, std::chrono::seconds(1));
  const int size = pool.size.exchange(0);
  for (int i = 0; i < size; ++i) pool.workers[i].stop();
}

constinit thread_local const detail::ForeignThreads* borrowed = nullptr;

// A loop on another library's threads, which get their floating-point state back.
struct GuestLoop {
  Loop& loop;
  int threads;
  int (*thread_number)();
  std::atomic<int> raised{};

  void work(int thread) {
    if (thread >= threads) return;
    const FloatMode mode = float_mode();
    const int flags = float_flags();
    set_float_mode(loop.mode());
    set_float_flags(0);
    loop.work(thread);
    if (const int own = float_flags(); own != 0) raised |= own;
    set_float_mode(mode);
    set_float_flags(flags);
  }
};

void run_on_borrowed(Loop& loop, int threads) {
  GuestLoop guest{loop, threads, borrowed->thread_number};
  if (borrowed->call_each != nullptr) {
    struct Seat {
      GuestLoop* guest;
      int thread;
    };
    std::array<Seat, max_threads> seats;
    for (int i = 0; i < threads; ++i) seats[i] = {&guest, i};
    const auto body = [](void* argument) {
      const Seat& seat = *static_cast<Seat*>(argument);
      seat.guest->work(seat.thread);
    };
    borrowed->call_each(threads, body, seats.data(), sizeof(Seat));
  } else {
    // The whole team enters, since libgomp ends and restarts threads when a team's size changes.
    const auto body = [](void* context) {
      GuestLoop& shared = *static_cast<GuestLoop*>(context);
      shared.work(shared.thread_number());
    };
    borrowed->parallel(body, &guest, 0, 0);
  }
  set_float_flags(float_flags() | guest.raised);
}

int detect_threads() {
  const std::string text = environment("TILEMUL_NUM_THREADS");
  int threads = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), threads);
  if (!text.empty() && (error != std::errc{} || end != text.data() + text.size() || threads < 0)) {
    refuse("TILEMUL_NUM_THREADS is '", text, "'; use a count of 1 or more, or unset it");
  }
  return threads == 0 ? usable_cores() : threads;
}

}  // namespace

int default_threads() {
  if (const int chosen = pool.chosen_threads; chosen != 0) return chosen;
  if (const int detected = pool.detected_threads; detected != 0) return detected;
  return pool.detected_threads = detect_threads();
}

void set_default_threads(int threads) {
  pool.chosen_threads = threads;
  pool.detected_threads = 0;
}

const detail::ForeignThreads* detail::borrow_threads(const ForeignThreads* threads) {
  return std::exchange(borrowed, threads);
}

void start_threads(int threads) try {
  const int wanted = std::min(threads, max_threads) - 1;
  if (pool.size >= wanted || Clock::now() < pool.next_attempt.load()) return;
  const WorkerMasks masks(openmp_binding());
  if (pool.resizing.exchange(true)) return;
  while (pool.size < wanted && pool.workers[pool.size].start()) ++pool.size;
  if (pool.size < wanted) pool.next_attempt = Clock::now() + std::chrono::seconds(1);
  pool.resizing = false;
} catch (const std::bad_alloc&) {
  // A product may be half done by now, so it goes on with the workers that there are.
}

void run_tasks(int64_t tasks, Team team, TaskFunction function, const void* context) {
  const int threads = static_cast<int>(std::min<int64_t>({tasks, team.threads, max_threads}));
  Loop loop(tasks, threads, function, context);
  if (borrowed != nullptr) return run_on_borrowed(loop, threads);
  start_threads(threads);

  // With several callers, only the first workers are asked, so that all together use no more
  // threads than one would, plus their own.
  const int asked = std::min(pool.size.load(), team.threads - 1);
  std::array<Worker*, max_threads> hired;
  int count = 0;
  for (int i = 0; i < asked && count + 1 < threads; ++i) {
    if (pool.workers[i].hire(loop, count + 1, team.brief)) hired[count++] = &pool.workers[i];
  }
  loop.work(0);
  for (int i = 0; i < count; ++i) hired[i]->dismiss();
}

}  // namespace tilemul
