#include "graph/planner/blocks.h"

#include <algorithm>

namespace fl::planner {
namespace {

class BlockFinder {
 public:
  BlockFinder(const Plan& plan, const Traits& traits)
      : plan_(plan),
        rest_(traits.reuse_distance),
        last_use_(plan.slots.size()),
        block_of_(plan.slots.size(), -1),
        handed_on_(plan.slots.size()),
        chain_of_(plan.steps.size()) {
    for (const Chain& chain : plan.chains)
      std::fill(&chain_of_[chain.first], &chain_of_[chain.end - 1] + 1, &chain);
  }

  std::vector<Block> run() {
    std::vector<std::vector<SlotId>> touched(plan_.steps.size());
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
    for (size_t step = 0; step < plan_.steps.size(); ++step)
      for (SlotId slot : touched[step])
        if (block_of_[slot] < 0) add(slot, step, touched[step]);
    return std::move(blocks_);
  }

 private:
  void add(SlotId slot, size_t step, const std::vector<SlotId>& touched) {
    SlotId donor = rest_ == 0 ? dying_twin(slot, step, touched) : kNoSlot;
    if (donor == kNoSlot && chain_of_[step]) donor = spent_batch(slot, step, *chain_of_[step]);
    if (donor == kNoSlot)
      blocks_.push_back({round_up(plan_.slots[slot].bytes, kBufferAlignment), step});
    else
      handed_on_[donor] = true;
    block_of_[slot] = donor == kNoSlot ? std::ssize(blocks_) - 1 : block_of_[donor];
    Block& block = blocks_[block_of_[slot]];
    block.slots.push_back(slot);
    // All the steps of a chain are in progress until its last is done.
    const Chain* chain = chain_of_[last_use_[slot]];
    block.last_step = (chain ? chain->end - 1 : last_use_[slot]) + rest_;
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
      if (block_of_[other] >= 0 && last_use_[other] < step && !handed_on_[other] &&
          plan_.slots[other].bytes == plan_.slots[slot].bytes)
        return other;
    return kNoSlot;
  }

  const Plan& plan_;
  const size_t rest_;
  std::vector<Block> blocks_;
  std::vector<size_t> last_use_;
  std::vector<int> block_of_;
  std::vector<bool> handed_on_;
  std::vector<const Chain*> chain_of_;
};

}  // namespace

std::vector<Block> find_blocks(const Plan& plan, const Traits& traits) {
  return BlockFinder(plan, traits).run();
}

Peak find_peak(const std::vector<Block>& blocks) {
  if (blocks.empty()) return {};
  std::vector<int64_t> changes(std::ranges::max(blocks, {}, &Block::last_step).last_step + 2);
  for (const Block& block : blocks) {
    changes[block.first_step] += block.bytes;
    changes[block.last_step + 1] -= block.bytes;
  }
  Peak peak, now;
  for (; now.step < changes.size(); ++now.step) {
    now.bytes += changes[now.step];
    if (now.bytes > peak.bytes) peak = now;
  }
  return peak;
}

}  // namespace fl::planner
