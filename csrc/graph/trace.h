// The pending part of a device's graph, flattened for one evaluation.
#pragma once

#include <vector>

#include "core/hash.h"
#include "graph/node.h"

namespace fl {

/// Who needs a pending value once the evaluation is over.
enum class Holder : uint8_t { Nobody, Weak, User };

struct TracedNode {
  Value node;
  Holder holder = Holder::Nobody;
  /// For a stored node: nothing outside this trace can see its buffer.
  bool exclusive = false;
  ArgumentId first_argument = 0;
  int32_t uses = 0;  ///< References from the trace's own nodes.
};

struct Trace {
  /// Inputs come before their users. A node's position is its `trace_index`.
  std::vector<TracedNode> nodes;
  std::vector<Argument> arguments;
  /// The whole structure. Traces with equal keys can run the same plan.
  Words key;
};

struct Runtime;

/// Takes every listed node, and `wanted`, together with all that they read. It reuses the memory of `trace`.
void take_trace(Runtime& runtime, const Value& wanted, Trace& trace);
/// Takes only `wanted` and all that it reads.
void trace_alone(Runtime& runtime, const Value& wanted, Trace& trace);

}  // namespace fl
