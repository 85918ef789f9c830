#include <algorithm>
#include <unordered_map>

#include "core/layout.h"
#include "graph/composite.h"
#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

// The write that makes the node a patch, if nothing else reads its result yet.
const Node* patch_of(const Trace& trace, const Node& node) {
  return trace.nodes[node.trace_index].uses == 0 ? node.patch() : nullptr;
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
          (needs_guard(node) || graph_[id].op == Op::Elementwise || patch_of(trace_, node)))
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
      return graph_.append(std::move(input));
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
    if (vertex.has_arguments()) return graph_.append(std::move(vertex));
    words_.assign(vertex.inputs.begin(), vertex.inputs.end());
    words_.push_back(kNoVertex);
    vertex.describe(words_);
    const auto [known, is_new] = known_.try_emplace(words_, graph_.size());
    return is_new ? graph_.append(std::move(vertex)) : known->second;
  }

  // On a device that defers checks, such a commit keeps the old value once one has failed.
  bool needs_guard(const Node& node) const { return traits_.defers_checks && node.provisional; }

  VertexId add_commit(const Node& node) {
    const auto vertex_of = [&](const Node& other) { return graph_.vertex_of[other.trace_index]; };
    Vertex commit{{Op::Elementwise, Opcode::Cast, node.dtype, node.shape}, {vertex_of(node)}};
    if (const Node* write = patch_of(trace_, node)) {
      commit = graph_[vertex_of(*write)];
      commit.holder = Holder::Nobody;
      commit.guarded = needs_guard(node);
    } else if (needs_guard(node)) {
      commit.variant = Opcode::Where;
      commit.inputs = {graph_.append({{Op::Elementwise, Opcode::Failed, DType::Bool}}),
                       vertex_of(*node.replaced), vertex_of(node)};
    }
    commit.commits = true;
    if (const Node* old = node.overwritten(); old && trace_.nodes[old->trace_index].exclusive)
      commit.overwritable = vertex_of(*old);
    return graph_.append(std::move(commit));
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
