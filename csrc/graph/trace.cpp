#include "graph/trace.h"

#include "graph/runtime.h"

namespace fl {
namespace {

class Tracer {
 public:
  explicit Tracer(Trace& trace) : trace_(trace) {
    static uint64_t traces = 0;
    id_ = ++traces;
  }

  // Recording order is already topological, so the stack only grows for stored inputs and older recipes.
  void add(Node* root) {
    stack_.push_back({root, 0});
    while (!stack_.empty()) {
      auto& [node, next] = stack_.back();
      if (node->trace_id == id_) {
        stack_.pop_back();
      } else if (next <= node->inputs.size()) {
        Node* source = next < node->inputs.size() ? node->inputs[next].get() : node->replaced.get();
        ++next;
        if (source && source->trace_id != id_) stack_.push_back({source, 0});
      } else {
        append(*node);
      }
    }
  }

 private:
  void append(Node& node) {
    for (const Value& input : node.inputs) ++trace_.nodes[input->trace_index].uses;
    if (node.replaced) ++trace_.nodes[node.replaced->trace_index].uses;
    node.trace_id = id_;
    node.trace_index = static_cast<int32_t>(trace_.nodes.size());
    trace_.nodes.push_back(
        {.node = Value(&node), .first_argument = static_cast<ArgumentId>(trace_.arguments.size())});
    for (Argument argument : node.arguments) trace_.arguments.push_back(argument);
  }

  Trace& trace_;
  uint64_t id_;
  SmallVector<std::pair<Node*, size_t>, 16> stack_;
};

void find_holder(TracedNode& traced) {
  const Node& node = *traced.node;
  const int32_t outside = node.references() - traced.uses - 1;
  if (node.is_pending()) {
    traced.holder = outside > node.weak_holders ? Holder::User : outside > 0 ? Holder::Weak : Holder::Nobody;
  } else {
    traced.exclusive = outside == 0 && node.buffer && node.buffer->references() == 1 && !node.buffer->whole;
  }
}

void describe(const TracedNode& traced, Trace& trace) {
  const Node& node = *traced.node;
  Words& key = trace.key;
  node.describe(key);
  for (int64_t stride : node.strides) key.push_back(stride);
  const bool may_be_undone = node.replaced && node.provisional;
  key.push_back(node.inputs.size() << 4 | may_be_undone << 3 | int64_t(traced.holder) << 1 |
                bool(node.replaced));
  for (const Value& input : node.inputs) key.push_back(input->trace_index);
  if (node.replaced) {
    const int32_t old = node.replaced->trace_index;
    key.push_back(int64_t{old} << 1 | trace.nodes[old].exclusive);
  }
}

template <class AddRoots>
void trace_from(Runtime& runtime, Trace& trace, const AddRoots& add_roots) {
  trace.arguments.clear();
  trace.key.assign({static_cast<int64_t>(runtime.backend->configuration())});
  Tracer tracer(trace);
  add_roots(tracer);
  for (TracedNode& traced : trace.nodes) {
    find_holder(traced);
    describe(traced, trace);
  }
}

}  // namespace

void take_trace(Runtime& runtime, const Value& wanted, Trace& trace) {
  trace_from(runtime, trace, [&](Tracer& tracer) {
    while (runtime.pending_count > 0) {
      Node* node = static_cast<Node*>(runtime.pending.next_in_ring());
      node->unlist();
      tracer.add(node);
    }
    if (wanted) tracer.add(wanted.get());
  });
}

void trace_alone(Runtime& runtime, const Value& wanted, Trace& trace) {
  trace_from(runtime, trace, [&](Tracer& tracer) { tracer.add(wanted.get()); });
  for (const TracedNode& traced : trace.nodes) traced.node->unlist();
}

}  // namespace fl
