#include <algorithm>
#include <unordered_map>

#include "core/layout.h"
#include "graph/planner/plan_builder.h"

namespace fl::planner {
namespace {

bool feeds_image_kernel(const Graph& graph, VertexId id) {
  return std::ranges::any_of(graph[id].users, [&](VertexId user) {
    return graph[user].op == Op::Conv || graph[user].op == Op::Pool || graph[user].op == Op::PoolWinners;
  });
}

Axes order_of(const PlanBuilder& builder, const GroupProgram& code) {
  const Graph& graph = builder.graph;
  const Shape& shape = graph.loop_shape(code.outputs[0]);
  for (VertexId id : code.outputs) {
    if (graph[id].demands_row_major()) return row_major_order(shape.size());
    if (graph[id].op == Op::Elementwise && feeds_image_kernel(graph, id))
      return channels_last_order(shape.size());
  }
  std::vector<Location> operands;
  for (VertexId id : code.loads) operands.push_back(builder.locations[id]);
  return sweep_order(shape, operands);
}

Loop loop_of(const PlanBuilder& builder, const GroupProgram& code, const Axes& order, AxisMask reduced) {
  const auto accesses = [&](const VertexIds& ids) {
    std::vector<Access> result;
    for (VertexId id : ids) result.push_back(builder.locations[id].access(order.size()));
    return result;
  };
  Loop loop = make_loop(builder.graph.loop_shape(code.outputs[0]), order, reduced, accesses(code.loads),
                        accesses(code.outputs));
  loop.arguments = code.arguments;
  return loop;
}

}  // namespace

void lower_map(PlanBuilder& builder, const Group& group, const VertexIds& outputs) {
  GroupProgram code = build_program(builder.graph, group, outputs);
  const Axes order = order_of(builder, code);
  AxisMask reduced = 0;
  for (VertexId id : outputs) {
    builder.allocate(id, order);
    if (builder.graph[id].op == Op::Reduce) reduced = group.reduced;
  }
  Loop loop = loop_of(builder, code, order, reduced);
  builder.plan.steps.push_back(MapStep{std::move(code.program), {std::move(loop)}});
}

void lower_commits(PlanBuilder& builder, std::span<const Group> groups, const std::vector<bool>& pinned) {
  std::vector<GroupProgram> programs;
  std::unordered_map<SlotId, int> loads_of_slot;
  for (const Group& group : groups)
    for (VertexId id : programs.emplace_back(build_program(builder.graph, group, group.members)).loads)
      ++loads_of_slot[builder.plan.owner(builder.locations[id].slot)];

  std::vector<Step>& steps = builder.plan.steps;
  builder.plan.first_commit = steps.size();
  for (GroupProgram& code : programs) {
    const Axes order = order_of(builder, code);
    for (VertexId id : code.outputs) {
      const VertexId old = builder.graph[id].overwritable;
      const auto can_overwrite = [&](const Location& location) {
        return !pinned[location.slot] && loads_of_slot[location.slot] == code.loads.contains(old) &&
               is_dense(location.shape, location.strides, order);
      };
      if (old != kNoVertex && can_overwrite(builder.locations[old])) {
        builder.locations[id] = builder.locations[old];
        loads_of_slot[builder.locations[old].slot] = -1;
      } else {
        builder.allocate(id, order);
      }
    }

    // Commits with one program, such as an optimizer's, share a step.
    auto step = std::find_if(steps.begin() + builder.plan.first_commit, steps.end(), [&](const Step& other) {
      return std::get<MapStep>(other).program == code.program;
    });
    if (step == steps.end()) step = steps.insert(step, MapStep{code.program});
    std::get<MapStep>(*step).loops.push_back(loop_of(builder, code, order, 0));
  }
}

}  // namespace fl::planner
