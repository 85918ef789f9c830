#include "cuda/runtime/dependencies.h"

#include <algorithm>

namespace fl::cuda {
namespace {

bool overlap(std::span<const Range> some, std::span<const Range> others) {
  for (const Range& a : some)
    for (const Range& b : others)
      if (a.memory == b.memory && a.begin < b.end && b.begin < a.end) return true;
  return false;
}

bool conflict(const Footprint& a, const Footprint& b) {
  return overlap(a.writes, b.reads) || overlap(a.writes, b.writes) || overlap(a.reads, b.writes);
}

}  // namespace

std::vector<std::vector<int>> find_dependencies(std::span<const Footprint> tasks) {
  std::vector<std::vector<int>> direct(tasks.size());
  std::vector<int> last_descendant(tasks.size(), -1);
  for (int task = 0; task < std::ssize(tasks); ++task) {
    for (int earlier = task - 1; earlier >= 0; --earlier) {
      if (last_descendant[earlier] != task) {
        if (!conflict(tasks[earlier], tasks[task])) continue;
        direct[task].push_back(earlier);
      }
      for (int ancestor : direct[earlier]) last_descendant[ancestor] = task;
    }
  }
  return direct;
}

std::vector<int> find_slack(std::span<const std::vector<int>> dependencies) {
  const int count = std::ssize(dependencies);
  std::vector<int> before(count), behind(count), slack(count);
  int longest = 0;
  for (int task = 0; task < count; ++task) {
    for (int earlier : dependencies[task]) before[task] = std::max(before[task], before[earlier] + 1);
    longest = std::max(longest, before[task]);
  }
  for (int task = count - 1; task >= 0; --task) {
    for (int earlier : dependencies[task]) behind[earlier] = std::max(behind[earlier], behind[task] + 1);
    slack[task] = longest - before[task] - behind[task];
  }
  return slack;
}

}  // namespace fl::cuda
