// Lowers the peak of a large arena. An activation that waits for the backward pass is dropped, and is made
// again just before it is needed, from values which have to stay anyway, such as the input of its batch norm.
#include <algorithm>

#include "graph/planner/blocks.h"
#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

constexpr int64_t kLeastPeakBytes = 32 << 20, kLeastSlotBytes = 1 << 20;
/// Of all the plan's convolutions, for each byte that is made again. That adds about a hundredth to its time.
constexpr int64_t kMultiplyAddsForAByte = 512;

double multiply_adds(const Step& step) {
  const auto* conv = std::get_if<ConvStep>(&step);
  if (!conv) return 0;
  const ConvGeometry& g = conv->geometry;
  double count = 1.0 * g.batch * g.in_channels * g.out_channels / g.groups;
  for (const WindowAxis& axis : g.axes) count *= double(axis.kernel) * axis.output;
  return count;
}

// The slot that a short map fills, if the step is one.
SlotId cheap_result(const Step& step) {
  constexpr size_t kMostInstructions = 16;
  const auto* map = std::get_if<MapStep>(&step);
  if (!map || map->loops.size() != 1 || map->program.code.size() > kMostInstructions) return kNoSlot;
  const Loop& loop = map->loops[0];
  return !loop.reduced && loop.outputs.size() == 1 ? loop.outputs[0].slot : kNoSlot;
}

class Recomputer {
 public:
  Recomputer(Plan& plan, size_t peak, int64_t allowance)
      : plan_(plan), peak_(peak), allowance_(allowance), histories_(plan.slots.size()) {
    for (size_t step = 0; step < plan.steps.size(); ++step) {
      const SlotUse use = slot_use(plan.steps[step]);
      for (SlotId slot : use.reads) histories_[plan.owner(slot)].readers.push_back(step);
      for (SlotId slot : use.writes) ++histories_[plan.owner(slot)].writes;
    }
    for (const Slot& slot : plan.slots)
      if (slot.kind == Slot::Kind::Part) histories_[slot.parent].has_parts = true;
  }

  void run() {
    for (size_t step = 0; step < peak_; ++step) consider(step);
    std::ranges::sort(repeats_, std::greater(), &Repeat::position);
    for (Repeat& repeat : repeats_) insert(repeat);
  }

 private:
  struct History {
    std::vector<size_t> readers;
    int writes = 0;
    bool has_parts = false, dropped = false;
  };

  struct Repeat {
    size_t position;
    SlotId slot;
    Step step;
  };

  void consider(size_t step) {
    const SlotId slot = cheap_result(plan_.steps[step]);
    if (slot == kNoSlot || plan_.slots[slot].kind != Slot::Kind::Arena ||
        plan_.slots[slot].bytes < kLeastSlotBytes || plan_.slots[slot].bytes > allowance_)
      return;
    History& history = histories_[slot];
    const auto reader = std::ranges::upper_bound(history.readers, peak_);
    if (history.has_parts || history.writes != 1 || reader == history.readers.end()) return;
    size_t position = *reader;
    for (const Chain& chain : plan_.chains)
      if (chain.first < position && position < chain.end) position = chain.first;
    const auto lasts = [&](SlotId input) {
      return lasts_until(plan_.owner(input), position, plan_.slots[slot].bytes);
    };
    if (position <= peak_ || !std::ranges::all_of(slot_use(plan_.steps[step]).reads, lasts)) return;
    history.dropped = true;
    allowance_ -= plan_.slots[slot].bytes;
    repeats_.push_back({position, slot, plan_.steps[step]});
  }

  // Whether a slot will still have its contents at `position`, at no cost to speak of beside `saved_bytes`.
  bool lasts_until(SlotId slot, size_t position, int64_t saved_bytes) const {
    const History& history = histories_[slot];
    const Slot::Kind kind = plan_.slots[slot].kind;
    if (kind == Slot::Kind::Input) return true;
    if (kind == Slot::Kind::Scratch || history.writes != 1 || history.dropped) return false;
    return kind == Slot::Kind::Output || history.readers.back() >= position ||
           plan_.slots[slot].bytes < saved_bytes / 64;
  }

  // The second life gets a slot of its own.
  void insert(Repeat& repeat) {
    const SlotId again = static_cast<SlotId>(plan_.slots.size());
    plan_.slots.push_back(Slot(plan_.slots[repeat.slot]));
    const auto first = plan_.steps.insert(plan_.steps.begin() + repeat.position, std::move(repeat.step));
    for (Step& step : std::span(first, plan_.steps.end())) replace_slot(step, repeat.slot, again);
    for (Chain& chain : plan_.chains) {
      if (chain.first < repeat.position) continue;
      ++chain.first, ++chain.end;
      std::ranges::replace(chain.batched, repeat.slot, again);
    }
    ++plan_.first_commit;
  }

  Plan& plan_;
  const size_t peak_;
  int64_t allowance_;               ///< The bytes that may still be made again.
  std::vector<History> histories_;  ///< By slot.
  std::vector<Repeat> repeats_;
};

}  // namespace

void recompute_activations(Plan& plan, const Traits& traits) {
  double work = 0;
  for (const Step& step : plan.steps) work += multiply_adds(step);
  if (work < kMultiplyAddsForAByte * kLeastSlotBytes) return;
  if (const Peak peak = find_peak(find_blocks(plan, traits)); peak.bytes >= kLeastPeakBytes)
    Recomputer(plan, peak.step, work / kMultiplyAddsForAByte).run();
}

}  // namespace fl::planner
