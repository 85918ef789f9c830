#include "graph/planner/plan_builder.h"

#include <algorithm>
#include <numeric>

#include "core/layout.h"

namespace fl::planner {

Access Location::access(size_t rank) const { return {slot, broadcast_strides(shape, strides, rank)}; }

SlotId PlanBuilder::add_slot(const Slot& slot) {
  plan.slots.push_back(slot);
  return static_cast<SlotId>(plan.slots.size()) - 1;
}

Location PlanBuilder::allocate(DType dtype, const Shape& shape, const Axes& order) {
  return {add_slot({Slot::Kind::Arena, element_count(shape) * size_of(dtype)}), dtype, shape,
          dense_strides(shape, order)};
}

Location PlanBuilder::part(const Location& whole, int axis, int64_t length, int64_t step, int64_t offset,
                           ArgumentId start) {
  Location result = whole;
  result.shape[axis] = length;
  result.strides[axis] *= step;
  const int64_t unit = whole.strides[axis] * size_of(whole.dtype);
  const int64_t moves_by = start >= 0 ? unit : offset * unit;
  result.slot = add_slot({.kind = Slot::Kind::Part,
                          .bytes = span_of(result.shape, result.strides) * size_of(whole.dtype),
                          .offset = offset * unit,
                          .alignment = std::gcd(plan.slots[whole.slot].alignment, moves_by),
                          .parent = whole.slot,
                          .start = start,
                          .step = unit});
  return result;
}

void PlanBuilder::copy(const std::vector<std::pair<Location, Location>>& pairs) {
  MapStep step{{{{Opcode::Load, pairs[0].first.dtype}}, {{0}}}};
  for (const auto& [source, target] : pairs) {
    const size_t rank = target.shape.size();
    step.loops.push_back(make_loop(target.shape, memory_order(target.strides), 0, {source.access(rank)},
                                   {target.access(rank)}));
  }
  plan.steps.push_back(std::move(step));
}

Location PlanBuilder::copy_to_new(const Location& source, const Axes& order) {
  Location target = allocate(source.dtype, source.shape, order);
  copy({{source, target}});
  return target;
}

Location PlanBuilder::dense(VertexId id, const Axes& order) {
  const auto fits = [&](const Location& location) {
    return is_dense(location.shape, location.strides, order);
  };
  if (fits(locations[id])) return locations[id];
  if (const auto copy = std::ranges::find_if(copies_[id], fits); copy != copies_[id].end()) return *copy;
  return copies_[id].emplace_back(copy_to_new(locations[id], order));
}

Loop make_loop(const Shape& shape, const Axes& order, AxisMask reduced, std::vector<Access> inputs,
               std::vector<Access> outputs) {
  Loop loop{.inputs = std::move(inputs), .outputs = std::move(outputs)};
  std::vector<Access*> accesses;
  for (Access& access : loop.inputs) accesses.push_back(&access);
  for (Access& access : loop.outputs) accesses.push_back(&access);

  Axes innermost;  // Of each run of merged axes.
  for (int64_t axis : order) {
    if (shape[axis] == 1) continue;
    const auto continues = [&](const Access* access) {
      return access->strides[innermost.back()] == access->strides[axis] * shape[axis];
    };
    if (!innermost.empty() && has_axis(reduced, innermost.back()) == has_axis(reduced, axis) &&
        std::ranges::all_of(accesses, continues)) {
      innermost.back() = axis;
      loop.extents.back() *= shape[axis];
    } else {
      loop.reduced |= AxisMask{has_axis(reduced, axis)} << innermost.size();
      innermost.push_back(axis);
      loop.extents.push_back(shape[axis]);
    }
  }
  for (Access* access : accesses)
    access->strides = innermost.empty() ? Strides{1} : permuted(access->strides, innermost);
  if (innermost.empty()) loop.extents = {1};
  return loop;
}

// Channels-last wins wherever it appears. So gradients carry it to the weights, which then keep it.
Axes sweep_order(const Shape& shape, const std::vector<Location>& operands) {
  const Location* leader = nullptr;
  for (const Location& operand : operands) {
    if (operand.shape != shape) continue;
    if (is_channels_last(shape, operand.strides)) return channels_last_order(shape.size());
    if (!leader) leader = &operand;
  }
  return leader ? memory_order(leader->strides) : row_major_order(shape.size());
}

}  // namespace fl::planner
