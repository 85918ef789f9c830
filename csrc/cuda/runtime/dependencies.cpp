#include "cuda/runtime/dependencies.h"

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

}  // namespace fl::cuda
