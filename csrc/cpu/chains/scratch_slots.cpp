// Keeps values out of memory: those that die within one chain, and those that a later chain can make again.
#include <algorithm>

#include "cpu/chains/chains.h"
#include "cpu/chains/image_use.h"
#include "cpu/map/tiling.h"

namespace fl::cpu {
namespace {

/// Whether repeating the step on a slice is quicker than sending its one result to memory and fetching it
/// back.
bool is_cheap(const Step& step) {
  constexpr int kMostOperations = 3;
  if (const auto* pool = std::get_if<PoolStep>(&step)) {
    const auto tiles = [](const WindowAxis& axis) { return axis.kernel <= axis.stride; };
    return (pool->pass == PoolPass::MaxGrad || pool->pass == PoolPass::AverageGrad) &&
           std::ranges::all_of(pool->geometry.axes, tiles);
  }
  const auto* map = std::get_if<MapStep>(&step);
  if (!map || map->program.outputs.size() != 1 || reduces(map->program)) return false;
  int cost = 0;
  for (const Instruction& instruction : map->program.code) cost += cost_of(instruction.opcode);
  return cost > 0 && cost <= kMostOperations;
}

class ScratchFinder {
 public:
  explicit ScratchFinder(Plan& plan)
      : plan_(plan), uses_(plan.slots.size()), writes_(plan.slots.size()), repeats_(plan.steps.size()) {
    for (const Step& step : plan.steps) {
      const SlotUse use = slot_use(step);
      for (SlotId slot : use.reads) ++uses_[plan.owner(slot)];
      for (SlotId slot : use.writes) ++uses_[plan.owner(slot)], ++writes_[plan.owner(slot)];
    }
  }

  void run() {
    for (Chain& chain : plan_.chains)
      for (size_t step = chain.first; step < chain.end; ++step)
        if (is_cheap(plan_.steps[step])) consider_repeating(chain, step);
    for (const Chain& chain : plan_.chains)
      for (SlotId slot : chain.batched)
        if (plan_.slots[slot].kind == Slot::Kind::Arena && uses_in(chain, slot) == uses_[slot])
          plan_.slots[slot].kind = Slot::Kind::Scratch;
    insert_repeats();
  }

 private:
  /// A chain lists a slot once for each use.
  static int64_t uses_in(const Chain& chain, SlotId slot) { return std::ranges::count(chain.batched, slot); }

  bool can_join(const Chain& chain, std::vector<ImageUse> uses) const {
    const auto add = [&](const Step& step) {
      std::ranges::copy(*image_uses(step, chain.batch), std::back_inserter(uses));
    };
    for (size_t step = chain.first; step < chain.end; ++step) {
      std::ranges::for_each(repeats_[step], add);
      add(plan_.steps[step]);
    }
    return can_interleave(plan_, uses);
  }

  /// The usual case is an activation that only a weight gradient needs again. The chain that computes that
  /// also reads the batch norm's input, from which the activation follows.
  void consider_repeating(const Chain& chain, size_t step) {
    std::vector<ImageUse> inputs = *image_uses(plan_.steps[step], chain.batch);
    const SlotId result = std::ranges::find(inputs, true, &ImageUse::writes)->slot;
    std::erase_if(inputs, [](const ImageUse& use) { return use.writes; });
    if (plan_.slots[result].kind != Slot::Kind::Arena || writes_[result] != 1 || uses_in(chain, result) < 2)
      return;
    const auto later = std::ranges::find_if(plan_.chains, [&](const Chain& other) {
      return other.first > step && other.batch == chain.batch && uses_in(other, result) > 0;
    });
    if (later == plan_.chains.end() || uses_in(chain, result) + uses_in(*later, result) != uses_[result])
      return;

    int64_t extra_bytes = 0;
    for (const ImageUse& input : inputs) {
      const Slot& slot = plan_.slots[input.slot];
      const bool batched = uses_in(chain, input.slot) > 0, read_anyway = uses_in(*later, input.slot) > 0;
      const bool lasts =
          slot.kind == Slot::Kind::Input || (slot.kind != Slot::Kind::Scratch && writes_[input.slot] == 1);
      if (!lasts || batched != (input.image_bytes > 0)) return;
      if (!read_anyway) extra_bytes += slot.bytes;
    }
    if (2 * extra_bytes > plan_.slots[result].bytes || !can_join(*later, inputs)) return;

    size_t reader = later->first;
    while (std::ranges::count(slot_use(plan_.steps[reader]).reads, result) == 0) ++reader;
    repeats_[reader].push_back(plan_.steps[step]);
    plan_.slots[result].kind = Slot::Kind::Scratch;
    for (const ImageUse& input : inputs) {
      ++uses_[input.slot];
      if (input.image_bytes > 0) later->batched.push_back(input.slot);
    }
  }

  void insert_repeats() {
    std::vector<Step> steps;
    std::vector<size_t> moved_to;
    for (size_t step = 0; step < plan_.steps.size(); ++step) {
      moved_to.push_back(steps.size());
      std::ranges::move(repeats_[step], std::back_inserter(steps));
      steps.push_back(std::move(plan_.steps[step]));
    }
    moved_to.push_back(steps.size());
    for (Chain& chain : plan_.chains) chain.first = moved_to[chain.first], chain.end = moved_to[chain.end];
    plan_.first_commit = moved_to[plan_.first_commit];
    plan_.steps = std::move(steps);
  }

  Plan& plan_;
  std::vector<int> uses_, writes_;
  std::vector<std::vector<Step>> repeats_;  ///< To go before each step.
};

}  // namespace

void find_scratch_slots(Plan& plan) { ScratchFinder(plan).run(); }

}  // namespace fl::cpu
