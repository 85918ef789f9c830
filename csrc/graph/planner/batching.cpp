// Joins the small maps that each layer repeats, such as converting its weights or scaling its gradient, into
// one step for each program. Those that read only the plan's inputs move to the front, and those that only
// commits or the user read move to the back.
#include <algorithm>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

constexpr size_t kFewestWorthMoving = 3;
// Moving a step keeps its operands alive for longer.
constexpr int64_t kMaxMovedBytes = int64_t{128} << 20;

bool can_share_a_step(const Plan& plan, const Step& step) {
  const auto* map = std::get_if<MapStep>(&step);
  const auto checks = [](const Instruction& instruction) { return instruction.opcode == Opcode::Check; };
  const auto is_part = [&](const Access& output) { return plan.slots[output.slot].kind == Slot::Kind::Part; };
  return map && map->loops.size() == 1 && !map->loops[0].reduced &&
         std::ranges::none_of(map->program.code, checks) &&
         std::ranges::none_of(map->loops[0].outputs, is_part);
}

// Takes the given steps out of the plan, where enough of them share a program, and returns them joined.
std::vector<Step> take_joined(Plan& plan, const std::vector<size_t>& candidates, std::vector<bool>& taken) {
  std::vector<std::vector<size_t>> batches;
  const auto map_at = [&](size_t index) -> MapStep& { return std::get<MapStep>(plan.steps[index]); };
  int64_t bytes = 0;
  for (size_t index : candidates) {
    if (taken[index]) continue;
    for (const Access& output : map_at(index).loops[0].outputs) bytes += plan.slots[output.slot].bytes;
    if (bytes > kMaxMovedBytes) break;
    const auto batch = std::ranges::find_if(
        batches, [&](const auto& others) { return map_at(others[0]).program == map_at(index).program; });
    (batch == batches.end() ? batches.emplace_back() : *batch).push_back(index);
  }

  std::vector<Step> joined;
  for (const std::vector<size_t>& batch : batches) {
    if (batch.size() < kFewestWorthMoving) continue;
    MapStep step{map_at(batch[0]).program};
    for (size_t index : batch) {
      step.loops.push_back(std::move(map_at(index).loops[0]));
      taken[index] = true;
    }
    joined.push_back(std::move(step));
  }
  return joined;
}

}  // namespace

void batch_small_maps(Plan& plan) {
  std::vector<size_t> leading, trailing;
  std::vector<bool> read_later(plan.slots.size()), written_later(plan.slots.size());
  for (size_t index = plan.first_commit; index-- > 0;) {
    const SlotUse use = slot_use(plan.steps[index]);
    if (can_share_a_step(plan, plan.steps[index])) {
      if (std::ranges::all_of(
              use.reads, [&](SlotId slot) { return plan.slots[plan.owner(slot)].kind == Slot::Kind::Input; }))
        leading.push_back(index);
      if (std::ranges::none_of(use.writes,
                               [&](SlotId slot) { return read_later[slot] || written_later[slot]; }) &&
          std::ranges::none_of(use.reads, [&](SlotId slot) { return written_later[plan.owner(slot)]; }))
        trailing.push_back(index);
    }
    for (SlotId slot : use.reads) read_later[plan.owner(slot)] = true;
    for (SlotId slot : use.writes) written_later[plan.owner(slot)] = true;
  }
  std::ranges::reverse(leading);

  std::vector<bool> taken(plan.first_commit);
  std::vector<Step> steps = take_joined(plan, leading, taken), last = take_joined(plan, trailing, taken);
  for (size_t index = 0; index < plan.first_commit; ++index)
    if (!taken[index]) steps.push_back(std::move(plan.steps[index]));
  std::ranges::move(last, std::back_inserter(steps));
  const size_t old_first_commit = std::exchange(plan.first_commit, steps.size());
  std::move(plan.steps.begin() + old_first_commit, plan.steps.end(), std::back_inserter(steps));
  plan.steps = std::move(steps);
}

}  // namespace fl::planner
