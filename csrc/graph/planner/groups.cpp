// Merges maps that sweep the same data into one step.
//
// A vertex's stage counts the steps that must finish before it can start. Maps merge only within a stage, and
// only into a group no older than any group that they read there, so the groups never form a cycle.
// Reductions whose results nothing has read yet may wait for a later stage, to share its sweep.
#include <algorithm>
#include <map>

#include "graph/planner/graph.h"

namespace fl::planner {
namespace {

constexpr int kCommitStage = 1 << 30;
constexpr int kMaxGroupLength = 128;
constexpr size_t kMaxGroupOperands = 24;

class Grouper {
 public:
  explicit Grouper(const Graph& graph) : graph_(graph), stage_(graph.size()), group_of_(graph.size(), -1) {}

  std::vector<Group> run() {
    for (VertexId id = 0; id < graph_.size(); ++id) {
      const Vertex& vertex = graph_[id];
      if (!vertex.stored || vertex.op == Op::Stored) continue;
      if (joins_first_result(id)) continue;
      stage_[id] = stage_of(id);
      int group = vertex.is_map() ? map_group_for(id) : pool_group_for(id);
      if (group < 0) {
        group = static_cast<int>(groups_.size());
        groups_.emplace_back();
        lengths_.push_back(0);
        may_wait_.push_back(true);
      }
      join(group, id);
    }
    return std::move(groups_);
  }

 private:
  const VertexIds& reads(VertexId id) const {
    return graph_[id].is_map() || graph_[id].op == Op::Concat ? graph_[id].leaves : graph_[id].inputs;
  }

  // The vertex that a view looks at.
  VertexId source_of(VertexId id) const {
    while (is_view(graph_[id].op)) id = graph_[id].inputs[0];
    return id;
  }

  int stage_of(VertexId id) const {
    if (graph_[id].commits) return kCommitStage;
    int stage = 0;
    for (VertexId read : reads(id)) {
      const bool same_sweep = graph_[id].is_map() && graph_[read].op == Op::Elementwise &&
                              graph_[read].shape == graph_.loop_shape(id);
      stage = std::max(stage, std::max(stage_[read], stage_[source_of(read)]) + !same_sweep);
    }
    return stage;
  }

  bool can_wait_for(int index, VertexId id) const {
    return may_wait_[index] && stage_[groups_[index].members[0]] < stage_[id] && !graph_[id].commits &&
           std::ranges::none_of(
               reads(id), [&](VertexId read) { return group_of_[source_of(read)] == index; });
  }

  bool fits(int index, VertexId id) const {
    const Group& group = groups_[index];
    const VertexId first = group.members[0];
    if (!graph_[first].is_map() || (stage_[first] != stage_[id] && !can_wait_for(index, id))) return false;
    if (graph_.loop_shape(first) != graph_.loop_shape(id)) return false;
    if (graph_[first].demands_row_major() || graph_[id].demands_row_major()) return false;
    if (group.reduced && graph_[id].reduced_axes() && group.reduced != graph_[id].reduced_axes())
      return false;
    size_t operands = group.members.size() + group.reads.size() + 1;
    for (VertexId read : reads(id)) {
      if (stage_[read] == stage_[id] && group_of_[read] > index) return false;
      operands += group_of_[read] != index && !group.reads.contains(read);
    }
    return operands <= kMaxGroupOperands && lengths_[index] + graph_[id].length <= kMaxGroupLength;
  }

  // A group that writes, or already reads, one of the arrays that this map sweeps.
  int map_group_for(VertexId id) const {
    const int64_t size = element_count(graph_.loop_shape(id));
    for (VertexId read : reads(id)) {
      if (graph_[read].size() != size) continue;
      if (group_of_[read] >= 0 && fits(group_of_[read], id)) return group_of_[read];
      // The last readers in this stage and in the one before it that has any.
      auto reader = last_reader_.upper_bound({read, stage_[id]});
      for (int tries = 2; tries > 0 && reader != last_reader_.begin(); --tries)
        if ((--reader)->first.first == read && fits(reader->second, id)) return reader->second;
    }
    return -1;
  }

  // The first result has been evaluated already if a failure or a limit came between the two.
  bool joins_first_result(VertexId id) {
    if (!graph_[id].is_later_result()) return false;
    const VertexId first = graph_[id].inputs.back();
    if (graph_[first].op != Op::Routine) return false;
    stage_[id] = stage_[first];
    group_of_[id] = group_of_[first];
    groups_[group_of_[id]].members.push_back(id);
    return true;
  }

  // The other half of a max pool.
  int pool_group_for(VertexId id) const {
    const auto is_max_pool = [](const Vertex& vertex) {
      return vertex.op == Op::PoolWinners ||
             (vertex.op == Op::Pool && vertex.variant_as<PoolPass>() == PoolPass::Max);
    };
    if (!is_max_pool(graph_[id])) return -1;
    for (VertexId other : graph_[graph_[id].inputs[0]].users)
      if (other < id && is_max_pool(graph_[other]) && graph_[other].attributes == graph_[id].attributes)
        return group_of_[other];
    return -1;
  }

  void join(int index, VertexId id) {
    Group& group = groups_[index];
    for (VertexId member : group.members) stage_[member] = stage_[id];
    may_wait_[index] = may_wait_[index] && graph_[id].op == Op::Reduce;
    group.members.push_back(id);
    group.reduced |= graph_[id].reduced_axes();
    group_of_[id] = index;
    lengths_[index] += graph_[id].length;
    for (VertexId read : reads(id)) {
      if (const int source = group_of_[source_of(read)]; source >= 0 && !is_view(graph_[id].op))
        may_wait_[source] = false;
      if (!graph_[id].is_map()) {
        group.reads.push_back(read);
        continue;
      }
      if (group_of_[read] != index && !group.reads.contains(read)) group.reads.push_back(read);
      last_reader_[{read, stage_[id]}] = index;
    }
  }

  const Graph& graph_;
  std::vector<int> stage_, group_of_;  ///< By vertex.
  std::vector<Group> groups_;
  std::vector<int> lengths_;                             ///< By group.
  std::vector<bool> may_wait_;                           ///< By group.
  std::map<std::pair<VertexId, int>, int> last_reader_;  ///< By vertex and stage.
};

}  // namespace

std::vector<Group> form_groups(const Graph& graph) { return Grouper(graph).run(); }

}  // namespace fl::planner
