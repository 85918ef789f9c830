#include "graph/steps.h"

namespace fl {
namespace {

SlotUse use_of(const MapStep& step) {
  SlotUse use;
  for (const Loop& loop : step.loops) {
    for (const Access& input : loop.inputs) use.reads.push_back(input.slot);
    for (const Access& output : loop.outputs) use.writes.push_back(output.slot);
  }
  return use;
}

SlotUse use_of(const MatmulStep& step) {
  return {{step.a.slot, step.b.slot, step.epilogue.bias}, {step.out}};
}

SlotUse use_of(const ConvStep& step) {
  if (step.pass == ConvPass::Forward) return {{step.x, step.w, step.epilogue.bias}, {step.y}};
  if (step.pass == ConvPass::InputGrad) return {{step.y, step.w, step.epilogue.bias}, {step.x}};
  return {{step.x, step.y}, {step.w}};
}

SlotUse use_of(const PoolStep& step) {
  if (step.pass == PoolPass::Max || step.pass == PoolPass::Average) return {{step.x}, {step.y, step.winners}};
  return {{step.y, step.winners}, {step.x}};
}

SlotUse use_of(const CrossEntropyStep& step) {
  return {{step.logits, step.labels, step.loss_grad}, {step.out}};
}

SlotUse use_of(const IndexStep& step) {
  if (step.kind == IndexStep::Kind::Gather) return {{step.table.slot, step.index.slot}, {step.items.slot}};
  return {{step.table.slot, step.index.slot, step.items.slot}, {step.table.slot}};
}

SlotUse use_of(const GenerateStep& step) { return {{}, {step.out}}; }

SlotUse use_of(const RoutineStep& step) { return {step.inputs, step.results}; }

}  // namespace

SlotUse slot_use(const Step& step) {
  SlotUse use = std::visit([](const auto& s) { return use_of(s); }, step);
  std::erase(use.reads, kNoSlot);
  std::erase(use.writes, kNoSlot);
  return use;
}

}  // namespace fl
