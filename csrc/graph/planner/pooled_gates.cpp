// A max pool sends gradients only to its winners, whose values are its results. So, with y = relu(conv),
//
//   gate(unpool(g), y)  =  unpool(gate(g, pool(y)))
//
// which sweeps the smaller tensor, and lets y die with the forward pass.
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

}  // namespace

void gate_before_unpooling(Graph& graph) {
  bool moved = false;
  for (Vertex& vertex : graph.vertices) moved |= move_gate(graph, vertex);
  if (moved) link_users(graph);
}

}  // namespace fl::planner
