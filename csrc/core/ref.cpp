#include "core/ref.h"

#include <vector>

namespace fl {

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
