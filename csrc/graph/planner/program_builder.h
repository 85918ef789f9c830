#pragma once

#include <vector>

#include "graph/planner/graph.h"

namespace fl::planner {

/// A group of maps as code, with the vertices and arguments that its loads and outputs stand for.
struct GroupProgram {
  Program program;
  VertexIds loads, outputs;
  std::vector<ArgumentId> arguments;
};

/// `outputs` are the members that something outside the group reads.
GroupProgram build_program(const Graph& graph, const Group& group, const VertexIds& outputs);

}  // namespace fl::planner
