// Decides which elementwise values go to memory. The rest are recomputed inside every map that reads them.
#include <algorithm>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

constexpr int kMaxLength = 40;
constexpr size_t kMaxLeaves = 12, kMaxRecomputations = 4;
// Writing a value and reading it back sweeps memory twice, as does recomputing it from this many arrays.
constexpr int kMaxSharedSweeps = 2;
// What a map will recompute for each element, on a device where that is cheaper than another step.
constexpr int kMaxBroadcastCost = 32;

int cost_of(const Vertex& vertex) {
#define FUSELET_COST(Name, formula, count, cost, types) cost,
  constexpr int costs[] = {0, 0, 0, 0, kMaxBroadcastCost + 1, FUSELET_FORMULAS(FUSELET_COST)};
#undef FUSELET_COST
  return vertex.op == Op::Reduce ? 1 : costs[vertex.variant.code];
}

void summarize_expression(Graph& graph, VertexId id) {
  Vertex& vertex = graph[id];
  const int64_t size = element_count(graph.loop_shape(id));
  const auto add_leaf = [&](VertexId leaf) {
    if (!vertex.leaves.contains(leaf)) vertex.leaves.push_back(leaf);
  };
  vertex.cost = cost_of(vertex);
  vertex.length = 1;
  VertexIds seen;
  for (VertexId input : vertex.inputs) {
    if (seen.contains(input)) continue;
    seen.push_back(input);
    if (graph[input].stored) {
      add_leaf(input);
      continue;
    }
    for (VertexId leaf : graph[input].leaves) add_leaf(leaf);
    vertex.length += graph[input].length;
    // A repeated operand is hoisted out of the loop.
    if (graph[input].size() == size) vertex.cost += graph[input].cost;
  }
}

// Marks what is read only on the way to commits of its own shape. Those end up in one map, which shares it.
std::vector<bool> find_commit_only(const Graph& graph) {
  std::vector<bool> commit_only(graph.size());
  for (VertexId id = graph.size(); id-- > 0;) {
    const Vertex& vertex = graph[id];
    commit_only[id] = vertex.op == Op::Elementwise &&
                      (vertex.commits || (vertex.holder == Holder::Nobody &&
                                          std::ranges::all_of(vertex.users, [&](VertexId user) {
                                            return commit_only[user] && graph[user].shape == vertex.shape;
                                          })));
  }
  return commit_only;
}

void list_pieces(Graph& graph, VertexId id) {
  Vertex& vertex = graph[id];
  for (VertexId input : vertex.inputs) {
    const VertexIds pieces = graph[input].stored ? VertexIds{input} : graph[input].leaves;
    vertex.leaves.append(pieces.begin(), pieces.end());
  }
}

// As the differences between all pairs of points do. Storing it would be the peak of the plan's memory.
bool dwarfs_its_leaves(const Graph& graph, const Vertex& vertex) {
  constexpr int64_t kLeastBytes = 8 << 20, kLeastRatio = 8;
  return vertex.bytes() >= kLeastBytes && std::ranges::all_of(vertex.leaves, [&](VertexId leaf) {
           return kLeastRatio * graph[leaf].size() <= vertex.size();
         });
}

bool must_store(const Graph& graph, const Vertex& vertex, bool commit_only, const Traits& traits) {
  // A concatenation that is only a piece of another, as in padding, passes its own pieces on.
  if (vertex.op == Op::Concat && vertex.has_one_reader() && graph[vertex.users[0]].op == Op::Concat)
    return vertex.leaves.size() > kMaxLeaves;
  if (vertex.op != Op::Elementwise || vertex.holder == Holder::User || vertex.is(Opcode::Check)) return true;
  if (vertex.length > kMaxLength || vertex.leaves.size() > kMaxLeaves) return true;

  size_t repeated_by = 0;
  for (VertexId user : vertex.users) {
    if (!graph[user].is_map()) return true;
    repeated_by += element_count(graph.loop_shape(user)) > vertex.size();
  }
  if (repeated_by > 0) return vertex.cost > (traits.costly_steps ? kMaxBroadcastCost : 0);

  const size_t readers = vertex.users.size() + (vertex.holder == Holder::Weak);
  if (readers < 2 || commit_only) return false;
  if (readers <= kMaxRecomputations && dwarfs_its_leaves(graph, vertex)) return false;
  const auto sweeps = std::ranges::count_if(
      vertex.leaves, [&](VertexId leaf) { return graph[leaf].size() == vertex.size(); });
  return vertex.cost > kCheapCost || sweeps > kMaxSharedSweeps;
}

}  // namespace

void choose_stored(Graph& graph, const Traits& traits) {
  const std::vector<bool> commit_only = find_commit_only(graph);
  for (VertexId id = 0; id < graph.size(); ++id) {
    Vertex& vertex = graph[id];
    if (!vertex.live) continue;
    if (vertex.is_map()) summarize_expression(graph, id);
    if (vertex.op == Op::Concat) list_pieces(graph, id);
    vertex.stored = must_store(graph, vertex, commit_only[id], traits);
  }
}

}  // namespace fl::planner
