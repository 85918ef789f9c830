#pragma once

#include <vector>

#include "graph/backend.h"
#include "graph/plan.h"

namespace fl {

/// Ties a node, by its position in the trace, to the slot that holds its value.
struct Binding {
  int node;
  SlotId slot;
  Strides strides;
};

/// A plan, and how it meets any trace with the same key.
struct TracePlan {
  Plan plan;
  std::vector<Binding> inputs, results;
};

struct Trace;

TracePlan make_plan(const Trace& trace, Backend& backend);

}  // namespace fl
