#include "autograd/tape.h"

#include <algorithm>

#include "core/layout.h"

namespace fl {
namespace {

thread_local bool grad_mode = true;

// Whether every path from here ends in a released node that no tensor can name any more.
bool is_spent(const GradNode& node, int depth) {
  if (node.references() > 1 || node.is_leaf()) return false;
  return node.released || (depth > 0 && std::ranges::all_of(node.inputs, [&](const Edge& edge) {
                             return !edge || is_spent(*edge.node, depth - 1);
                           }));
}

// What has been derived from a weight in training is not worth its memory. A buffer with another owner may be
// in a running plan.
void expect_change(const Node& weight) {
  if (weight.buffer && weight.buffer->references() == 1) weight.buffer->derived.reset();
}

}  // namespace

bool grad_enabled() { return grad_mode; }
void set_grad_enabled(bool enabled) { grad_mode = enabled; }

GradNode::GradNode(const char* name) : name(name) {
  static uint64_t nodes = 0;
  sequence = ++nodes;
}

void GradNode::release_history() {
  released = true;
  saved.clear();
  rule = nullptr;
}

Tensor Backward::saved(size_t index) const {
  const Saved& saved = node_.saved[index];
  if (!saved.value.get()) return {};
  if (saved.own_output < 0) return Tensor(saved.value.get(), saved.history);
  return Tensor(saved.value.get(), {Ref<GradNode>(&node_), static_cast<uint32_t>(saved.own_output)});
}

Tensor Backward::result() const { return saved(node_.saved.size() - 1); }

const Port& Backward::input(size_t index) const { return port_of(node_.inputs[index]); }

bool is_tracked(std::span<const Tensor> inputs) {
  return grad_mode &&
         std::ranges::any_of(inputs, [](const Tensor& input) { return input && input.requires_grad(); });
}

Ref<GradNode> make_grad_node(const char* name, std::span<const Tensor> inputs, Rule rule) {
  // A view may put its own history on the tape here, which has to come first.
  SmallVector<Edge, 2> edges;
  for (const Tensor& input : inputs) edges.push_back(input ? input.edge() : Edge());
  for (size_t i = 0; i < inputs.size(); ++i)
    if (edges[i] && edges[i].node->is_leaf() && !inputs[i].place().parent())
      expect_change(*inputs[i].value());
  Ref<GradNode> node = make_ref<GradNode>(name);
  node->inputs = std::move(edges);
  node->rule = std::move(rule);
  return node;
}

void save(GradNode& node, const Tensor& tensor) {
  node.saved.push_back(tensor ? Saved{WeakValue(tensor.value()), tensor.edge()} : Saved());
}

Tensor add_output(const Ref<GradNode>& node, Value value) {
  const auto output = static_cast<uint32_t>(node->outputs.size());
  node->outputs.push_back({value->shape, value->dtype, value->device});
  const bool differentiable = is_floating(value->dtype);
  return Tensor(std::move(value), differentiable ? Edge{node, output} : Edge());
}

Tensor track_recorded(const char* name, Value result, std::span<const Tensor> inputs, TensorList saved,
                      Saves saves, Rule rule) {
  const Ref<GradNode> node = make_grad_node(name, inputs, std::move(rule));
  for (const Tensor& tensor : saved) save(*node, tensor);
  if (saves == Saves::Result) node->saved.push_back({WeakValue(result), {}, 0});
  return add_output(node, std::move(result));
}

Tensor conform(const Tensor& tensor, const Shape& shape, DType dtype) {
  if (tensor.dtype() == dtype && tensor.shape() == shape) return tensor;
  Value value = tensor.value();
  if (value->shape != shape && broadcasts_to(shape, value->shape)) {
    const size_t extra = value->shape.size() - shape.size();
    AxisMask axes = 0;
    for (size_t axis = 0; axis < value->shape.size(); ++axis)
      axes |= AxisMask{axis < extra || shape[axis - extra] == 1} << axis;
    value = reshape(reduce(Reduction::Sum, cast(value, arithmetic_type(value->dtype)), axes), shape);
  }
  require(broadcasts_to(value->shape, shape), "a gradient of shape ", value->shape,
          " does not fit a tensor of shape ", shape);
  return track("conform", broadcast(cast(value, dtype), shape), {tensor}, {}, pass_through);
}

void prune_spent_history(const Tensor& total) {
  constexpr int kDepth = 8;
  if (!total.requires_grad()) return;
  for (const Edge& edge : total.edge().node->inputs)
    if (edge && is_spent(*edge.node, kDepth)) {
      edge.node->release_history();
      edge.node->inputs.clear();
    }
}

}  // namespace fl
