#include <algorithm>

#include "core/layout.h"
#include "graph/planner/plan_builder.h"

namespace fl::planner {
namespace {

bool feeds_image_kernel(const Graph& graph, VertexId id) {
  return std::ranges::any_of(graph[id].users, [&](VertexId user) {
    return graph[user].op == Op::Conv || graph[user].op == Op::Pool || graph[user].op == Op::PoolWinners;
  });
}

// A constant that is only copied into place, as a border is, needs just one element.
bool is_only_spread(const Graph& graph, VertexId id) {
  const auto spreads = [&](VertexId user) {
    const Vertex& reader = graph[user];
    return reader.op == Op::Concat ||
           (reader.op == Op::Index && reader.inputs[0] != id && reader.inputs[1] != id);
  };
  return graph[id].is(Opcode::Argument) && graph[id].holder == Holder::Nobody &&
         std::ranges::all_of(graph[id].users, spreads);
}

void lower_spread_constant(PlanBuilder& builder, const GroupProgram& code) {
  const Vertex& vertex = builder.graph[code.outputs[0]];
  const Location element = builder.allocate(vertex.dtype, {}, {});
  MapStep step = make_map(code.program, {}, element);
  step.loops[0].arguments = code.arguments;
  builder.plan.steps.push_back(std::move(step));
  builder.locations[code.outputs[0]] = {element.slot, vertex.dtype, vertex.shape,
                                        Strides(vertex.shape.size(), 0)};
}

}  // namespace

// Channels-last wins wherever it appears. So gradients carry it to the weights, which then keep it.
Axes sweep_order(const PlanBuilder& builder, const GroupProgram& code) {
  const Graph& graph = builder.graph;
  const Shape& shape = graph.loop_shape(code.outputs[0]);
  for (VertexId id : code.outputs) {
    if (graph[id].demands_row_major()) return row_major_order(shape.size());
    if (graph[id].op == Op::Elementwise && feeds_image_kernel(graph, id))
      return channels_last_order(shape.size());
  }
  const Location* leader = nullptr;
  for (VertexId id : code.loads) {
    const Location& operand = builder.locations[id];
    if (operand.shape != shape) continue;
    if (is_channels_last(shape, operand.strides)) return channels_last_order(shape.size());
    if (!leader) leader = &operand;
  }
  return leader ? memory_order(leader->strides) : row_major_order(shape.size());
}

Loop loop_of(const PlanBuilder& builder, const GroupProgram& code, const Axes& order) {
  const auto accesses = [&](const VertexIds& ids) {
    std::vector<Access> result;
    for (VertexId id : ids) result.push_back(builder.locations[id].access(order.size()));
    return result;
  };
  AxisMask reduced = 0;
  for (VertexId id : code.outputs) reduced |= builder.graph[id].reduced_axes();
  Loop loop = make_loop(builder.graph.loop_shape(code.outputs[0]), order, reduced, accesses(code.loads),
                        accesses(code.outputs));
  loop.arguments = code.arguments;
  return loop;
}

void lower_map(PlanBuilder& builder, const GroupProgram& code) {
  if (code.outputs.size() == 1 && is_only_spread(builder.graph, code.outputs[0]))
    return lower_spread_constant(builder, code);
  const Axes order = sweep_order(builder, code);
  for (VertexId id : code.outputs) builder.allocate(id, order);
  builder.plan.steps.push_back(MapStep{code.program, {loop_of(builder, code, order)}});
}

}  // namespace fl::planner
