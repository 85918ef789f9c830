// Puts the thread pool through all its states, above all for ThreadSanitizer to watch. The work writes plain
// memory, so any order that the pool fails to give it is a data race.
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "core/error.h"
#include "cpu/threads.h"

namespace {

using namespace std::chrono_literals;
using fl::require;
using fl::cpu::check_interrupt;
using fl::cpu::InterruptScope;
using fl::cpu::parallel;
using fl::cpu::parallel_for;

/// Runs a region of each kind, which must visit each part and each index exactly once.
void check_regions(int parts, int64_t count) {
  std::vector<int> part_visits(parts), index_visits(count);
  std::vector<int64_t> scratch(parts);
  parallel(parts, [&](int part) { ++part_visits[part]; });
  parallel_for(parts, count, [&](int64_t index, int part) {
    ++index_visits[index];
    ++scratch.at(part);
  });
  require(std::ranges::count(part_visits, 1) == parts && std::ranges::count(index_visits, 1) == count,
          "work was lost or repeated, with ", parts, " parts and ", count, " indices");
}

/// The message of what `work` throws, or nothing.
std::string failure_of(const auto& work) {
  try {
    work();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

[[noreturn]] void work_until_stopped() {
  for (;;) {
    check_interrupt();
    std::this_thread::sleep_for(100us);
  }
}

void growing_and_shrinking() {
  std::minstd_rand random;
  for (int most = 1; most <= 48; ++most) {
    check_regions(most, most);
    for (int turn = 0; turn < 10; ++turn) check_regions(1 + random() % most, random() % 200);
  }
}

void regions_that_feed_each_other() {
  constexpr int kParts = 4, kTurns = 2000;
  std::vector<int> from(kParts), to(kParts);
  for (int turn = 0; turn < kTurns; ++turn) {
    parallel(kParts, [&](int part) { to[part] = from[(part + 1) % kParts] + 1; });
    from.swap(to);
  }
  require(std::ranges::count(from, kTurns) == kParts, "a region missed the results of the one before");
}

/// The caller takes back what no worker accepts, which would hide a lost wake-up. So these parts must meet.
void meet(int parts) {
  std::atomic<int> arrived = 0;
  parallel(parts, [&](int) {
    ++arrived;
    while (arrived < parts) std::this_thread::sleep_for(20us);
  });
}

/// Workers fall asleep after a millisecond, so the pauses put offers on both sides of that moment.
void sleeping_and_waking() {
  for (auto pause = 700us; pause < 1500us; pause += 8us) {
    std::this_thread::sleep_for(pause);
    meet(2);
    std::this_thread::sleep_for(pause);
    check_regions(3, 20);
  }
  std::this_thread::sleep_for(20ms);
  meet(6);
}

void nested_regions() {
  parallel(4, [](int) { check_regions(3, 10); });
  parallel_for(4, 30, [](int64_t, int) { check_regions(5, 3); });
}

void callers_that_take_turns() {
  std::mutex turn;
  std::vector<std::jthread> callers;
  for (int parts = 2; parts < 6; ++parts) {
    callers.emplace_back([&turn, parts] {
      for (int i = 0; i < 100; ++i) {
        const std::lock_guard lock(turn);
        check_regions(parts, i);
      }
    });
  }
}

void exceptions() {
  for (int culprit = 0; culprit < 200; ++culprit) {
    const std::string one = failure_of(
        [&] { parallel_for(6, 200, [&](int64_t index, int) { require(index != culprit, index); }); });
    require(one == fl::text(culprit), "index ", culprit, " threw, but the caller saw '", one, "'");
    const std::string all = failure_of([] { parallel(6, [](int part) { require(false, "part ", part); }); });
    require(all.starts_with("part "), "all parts threw, but the caller saw '", all, "'");
    check_regions(6, 50);
  }
}

void an_exception_stops_the_other_parts() {
  for (int culprit = 0; culprit < 4; ++culprit) {
    const std::string failure = failure_of([&] {
      parallel(4, [&](int part) {
        require(part != culprit, "thrown");
        work_until_stopped();
      });
    });
    require(failure == "thrown", "the caller saw '", failure, "'");
  }
}

void interrupts() {
  const std::thread::id caller = std::this_thread::get_id();
  const std::function<void()> poll = [&] {
    require(false, std::this_thread::get_id() == caller ? "interrupted" : "a worker polled");
  };
  const auto expect_interrupt = [&](const char* when, const auto& work) {
    const std::string failure = failure_of([&] {
      const InterruptScope scope(poll);
      work();
    });
    require(failure == "interrupted", when, ", the caller saw '", failure, "'");
    check_regions(4, 100);
  };
  expect_interrupt("while it worked", [] { parallel(4, [](int) { work_until_stopped(); }); });
  expect_interrupt("between indices", [] {
    parallel_for(4, int64_t{1} << 40, [](int64_t, int) { std::this_thread::sleep_for(100us); });
  });
  expect_interrupt("while it waited for a worker", [] {
    std::atomic<bool> started = false;
    parallel(2, [&](int part) {
      if (part == 0) return started.wait(false);
      started = true;
      started.notify_one();
      work_until_stopped();
    });
  });
}

struct Check {
  const char* name;
  void (*run)();
};

constexpr Check kChecks[] = {
    {"regions that feed each other", regions_that_feed_each_other},
    {"sleeping and waking", sleeping_and_waking},
    {"growing and shrinking", growing_and_shrinking},
    {"nested regions", nested_regions},
    {"callers that take turns", callers_that_take_turns},
    {"exceptions", exceptions},
    {"an exception stops the other parts", an_exception_stops_the_other_parts},
    {"interrupts", interrupts},
};

}  // namespace

int main() {
  alarm(300);  // Most faults of a pool show as a wait that never ends.
  int failed = 0;
  for (const Check& check : kChecks) {
    const std::string failure = failure_of(check.run);
    std::printf("%s: %s\n", check.name, failure.empty() ? "passed" : failure.c_str());
    std::fflush(stdout);
    failed += !failure.empty();
  }
  return failed > 0;
}
