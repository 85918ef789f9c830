#include "core/ref.h"

#include <vector>

#include "core/sanitizer.h"

namespace fl {
namespace {

constexpr size_t kGranule = 16, kLargestRecycled = 512;
constexpr int kMaxSpares = kAddressSanitizer ? 0 : 4096;

// Each spare block starts with a pointer to the next.
struct Spares {
  void* first;
  int count;
};

Spares spares_by_size[kLargestRecycled / kGranule + 1];

}  // namespace

void* Counted::operator new(size_t bytes) {
  const size_t granules = (bytes + kGranule - 1) / kGranule;
  if (bytes > kLargestRecycled || spares_by_size[granules].count == 0)
    return ::operator new(granules * kGranule);
  Spares& spares = spares_by_size[granules];
  --spares.count;
  return std::exchange(spares.first, *static_cast<void**>(spares.first));
}

void Counted::operator delete(void* memory, size_t bytes) {
  const size_t granules = (bytes + kGranule - 1) / kGranule;
  if (bytes > kLargestRecycled || spares_by_size[granules].count == kMaxSpares)
    return ::operator delete(memory);
  Spares& spares = spares_by_size[granules];
  ++spares.count;
  *static_cast<void**>(memory) = std::exchange(spares.first, memory);
}

void Counted::destroy(const Counted* object) {
  constexpr int kMaxDepth = 64;
  struct Progress {
    int depth;
    std::vector<const Counted*>* postponed;
  };
  thread_local Progress thread_progress{};
  Progress& progress = thread_progress;

  if (progress.depth == 0) {
    std::vector<const Counted*> postponed;
    progress = {1, &postponed};
    delete object;
    while (!postponed.empty()) {
      object = postponed.back();
      postponed.pop_back();
      delete object;
    }
    progress = {};
  } else if (progress.depth < kMaxDepth) {
    ++progress.depth;
    delete object;
    --progress.depth;
  } else {
    progress.postponed->push_back(object);
  }
}

}  // namespace fl
