// Replaces the thread pool where ThreadSanitizer watches the kernels. In the pool, whoever is awake takes the
// others' tasks, so on a busy machine one thread may run them all and no race shows. Here each part has a
// thread of its own, and tasks are dealt in turn, so that neighbours always meet.
#include <future>
#include <vector>

#include "cpu/float_mode.h"
#include "cpu/threads.h"

namespace fl::cpu {
namespace {

thread_local bool inside_region = false;

}  // namespace

void run_parts(int parts, Task task) {
  const auto run = [=](int part) {
    const FloatMode mode = FloatMode::for_kernels();
    inside_region = true;
    task(0, part);
  };
  std::vector<std::future<void>> threads;
  for (int part = 0; part < parts; ++part)
    threads.push_back(std::async(inside_region ? std::launch::deferred : std::launch::async, run, part));
  for (std::future<void>& thread : threads) thread.get();
}

void run_indices(int parts, int64_t count, Task task) {
  parts = inside_region ? 1 : static_cast<int>(std::min<int64_t>(parts, count));
  parallel(parts, [&](int part) {
    for (int64_t index = part; index < count; index += parts) task(index, part);
  });
}

void check_interrupt() {}
InterruptScope::InterruptScope(const std::function<void()>&) {}
InterruptScope::~InterruptScope() = default;

}  // namespace fl::cpu
