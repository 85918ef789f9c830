#include "graph/plan_cache.h"

namespace fl {
namespace {

constexpr size_t kMaxPlans = 256;
// A plan's memory grows with its key, which has about eight words for each node.
constexpr size_t kMaxKeyWords = size_t{2} << 20;

}  // namespace

CachedPlan* PlanCache::find(const Words& key) {
  // A training loop repeats its last plan, and comparing is faster than hashing.
  if (!recent_.empty() && *recent_.front().key == key) return recent_.front().plan.get();
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  recent_.splice(recent_.begin(), recent_, found->second);
  return found->second->plan.get();
}

CachedPlan& PlanCache::insert(const Words& key, std::unique_ptr<CachedPlan> plan) {
  key_words_ += key.size();
  while (!recent_.empty() && (recent_.size() >= kMaxPlans || key_words_ > kMaxKeyWords)) {
    key_words_ -= recent_.back().key->size();
    by_key_.erase(by_key_.find(*recent_.back().key));
    recent_.pop_back();
  }
  const auto entry = by_key_.emplace(key, recent_.end()).first;
  recent_.push_front({&entry->first, std::move(plan)});
  entry->second = recent_.begin();
  ++insertions_;
  return *recent_.front().plan;
}

}  // namespace fl
