#include <algorithm>
#include <unordered_map>

#include "core/layout.h"
#include "graph/composite.h"
#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

VertexId append(Graph& graph, Vertex vertex) {
  graph.vertices.push_back(std::move(vertex));
  return graph.size() - 1;
}

// Whether it changes part of the stored value that it replaces, and nothing reads the result yet. A scatter
// cannot be guarded against a deferred check.
bool is_patch(const Trace& trace, const Node& node, const Traits& traits) {
  return node.patches_stored_value() && trace.nodes[node.trace_index].uses == 0 &&
         (node.op == Op::SliceUpdate || !traits.defers_checks);
}

class Importer {
 public:
  Importer(const Trace& trace, const Traits& traits) : trace_(trace), traits_(traits) {}

  Graph run() {
    graph_.vertices.reserve(2 * trace_.nodes.size());
    for (const TracedNode& traced : trace_.nodes) graph_.vertex_of.push_back(add_node(traced));
    for (const TracedNode& traced : trace_.nodes) {
      const Node& node = *traced.node;
      VertexId& id = graph_.vertex_of[node.trace_index];
      // Where nothing can be overwritten or has to be guarded, a kernel's result needs no further copy.
      if (node.replaced && traced.holder == Holder::User &&
          (traits_.defers_checks || graph_[id].op == Op::Elementwise || is_patch(trace_, node, traits_)))
        id = add_commit(node);
      graph_[id].holder = std::max(graph_[id].holder, traced.holder);
    }
    return std::move(graph_);
  }

 private:
  VertexId add_node(const TracedNode& traced) {
    const Node& node = *traced.node;
    if (!node.is_pending()) {
      Vertex input{{Op::Stored, {}, node.dtype, node.shape}};
      input.strides = node.is_stored() ? node.strides : Strides(node.shape.size(), 1);
      return append(graph_, std::move(input));
    }
    VertexIds inputs;
    for (const Value& input : node.inputs) inputs.push_back(graph_.vertex_of[input->trace_index]);
    if (node.op == Op::Composite) return unfold(node, std::move(inputs), traced.first_argument);
    return add_once({node, std::move(inputs), traced.first_argument});
  }

  VertexId unfold(const Node& node, VertexIds known, ArgumentId first_argument) {
    for (const Composite::Entry& entry : node.composite->entries) {
      Vertex vertex{entry, {}, first_argument + entry.first_argument};
      for (int input : entry.inputs) {
        vertex.inputs.push_back(known[input]);
        if (entry.op == Op::Elementwise)
          vertex.shape = broadcast_shapes("formula", vertex.shape, graph_[known[input]].shape);
      }
      if (&entry == &node.composite->entries.back()) vertex.shape = node.shape;
      known.push_back(add_once(std::move(vertex)));
    }
    return known.back();
  }

  // Vertices with run-time arguments are never merged: they may be equal in this launch and differ in the
  // next.
  VertexId add_once(Vertex vertex) {
    if (vertex.has_arguments()) return append(graph_, std::move(vertex));
    words_.assign(vertex.inputs.begin(), vertex.inputs.end());
    words_.push_back(kNoVertex);
    vertex.describe(words_);
    const auto [known, is_new] = known_.try_emplace(words_, graph_.size());
    return is_new ? append(graph_, std::move(vertex)) : known->second;
  }

  // On a device that defers checks, a commit keeps the old value once one has failed.
  VertexId add_commit(const Node& node) {
    const VertexId fresh = graph_.vertex_of[node.trace_index],
                   old = graph_.vertex_of[node.replaced->trace_index];
    Vertex commit{{Op::Elementwise, Opcode::Cast, node.dtype, node.shape}, {fresh}};
    if (is_patch(trace_, node, traits_)) {
      commit = graph_[fresh];
      commit.holder = Holder::Nobody;
    } else if (traits_.defers_checks) {
      commit.variant = Opcode::Where;
      commit.inputs = {append(graph_, {{Op::Elementwise, Opcode::Failed, DType::Bool}}), old, fresh};
    }
    commit.commits = true;
    if (trace_.nodes[node.replaced->trace_index].exclusive) commit.overwritable = old;
    return append(graph_, std::move(commit));
  }

  const Trace& trace_;
  const Traits& traits_;
  Graph graph_;
  std::unordered_map<Words, VertexId, WordsHash> known_;
  Words words_;
};

}  // namespace

Graph import_trace(const Trace& trace, const Traits& traits) { return Importer(trace, traits).run(); }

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
