#include <algorithm>
#include <unordered_map>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

VertexId append(Graph& graph, Vertex vertex) {
  graph.vertices.push_back(std::move(vertex));
  return graph.size() - 1;
}

bool is_patch(const Trace& trace, const Node& node) {
  return node.op == Op::SliceUpdate && node.variant_as<SliceWrite>() == SliceWrite::Replace &&
         node.inputs[0] == node.replaced && node.replaced->is_stored() &&
         trace.nodes[node.trace_index].uses == 0;
}

// On a device that defers checks, a commit keeps the old value once one has failed.
VertexId append_commit(Graph& graph, const Trace& trace, const Node& node, const Traits& traits) {
  const VertexId fresh = graph.vertex_of[node.trace_index], old = graph.vertex_of[node.replaced->trace_index];
  Vertex commit{{Op::Elementwise, Opcode::Cast, node.dtype, node.shape}, {fresh}};
  if (is_patch(trace, node)) {
    commit = graph[fresh];
  } else if (traits.defers_checks) {
    commit.variant = Opcode::Where;
    commit.inputs = {append(graph, {{Op::Elementwise, Opcode::Failed, DType::Bool}}), old, fresh};
  }
  commit.commits = true;
  if (trace.nodes[node.replaced->trace_index].exclusive) commit.overwritable = old;
  return append(graph, std::move(commit));
}

}  // namespace

Graph import_trace(const Trace& trace, const Traits& traits) {
  Graph graph;
  graph.vertices.reserve(trace.nodes.size());
  std::unordered_map<Words, VertexId, WordsHash> known;
  Words words;
  for (const TracedNode& traced : trace.nodes) {
    const Node& node = *traced.node;
    Vertex vertex{node, {}, traced.first_argument};
    if (!node.is_pending()) vertex.op = Op::Stored;
    vertex.strides = node.is_stored() ? node.strides : Strides(node.shape.size(), 1);
    for (const Value& input : node.inputs) vertex.inputs.push_back(graph.vertex_of[input->trace_index]);

    VertexId id = graph.size();
    // Nodes with run-time arguments may be equal in this launch and differ in the next.
    if (node.is_pending() && node.arguments.empty()) {
      words.assign(vertex.inputs.begin(), vertex.inputs.end());
      words.push_back(kNoVertex);
      vertex.describe(words);
      id = known.try_emplace(words, id).first->second;
    }
    if (id == graph.size()) append(graph, std::move(vertex));
    graph.vertex_of.push_back(id);
  }

  for (const TracedNode& traced : trace.nodes) {
    const Node& node = *traced.node;
    VertexId& id = graph.vertex_of[node.trace_index];
    // Where nothing can be overwritten or has to be guarded, a kernel's result needs no further copy.
    if (node.replaced && traced.holder == Holder::User &&
        (traits.defers_checks || node.op == Op::Elementwise || is_patch(trace, node)))
      id = append_commit(graph, trace, node, traits);
    graph[id].holder = std::max(graph[id].holder, traced.holder);
  }
  return graph;
}

void link_users(Graph& graph) {
  for (Vertex& vertex : graph.vertices) vertex.users.clear();
  for (VertexId id = graph.size(); id-- > 0;) {
    Vertex& vertex = graph[id];
    vertex.live = vertex.holder != Holder::Nobody || !vertex.users.empty();
    if (!vertex.live) continue;
    for (VertexId input : vertex.inputs) {
      VertexIds& users = graph[input].users;
      if (users.empty() || users.back() != id) users.push_back(id);
    }
  }
}

}  // namespace fl::planner
