// The planner's working copy of a trace, and the passes over it, in the order in which they run.
#pragma once

#include <vector>

#include "graph/operation.h"
#include "graph/planner/planner.h"
#include "graph/trace.h"

namespace fl::planner {

using VertexId = int;
using VertexIds = SmallVector<VertexId, 4>;

inline constexpr VertexId kNoVertex = -1;

struct Vertex : Operation {
  VertexIds inputs;
  ArgumentId first_argument = 0;
  Holder holder = Holder::Nobody;
  Strides strides;  ///< Of a stored input.

  /// For a product or convolution, the terms of its `Epilogue`. The first three are inputs after the factors.
  struct {
    bool scale = false, bias = false, addend = false, relu = false;
    ArgumentId ceiling = -1;
  } terms;

  /// A commit writes the new value of some state, and nothing reads it. It is elementwise, or it is a
  /// patch: a SliceUpdate of the old value, or a scatter into it.
  bool commits = false;
  bool guarded = false;               ///< A patch that must not happen after a failed check.
  VertexId overwritable = kNoVertex;  ///< The input whose buffer a commit may take.

  bool live = false;
  VertexIds users;  ///< The live vertices that read it, each once.

  /// It has a place in memory. Every other vertex is elementwise, and is recomputed by each map that needs
  /// it, or is a concatenation within another.
  bool stored = false;
  /// For a map: the stored vertices that its expression reads, and the expression's cost and length.
  /// For a concatenation: its stored pieces.
  VertexIds leaves;
  int cost = 0, length = 0;

  /// Whether it runs as part of a MapStep.
  bool is_map() const { return op == Op::Elementwise || op == Op::Reduce; }
  bool has_one_reader() const { return holder == Holder::Nobody && users.size() == 1; }
  AxisMask reduced_axes() const { return op == Op::Reduce ? attributes[0] : 0; }
  bool demands_row_major() const { return is(Opcode::Cast) && !attributes.empty(); }
};

struct Graph {
  std::vector<Vertex> vertices;     ///< Inputs come before their users.
  std::vector<VertexId> vertex_of;  ///< For each node of the trace.

  Vertex& operator[](VertexId id) { return vertices[id]; }
  const Vertex& operator[](VertexId id) const { return vertices[id]; }
  VertexId size() const { return static_cast<VertexId>(vertices.size()); }
  VertexId append(Vertex vertex) {
    vertices.push_back(std::move(vertex));
    return size() - 1;
  }

  /// The shape that a map iterates over.
  const Shape& loop_shape(VertexId id) const {
    return vertices[id].op == Op::Reduce ? vertices[vertices[id].inputs[0]].shape : vertices[id].shape;
  }
};

/// Stored vertices that one step computes: maps of one shape, a max pool and its winners, the results of a
/// routine, or a single vertex.
struct Group {
  VertexIds members;
  VertexIds reads;       ///< Stored vertices outside the group.
  AxisMask reduced = 0;  ///< Shared by the members that reduce.
};

/// Expressions that cost no more than this are recomputed rather than read back from memory.
inline constexpr int kCheapCost = 10;

/// Copies the trace, unfolds composites, merges common subexpressions and adds a commit for each update of
/// state.
Graph import_trace(const Trace& trace, const Traits& traits);
/// Sets `live` and `users`.
void link_users(Graph& graph);
/// Whether `bias` has one element for each position along the kernel's innermost axis, and no others.
bool is_bias(const Vertex& bias, const Vertex& kernel);
/// Turns a convolution and the fixed normalisation after it into one convolution with an epilogue.
void fold_batch_norm(Graph& graph, const Traits& traits);
/// Folds a bias, a ReLU and the like into the product or convolution before them.
void fuse_epilogues(Graph& graph, const Traits& traits);
/// Takes the gradients of a convolution's ReLU and bias ahead of that of the max pool which follows it.
void gate_before_unpooling(Graph& graph);
/// The share of a gradient that max pools and ReLUs are likely to leave other than zero.
double expected_density(const Graph& graph, VertexId gradient);
/// Sets `stored`, `leaves`, `cost` and `length`.
void choose_stored(Graph& graph, const Traits& traits);
std::vector<Group> form_groups(const Graph& graph);
/// Orders the groups as they were recorded, as far as their inputs allow, with commits last.
std::vector<Group> schedule(const Graph& graph, std::vector<Group> groups);
/// Chooses layouts and writes the steps.
TracePlan lower(const Graph& graph, const std::vector<Group>& groups, const Trace& trace,
                const Traits& traits);
/// Joins independent maps that have one program.
void batch_small_maps(Plan& plan);
/// Shortens the lives of large arena slots, where that costs little time.
void recompute_activations(Plan& plan, const Traits& traits);
/// Gives each arena slot its offset.
void place_in_arena(Plan& plan, const Traits& traits);

}  // namespace fl::planner
