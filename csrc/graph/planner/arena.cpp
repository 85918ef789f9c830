// Packs temporary slots into one range of memory by replaying the steps against a best-fit allocator.
#include <algorithm>
#include <map>
#include <set>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

class BestFit {
 public:
  int64_t allocate(int64_t bytes) {
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(by_offset_.find(offset));
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    const int64_t offset = absorb_gap_before(top_);
    top_ = offset + bytes;
    return offset;
  }

  void release(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      remove(next);
    }
    offset = absorb_gap_before(offset);
    add(offset, end - offset);
  }

  int64_t top() const { return top_; }

 private:
  using Gaps = std::map<int64_t, int64_t>;

  // Removes the gap that ends at `offset`, if there is one, and returns where it began.
  int64_t absorb_gap_before(int64_t offset) {
    auto gap = by_offset_.lower_bound(offset);
    if (gap == by_offset_.begin()) return offset;
    const auto [start, size] = *--gap;
    if (start + size != offset) return offset;
    remove(gap);
    return start;
  }

  void add(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void remove(Gaps::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  Gaps by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

class ArenaPlanner {
 public:
  ArenaPlanner(Plan& plan, const Traits& traits)
      : plan_(plan),
        rest_(traits.reuse_distance),
        last_use_(plan.slots.size()),
        placed_(plan.slots.size()),
        handed_on_(plan.slots.size()),
        chain_of_(plan.steps.size()) {
    for (const Chain& chain : plan.chains)
      std::fill(&chain_of_[chain.first], &chain_of_[chain.end - 1] + 1, &chain);
  }

  void run() {
    std::vector<std::vector<SlotId>> touched(plan_.steps.size()), expiring(plan_.steps.size());
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      const SlotUse use = slot_use(plan_.steps[step]);
      for (const std::vector<SlotId>* slots : {&use.reads, &use.writes})
        for (SlotId slot : *slots) {
          const SlotId owner = plan_.owner(slot);
          if (plan_.slots[owner].kind != Slot::Kind::Arena) continue;
          touched[step].push_back(owner);
          last_use_[owner] = step;
        }
    }
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      for (SlotId slot : touched[step]) {
        if (placed_[slot]) continue;
        place(slot, step, touched[step]);
        // All the steps of a chain are in progress until its last is done.
        const Chain* chain = chain_of_[last_use_[slot]];
        const size_t expiry = (chain ? chain->end - 1 : last_use_[slot]) + rest_;
        if (expiry < expiring.size()) expiring[expiry].push_back(slot);
      }
      for (SlotId slot : expiring[step])
        if (!handed_on_[slot]) allocator_.release(plan_.slots[slot].offset, footprint(slot));
    }
    plan_.arena_bytes = allocator_.top();
  }

 private:
  int64_t footprint(SlotId slot) const { return round_up(plan_.slots[slot].bytes, kBufferAlignment); }

  void place(SlotId slot, size_t step, const std::vector<SlotId>& touched) {
    SlotId donor = rest_ == 0 ? dying_twin(slot, step, touched) : kNoSlot;
    if (donor == kNoSlot && chain_of_[step]) donor = spent_batch(slot, step, *chain_of_[step]);
    if (donor != kNoSlot) handed_on_[donor] = true;
    plan_.slots[slot].offset =
        donor != kNoSlot ? plan_.slots[donor].offset : allocator_.allocate(footprint(slot));
    placed_[slot] = true;
  }

  // An input of a map that is read for the last time, and laid out just like the output. Writing over it
  // saves fetching new cache lines.
  SlotId dying_twin(SlotId slot, size_t step, const std::vector<SlotId>& touched) const {
    const auto* map = std::get_if<MapStep>(&plan_.steps[step]);
    if (!map || map->loops.size() != 1) return kNoSlot;
    const Loop& loop = map->loops[0];
    const auto output = std::ranges::find(loop.outputs, slot, &Access::slot);
    if (output == loop.outputs.end() || output->strides.contains(0)) return kNoSlot;
    for (const Access& input : loop.inputs) {
      const Slot& candidate = plan_.slots[input.slot];
      if (candidate.kind == Slot::Kind::Arena && last_use_[input.slot] == step && !handed_on_[input.slot] &&
          candidate.bytes == plan_.slots[slot].bytes && input.strides == output->strides &&
          std::ranges::count(touched, input.slot) == 1)
        return input.slot;
    }
    return kNoSlot;
  }

  // A batch of the same size whose images the chain has finished reading by the time it writes those of
  // `slot`.
  SlotId spent_batch(SlotId slot, size_t step, const Chain& chain) const {
    if (std::ranges::count(chain.batched, slot) == 0) return kNoSlot;
    for (SlotId other : chain.batched)
      if (placed_[other] && last_use_[other] < step && !handed_on_[other] &&
          plan_.slots[other].bytes == plan_.slots[slot].bytes)
        return other;
    return kNoSlot;
  }

  Plan& plan_;
  const size_t rest_;
  BestFit allocator_;
  std::vector<size_t> last_use_;
  std::vector<bool> placed_, handed_on_;
  std::vector<const Chain*> chain_of_;
};

}  // namespace

void place_in_arena(Plan& plan, const Traits& traits) { ArenaPlanner(plan, traits).run(); }

}  // namespace fl::planner
