#include "autograd/backward.h"

#include <algorithm>
#include <unordered_set>

#include "autograd/precision.h"
#include "autograd/tape.h"

namespace fl {
namespace {

struct Visit {
  Ref<GradNode> node;
  SmallVector<Tensor, 1> grads;  ///< By output.
  bool wanted = false;           ///< The caller asked for the gradient of one of its outputs.
  bool runs = false;             ///< Something needed lies under it.

  bool is_needed() const { return wanted || runs; }
};

void add_to(Tensor& total, const Tensor& grad) {
  total = total ? track("add", add_gradients(total.value(), grad.value()), {total, grad}, {}, pass_through)
                : grad;
}

// A tensor of its own, since the same gradient may reach several inputs.
Tensor handed_out(const Tensor& grad) {
  const Value value = grad.value();
  mark_provisional(value);
  return Tensor(value, grad_enabled() ? grad.edge() : Edge());
}

void keep_gradient(GradSlot& slot, const Tensor& grad) {
  if (slot.grad && (slot.grad.shape() != grad.shape() || slot.grad.dtype() != grad.dtype() ||
                    slot.grad.device() != grad.device()))
    slot.grad = {};
  if (slot.grad && !grad_enabled()) {
    Value total = add_gradients(slot.grad.value(), grad.value());
    mark_provisional(total);
    return slot.grad.place().write(std::move(total));
  }
  Tensor total = slot.grad;
  add_to(total, grad);
  slot.grad = handed_out(total);
}

class Pass {
 public:
  Pass(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads, BackwardOptions options)
      : options_(options), mode_(options.create_graph) {
    require(outputs.size() == grads.size(), "backward: got ", outputs.size(), " outputs and ", grads.size(),
            " gradients");
    collect(outputs);
    for (size_t i = 0; i < outputs.size(); ++i) send(outputs[i].edge(), seed(outputs[i], grads[i]));
  }

  void accumulate_into_leaves() {
    for (Visit& visit : visits_) visit.runs = true;
    run(true);
  }

  std::vector<Tensor> differentiate(const std::vector<Tensor>& inputs) {
    std::vector<Edge> edges;
    for (const Tensor& input : inputs) {
      require(input.requires_grad(), "grad: one of the inputs does not require a gradient");
      if (Visit* visit = find(edges.emplace_back(input.edge()))) visit->wanted = true;
    }
    const uint64_t oldest = oldest_wanted(edges);
    for (auto visit = visits_.rbegin(); visit != visits_.rend(); ++visit) {
      // A pruned node has forgotten its inputs, so anything older may have been under it.
      visit->runs = visit->node->released && visit->node->inputs.empty() && oldest < visit->node->sequence;
      for (const Edge& edge : visit->node->inputs) visit->runs |= edge && find(edge)->is_needed();
    }
    run(false);
    std::vector<Tensor> results;
    for (const Edge& edge : edges) {
      const Visit* visit = find(edge);
      const Tensor grad = visit ? visit->grads[edge.output] : Tensor();
      results.push_back(grad ? handed_out(grad) : grad);
    }
    return results;
  }

 private:
  static uint64_t oldest_wanted(const std::vector<Edge>& edges) {
    uint64_t oldest = UINT64_MAX;
    for (const Edge& edge : edges) oldest = std::min(oldest, edge.node->sequence);
    return oldest;
  }

  static Tensor seed(const Tensor& output, const Tensor& grad) {
    if (!grad) {
      require(output.size() == 1, "backward: an output of shape ", output.shape(),
              " needs an explicit gradient");
      return Tensor(constant(1, output.dtype(), output.device(), output.shape()));
    }
    require(grad.shape() == output.shape(), "backward: a gradient of shape ", grad.shape(),
            " was given for an output of shape ", output.shape());
    return grad;
  }

  // Newest first, so that every node comes after all that send it gradients.
  void collect(const std::vector<Tensor>& outputs) {
    std::vector<GradNode*> heap;
    const auto older = [](const GradNode* a, const GradNode* b) { return a->sequence < b->sequence; };
    const auto push = [&](const Edge& edge) {
      heap.push_back(edge.node.get());
      std::ranges::push_heap(heap, older);
    };
    for (const Tensor& output : outputs) {
      require(output.requires_grad(),
              "backward: the output does not require a gradient, so nothing was recorded for it");
      push(output.edge());
    }
    while (!heap.empty()) {
      std::ranges::pop_heap(heap, older);
      GradNode* node = heap.back();
      heap.pop_back();
      if (!visits_.empty() && visits_.back().node.get() == node) continue;
      visits_.push_back({Ref(node), SmallVector<Tensor, 1>(node->outputs.size())});
      for (const Edge& edge : node->inputs)
        if (edge) push(edge);
    }
  }

  Visit* find(const Edge& edge) {
    const auto visit = std::ranges::lower_bound(visits_, edge.node->sequence, std::greater(),
                                                [](const Visit& visit) { return visit.node->sequence; });
    return visit != visits_.end() && visit->node == edge.node ? &*visit : nullptr;
  }

  void send(const Edge& edge, const Tensor& grad) {
    const Port& port = port_of(edge);
    require(grad.device() == port.device, "backward: a gradient on ", grad.device(),
            " does not fit a tensor on ", port.device);
    add_to(find(edge)->grads[edge.output], conform(grad, port.shape, port.dtype));
  }

  static void call_hooks(const Port& port, Tensor& grad) {
    if (!port.hooks) return;
    // A hook may remove itself.
    for (const auto functions = port.hooks->functions; const auto& [key, hook] : functions) {
      // It gets its own cell, so that changing it in place reaches no other gradient.
      const Tensor given(grad.value(), grad.edge());
      const Tensor replacement = hook(given);
      grad = replacement ? replacement : given;
      require(grad.shape() == port.shape && grad.dtype() == port.dtype && grad.device() == port.device,
              "a hook changed the shape, type or device of a gradient");
    }
  }

  void run(bool keeps_gradients) {
    for (const Visit& visit : visits_)
      require(!visit.runs || !visit.node->released, "backward: the values that ", visit.node->name,
              " saved were freed by an earlier backward pass; give that pass retain_graph=True");
    const Autocast no_autocast(AutocastState{});
    for (Visit& visit : visits_) {
      if (!visit.is_needed()) continue;
      bool reached = false;
      for (size_t output = 0; output < visit.grads.size(); ++output) {
        if (!visit.grads[output]) continue;
        reached = true;
        const Port& port = visit.node->outputs[output];
        call_hooks(port, visit.grads[output]);
        if (keeps_gradients && port.grad) keep_gradient(*port.grad, visit.grads[output]);
      }
      if (visit.runs && reached) propagate(visit);
      if (!visit.wanted) visit.grads.clear();
    }
  }

  void propagate(const Visit& visit) {
    GradNode& node = *visit.node;
    const Backward backward(node, std::span(visit.grads.begin(), visit.grads.size()));
    for (size_t input = 0; input < node.inputs.size() && node.rule; ++input) {
      const Edge edge = node.inputs[input];
      if (!edge || !find(edge)->is_needed()) continue;
      if (const Tensor grad = node.rule(backward, input)) send(edge, grad);
    }
    // As in PyTorch, an op that saved nothing can be walked again.
    if (!options_.retain_graph && !node.saved.empty()) node.release_history();
  }

  const BackwardOptions options_;
  const GradMode mode_;
  std::vector<Visit> visits_;
};

}  // namespace

void backward(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads, BackwardOptions options) {
  Pass(outputs, grads, options).accumulate_into_leaves();
}

void backward_into(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads,
                   const std::vector<Tensor>& inputs, BackwardOptions options) {
  require(!inputs.empty(), "backward: inputs must not be empty");
  Pass pass(outputs, grads, options);
  const std::vector<Tensor> results = pass.differentiate(inputs);
  std::unordered_set<const TensorImpl*> done;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!results[i] || !done.insert(inputs[i].impl().get()).second) continue;
    inputs[i].retain_grad();
    keep_gradient(*inputs[i].impl()->grad, results[i]);
  }
}

std::vector<Tensor> gradients(const std::vector<Tensor>& outputs, const std::vector<Tensor>& grads,
                              const std::vector<Tensor>& inputs, BackwardOptions options) {
  return Pass(outputs, grads, options).differentiate(inputs);
}

}  // namespace fl
