#include "machine.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <vector>

#include "cpu/backend.h"
#include "cpu/threads.h"

namespace fl::cpu {
#define FUSELET_DECLARE(isa)                  \
  namespace isa {                             \
  double multiply_add_repeatedly(int rounds); \
  }
FUSELET_INSTRUCTION_SETS(FUSELET_DECLARE)
}  // namespace fl::cpu

namespace fl::bench {

double median_seconds(double seconds, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> times;
  for (double total = 0; total < seconds || times.size() < 3; total += times.back()) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

double peak_flops() {
#define FUSELET_ENTRY(isa) {#isa, cpu::isa::multiply_add_repeatedly},
  const std::map<std::string, double (*)(int)> loops{FUSELET_INSTRUCTION_SETS(FUSELET_ENTRY)};
  const auto loop = loops.at(cpu::instruction_set());
  constexpr int kRounds = 500'000;
  const int threads = cpu::thread_count();
  return threads * loop(kRounds) /
         median_seconds(0.03, [&] { cpu::parallel(threads, [&](int) { loop(kRounds); }); });
}

double peak_bandwidth(int64_t bytes) {
  const std::vector<char> from(bytes / 2, 1);
  std::vector<char> to(from.size());
  const int threads = cpu::thread_count();
  return bytes / median_seconds(0.02, [&] {
           cpu::parallel(threads, [&](int part) {
             const cpu::Range range = cpu::share(from.size(), threads, part);
             std::memcpy(&to[range.begin], &from[range.begin], range.size());
           });
         });
}

}  // namespace fl::bench
