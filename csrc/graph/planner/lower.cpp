// Turns scheduled groups into steps, and ties the plan's slots to the nodes of the trace.
#include <algorithm>

#include "core/layout.h"
#include "graph/planner/plan_builder.h"

namespace fl::planner {
namespace {

// The nodes of the trace that must have a buffer afterwards. A weakly held node that has none stays a recipe,
// and passes the need on to its inputs.
std::vector<bool> find_kept_nodes(const Graph& graph, const Trace& trace) {
  std::vector<bool> kept(trace.nodes.size());
  for (size_t index = trace.nodes.size(); index-- > 0;) {
    const TracedNode& traced = trace.nodes[index];
    if (!kept[index] && traced.holder == Holder::Nobody) continue;
    const Vertex& vertex = graph[graph.vertex_of[index]];
    kept[index] = traced.holder == Holder::User || (vertex.stored && !is_view(traced.node->op));
    if (!kept[index])
      for (const Value& input : traced.node->inputs) kept[input->trace_index] = true;
  }
  return kept;
}

// Works backwards from the vertices that are kept, so that nothing is computed or written that no later step
// reads.
std::vector<Task> find_tasks(const Graph& graph, const std::vector<Group>& groups, std::vector<bool> needed) {
  std::vector<VertexId> owner(graph.size());  // The vertex whose memory a view may share.
  std::vector<bool> memory_needed(graph.size());
  for (VertexId id = 0; id < graph.size(); ++id) {
    owner[id] = is_view(graph[id].op) ? owner[graph[id].inputs[0]] : id;
    if (needed[id]) memory_needed[owner[id]] = true;
  }

  std::vector<Task> tasks;
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    Task task;
    for (VertexId id : group->members)
      if (needed[id]) task.outputs.push_back(id);
    if (task.outputs.empty()) continue;
    const bool is_map = graph[task.outputs[0]].is_map();
    if (is_map) task.code = build_program(graph, *group, task.outputs);
    const VertexIds& reads = is_map ? task.code.loads : group->reads;
    for (size_t i = reads.size(); i-- > 0;) {
      const VertexId read = reads[i];
      if (i == 0)
        task.consumes_base = owner[read] == read && graph[read].op != Op::Stored && !memory_needed[read];
      needed[read] = true;
      memory_needed[owner[read]] = true;
    }
    tasks.push_back(std::move(task));
  }
  std::ranges::reverse(tasks);
  return tasks;
}

class Lowering {
 public:
  Lowering(const Graph& graph, const Trace& trace, const Traits& traits)
      : graph_(graph), trace_(trace), builder_(graph, traits), kept_nodes_(find_kept_nodes(graph, trace)) {}

  TracePlan run(const std::vector<Group>& groups) {
    bind_inputs();
    std::vector<bool> kept(graph_.size());
    for (size_t index = 0; index < trace_.nodes.size(); ++index)
      if (kept_nodes_[index]) kept[graph_.vertex_of[index]] = true;
    const std::vector<Task> tasks = find_tasks(graph_, groups, std::move(kept));
    const auto first_commit =
        std::ranges::find_if(tasks, [&](const Task& task) { return graph_[task.outputs[0]].commits; });
    for (const Task& task : std::span(tasks.begin(), first_commit)) lower_task(task);
    bind_results(false);

    std::vector<bool> pinned(builder_.plan.slots.size());
    for (const Binding& result : planned_.results) pinned[builder_.plan.owner(result.slot)] = true;
    for (const Binding& input : planned_.inputs)
      pinned[input.slot] = pinned[input.slot] || kept_nodes_[input.node];
    lower_commits(builder_, std::span(first_commit, tasks.end()), pinned);
    bind_results(true);
    keep_copied_reshapes();

    planned_.plan = std::move(builder_.plan);
    planned_.plan.argument_count = static_cast<int>(trace_.arguments.size());
    return std::move(planned_);
  }

 private:
  void bind_inputs() {
    for (size_t index = 0; index < trace_.nodes.size(); ++index) {
      const VertexId id = graph_.vertex_of[index];
      const Vertex& vertex = graph_[id];
      if (vertex.op != Op::Stored || (!vertex.live && !trace_.nodes[index].node->is_stored())) continue;
      const SlotId slot = builder_.add_slot({Slot::Kind::Input, vertex.bytes()});
      builder_.locations[id] = {slot, vertex.dtype, vertex.shape, vertex.strides};
      planned_.inputs.push_back({static_cast<int>(index), slot});
    }
  }

  void lower_task(const Task& task) {
    const Vertex& first = graph_[task.outputs[0]];
    if (first.is_map()) return lower_map(builder_, task.code);
    if (is_view(first.op)) return lower_view(builder_, task.outputs[0]);
    lower_kernel(builder_, task);
  }

  void bind_result(size_t node, const Location& location) {
    Slot& slot = builder_.plan.slots[builder_.plan.owner(location.slot)];
    if (slot.kind == Slot::Kind::Arena) slot.kind = Slot::Kind::Output;
    // A patch may have been made to the flattened value.
    const Shape& shape = trace_.nodes[node].node->shape;
    planned_.results.push_back({static_cast<int>(node), location.slot,
                                location.shape == shape ? location.strides : row_major_strides(shape)});
  }

  // A stored value has no gaps, and a part may outlive the others, so it must be a fair share of its owner.
  bool can_be_stored(const Location& part) const {
    constexpr int64_t kLeastBytes = 64 << 10, kMostParts = 8;
    const Plan& plan = builder_.plan;
    const SlotId owner = plan.owner(part.slot);
    return builder_.traits.aligns_to_elements && part.slot != owner &&
           plan.slots[part.slot].bytes >= std::max(kLeastBytes, plan.slots[owner].bytes / kMostParts) &&
           is_dense(part.shape, part.strides, memory_order(part.strides));
  }

  // Parts keep all their owner's memory alive. So they stay where they are only if together they cover most
  // of it, as the gradients of the pieces of a concatenation do.
  void bind_results(bool commits) {
    const Plan& plan = builder_.plan;
    std::vector<size_t> nodes;
    std::vector<int64_t> covered(plan.slots.size());
    for (size_t index = 0; index < trace_.nodes.size(); ++index) {
      const VertexId id = graph_.vertex_of[index];
      if (!kept_nodes_[index] || graph_[id].op == Op::Stored || graph_[id].commits != commits) continue;
      nodes.push_back(index);
      if (const Location& location = builder_.locations[id]; can_be_stored(location))
        covered[plan.owner(location.slot)] += plan.slots[location.slot].bytes;
    }
    for (size_t index : nodes) {
      const Location location = builder_.locations[graph_.vertex_of[index]];
      const SlotId owner = plan.owner(location.slot);
      const bool stays = owner == location.slot ||
                         (can_be_stored(location) && 4 * covered[owner] >= 3 * plan.slots[owner].bytes);
      bind_result(index, stays ? location : builder_.copy_to_new(location));
    }
  }

  // A view that took a copy is no longer free to derive again.
  void keep_copied_reshapes() {
    for (size_t index = 0; index < trace_.nodes.size(); ++index) {
      const VertexId id = graph_.vertex_of[index];
      if (trace_.nodes[index].holder != Holder::Weak || kept_nodes_[index] || graph_[id].op != Op::Reshape)
        continue;
      const Location& location = builder_.locations[id];
      if (location.slot != kNoSlot && location.slot != builder_.locations[graph_[id].inputs[0]].slot)
        bind_result(index, location);
    }
  }

  const Graph& graph_;
  const Trace& trace_;
  PlanBuilder builder_;
  const std::vector<bool> kept_nodes_;
  TracePlan planned_;
};

}  // namespace

TracePlan lower(const Graph& graph, const std::vector<Group>& groups, const Trace& trace,
                const Traits& traits) {
  return Lowering(graph, trace, traits).run(groups);
}

}  // namespace fl::planner
