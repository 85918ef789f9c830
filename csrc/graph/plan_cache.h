#pragma once

#include <list>
#include <memory>
#include <unordered_map>
#include <vector>

#include "core/hash.h"
#include "graph/backend.h"
#include "graph/planner/planner.h"

namespace fl {

struct CachedPlan {
  TracePlan planned;
  std::unique_ptr<Executable> executable;  ///< Null for a plan without steps.
  /// Those of the last launch. Outputs ask for them again, which spares a GPU a new capture.
  std::vector<std::byte*> addresses;
  std::vector<SlotId> overwritten;  ///< The inputs that its commits change.
};

/// Plans by the key of their trace. The least recently used ones go when there are too many.
class PlanCache {
 public:
  CachedPlan* find(const Words& key);
  CachedPlan& insert(const Words& key, std::unique_ptr<CachedPlan> plan);

  /// The plan that was used last, or null.
  const CachedPlan* latest() const { return recent_.empty() ? nullptr : recent_.front().plan.get(); }
  size_t size() const { return recent_.size(); }
  int64_t insertions() const { return insertions_; }

 private:
  struct Entry {
    const Words* key;
    std::unique_ptr<CachedPlan> plan;
  };

  std::list<Entry> recent_;
  std::unordered_map<Words, std::list<Entry>::iterator, WordsHash> by_key_;
  size_t key_words_ = 0;
  int64_t insertions_ = 0;
};

}  // namespace fl
