#include "cpu/threads.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "cpu/float_mode.h"

namespace fl::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kSpinTime = 20us;
/// Long enough to bridge the time in which Python records the next step.
constexpr auto kYieldTime = 1ms;
constexpr auto kPollInterval = 50ms;

/// Unwinds a part after another has thrown.
struct Cancelled {};

struct ThreadState {
  const std::atomic<bool>* cancelled = nullptr;  ///< Set inside a region.
  const std::function<void()>* poll = nullptr;
  Clock::time_point next_poll;
  uint64_t callers_float_mode = 0;
};

thread_local ThreadState this_thread;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("isb");
#endif
}

/// Spins, and then offers the core to any thread that wants it. Returns false if it is time to sleep.
template <class Condition>
bool await_briefly(const Condition& ready) {
  if (ready()) return true;
  const auto start = Clock::now();
  for (;;) {
    for (int i = 0; i < 32; ++i) {
      if (ready()) return true;
      relax();
    }
    const auto waited = Clock::now() - start;
    if (waited > kYieldTime) return false;
    if (waited > kSpinTime) std::this_thread::yield();
  }
}

/// Where one part is offered to its worker. The caller takes back an offer that nobody has accepted.
struct alignas(128) Mailbox {
  enum State { Empty, Offered, Accepted };
  std::atomic<State> state{Empty};
  std::optional<Task> task;
  /// On a line that seldom changes.
  alignas(64) std::atomic<bool> asleep{false};
  std::mutex mutex;
  std::condition_variable wake;

  bool take_offer(State next) {
    State expected = Offered;
    // Looking first leaves the line with the worker, which is about to write to it.
    return state.load(std::memory_order_relaxed) == Offered && state.compare_exchange_strong(expected, next);
  }
};

struct alignas(128) Cursor {
  std::atomic<int64_t> next;
  int64_t end;
};

class Pool {
 public:
  void run(int parts, Task task) {
    const int staffed = hire(parts - 1) + 1;
    offer(std::span(mailboxes_).first(staffed - 1), task);
    run_part(task, 0);
    for (int part = 1; part < parts; ++part)
      if (part >= staffed || mailboxes_[part - 1]->take_offer(Mailbox::Empty)) run_part(task, part);
    for (int part = 1; part < staffed; ++part) await(*mailboxes_[part - 1]);
    if (!cancelled_.load(std::memory_order_relaxed)) return;
    cancelled_ = false;
    std::rethrow_exception(std::exchange(error_, nullptr));
  }

  Cursor* cursors(int parts) {
    if (cursors_.size() < parts) cursors_ = std::vector<Cursor>(parts);
    return cursors_.data();
  }

 private:
  /// Returns how many of the workers exist. Failing to start one costs only speed.
  int hire(int workers) {
    try {
      mailboxes_.reserve(workers);
      while (mailboxes_.size() < workers) {
        auto mailbox = std::make_unique<Mailbox>();
        std::thread(&Pool::serve, this, std::ref(*mailbox), static_cast<int>(mailboxes_.size()) + 1).detach();
        mailboxes_.push_back(std::move(mailbox));
      }
    } catch (const std::exception&) {
      return static_cast<int>(mailboxes_.size());
    }
    return workers;
  }

  /// Only the last offer waits for its line, so the cache misses of all of them overlap. A worker that falls
  /// asleep just then at worst leaves its part to the caller.
  static void offer(std::span<const std::unique_ptr<Mailbox>> mailboxes, Task task) {
    for (const auto& mailbox : mailboxes) {
      mailbox->task = task;
      if (mailbox == mailboxes.back())
        mailbox->state = Mailbox::Offered;
      else
        mailbox->state.store(Mailbox::Offered, std::memory_order_release);
    }
    for (const auto& mailbox : mailboxes) {
      if (!mailbox->asleep) continue;
      // Passing through the lock ensures that the worker has either seen the offer or begun to wait.
      std::unique_lock(mailbox->mutex).unlock();
      mailbox->wake.notify_one();
    }
  }

  void await(const Mailbox& mailbox) {
    const auto done = [&] { return mailbox.state.load(std::memory_order_acquire) == Mailbox::Empty; };
    if (await_briefly(done)) return;
    while (!done()) {
      run_part(Task([](int64_t, int) { check_interrupt(); }), 0);
      std::this_thread::sleep_for(20us);
    }
  }

  void serve(Mailbox& mailbox, int part) {
    const FloatMode mode = FloatMode::for_kernels();
    const auto offered = [&] { return mailbox.state == Mailbox::Offered; };
    for (;;) {
      if (!await_briefly(offered)) {
        std::unique_lock lock(mailbox.mutex);
        mailbox.asleep = true;
        // An offer may be gone by the time we wake. We then spin again, in time for the next.
        if (!offered()) mailbox.wake.wait(lock);
        mailbox.asleep = false;
      }
      if (!mailbox.take_offer(Mailbox::Accepted)) continue;
      run_part(*mailbox.task, part);
      mailbox.state.store(Mailbox::Empty, std::memory_order_release);
    }
  }

  void run_part(Task task, int part) {
    this_thread.cancelled = &cancelled_;
    try {
      task(0, part);
    } catch (const std::exception&) {
      if (!cancelled_.exchange(true)) error_ = std::current_exception();
    } catch (const Cancelled&) {
    }
    this_thread.cancelled = nullptr;
  }

  std::vector<std::unique_ptr<Mailbox>> mailboxes_;
  std::vector<Cursor> cursors_;
  std::exception_ptr error_;
  alignas(128) std::atomic<bool> cancelled_{false};
};

/// Never destroyed, because its threads run until the process ends. A forked child has none of them, so it
/// abandons its copy and starts another.
Pool& pool() {
  static Pool* instance = nullptr;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  if (!instance) instance = new Pool;
  return *instance;
}

bool inside_region() { return this_thread.cancelled != nullptr; }

}  // namespace

void run_parts(int parts, Task task) {
  if (!inside_region()) return pool().run(parts, task);
  for (int part = 0; part < parts; ++part) task(0, part);
}

void run_indices(int parts, int64_t count, Task task) {
  parts = static_cast<int>(std::min<int64_t>(parts, count));
  if (parts <= 1 || inside_region()) {
    for (int64_t index = 0; index < count; ++index) {
      if (index % 4 == 3) check_interrupt();
      task(index, 0);
    }
    return;
  }
  if (parts == count) return pool().run(parts, Task([&](int64_t, int part) { task(part, part); }));

  Cursor* cursors = pool().cursors(parts);
  for (int part = 0; part < parts; ++part) {
    const Range range = share(count, parts, part);
    cursors[part].next.store(range.begin, std::memory_order_relaxed);
    cursors[part].end = range.end;
  }
  parallel(parts, [=](int part) {
    for (int turn = 0, done = 0; turn < parts; ++turn) {
      Cursor& cursor = cursors[(part + turn) % parts];
      while (cursor.next.load(std::memory_order_relaxed) < cursor.end) {
        const int64_t index = cursor.next.fetch_add(1, std::memory_order_relaxed);
        if (index >= cursor.end) break;
        if (++done % 4 == 0) check_interrupt();
        task(index, part);
      }
    }
  });
}

void check_interrupt() {
  ThreadState& state = this_thread;
  if (state.cancelled && state.cancelled->load(std::memory_order_relaxed)) throw Cancelled();
  if (!state.poll || Clock::now() < state.next_poll) return;
  const FloatMode mode(state.callers_float_mode);
  (*state.poll)();
  state.next_poll = Clock::now() + kPollInterval;
}

InterruptScope::InterruptScope(const std::function<void()>& poll) {
  this_thread.poll = poll ? &poll : nullptr;
  this_thread.next_poll = Clock::now() + kPollInterval;
  this_thread.callers_float_mode = FloatMode::current();
}

InterruptScope::~InterruptScope() { this_thread.poll = nullptr; }

}  // namespace fl::cpu
