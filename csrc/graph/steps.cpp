#include "graph/steps.h"

namespace fl {
namespace {

/// The fields of a step that name slots.
struct SlotFields {
  std::vector<const SlotId*> reads, writes;
};

SlotFields fields_of(const MapStep& step) {
  SlotFields fields;
  for (const Loop& loop : step.loops) {
    for (const Access& input : loop.inputs) fields.reads.push_back(&input.slot);
    for (const Access& output : loop.outputs) fields.writes.push_back(&output.slot);
  }
  return fields;
}

SlotFields fields_of(const MatmulStep& step) {
  return {{&step.a.slot, &step.b.slot, &step.epilogue.bias}, {&step.out}};
}

SlotFields fields_of(const ConvStep& step) {
  if (step.pass == ConvPass::WeightGrad) return {{&step.x, &step.y}, {&step.w}};
  const bool forward = step.pass == ConvPass::Forward;
  const Epilogue& epilogue = step.epilogue;
  return {{forward ? &step.x : &step.y, &step.w, &epilogue.bias, &epilogue.scale, &epilogue.addend},
          {forward ? &step.y : &step.x}};
}

SlotFields fields_of(const PoolStep& step) {
  if (step.pass == PoolPass::Max || step.pass == PoolPass::Average)
    return {{&step.x}, {&step.y, &step.winners}};
  return {{&step.y, &step.winners}, {&step.x}};
}

SlotFields fields_of(const CrossEntropyStep& step) {
  return {{&step.logits, &step.labels, &step.loss_grad}, {&step.out}};
}

SlotFields fields_of(const IndexStep& step) {
  if (step.kind == IndexStep::Kind::Gather) return {{&step.table.slot, &step.index.slot}, {&step.items.slot}};
  return {{&step.table.slot, &step.index.slot, &step.items.slot}, {&step.table.slot}};
}

SlotFields fields_of(const GenerateStep& step) { return {{}, {&step.out}}; }

SlotFields fields_of(const RoutineStep& step) {
  SlotFields fields;
  for (const SlotId& input : step.inputs) fields.reads.push_back(&input);
  for (const SlotId& result : step.results) fields.writes.push_back(&result);
  return fields;
}

SlotFields slot_fields(const Step& step) {
  return std::visit([](const auto& s) { return fields_of(s); }, step);
}

std::vector<SlotId> named_slots(const std::vector<const SlotId*>& fields) {
  std::vector<SlotId> slots;
  for (const SlotId* field : fields)
    if (*field != kNoSlot) slots.push_back(*field);
  return slots;
}

}  // namespace

SlotUse slot_use(const Step& step) {
  const SlotFields fields = slot_fields(step);
  return {named_slots(fields.reads), named_slots(fields.writes)};
}

void replace_slot(Step& step, SlotId from, SlotId to) {
  const SlotFields fields = slot_fields(step);
  for (const auto* list : {&fields.reads, &fields.writes})
    for (const SlotId* field : *list)
      if (*field == from) const_cast<SlotId&>(*field) = to;
}

}  // namespace fl
