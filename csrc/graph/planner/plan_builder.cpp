#include "graph/planner/plan_builder.h"

#include <algorithm>
#include <numeric>

#include "core/layout.h"

namespace fl::planner {
namespace {

Loop loop_filling(const Location& target, const std::vector<Location>& sources) {
  const size_t rank = target.shape.size();
  std::vector<Access> inputs;
  for (const Location& source : sources) inputs.push_back(source.access(rank));
  return make_loop(target.shape, memory_order(target.strides), 0, std::move(inputs), {target.access(rank)});
}

}  // namespace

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
  MapStep step{copying(pairs[0].first.dtype)};
  for (const auto& [source, target] : pairs) step.loops.push_back(loop_filling(target, {source}));
  plan.steps.push_back(std::move(step));
}

void PlanBuilder::join(const std::vector<std::pair<Location, Location>>& pairs) {
  copy(pairs);
  for (const auto& [source, target] : pairs) {
    int64_t offset = 0;
    for (SlotId slot = target.slot; plan.slots[slot].kind == Slot::Kind::Part; slot = plan.slots[slot].parent)
      offset += plan.slots[slot].offset;
    std::get<MapStep>(plan.steps.back()).joins_at.push_back(offset / size_of(target.dtype));
  }
}

Location PlanBuilder::copy_to_new(const Location& source, const Axes& order) {
  Location target = allocate(source.dtype, source.shape, order);
  copy({{source, target}});
  return target;
}

const Location* PlanBuilder::find_dense(VertexId id, const Axes& order) const {
  const auto fits = [&](const Location& location) {
    return is_dense(location.shape, location.strides, order);
  };
  if (fits(locations[id])) return &locations[id];
  const auto copy = std::ranges::find_if(copies_[id], fits);
  return copy == copies_[id].end() ? nullptr : &*copy;
}

Location PlanBuilder::dense(VertexId id, const Axes& order) {
  if (const Location* found = find_dense(id, order)) return *found;
  return copies_[id].emplace_back(copy_to_new(locations[id], order));
}

Program copying(DType dtype) { return {{{Opcode::Load, dtype}}, {{0}}}; }

MapStep make_map(Program program, const std::vector<Location>& inputs, const Location& target) {
  return {std::move(program), {loop_filling(target, inputs)}};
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

Location updated_part(PlanBuilder& builder, const Location& whole, const Vertex& update) {
  const auto [axis, step] = update.attributes_as<SliceAttributes>();
  return builder.part(whole, axis, builder.graph[update.inputs[1]].shape[axis], step, 0,
                      update.first_argument);
}

}  // namespace fl::planner
