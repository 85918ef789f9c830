// A max pool sends gradients only to its winners, whose values are its results. So, with y = relu(conv),
//
//   gate(unpool(g), y)  =  unpool(gate(g, pool(y)))
//   sum over pixels of unpool(g)  =  sum over pixels of g
//
// Both sweep the smaller tensor, and the first lets y die with the forward pass.
#include <algorithm>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

bool is_pool(const Vertex& vertex, PoolPass pass) {
  return vertex.op == Op::Pool && vertex.variant_as<PoolPass>() == pass;
}

bool move_gate(Graph& graph, Vertex& gate) {
  if (!gate.live || !gate.is(Opcode::Gate)) return false;
  const VertexId spread = gate.inputs[0], y = gate.inputs[1];
  Vertex& unpool = graph[spread];
  if (!is_pool(unpool, PoolPass::MaxGrad) || !unpool.has_one_reader() || !graph[y].terms.relu) return false;
  const VertexId gradient = unpool.inputs[0], winners = unpool.inputs[1];
  if (graph[winners].op != Op::PoolWinners || graph[winners].inputs[0] != y) return false;
  const auto pooled = std::ranges::find_if(graph[y].users, [&](VertexId user) {
    return user < spread && is_pool(graph[user], PoolPass::Max) &&
           graph[user].attributes == unpool.attributes;
  });
  if (pooled == graph[y].users.end()) return false;

  // The two vertices trade their operations.
  std::swap<Operation>(gate, unpool);
  unpool.shape = graph[gradient].shape;
  unpool.inputs = {gradient, *pooled};
  gate.inputs = {spread, winners};
  return true;
}

bool move_sum(Graph& graph, Vertex& sum) {
  constexpr AxisMask kBatchAndChannels = 3;
  if (!sum.live || sum.op != Op::Reduce || sum.variant_as<Reduction>() != Reduction::Sum) return false;
  const Vertex& unpool = graph[sum.inputs[0]];
  if (!is_pool(unpool, PoolPass::MaxGrad) || sum.size() != sum.shape[0] * sum.shape[1]) return false;
  const Shape& pooled = graph[unpool.inputs[0]].shape;
  AxisMask axes = sum.reduced_axes() & kBatchAndChannels;
  for (size_t axis = 2; axis < pooled.size(); ++axis) axes |= AxisMask{pooled[axis] > 1} << axis;
  if (!axes) return false;
  sum.attributes[0] = axes, sum.inputs = {unpool.inputs[0]};
  return true;
}

}  // namespace

void gate_before_unpooling(Graph& graph) {
  bool moved = false;
  for (Vertex& vertex : graph.vertices) moved |= move_gate(graph, vertex) || move_sum(graph, vertex);
  if (moved) link_users(graph);
}

double expected_density(const Graph& graph, VertexId gradient) {
  constexpr double kOpenGates = 0.6;
  double open = 1, winning = 1;
  for (const Vertex* vertex = &graph[gradient];; vertex = &graph[vertex->inputs[0]]) {
    if (vertex->is(Opcode::Gate) && open == 1)
      open = kOpenGates;
    else if (is_pool(*vertex, PoolPass::MaxGrad) && winning == 1 && vertex->size() > 0)
      winning = 1.0 * graph[vertex->inputs[0]].size() / vertex->size();
    else
      return winning < 1 ? open * winning : 1;  // Gates alone might all be open.
  }
}

}  // namespace fl::planner
