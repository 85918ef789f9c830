// The state of lowering: the plan so far, and where each stored vertex lies in it.
#pragma once

#include <vector>

#include "core/layout.h"
#include "graph/planner/graph.h"
#include "graph/planner/program_builder.h"

namespace fl::planner {

/// A tensor in a slot.
struct Location {
  SlotId slot = kNoSlot;
  DType dtype;
  Shape shape;
  Strides strides;

  Access access(size_t rank) const;
};

class PlanBuilder {
 public:
  PlanBuilder(const Graph& graph, const Traits& traits)
      : graph(graph), traits(traits), locations(graph.size()), copies_(graph.size()) {}

  SlotId add_slot(const Slot& slot);
  /// Dense, in a new slot of the arena.
  Location allocate(DType dtype, const Shape& shape, const Axes& order);
  Location allocate(VertexId id, const Axes& order) {
    return locations[id] = allocate(graph[id].dtype, graph[id].shape, order);
  }
  /// `length` positions along an axis, `step` apart, from `offset` plus the argument `start`, if that is not
  /// negative.
  Location part(const Location& whole, int axis, int64_t length, int64_t step, int64_t offset,
                ArgumentId start);

  /// One step that copies each first location to its second, all of one type.
  void copy(const std::vector<std::pair<Location, Location>>& pairs);
  /// The same, where the second locations are fixed parts that fill one slot, and the first of them opens it.
  void join(const std::vector<std::pair<Location, Location>>& pairs);
  Location copy_to_new(const Location& source, const Axes& order);
  Location copy_to_new(const Location& source) { return copy_to_new(source, memory_order(source.strides)); }
  /// The vertex, dense in the given order. It is copied at most once for each order.
  Location dense(VertexId id, const Axes& order);
  /// Null if that would take a new copy.
  const Location* find_dense(VertexId id, const Axes& order) const;

  const Graph& graph;
  const Traits& traits;
  Plan plan;
  std::vector<Location> locations;  ///< By vertex.

 private:
  std::vector<std::vector<Location>> copies_;
};

Program copying(DType dtype);
/// A step that fills `target` from inputs of its shape.
MapStep make_map(Program program, const std::vector<Location>& inputs, const Location& target);

/// Puts the axes in `order`, drops those of size 1, and merges neighbours wherever every access allows it.
Loop make_loop(const Shape& shape, const Axes& order, AxisMask reduced, std::vector<Access> inputs,
               std::vector<Access> outputs);

/// What is left to do of a group, once it is known which members are needed.
struct Task {
  VertexIds outputs;
  GroupProgram code;  ///< For maps.
  /// Its first input is temporary, and is not read again, so it may be changed in place.
  bool consumes_base = false;
};

void lower_view(PlanBuilder& builder, VertexId id);
void lower_kernel(PlanBuilder& builder, const Task& task);
void lower_map(PlanBuilder& builder, const GroupProgram& code);
/// A commit overwrites its old value unless `pinned` marks that slot, or another commit needs it.
void lower_commits(PlanBuilder& builder, std::span<const Task> tasks, const std::vector<bool>& pinned);

/// The order in which a map sweeps its shape, which is also that of its outputs in memory.
Axes sweep_order(const PlanBuilder& builder, const GroupProgram& code);
/// The loop of a map whose outputs have their locations.
Loop loop_of(const PlanBuilder& builder, const GroupProgram& code, const Axes& order);
IndexStep make_index_step(const Vertex& vertex, const Location& table, const Location& index,
                          const Location& items);
/// The part of `whole` that a SliceUpdate writes.
Location updated_part(PlanBuilder& builder, const Location& whole, const Vertex& update);

}  // namespace fl::planner
